package template

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// method returns Python's method of this name, bound to v, or nil.
func method(v any, name string) function {
	switch v := v.(type) {
	case Text:
		if m := textMethods[name]; m != nil {
			return func(r *run, a arguments) any { return m(r, r.read(v).(Text), a) }
		}
	case *dict:
		if m := dictMethods[name]; m != nil {
			return func(r *run, a arguments) any { return m(r, v, a) }
		}
	}
	return nil
}

// listMethod returns owner.field.append or owner.field.pop. Lists never change, so these work only
// on a namespace's list, which they replace. Transformers refuses them, but llama.cpp's templates of Kimi use them.
func (r *run) listMethod(owner any, field, name string) any {
	v := r.attribute(owner, field)
	n, inNamespace := owner.(namespace)
	list, isList := v.([]any)
	if !inNamespace || !isList {
		return r.attribute(v, name)
	}
	return function(func(r *run, a arguments) (popped any) {
		changed := r.clone(list)
		if name == "append" {
			changed = append(changed, a.need(0, "object"))
		} else {
			i := as[int](a.get(0, "index", -1))
			if i < 0 {
				i += len(list)
			}
			if i < 0 || i >= len(list) {
				fail("the index to pop is out of range")
			}
			popped, changed = list[i], slices.Delete(changed, i, i+1)
		}
		n.set(Text{s: field}, changed)
		r.changes++
		return popped
	})
}

var dictMethods = map[string]func(*run, *dict, arguments) any{
	"items":  func(r *run, d *dict, _ arguments) any { return r.pairs(d) },
	"keys":   func(_ *run, d *dict, _ arguments) any { return d.keys },
	"values": func(_ *run, d *dict, _ arguments) any { return d.values },
	"get": func(r *run, d *dict, a arguments) any {
		if v, ok := d.get(r.read(a.need(0, "key"))); ok {
			return v
		}
		return a.get(1, "default", nil)
	},
}

type textMethod func(*run, Text, arguments) any

var textMethods map[string]textMethod

func init() {
	textMethods = map[string]textMethod{
		"strip":      stripping(true, true),
		"lstrip":     stripping(true, false),
		"rstrip":     stripping(false, true),
		"upper":      mapping(strings.ToUpper),
		"lower":      mapping(strings.ToLower),
		"capitalize": mapping(capitalize),
		"title":      mapping(title),
		"startswith": matching(strings.HasPrefix),
		"endswith":   matching(strings.HasSuffix),
		"find":       finding(strings.Index),
		"rfind":      finding(strings.LastIndex),
		"format":     format,
		"isdigit":    func(_ *run, t Text, _ arguments) any { return isDigits(t.s) },
		"count":      func(_ *run, t Text, a arguments) any { return strings.Count(t.s, as[Text](a.need(0, "sub")).s) },
		"join":       func(r *run, t Text, a arguments) any { return r.join(t, r.items(a.need(0, "iterable"))...) },
		"replace": func(r *run, t Text, a arguments) any {
			parts := r.split(t, as[Text](a.need(0, "old")).s, as[int](a.get(2, "count", -1)))
			return r.join(as[Text](a.need(1, "new")), parts...)
		},
		"split": func(r *run, t Text, a arguments) any {
			separator, limit := a.get(0, "sep", nil), as[int](a.get(1, "maxsplit", -1))
			if separator == nil {
				return r.fields(t, limit)
			}
			return r.split(t, as[Text](separator).s, limit)
		},
		"rsplit": func(r *run, t Text, a arguments) any {
			separator, limit := as[Text](a.need(0, "sep")).s, as[int](a.get(1, "maxsplit", -1))
			parts := r.split(t, separator, -1)
			if extra := len(parts) - 1 - limit; limit >= 0 && extra > 0 {
				parts = slices.Replace(parts, 0, extra+1, any(r.join(Text{s: separator}, parts[:extra+1]...)))
			}
			return parts
		},
		"splitlines": func(r *run, t Text, _ arguments) any {
			lines := r.split(r.join(Text{s: "\n"}, r.split(t, "\r\n", -1)...), "\n", -1)
			if last := len(lines) - 1; !truth(lines[last]) {
				return lines[:last]
			}
			return lines
		},
	}
}

func stripping(left, right bool) textMethod {
	return func(r *run, t Text, a arguments) any {
		set := a.get(0, "chars", nil)
		if set == nil {
			return t.trim(left, right, isSpace)
		}
		return t.trim(left, right, func(c rune) bool { return strings.ContainsRune(as[Text](r.read(set)).s, c) })
	}
}

func mapping(f func(string) string) textMethod {
	return func(r *run, t Text, _ arguments) any {
		r.spend(2 * len(t.s))
		return t.mapped(f)
	}
}

func matching(has func(s, affix string) bool) textMethod {
	return func(r *run, t Text, a arguments) any {
		affixes, ok := a.need(0, "affix").([]any)
		if !ok {
			affixes = []any{a.need(0, "affix")}
		}
		r.spend(stepCost * len(affixes))
		return slices.ContainsFunc(affixes, func(affix any) bool { return has(t.s, as[Text](r.read(affix)).s) })
	}
}

func finding(index func(s, sub string) int) textMethod {
	return func(_ *run, t Text, a arguments) any {
		i := index(t.s, as[Text](a.need(0, "sub")).s)
		if i < 0 {
			return i
		}
		return utf8.RuneCountInString(t.s[:i])
	}
}

func capitalize(s string) string {
	_, size := utf8.DecodeRuneInString(s)
	return strings.ToTitle(s[:size]) + strings.ToLower(s[size:])
}

func title(s string) string {
	inWord := false
	return strings.Map(func(c rune) rune {
		first := !inWord
		if inWord = unicode.IsLetter(c); first {
			return unicode.ToTitle(c)
		}
		return unicode.ToLower(c)
	}, s)
}

// format is str.format for the fields {}, {0} and {name}.
func format(r *run, t Text, a arguments) any {
	b := r.builder()
	for next := 0; ; {
		r.spend(stepCost)
		open := strings.IndexAny(t.s, "{}")
		if open < 0 {
			b.write(t)
			return b.text()
		}
		if strings.HasPrefix(t.s[open+1:], t.s[open:open+1]) { // doubled, so literal
			b.write(t.slice(0, open+1))
			t = t.slice(open+2, len(t.s))
			continue
		}
		field, _, closed := strings.Cut(t.s[open+1:], "}")
		if !closed {
			fail("a format string has an unmatched brace")
		}
		position, err := strconv.ParseUint(field, 10, 16)
		if field == "" {
			position, next = uint64(next), next+1
		} else if err != nil {
			position = uint64(len(a.positional))
		}
		b.write(t.slice(0, open))
		b.write(r.str(a.need(int(position), field)))
		t = t.slice(open+len(field)+2, len(t.s))
	}
}
