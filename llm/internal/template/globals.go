package template

import (
	"fmt"
	"slices"
	"strings"
)

// globals are the functions that every template can call.
var globals = map[string]function{
	"dict":            func(r *run, a arguments) any { return r.dictOf(a) },
	"namespace":       func(r *run, a arguments) any { return namespace{r.dictOf(a)} },
	"range":           rangeOf,
	"strftime_now":    strftimeNow,
	"raise_exception": raise,
}

func raise(r *run, a arguments) any {
	fail("%s", r.str(a.need(0, "message")).s)
	return nil
}

// dictOf merges the dictionaries and the named values among the arguments.
func (r *run) dictOf(a arguments) *dict {
	var keys, values []any
	add := func(d *dict) {
		keys, values = append(keys, r.clone(d.keys)...), append(values, d.values...)
	}
	for _, v := range a.positional {
		add(as[*dict](v))
	}
	if a.named != nil {
		add(a.named)
	}
	return r.dict(keys, values)
}

func rangeOf(r *run, a arguments) any {
	start, end, step := 0, as[int](a.need(0, "stop")), as[int](a.get(2, "step", 1))
	if len(a.positional) > 1 {
		start, end = end, as[int](a.positional[1])
	}
	if step == 0 {
		fail("a range's step is zero")
	}
	switch {
	case step == 1 && 0 <= start && start < end && end <= maxSharedRange:
		r.countTo(end)
		return r.ascending[start:end]
	case step == -1 && -1 <= end && end < start && start < maxSharedRange:
		last := r.countTo(start+1) - 1
		return r.descending[last-start : last-end]
	}
	items := []any{}
	for i := start; step > 0 && i < end || step < 0 && i > end; i += step {
		r.spend(2 * stepCost)
		items = append(items, i)
	}
	return items
}

// maxSharedRange keeps a short range of large numbers from paying for all below it.
const maxSharedRange = 1 << 17

// countTo gives the shared ranges at least n numbers, and returns how many they have.
func (r *run) countTo(n int) int {
	if n > len(r.ascending) {
		r.spend(2 * n * 2 * stepCost)
		r.ascending = make([]any, 2*n)
		for i := range r.ascending {
			r.ascending[i] = i
		}
		r.descending = slices.Clone(r.ascending)
		slices.Reverse(r.descending)
	}
	return len(r.ascending)
}

// timeLayouts holds the Go layout for each strftime directive.
var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2", "j": "002",
	"A": "Monday", "a": "Mon", "H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "Z": "MST", "z": "-0700",
	"F": "2006-01-02", "T": "15:04:05", "%": "%",
}

func strftimeNow(r *run, a arguments) any {
	b := r.builder()
	for rest := as[Text](a.need(0, "format")).s; rest != ""; {
		r.spend(stepCost)
		before, after, found := strings.Cut(rest, "%")
		if b.plain(before); !found {
			break
		}
		directive := fmt.Sprintf("%.1s", after)
		if directive == "-" {
			directive = fmt.Sprintf("%.2s", after)
		}
		layout, ok := timeLayouts[directive]
		if !ok {
			fail("the time format %%%s is not supported", directive)
		}
		b.plain(r.now.Format(layout))
		rest = after[len(directive):]
	}
	return b.text()
}
