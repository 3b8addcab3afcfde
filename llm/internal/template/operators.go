package template

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

func number(v any) (f float64, ok bool) {
	switch v := v.(type) {
	case bool:
		if v {
			f = 1
		}
		return f, true
	case int:
		return float64(v), true
	case float64:
		return v, true
	}
	return 0, false
}

func (r *run) arithmetic(operator string, left, right any) any {
	if operator == "~" || operator == "+" && is[Text](left) && is[Text](right) {
		return r.join(Text{}, left, right)
	}
	if operator == "+" && is[[]any](left) && is[[]any](right) {
		a, b := left.([]any), right.([]any)
		r.spend(stepCost * (len(a) + len(b)))
		return slices.Concat(a, b)
	}
	if operator == "*" && is[int](left) && !is[int](right) {
		left, right = right, left
	}
	if times, ok := right.(int); ok && operator == "*" && (is[Text](left) || is[[]any](left)) {
		return r.repeat(left, times)
	}
	x, leftOK := number(left)
	y, rightOK := number(right)
	if !leftOK || !rightOK {
		fail("cannot apply %s to %s and %s", operator, typeName(left), typeName(right))
	}
	if y == 0 && (operator[0] == '/' || operator == "%") {
		fail("division by zero")
	}
	z := floatOperators[operator](x, y)
	if operator == "/" || is[float64](left) || is[float64](right) || z != math.Trunc(z) {
		return z
	}
	// Integers are exact in a float64 up to here.
	if max(math.Abs(x), math.Abs(y), math.Abs(z)) >= 1<<53 {
		fail("an integer is too large")
	}
	return int(z)
}

var floatOperators = map[string]func(x, y float64) float64{
	"+":  func(x, y float64) float64 { return x + y },
	"-":  func(x, y float64) float64 { return x - y },
	"*":  func(x, y float64) float64 { return x * y },
	"/":  func(x, y float64) float64 { return x / y },
	"//": func(x, y float64) float64 { return math.Floor(x / y) },
	"%":  func(x, y float64) float64 { return x - y*math.Floor(x/y) },
	"**": math.Pow,
}

func (r *run) repeat(v any, times int) any {
	times = max(0, min(times, r.budget+1))
	if t, ok := v.(Text); ok {
		b := r.builder()
		for range times {
			r.spend(stepCost / 4)
			b.write(t)
		}
		return b.text()
	}
	r.spend(times + stepCost*len(v.([]any))*times)
	return slices.Repeat(v.([]any), times)
}

// holds applies a comparison operator.
func (r *run) holds(operator string, left, right any) bool {
	switch operator {
	case "==", "!=":
		return r.equal(left, right) == (operator == "==")
	case "in", "not in":
		return r.contains(right, left) == (operator == "in")
	case "<", ">=":
		return r.compare(left, right) < 0 == (operator == "<")
	default:
		return r.compare(left, right) > 0 == (operator == ">")
	}
}

func (r *run) equal(left, right any) bool {
	r.enter()
	defer r.leave()
	switch a := left.(type) {
	case nil, hugeInt:
		return r.read(left) == right
	case undefined:
		return is[undefined](right)
	case Text:
		b, ok := right.(Text)
		r.spend(min(len(a.s), len(b.s)) / stepCost)
		return ok && a.s == b.s
	case []any:
		b, ok := right.([]any)
		return ok && slices.EqualFunc(a, b, r.equal)
	case *dict:
		b, ok := right.(*dict)
		if !ok || len(a.keys) != len(b.keys) {
			return false
		}
		for i, key := range a.keys {
			if v, ok := b.get(r.read(key)); !ok || !r.equal(a.values[i], v) {
				return false
			}
		}
		return true
	}
	x, leftOK := number(left)
	y, rightOK := number(right)
	return leftOK && rightOK && x == y
}

func (r *run) compare(left, right any) int {
	r.enter()
	defer r.leave()
	if is[Text](left) && is[Text](right) {
		return strings.Compare(r.read(left).(Text).s, right.(Text).s)
	}
	if is[[]any](left) && is[[]any](right) {
		return slices.CompareFunc(left.([]any), right.([]any), r.compare)
	}
	x, leftOK := number(left)
	y, rightOK := number(right)
	if !leftOK || !rightOK {
		fail("cannot compare %s with %s", typeName(left), typeName(right))
	}
	return cmp.Compare(x, y)
}

func (r *run) contains(whole, part any) bool {
	switch whole := r.read(whole).(type) {
	case Text:
		return strings.Contains(whole.s, as[Text](part).s)
	case *dict:
		_, ok := whole.get(r.read(part))
		return ok
	}
	return slices.ContainsFunc(r.items(whole), func(item any) bool { return r.equal(item, part) })
}
