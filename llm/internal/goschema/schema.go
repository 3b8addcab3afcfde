// Package goschema describes Go types in JSON Schema, so that encoding/json
// decodes whatever a schema admits.
package goschema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle/heddle/llm/internal/ordered"
)

// A Describer is a type that gives its own schema.
type Describer interface{ JSONSchema() json.RawMessage }

// Options say how to describe a type.
type Options struct {
	// TextDurations has a time.Duration written as "1m30s", which only [Unmarshal] reads.
	TextDurations bool
}

type object = ordered.Object

// keywords makes an object of alternating names and values.
func keywords(pairs ...any) (o object) {
	for pair := range slices.Chunk(pairs, 2) {
		o = set(o, pair[0].(string), pair[1])
	}
	return o
}

// set returns a copy of o in which name has a value.
func set(o object, name string, value any) object {
	o = slices.DeleteFunc(slices.Clone(o), func(m ordered.Member) bool { return m.Name == name })
	return append(o, ordered.Member{Name: name, Value: value})
}

type describer struct {
	Options
	open        map[reflect.Type]bool   // the types that are being described
	names       map[reflect.Type]string // of those that hold themselves
	definitions object
}

// For returns the schema of a type.
func For(t reflect.Type, o Options) (json.RawMessage, error) {
	d := describer{Options: o, open: map[reflect.Type]bool{}, names: map[reflect.Type]string{}}
	s, err := d.describe(t)
	if err != nil {
		return nil, err
	}
	if name, ok := d.names[t]; ok { // tools must be objects at the top, and not references
		top, _ := d.definitions.Get(name)
		s = top.(object)
	}
	if d.definitions != nil {
		s = set(s, "$defs", d.definitions)
	}
	return json.RawMessage(ordered.Encode(s)), nil
}

// longPattern is the length past which a pattern tells a model less than it distracts it.
const longPattern = 40

// ForPrompt returns a schema as a model should read it: without its long patterns, whose
// digits a small model takes for the answer. The reply is still held to them.
func ForPrompt(schema []byte) (string, error) {
	v, err := ordered.Parse(schema)
	return ordered.Encode(withoutLongPatterns(v)), err
}

func withoutLongPatterns(v any) any {
	switch v := v.(type) {
	case []any:
		for i := range v {
			v[i] = withoutLongPatterns(v[i])
		}
	case object:
		kept := object{}
		for _, m := range v {
			if text, _ := m.Value.(string); m.Name != "pattern" || len(text) <= longPattern {
				kept = append(kept, ordered.Member{Name: m.Name, Value: withoutLongPatterns(m.Value)})
			}
		}
		return kept
	}
	return v
}

// describe refers to a definition for a type that holds itself, and spells out any other.
func (d *describer) describe(t reflect.Type) (object, error) {
	if d.open[t] && t.Name() != "" && d.names[t] == "" {
		name, _, _ := strings.Cut(t.Name(), "[")
		d.names[t] = name + strconv.Itoa(len(d.names)+1)
	}
	if d.names[t] == "" {
		d.open[t] = true
		s, err := d.spell(t)
		if delete(d.open, t); err != nil || d.names[t] == "" {
			return s, err
		}
		d.definitions = set(d.definitions, d.names[t], s)
	}
	return keywords("$ref", "#/$defs/"+d.names[t]), nil
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func decodesItself(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

func (d *describer) spell(t reflect.Type) (object, error) {
	switch {
	case implements[Describer](t):
		s, err := ordered.Parse(reflect.New(t).Interface().(Describer).JSONSchema())
		if s, ok := s.(object); ok {
			return s, nil
		}
		return nil, fmt.Errorf("the JSONSchema method of %v gives no JSON object: %v", t, err)
	case t == reflect.TypeFor[time.Duration]() && d.TextDurations:
		// The description has no example, since a small model copies its number.
		return keywords("type", "string", "pattern", durationPattern, "description", "A number and its unit: h, m, s or ms."), nil
	case standard[t] != nil:
		return standard[t], nil
	case decodesItself(t):
		if s := byExample(t); s != nil {
			return s, nil
		}
	}
	if low, high, ok := integerRange(t); ok {
		s := keywords("type", "integer")
		if low != math.MinInt64 {
			s = set(s, "minimum", low)
		}
		if high < math.MaxInt64 {
			s = set(s, "maximum", high)
		}
		return s, nil
	}
	switch t.Kind() {
	case reflect.Bool:
		return keywords("type", "boolean"), nil
	case reflect.Float32:
		return keywords("type", "number", "minimum", -3.4e38, "maximum", 3.4e38), nil
	case reflect.Float64:
		return keywords("type", "number"), nil
	case reflect.String:
		return keywords("type", "string"), nil
	case reflect.Interface:
		if t.NumMethod() == 0 {
			return object{}, nil
		}
	case reflect.Pointer:
		s, err := d.describe(t.Elem())
		return nullable(s), err
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 && !decodesItself(t.Elem()) && !implements[Describer](t.Elem()) {
			return nullable(keywords("type", "string", "format", "byte", "contentEncoding", "base64")), nil
		}
		items, err := d.describe(t.Elem())
		return nullable(keywords("type", "array", "items", items)), err
	case reflect.Array:
		items, err := d.describe(t.Elem())
		return keywords("type", "array", "items", items, "minItems", t.Len(), "maxItems", t.Len()), err
	case reflect.Map:
		return d.dictionary(t)
	case reflect.Struct:
		return d.structure(t)
	}
	return nil, fmt.Errorf("encoding/json cannot decode a %v", t)
}

func integerRange(t reflect.Type) (low int64, high uint64, ok bool) {
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return -1 << (t.Bits() - 1), 1<<(t.Bits()-1) - 1, true
	case zero.CanUint():
		return 0, math.MaxUint64 >> (64 - t.Bits()), true
	}
	return 0, 0, false
}

func nullable(s object) object {
	kind, _ := s.Get("type")
	_, hasEnum := s.Get("enum")
	if name, ok := kind.(string); ok && !hasEnum {
		return slices.Concat(keywords("type", []any{"null", name}), slices.DeleteFunc(slices.Clone(s), func(m ordered.Member) bool { return m.Name == "type" }))
	} else if len(s) == 0 {
		return s
	}
	return keywords("anyOf", []any{keywords("type", "null"), s})
}

func (d *describer) dictionary(t reflect.Type) (object, error) {
	values, err := d.describe(t.Elem())
	if err != nil {
		return nil, err
	}
	s := keywords("type", "object", "additionalProperties", values)
	switch key := t.Key(); {
	case implements[encoding.TextUnmarshaler](key), key.Kind() == reflect.String && implements[Describer](key):
		names, err := d.describe(key)
		return set(s, "propertyNames", names), err
	case key.Kind() == reflect.String:
		return s, nil
	}
	if _, _, ok := integerRange(t.Key()); !ok {
		return nil, fmt.Errorf("encoding/json cannot decode the keys of a %v", t)
	}
	return set(s, "propertyNames", quoted(t.Key())), nil
}

func (d *describer) structure(t reflect.Type) (object, error) {
	properties, required := object{}, []any{}
	for _, f := range fields(t) {
		s, err := d.field(f)
		if err != nil {
			return nil, fmt.Errorf("field %s: %w", f.Name, err)
		}
		if text := f.Tag.Get("jsonschema"); text != "" {
			if own, ok := s.Get("description"); ok {
				text = fmt.Sprintf("%s (%v)", text, own)
			}
			s = set(s, "description", text)
		}
		if properties = append(properties, ordered.Member{Name: f.key, Value: s}); !f.optional {
			required = append(required, f.key)
		}
	}
	return keywords("type", "object", "properties", properties, "required", required, "additionalProperties", false), nil
}

func (d *describer) field(f field) (object, error) {
	if list, ok := f.Tag.Lookup("enum"); ok {
		return enum(f.Type, strings.Split(list, ","), f.quoted)
	}
	switch {
	case !f.quoted:
		return d.describe(f.Type)
	case f.Type.Kind() == reflect.Pointer:
		return nullable(quoted(f.Type.Elem())), nil
	}
	return quoted(f.Type), nil
}

// enum describes one of a list of values, or a pointer to one, or a slice or an array of them.
func enum(t reflect.Type, list []string, quoted bool) (object, error) {
	if kind := t.Kind(); !decodesItself(t) && (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array) {
		s, err := enum(t.Elem(), list, quoted)
		switch kind {
		case reflect.Slice:
			s = keywords("type", "array", "items", s)
		case reflect.Array:
			return keywords("type", "array", "items", s, "minItems", t.Len(), "maxItems", t.Len()), err
		}
		return nullable(s), err
	}
	decodes := func(v any) bool { return json.Unmarshal([]byte(ordered.Encode(v)), reflect.New(t).Interface()) == nil }
	var values []any
	for _, text := range list {
		var value any = strings.TrimSpace(text)
		if !decodes(value) {
			if value, _ = ordered.Parse([]byte(text)); value == nil || !decodes(value) {
				return nil, fmt.Errorf("%q of the enum tag is no %v", text, t)
			}
		}
		if quoted {
			value = ordered.Encode(value)
		}
		values = append(values, value)
	}
	return keywords("enum", values), nil
}
