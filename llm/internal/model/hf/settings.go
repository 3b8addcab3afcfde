package hf

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Settings are an object of config.json. A key that is absent or null reads as its
// default, or else as zero. They keep the first error.
type Settings struct {
	values   map[string]json.RawMessage
	defaults map[string]any
	err      *error
}

// Fail refuses the checkpoint.
func (s Settings) Fail(format string, args ...any) {
	*s.err = cmp.Or(*s.err, fmt.Errorf(format, args...))
}

func (s Settings) Failed() bool { return *s.err != nil }

// Get decodes a key as a T.
func Get[T any](s Settings, key string) (value T) {
	text := s.values[key]
	if text == nil || isNull(text) {
		text, _ = json.Marshal(s.defaults[key])
	}
	err := json.Unmarshal(text, &value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		s.Fail("unexpected %.100s for %q", mismatch.Value, key)
	}
	return value
}

func isNull(text json.RawMessage) bool { return string(text) == "null" }

// IsNull reports whether a key is there as null, which may turn a feature off.
func (s Settings) IsNull(key string) bool { return isNull(s.values[key]) }

func (s Settings) Int(key string) int       { return Get[int](s, key) }
func (s Settings) Float(key string) float64 { return Get[float64](s, key) }
func (s Settings) Bool(key string) bool     { return Get[bool](s, key) }
func (s Settings) String(key string) string { return Get[string](s, key) }

// Object returns the settings under a key, and whether there are any.
func (s Settings) Object(key string) (Settings, bool) {
	values := Get[map[string]json.RawMessage](s, key)
	return Settings{values: values, err: s.err}, values != nil
}

// Size reads a number from 1 to limit. If there is none, the first fallback above 0 stands in.
func (s Settings) Size(key string, limit int, fallbacks ...int) int {
	return s.Within(key, cmp.Or(s.Int(key), cmp.Or(fallbacks...)), limit)
}

// Within is like Size for a number that has been read.
func (s Settings) Within(key string, n, limit int) int {
	if n < 1 || n > limit {
		s.Fail("%s is %d, not from 1 to %d", key, n, limit)
		return 1
	}
	return n
}

// OptionalSize is like Size for a feature that 0 or null turns off, whatever its default.
func (s Settings) OptionalSize(key string, limit int) int {
	if isNull(s.values[key]) || s.Int(key) == 0 {
		return 0
	}
	return s.Size(key, limit)
}

// Require refuses any value of a key but the given ones, of which numbers are float64.
func (s Settings) Require(key string, supported ...any) {
	if value := Get[any](s, key); value != nil && !slices.Contains(supported, value) {
		list := strings.ReplaceAll(strings.TrimSpace(fmt.Sprintln(supported...)), " ", " or ")
		s.Fail("only %s %s is supported, not %.100s", key, list, fmt.Sprint(value))
	}
}
