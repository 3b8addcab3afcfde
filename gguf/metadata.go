package gguf

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"reflect"
	"slices"
)

// ErrNoKey is the error, wrapped, of [Get] for a key that is absent.
var ErrNoKey = errors.New("missing metadata key")

// Metadata maps keys to values, and keeps their order. The zero value is empty.
//
// A value is a bool, a string, a float32, a float64, an integer of a stated
// width (int8 to uint64), or a slice of one of these. An array of arrays is read
// as []any, and cannot be written.
type Metadata struct {
	keys   []string
	values map[string]any
}

// Lookup returns a value with the type that it has in the file. The caller must
// not change a slice.
func (m *Metadata) Lookup(key string) (value any, ok bool) {
	value, ok = m.values[key]
	return value, ok
}

// Set adds a key at the end, or replaces its value.
func (m *Metadata) Set(key string, value any) {
	if m.values == nil {
		m.values = make(map[string]any)
	}
	if _, ok := m.values[key]; !ok {
		m.keys = append(m.keys, key)
	}
	m.values[key] = value
}

// All returns the keys and values in order.
func (m *Metadata) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for _, key := range m.keys {
			if !yield(key, m.values[key]) {
				return
			}
		}
	}
}

// Value lists the types as which [Get] can read a value.
type Value interface {
	bool | string | int | float32 | float64 | []bool | []string | []int | []float32
}

// Get returns the value of a key as a T. Writers disagree about widths, so any
// integer is read as an int if it fits, and any number as a float. A scalar is
// read as a slice of one, since a per-layer setting may be stored either way.
// The caller must not change a slice.
func Get[T Value](m *Metadata, key string) (T, error) {
	var zero T
	stored, ok := m.values[key]
	if !ok {
		return zero, fmt.Errorf("%w %q", ErrNoKey, key)
	}
	if v, ok := stored.(T); ok {
		return v, nil
	}
	var v T
	if err := assign(reflect.ValueOf(&v).Elem(), reflect.ValueOf(stored)); err != nil {
		return zero, fmt.Errorf("metadata key %q: %w", key, err)
	}
	return v, nil
}

// GetOr is like [Get], but returns fallback for a key that is absent.
func GetOr[T Value](m *Metadata, key string, fallback T) (T, error) {
	if _, ok := m.values[key]; !ok {
		return fallback, nil
	}
	return Get[T](m, key)
}

func assign(dst, src reflect.Value) error {
	switch {
	case !src.IsValid():
		return errors.New("the value is nil")
	case dst.Kind() == reflect.Slice && src.Kind() == reflect.Slice:
		dst.Set(reflect.MakeSlice(dst.Type(), src.Len(), src.Len()))
		for i := range src.Len() {
			if err := assign(dst.Index(i), src.Index(i)); err != nil {
				return fmt.Errorf("element %d: %w", i, err)
			}
		}
	case dst.Kind() == reflect.Slice:
		dst.Set(reflect.MakeSlice(dst.Type(), 1, 1))
		return assign(dst.Index(0), src)
	case dst.CanInt() && src.CanUint() && src.Uint() > math.MaxInt:
		return fmt.Errorf("%d is too large", src.Uint())
	case dst.Type() == src.Type(),
		(dst.CanInt() || dst.CanFloat()) && (src.CanInt() || src.CanUint()),
		dst.CanFloat() && src.CanFloat():
		dst.Set(src.Convert(dst.Type()))
	default:
		return fmt.Errorf("got %v, want %v", src.Type(), dst.Type())
	}
	return nil
}

// valueTypes gives the Go type of each value type in a file.
var valueTypes = []reflect.Type{
	0: reflect.TypeFor[uint8](), 1: reflect.TypeFor[int8](),
	2: reflect.TypeFor[uint16](), 3: reflect.TypeFor[int16](),
	4: reflect.TypeFor[uint32](), 5: reflect.TypeFor[int32](),
	6: reflect.TypeFor[float32](), 7: reflect.TypeFor[bool](),
	typeString: reflect.TypeFor[string](), typeArray: reflect.TypeFor[any](),
	10: reflect.TypeFor[uint64](), 11: reflect.TypeFor[int64](),
	12: reflect.TypeFor[float64](),
}

const (
	typeString = 8
	typeArray  = 9
)

// scalarType returns the number of a type that is not an array.
func scalarType(t reflect.Type) (id uint32, ok bool) {
	i := slices.Index(valueTypes, t)
	return uint32(i), i >= 0 && i != typeArray
}

const (
	keyAlignment     = "general.alignment"
	defaultAlignment = 32
)

// alignment accepts what either the specification (a multiple of 8) or ggml (a
// power of two) does.
func (m *Metadata) alignment() (int64, error) {
	n, err := GetOr(m, keyAlignment, defaultAlignment)
	if err != nil {
		return 0, err
	}
	if n <= 0 || n > maxAlignment || n%8 != 0 && n&(n-1) != 0 {
		return 0, fmt.Errorf("%s is %d, not a power of two or a multiple of 8, up to %d", keyAlignment, n, maxAlignment)
	}
	return int64(n), nil
}

func alignUp(n, alignment int64) int64 { return (n + alignment - 1) / alignment * alignment }
