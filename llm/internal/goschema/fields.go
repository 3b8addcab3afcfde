package goschema

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// A field is one that encoding/json fills.
type field struct {
	reflect.StructField
	key              string
	optional, quoted bool
	// Of the fields with one key, only one that outranks all the others counts.
	rank int
}

// fields lists a struct's fields, with those of the structs that it embeds.
func fields(t reflect.Type) []field {
	all := collect(t, nil)
	var kept []field
	for i, f := range all {
		rival := func(g field) bool { return g.key == f.key && g.rank >= f.rank }
		if !slices.ContainsFunc(all[:i], rival) && !slices.ContainsFunc(all[i+1:], rival) {
			kept = append(kept, f)
		}
	}
	return kept
}

func collect(t reflect.Type, outer []reflect.Type) (all []field) {
	if slices.Contains(outer, t) {
		return nil
	}
	for f := range t.Fields() {
		options := strings.Split(f.Tag.Get("json"), ",")
		name, target := options[0], f.Type
		if strings.ContainsFunc(name, notInKey) {
			name = ""
		}
		if target.Kind() == reflect.Pointer {
			target = target.Elem()
		}
		embedded := f.Anonymous && target.Kind() == reflect.Struct
		switch {
		case f.Tag.Get("json") == "-" || !f.IsExported() && (!embedded || target != f.Type):
		case embedded && name == "":
			all = append(all, collect(target, append(outer, t))...)
		default:
			zero := reflect.Zero(target)
			scalar := zero.CanInt() || zero.CanUint() || zero.CanFloat() || target.Kind() == reflect.Bool || target.Kind() == reflect.String
			all = append(all, field{
				StructField: f, key: cmp.Or(name, f.Name), rank: -2*len(outer) + min(len(name), 1),
				optional: slices.Contains(options[1:], "omitempty") || slices.Contains(options[1:], "omitzero"),
				quoted:   scalar && !decodesItself(target) && slices.Contains(options[1:], "string"),
			})
		}
	}
	return all
}

// notInKey reports whether a character makes encoding/json ignore the name in a tag.
func notInKey(r rune) bool {
	return strings.ContainsRune("\"'`\\", r) || r < ' ' || r > '~' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
}
