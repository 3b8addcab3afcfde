package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

// Keys reads a file's settings into a model, and keeps the first error. A key is
// named without the architecture.
type Keys struct {
	*Model
	Metadata *gguf.Metadata
	err      error
}

// Check refuses the file if err is not nil.
func (k *Keys) Check(err error) { k.err = cmp.Or(k.err, err) }

// Err returns the first reason to refuse the file.
func (k *Keys) Err() error { return k.err }

// Fail refuses the file because of a key.
func (k *Keys) Fail(key, format string, args ...any) {
	k.Check(fmt.Errorf("%s.%s %s", k.Architecture, key, fmt.Sprintf(format, args...)))
}

// Get reads a key, or returns the fallback if it is absent.
func Get[T gguf.Value](k *Keys, key string, fallback T) T {
	value, err := gguf.GetOr(k.Metadata, k.Architecture+"."+key, fallback)
	k.Check(err)
	return value
}

// Has reports whether the model has a tensor, for settings that no key records.
func (k *Keys) Has(name string) bool { return k.has(name, "") }

// Between reads a number from least to most.
func (k *Keys) Between(key string, fallback, least, most int) int {
	n := Get(k, key, fallback)
	if n < least || n > most {
		k.Fail(key, "must be from %d to %d, but is %s", least, most, k.show(key))
		return least
	}
	return n
}

// Count reads a number from 1 to most, which is required if fallback is 0.
func (k *Keys) Count(key string, fallback, most int) int { return k.Between(key, fallback, 1, most) }

// PerLayer checks a key's list, which has an entry for each layer or one for all.
func PerLayer[T int | bool](k *Keys, key string, list []T) []T {
	switch len(list) {
	case 1:
		return slices.Repeat(list, k.Layers)
	case k.Layers, k.Layers + k.MTPBlocks:
		return list[:k.Layers]
	}
	k.Fail(key, "must have a value for each of the %d layers, but is %s", k.Layers, k.show(key))
	return make([]T, k.Layers)
}

// counts is like Between, for a number that may differ from layer to layer.
func (k *Keys) counts(key string, fallback []int, least, most int) []int {
	list := PerLayer(k, key, Get(k, key, fallback))
	if slices.Min(list) < least || slices.Max(list) > most {
		k.Fail(key, "must be from %d to %d, but is %s", least, most, k.show(key))
		return slices.Repeat([]int{1}, k.Layers)
	}
	return list
}

// Pattern reads which layers are not global: a list, or the length of a run that
// ends in a global one. A period of 0 has none.
func (k *Keys) Pattern(key string, period int) []bool {
	switch value, _ := k.Metadata.Lookup(k.Architecture + "." + key); value.(type) {
	case bool, []bool:
		return PerLayer(k, key, Get[[]bool](k, key, nil))
	}
	period = k.Between(key, period, 0, limit.Context)
	list := make([]bool, k.Layers)
	for i := range list {
		list[i] = period == 0 || (i+1)%period != 0
	}
	return list
}

// Optional reads a finite number above 0, or 0 for a feature that is not used.
func (k *Keys) Optional(key string) float32 {
	if Get(k, key, 0.0) == 0 {
		return 0
	}
	return float32(k.Positive(key, 0))
}

// Positive reads a finite number above 0, which is required if fallback is 0.
func (k *Keys) Positive(key string, fallback float64) float64 {
	x := Get(k, key, fallback)
	if !(0 < x && x < math.MaxFloat32) {
		k.Fail(key, "must be positive, but is %s", k.show(key))
		return 1
	}
	return x
}

func (k *Keys) show(key string) string {
	if value, ok := k.Metadata.Lookup(k.Architecture + "." + key); ok {
		return fmt.Sprintf("%.40s", fmt.Sprint(value))
	}
	return "missing"
}
