package goschema

import (
	"encoding/json"
	"reflect"
	"time"

	"github.com/heddle/heddle/llm/internal/ordered"
)

// Unmarshal is json.Unmarshal, but a time.Duration may be text too.
func Unmarshal(data []byte, pointer any) error {
	v, err := ordered.Parse(data)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(ordered.Encode(inNanoseconds(v, reflect.TypeOf(pointer)))), pointer)
}

// inNanoseconds replaces the durations in a JSON value that is to be decoded as t.
func inNanoseconds(v any, t reflect.Type) any {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	kind := t.Kind()
	switch v := v.(type) {
	case string:
		if d, err := time.ParseDuration(v); err == nil && t == reflect.TypeFor[time.Duration]() {
			return int64(d)
		}
	case []any:
		for i := 0; i < len(v) && (kind == reflect.Slice || kind == reflect.Array); i++ {
			v[i] = inNanoseconds(v[i], t.Elem())
		}
	case object:
		types := map[string]reflect.Type{}
		if kind == reflect.Struct {
			for _, f := range fields(t) {
				if !f.quoted {
					types[f.key] = f.Type
				}
			}
		}
		for i, m := range v {
			if kind == reflect.Map {
				v[i].Value = inNanoseconds(m.Value, t.Elem())
			} else if t := types[m.Name]; t != nil {
				v[i].Value = inNanoseconds(m.Value, t)
			}
		}
	}
	return v
}
