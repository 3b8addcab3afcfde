package arch

import (
	"cmp"
	"fmt"
	"math"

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

// count reads a number from 1 to limit, which is required if fallback is 0.
func (k *keys) count(key string, fallback, limit int) int {
	n := read(k, key, fallback)
	if n < 1 || n > limit {
		k.fail(key, "must be from 1 to %d, but is %s", limit, k.show(key))
		return 1
	}
	return n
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
