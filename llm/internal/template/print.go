package template

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// str is Python's str.
func (r *run) str(v any) Text {
	switch v := v.(type) {
	case Text:
		return v
	case undefined:
		return Text{}
	}
	p := printer{builder: r.builder(), comma: ", ", colon: ": "}
	p.value(v)
	return p.text()
}

// toJSON is the tojson of transformers, which is Python's json.dumps.
func toJSON(r *run, v any, a arguments) any {
	p := printer{builder: r.builder(), json: true, comma: ", ", colon: ": "}
	p.ascii, p.sorted = truth(a.get(0, "ensure_ascii", nil)), truth(a.get(3, "sort_keys", nil))
	if indent := a.get(1, "indent", nil); indent != nil {
		p.indent, p.multiline, p.comma = r.indentation(indent).s, true, ","
	}
	if separators := a.get(2, "separators", nil); separators != nil {
		p.comma, p.colon = as[Text](r.item(separators, 0)).s, as[Text](r.item(separators, 1)).s
	}
	p.value(v)
	return p.text()
}

// indentation reads a width that is a string or a count of spaces.
func (r *run) indentation(width any) Text {
	if n, ok := width.(int); ok {
		width = r.repeat(Trust(" "), n)
	}
	return as[Text](width)
}

// A printer writes a value as JSON, or as Python's repr does.
type printer struct {
	*builder
	json, ascii, sorted, multiline bool
	comma, colon, indent           string
	level                          int
}

// either writes the form that this printer uses.
func (p *printer) either(python, json string) {
	if p.json {
		python = json
	}
	p.plain(python)
}

func (p *printer) value(v any) {
	p.run.enter()
	defer p.run.leave()
	switch v := v.(type) {
	case nil:
		p.either("None", "null")
	case bool:
		p.either(capitalize(strconv.FormatBool(v)), strconv.FormatBool(v))
	case int:
		p.plain(strconv.Itoa(v))
	case hugeInt:
		p.plain(string(v))
	case float64:
		p.float(v)
	case Text:
		p.quote(v.s)
	case []any:
		p.sequence("[]", v, p.value)
	case *dict:
		keys := v.keys
		if p.sorted {
			keys = slices.SortedFunc(slices.Values(keys), p.run.compare)
		}
		p.sequence("{}", keys, func(key any) {
			value, _ := v.get(key)
			if p.json {
				key = p.run.str(key)
			}
			p.value(key)
			p.plain(p.colon)
			p.value(value)
		})
	default:
		if p.json {
			fail("%s has no JSON form", typeName(v))
		}
		p.plain("<" + typeName(v) + ">")
	}
}

func (p *printer) sequence(brackets string, items []any, write func(any)) {
	p.plain(brackets[:1])
	p.level++
	for i, item := range items {
		if i > 0 {
			p.plain(p.comma)
		}
		p.newline()
		write(item)
	}
	if p.level--; len(items) > 0 {
		p.newline()
	}
	p.plain(brackets[1:])
}

func (p *printer) newline() {
	if p.multiline {
		p.plain("\n")
		for range p.level {
			p.plain(p.indent)
		}
	}
}

func (p *printer) float(f float64) {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		p.either("nan", "NaN")
	case math.IsInf(f, 1):
		p.either("inf", "Infinity")
	case math.IsInf(f, -1):
		p.either("-inf", "-Infinity")
	case size != 0 && (size < 1e-4 || size >= 1e16):
		p.plain(strconv.FormatFloat(f, 'e', -1, 64))
	case f == math.Trunc(f):
		p.plain(strconv.FormatFloat(f, 'f', 1, 64))
	default:
		p.plain(strconv.FormatFloat(f, 'f', -1, 64))
	}
}

func (p *printer) quote(s string) {
	quote := '"'
	if !p.json && (!strings.Contains(s, "'") || strings.Contains(s, `"`)) {
		quote = '\''
	}
	p.plain(string(quote))
	for _, c := range s {
		switch {
		case c == quote || c == '\\':
			p.plain(`\` + string(c))
		case c == '\n' || c == '\r' || c == '\t' || p.json && (c == '\b' || c == '\f'):
			p.plain(strconv.QuoteRune(c)[1:3])
		case p.json && (c < ' ' || p.ascii && c > '~'):
			for _, unit := range utf16.AppendRune(nil, c) {
				p.run.spend(stepCost)
				p.plain(fmt.Sprintf(`\u%04x`, unit))
			}
		case p.json || unicode.IsPrint(c):
			p.plain(string(c))
		case c < 0x100:
			p.run.spend(stepCost)
			p.plain(fmt.Sprintf(`\x%02x`, c))
		default:
			p.plain(strings.Trim(strconv.QuoteRuneToASCII(c), "'"))
		}
	}
	p.plain(string(quote))
}
