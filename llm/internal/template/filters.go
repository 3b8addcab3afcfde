package template

import (
	"html"
	"math"
	"slices"
	"strconv"
	"strings"
)

type filterFunc func(*run, any, arguments) any

var filters map[string]filterFunc

func init() {
	filters = map[string]filterFunc{
		"tojson": toJSON, "default": orDefault, "d": orDefault, "indent": indent, "map": mapItems,
		"sort": sortItems, "dictsort": dictSort, "unique": unique,
		"min": extreme(slices.MinFunc[[]any]), "max": extreme(slices.MaxFunc[[]any]),
		"select": selecting(false, true), "selectattr": selecting(true, true),
		"reject": selecting(false, false), "rejectattr": selecting(true, false),

		"trim": viaMethod("strip"), "upper": viaMethod("upper"), "lower": viaMethod("lower"),
		"capitalize": viaMethod("capitalize"), "title": viaMethod("title"), "replace": viaMethod("replace"),

		"string": func(r *run, v any, _ arguments) any { return r.str(v) },
		"safe":   func(r *run, v any, _ arguments) any { return r.str(v) },
		"escape": escape, "e": escape,
		"length": func(r *run, v any, _ arguments) any { return r.length(v) },
		"count":  func(r *run, v any, _ arguments) any { return r.length(v) },
		"list":   func(r *run, v any, _ arguments) any { return r.items(v) },
		"first":  func(r *run, v any, _ arguments) any { return r.item(r.items(v), 0) },
		"last":   func(r *run, v any, _ arguments) any { return r.item(r.items(v), -1) },
		"reverse": func(r *run, v any, _ arguments) any {
			if !is[Text](v) {
				v = r.items(v)
			}
			return r.slice(v, nil, nil, -1)
		},
		"items": func(r *run, v any, _ arguments) any {
			if is[undefined](v) {
				return []any{}
			}
			return r.pairs(as[*dict](v))
		},
		"join": func(r *run, v any, a arguments) any {
			return r.join(r.str(a.get(0, "d", Text{})), r.pluck(v, a.get(1, "attribute", nil))...)
		},
		"sum": func(r *run, v any, a arguments) any {
			sum := a.get(1, "start", 0)
			for _, item := range r.pluck(v, a.get(0, "attribute", nil)) {
				sum = r.arithmetic("+", sum, item)
			}
			return sum
		},
		"abs": func(r *run, v any, _ arguments) any {
			if r.holds("<", v, 0) {
				return r.arithmetic("-", 0, v)
			}
			return v
		},
		"int": func(r *run, v any, a arguments) any {
			if f, ok := r.toNumber(v); ok && math.Abs(f) < 1<<53 {
				return int(f)
			} else if is[int](v) {
				return v
			}
			return a.get(0, "default", 0)
		},
		"float": func(r *run, v any, a arguments) any {
			if f, ok := r.toNumber(v); ok {
				return f
			}
			return a.get(0, "default", 0.0)
		},
	}
}

func (r *run) filter(name string, v any, a arguments) any {
	f, ok := filters[name]
	if !ok {
		fail("the filter %.40q is not supported", name)
	}
	r.enter() // map can apply map
	defer r.leave()
	return f(r, v, a)
}

func viaMethod(name string) filterFunc {
	return func(r *run, v any, a arguments) any { return method(r.str(v), name)(r, a) }
}

func orDefault(_ *run, v any, a arguments) any {
	if is[undefined](v) || truth(a.get(1, "boolean", false)) && !truth(v) {
		return a.get(0, "default_value", Text{})
	}
	return v
}

func escape(r *run, v any, _ arguments) any {
	t := r.str(v)
	r.spend(len("&amp;") * len(t.s))
	return Text{s: html.EscapeString(t.s)}
}

func (r *run) toNumber(v any) (float64, bool) {
	if t, ok := r.read(v).(Text); ok {
		f, err := strconv.ParseFloat(strings.TrimSpace(t.s), 64)
		return f, err == nil
	}
	return number(v)
}

func indent(r *run, v any, a arguments) any {
	margin, first, blank := r.indentation(a.get(0, "width", 4)), truth(a.get(1, "first", nil)), truth(a.get(2, "blank", nil))
	lines := r.split(as[Text](v), "\n", -1)
	for i, line := range lines {
		if i == 0 && first || i > 0 && (blank || truth(line)) {
			lines[i] = r.join(Text{}, margin, line)
		}
	}
	return r.join(Trust("\n"), lines...)
}

// pluck returns a new list of each item's attribute at a dotted path, or of the items if path is nil.
func (r *run) pluck(v, path any) []any {
	items := r.clone(r.items(v))
	if path == nil {
		return items
	}
	for _, key := range r.split(r.str(path), ".", -1) {
		if name := key.(Text).s; isDigits(name) {
			key = parseNumber(name)
		}
		r.spend(stepCost * len(items))
		for i := range items {
			items[i] = r.item(items[i], key)
		}
	}
	return items
}

func mapItems(r *run, v any, a arguments) any {
	if !truth(v) {
		return []any{}
	}
	if len(a.positional) == 0 {
		items := r.pluck(v, a.need(0, "attribute"))
		for i, item := range items {
			if is[undefined](item) {
				items[i] = a.get(1, "default", item)
			}
		}
		return items
	}
	items := r.pluck(v, nil)
	for i, item := range items {
		items[i] = r.filter(as[Text](a.positional[0]).s, item, arguments{a.positional[1:], a.named})
	}
	return items
}

func selecting(byAttribute, keep bool) filterFunc {
	return func(r *run, v any, a arguments) any {
		kept := []any{}
		if !truth(v) {
			return kept
		}
		var path any
		rest := a.positional
		if byAttribute {
			path, rest = a.need(0, "attribute"), rest[min(1, len(rest)):]
		}
		items := r.items(v)
		for i, subject := range r.pluck(items, path) {
			passes := truth(subject)
			if len(rest) > 0 {
				passes = r.test(as[Text](rest[0]).s, subject, arguments{positional: rest[1:]})
			}
			if passes == keep {
				kept = append(kept, items[i])
			}
		}
		return kept
	}
}

// keyed returns a [key, item] pair for each item. Keys ignore case unless the
// argument at position says otherwise.
func (r *run) keyed(v any, a arguments, position int, path any) []any {
	items := r.items(v)
	pairs := r.pluck(items, path)
	r.spend(2 * stepCost * len(items))
	for i, key := range pairs {
		if is[Text](key) && !truth(a.get(position, "case_sensitive", false)) {
			key = method(key, "lower")(r, arguments{})
		}
		pairs[i] = []any{key, items[i]}
	}
	return pairs
}

func (r *run) byKey(a, b any) int { return r.compare(a.([]any)[0], b.([]any)[0]) }

func (r *run) sorted(pairs []any, reverse any) any {
	slices.SortStableFunc(pairs, func(a, b any) int {
		if truth(reverse) {
			a, b = b, a
		}
		return r.byKey(a, b)
	})
	return r.pluck(pairs, 1)
}

func sortItems(r *run, v any, a arguments) any {
	return r.sorted(r.keyed(v, a, 1, a.get(2, "attribute", nil)), a.get(0, "reverse", nil))
}

func dictSort(r *run, v any, a arguments) any {
	column := 0
	if r.str(a.get(1, "by", nil)).s == "value" {
		column = 1
	}
	return r.sorted(r.keyed(r.pairs(as[*dict](v)), a, 0, column), a.get(2, "reverse", nil))
}

func unique(r *run, v any, a arguments) any {
	firsts := new(dict)
	for _, pair := range r.keyed(v, a, 0, a.get(1, "attribute", nil)) {
		key, item := r.read(pair.([]any)[0]), pair.([]any)[1]
		if _, seen := firsts.get(key); !seen {
			firsts.set(key, item)
		}
	}
	return firsts.values
}

func extreme(pick func([]any, func(a, b any) int) any) filterFunc {
	return func(r *run, v any, a arguments) any {
		pairs := r.keyed(v, a, 0, a.get(1, "attribute", nil))
		if len(pairs) == 0 {
			return undefined("item")
		}
		return pick(pairs, r.byKey).([]any)[1]
	}
}

// comparisonTests holds the operator of each test that compares with an argument.
var comparisonTests = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "lessthan": "<", "<": "<", "le": "<=", "<=": "<=",
	"gt": ">", "greaterthan": ">", ">": ">", "ge": ">=", ">=": ">=",
}

// test is "v is name".
func (r *run) test(name string, v any, a arguments) bool {
	if operator, ok := comparisonTests[name]; ok {
		return r.holds(operator, v, a.need(0, "other"))
	}
	switch name {
	case "defined", "undefined":
		return is[undefined](v) == (name == "undefined")
	case "none":
		return v == nil
	case "true", "false":
		return is[bool](v) && v == (name == "true")
	case "sameas":
		other := a.need(0, "other")
		return is[bool](v) == is[bool](other) && r.equal(v, other)
	case "boolean":
		return is[bool](v)
	case "integer":
		return is[int](v) || is[hugeInt](v)
	case "float":
		return is[float64](v)
	case "number":
		_, ok := number(v)
		return ok || is[hugeInt](v)
	case "string":
		return is[Text](v)
	case "mapping":
		return is[*dict](v)
	case "iterable", "sequence":
		return is[Text](v) || is[[]any](v) || is[*dict](v) || is[undefined](v)
	case "callable":
		return is[function](v)
	case "odd", "even":
		return truth(r.arithmetic("%", v, 2)) == (name == "odd")
	case "divisibleby":
		return !truth(r.arithmetic("%", v, a.need(0, "num")))
	}
	fail("the test %.40q is not supported", name)
	return false
}
