package template

import (
	"slices"
	"unicode/utf8"
)

// A value is nil, a bool, an int, a float64, a Text, a []any or one of the types
// below. As in the sandbox of transformers, only a namespace can be changed.
type (
	// undefined holds the name that was looked for.
	undefined string
	// hugeInt is an integer beyond 64 bits, which can only be printed.
	hugeInt   string
	function  func(*run, arguments) any
	namespace struct{ *dict }
	loopState struct {
		items []any
		index int
	}
	// A dict keeps its keys in order of insertion.
	dict struct {
		keys, values []any
		positions    map[any]int
	}
)

func typeName(v any) string {
	switch v := v.(type) {
	case nil:
		return "none"
	case undefined:
		return "the undefined " + string(v)
	case bool:
		return "a boolean"
	case int, float64, hugeInt:
		return "a number"
	case Text:
		return "a string"
	case []any:
		return "a list"
	case *dict:
		return "a dictionary"
	}
	return "an object"
}

// as returns v if it has the type T.
func as[T any](v any) T {
	t, ok := v.(T)
	if !ok {
		fail("expected %s, found %s", typeName(t), typeName(v))
	}
	return t
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func truth(v any) bool {
	switch v := v.(type) {
	case nil, undefined:
		return false
	case bool:
		return v
	case int:
		return v != 0
	case float64:
		return v != 0
	case Text:
		return v.s != ""
	case []any:
		return len(v) > 0
	case *dict:
		return len(v.keys) > 0
	}
	return true
}

// hashable returns what a key is filed under.
func hashable(key any) any {
	switch key := key.(type) {
	case Text:
		return key.s
	case nil, undefined, bool, int, float64, hugeInt:
		return key
	}
	fail("%s cannot be a key", typeName(key))
	return nil
}

func (d *dict) get(key any) (any, bool) {
	if d == nil {
		return nil, false
	}
	i, ok := d.positions[hashable(key)]
	if !ok {
		return nil, false
	}
	return d.values[i], true
}

func (d *dict) set(key, v any) {
	if i, ok := d.positions[hashable(key)]; ok {
		d.values[i] = v
		return
	}
	if d.positions == nil {
		d.positions = map[any]int{}
	}
	d.positions[hashable(key)] = len(d.keys)
	d.keys, d.values = append(d.keys, key), append(d.values, v)
}

// mapCost is about what a small map allocates.
const mapCost = 8 * stepCost

func (r *run) dict(keys, values []any) *dict {
	r.spend(mapCost + 3*stepCost*len(keys))
	d := new(dict)
	for i, key := range keys {
		d.set(r.read(key), values[i])
	}
	return d
}

// pairs returns a list of each key with its value.
func (r *run) pairs(d *dict) []any {
	r.spend(3 * stepCost * len(d.keys))
	pairs := make([]any, len(d.keys))
	for i, key := range d.keys {
		pairs[i] = []any{key, d.values[i]}
	}
	return pairs
}

// read pays for a pass over v, if it is a string.
func (r *run) read(v any) any {
	switch v := v.(type) {
	case Text:
		r.spend(len(v.s))
	case hugeInt:
		r.spend(len(v))
	}
	return v
}

func (r *run) clone(items []any) []any {
	r.spend(stepCost * len(items))
	return slices.Clone(items)
}

// items returns what a loop over v goes through. The caller must not change it.
func (r *run) items(v any) (items []any) {
	switch v := v.(type) {
	case undefined:
	case []any:
		items = v
	case *dict:
		items = v.keys
	case Text:
		r.spend(2 * stepCost * len(v.s))
		for i := 0; i < len(v.s); {
			_, size := utf8.DecodeRuneInString(v.s[i:])
			items, i = append(items, v.slice(i, i+size)), i+size
		}
	default:
		fail("cannot loop over %s", typeName(v))
	}
	return items
}

func (r *run) length(v any) int {
	if t, ok := r.read(v).(Text); ok {
		return utf8.RuneCountInString(t.s)
	}
	return len(r.items(v))
}

// attribute is v.name, which prefers a method to an item.
func (r *run) attribute(v any, name string) any {
	if m := method(v, name); m != nil {
		return m
	}
	return r.item(v, Text{s: name})
}

// item is v[key].
func (r *run) item(v, key any) any {
	name, named := r.read(key).(Text)
	switch v := v.(type) {
	case undefined:
		fail("%s is undefined", string(v))
	case namespace:
		return r.item(v.dict, key)
	case loopState:
		return v.attribute(name.s)
	case *dict:
		if item, ok := v.get(key); ok {
			return item
		}
	case []any, Text:
		i, ok := key.(int)
		if !ok {
			break
		}
		n := r.length(v)
		if i < 0 {
			i += n
		}
		if t, ok := v.(Text); ok && 0 <= i && i < n {
			return t.characters(i, i+1)
		} else if 0 <= i && i < n {
			return v.([]any)[i]
		}
	}
	if !named {
		return undefined("item")
	}
	if m := method(v, name.s); m != nil {
		return m
	}
	return undefined(name.s)
}

func (l loopState) attribute(name string) any {
	i, n := l.index, len(l.items)
	switch {
	case name == "index":
		return i + 1
	case name == "index0":
		return i
	case name == "revindex":
		return n - i
	case name == "revindex0":
		return n - i - 1
	case name == "first":
		return i == 0
	case name == "last":
		return i == n-1
	case name == "length":
		return n
	case name == "previtem" && i > 0:
		return l.items[i-1]
	case name == "nextitem" && i < n-1:
		return l.items[i+1]
	}
	return undefined(name)
}

// characters is slice, counted in characters.
func (t Text) characters(start, end int) Text {
	skip := func(offset, n int) int {
		for range n {
			_, size := utf8.DecodeRuneInString(t.s[offset:])
			offset += size
		}
		return offset
	}
	from := skip(0, start)
	return t.slice(from, skip(from, end-start))
}

// slice is v[start:end:step], where each bound may be nil.
func (r *run) slice(v, start, end, step any) any {
	t, isText := v.(Text)
	if !isText {
		as[[]any](v)
	}
	n, by := r.length(v), 1
	if step != nil {
		if by = max(-n-1, min(as[int](step), n+1)); by == 0 {
			fail("a slice's step is zero")
		}
	}
	first, last := 0, n
	if by < 0 {
		first, last = n-1, -1
	}
	bound := func(given any, otherwise int) int {
		if given == nil {
			return otherwise
		}
		i := as[int](given)
		if i < 0 {
			i += n
		}
		return max(min(first, last), min(i, max(first, last)))
	}
	from, to := bound(start, first), bound(end, last)
	if by == 1 && isText {
		return t.characters(from, max(from, to))
	} else if by == 1 {
		return v.([]any)[from:max(from, to)]
	}
	r.spend(stepCost * n)
	var picked []any
	for items, i := r.items(v), from; (to-i)*by > 0; i += by {
		picked = append(picked, items[i])
	}
	if isText {
		return r.join(Text{}, picked...)
	}
	return picked
}

// arguments are those of a call.
type arguments struct {
	positional []any
	named      *dict
}

func (a arguments) lookup(position int, name string) (any, bool) {
	if position < len(a.positional) {
		return a.positional[position], true
	}
	return a.named.get(Text{s: name})
}

// get returns an argument that may be left out.
func (a arguments) get(position int, name string, otherwise any) any {
	if v, ok := a.lookup(position, name); ok {
		return v
	}
	return otherwise
}

// need returns an argument that must be given.
func (a arguments) need(position int, name string) any {
	v, ok := a.lookup(position, name)
	if !ok {
		fail("the argument %s is missing", name)
	}
	return v
}

func (r *run) call(v any, a arguments) any {
	f, ok := v.(function)
	if !ok {
		fail("cannot call %s", typeName(v))
	}
	return f(r, a)
}
