package arch

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/gguf"
)

// keys reads a family's metadata, and keeps the first error.
type keys struct {
	metadata *gguf.Metadata
	prefix   string
	err      error
}

func (k *keys) fail(key, format string, args ...any) {
	k.err = cmp.Or(k.err, fmt.Errorf("%s%s %s", k.prefix, key, fmt.Sprintf(format, args...)))
}

func read[T gguf.Value](k *keys, key string, fallback T) T {
	value, err := gguf.GetOr(k.metadata, k.prefix+key, fallback)
	k.err = cmp.Or(k.err, err)
	return value
}

// between reads a number from least to most.
func (k *keys) between(key string, fallback, least, most int) int {
	n := read(k, key, fallback)
	if n < least || n > most {
		k.fail(key, "must be from %d to %d, but is %s", least, most, k.show(key))
		return least
	}
	return n
}

// count reads a number from 1 to limit, which is required if fallback is 0.
func (k *keys) count(key string, fallback, limit int) int { return k.between(key, fallback, 1, limit) }

// perLayer checks a key's list, which has an entry for each layer or one for all.
func perLayer[T int | bool](k *keys, m *Model, key string, list []T) []T {
	switch len(list) {
	case 1:
		return slices.Repeat(list, m.Layers)
	case m.Layers, m.Layers + m.drafts:
		return list[:m.Layers]
	}
	k.fail(key, "must have a value for each of the %d layers, but is %s", m.Layers, k.show(key))
	return make([]T, m.Layers)
}

// counts is like count, for a number that may differ from layer to layer.
func (k *keys) counts(m *Model, key string, fallback []int, limit int) []int {
	list := perLayer(k, m, key, read(k, key, fallback))
	if slices.Min(list) < 1 || slices.Max(list) > limit {
		k.fail(key, "must be from 1 to %d, but is %s", limit, k.show(key))
		return slices.Repeat([]int{1}, m.Layers)
	}
	return list
}

// pattern reads which layers are not global: a list, or the length of a run that
// ends in a global one. A period of 0 has none.
func (k *keys) pattern(m *Model, key string, period int) []bool {
	switch value, _ := k.metadata.Lookup(k.prefix + key); value.(type) {
	case bool, []bool:
		return perLayer(k, m, key, read[[]bool](k, key, nil))
	}
	period = k.between(key, period, 0, maxContext)
	list := make([]bool, m.Layers)
	for i := range list {
		list[i] = period == 0 || (i+1)%period != 0
	}
	return list
}

// optional reads a finite number above 0, or 0 for a feature that is not used.
func (k *keys) optional(key string) float32 {
	if read(k, key, 0.0) == 0 {
		return 0
	}
	return float32(k.positive(key, 0))
}

// positive reads a finite number above 0, which is required if fallback is 0.
func (k *keys) positive(key string, fallback float64) float64 {
	x := read(k, key, fallback)
	if !(0 < x && x < math.MaxFloat32) {
		k.fail(key, "must be positive, but is %s", k.show(key))
		return 1
	}
	return x
}

func (k *keys) show(key string) string {
	if value, ok := k.metadata.Lookup(k.prefix + key); ok {
		return fmt.Sprintf("%.40s", fmt.Sprint(value))
	}
	return "missing"
}
