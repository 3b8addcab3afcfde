// Package ordered reads JSON and keeps the order of each object's members, which
// a prompt shows to the model and a grammar makes it follow.
package ordered

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// MaxDepth is the deepest nesting that Parse accepts.
const MaxDepth = 128

// An Object is a JSON object. Its names are distinct.
type Object []Member

// A Member is a name and its value.
type Member struct {
	Name  string
	Value any
}

// Get returns the value of the member with this name.
func (o Object) Get(name string) (value any, ok bool) {
	for _, m := range o {
		if m.Name == name {
			return m.Value, true
		}
	}
	return nil, false
}

// Parse returns nil, a bool, a json.Number, a string, a []any or an Object. It
// ignores a byte-order mark, and the last of a repeated name wins.
func Parse(data []byte) (any, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return nil, err
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	return parse(d, 0)
}

func parse(d *json.Decoder, depth int) (any, error) {
	token, err := d.Token()
	open, ok := token.(json.Delim)
	if !ok {
		return token, err
	}
	if depth == MaxDepth {
		return nil, fmt.Errorf("JSON nested more than %d deep", MaxDepth)
	}
	items := []any{}
	for d.More() {
		item, err := parse(d, depth+1)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || open == '[' {
		return items, err
	}
	object, positions := Object{}, map[string]int{}
	for i := 0; i < len(items); i += 2 {
		m := Member{items[i].(string), items[i+1]}
		if at, ok := positions[m.Name]; ok {
			object[at] = m
		} else {
			positions[m.Name], object = len(object), append(object, m)
		}
	}
	return object, nil
}

// Encode returns a value that Parse could return, as compact JSON.
func Encode(v any) string {
	var parts []string
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			parts = append(parts, Encode(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case Object:
		for _, m := range v {
			parts = append(parts, Encode(m.Name)+":"+Encode(m.Value))
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	var text strings.Builder
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	_ = e.Encode(v) // a scalar, which cannot fail
	return strings.TrimSuffix(text.String(), "\n")
}
