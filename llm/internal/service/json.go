package service

import (
	"bufio"
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"reflect"
	"slices"
)

// Unsupported has the fields that would change the answer and are not honoured. Each
// has the values that ask for nothing, besides null and empty ones: a bool, a float64
// or a string. Clients send such defaults with every request.
type Unsupported map[string][]any

func (u Unsupported) check(fields map[string]json.RawMessage) error {
	for _, name := range slices.Sorted(maps.Keys(u)) {
		var value any
		if json.Unmarshal(fields[name], &value) != nil && fields[name] != nil {
			value = true // a number out of range
		}
		if value == nil || slices.Contains(u[name], value) {
			continue
		}
		if v := reflect.ValueOf(value); v.Kind() == reflect.Bool || v.Kind() == reflect.Float64 || v.Len() > 0 {
			return Invalid(name, "%s is not supported", name)
		}
	}
	return nil
}

// ValueOr returns what a request gave, if it gave anything.
func ValueOr[T any](given *T, otherwise T) T { return *cmp.Or(given, &otherwise) }

// OrNull returns nil for an empty string.
func OrNull[S ~string](s S) any {
	if s == "" {
		return nil
	}
	return s
}

// A Raw is JSON that is passed on as it is. Null is as good as absent.
type Raw []byte

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Raw) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*r = slices.Clone(data)
	}
	return nil
}

// MarshalJSON implements [json.Marshaler].
func (r Raw) MarshalJSON() ([]byte, error) { return json.RawMessage(r).MarshalJSON() }

// A Quoted is a Raw that may also be written inside a string.
type Quoted []byte

// UnmarshalJSON implements [json.Unmarshaler].
func (q *Quoted) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	*q = Quoted(text)
	return nil
}

// A List may be written as its only item.
type List[T any] []T

// UnmarshalJSON implements [json.Unmarshaler].
func (l *List[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '[' || string(data) == "null" {
		return json.Unmarshal(data, (*[]T)(l))
	}
	*l = make([]T, 1)
	return json.Unmarshal(data, &(*l)[0])
}

// ObjectOrString decodes an object into fields, and anything else into text.
func ObjectOrString[T any](data []byte, fields any, text *T) error {
	if data[0] == '{' {
		return json.Unmarshal(data, fields)
	}
	return json.Unmarshal(data, text)
}

// An Object is a JSON object of a response. A value that is an iter.Seq[any] is a list
// whose items are made as they are sent, so that a large answer is never whole in memory.
type Object = map[string]any

// encode leaves the errors of writing to w, which keeps its first.
func encode(w *bufio.Writer, v any) error {
	switch v := v.(type) {
	case Object:
		if v != nil {
			return encodeEach(w, "{}", slices.Values(slices.Sorted(maps.Keys(v))), func(name string) error {
				_ = encode(w, name)
				_ = w.WriteByte(':')
				return encode(w, v[name])
			})
		}
	case []Object:
		return encodeEach(w, "[]", slices.Values(v), func(item Object) error { return encode(w, item) })
	case iter.Seq[any]:
		return encodeEach(w, "[]", v, func(item any) error { return encode(w, item) })
	}
	data, err := json.Marshal(v)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func encodeEach[T any](w *bufio.Writer, brackets string, items iter.Seq[T], write func(T) error) error {
	_ = w.WriteByte(brackets[0])
	separator := ""
	for item := range items {
		_, _ = w.WriteString(separator)
		if err := write(item); err != nil {
			return err
		}
		separator = ","
	}
	return w.WriteByte(brackets[1])
}
