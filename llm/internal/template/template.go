// Package template runs a model's Jinja chat template, as Python's jinja2 does
// when Hugging Face transformers sets it up.
//
// It is an interpreter of our own for two reasons. A template is a stranger's
// code, so every step and every byte is paid for from a budget. And a message is
// another stranger's text, so every string remembers which of its bytes the
// template wrote, and only those may spell a control token.
package template

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/heddle/heddle/llm/internal/ordered"
)

// The limits on a template, which real ones are far within.
const (
	maxSource  = 1 << 20
	maxNesting = 500 // of blocks and operators in the source, and of values
	maxCalls   = 64  // of macros within macros

	// A rendering's budget counts the bytes that it reads and allocates, so it
	// bounds time and memory together. It grows with the size of the variables.
	baseBudget    = 128 << 20
	budgetPerByte = 32
	stepCost      = 32 // of an item of a list
	// A statement or an expression keeps no memory, and is cheaper. The template
	// of gpt-oss runs a number of them that is quadratic in the tool calls.
	statementCost = 4
	// No string, the output included, may outgrow this.
	baseLength    = 4 << 20
	lengthPerByte = 8
)

// A Template is immutable, and safe for concurrent use.
type Template struct {
	body   statement
	budget int
}

// A failure unwinds parsing or rendering, by a panic that never leaves the package.
type failure string

func fail(format string, args ...any) { panic(failure(fmt.Sprintf(format, args...))) }

func catch(err *error, line *int) {
	switch p := recover().(type) {
	case nil:
	case failure:
		*err = fmt.Errorf("chat template, line %d: %.1000s", *line, p)
	default:
		panic(p)
	}
}

// Parse compiles a template.
func Parse(source string) (t *Template, err error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("the chat template has %d bytes, over the limit of %d", len(source), maxSource)
	}
	p := new(parser)
	defer catch(&err, &p.line)
	p.tokens = lex(source, &p.line)
	body, _ := p.block()
	return &Template{body, baseBudget}, nil
}

// Render runs the template at the time now. A variable's value is one that
// [ordered.Parse] could return, in which a [Text] may stand for any string.
// Plain strings are not trusted.
func (t *Template) Render(variables ordered.Object, now time.Time) (text Text, err error) {
	r := &run{now: now}
	defer catch(&err, &r.line)
	s := &scope{run: r}
	size := 0
	for _, v := range variables {
		s.set(v.Name, fromJSON(v.Value, &size))
	}
	r.budget, r.maxLength = t.budget+budgetPerByte*size, baseLength+lengthPerByte*size
	return s.capture(t.body), nil
}

// fromJSON returns v as a template's value, and adds its rough size in bytes to size.
func fromJSON(v any, size *int) any {
	*size += stepCost
	switch v := v.(type) {
	case string:
		*size += len(v)
		return Text{s: v}
	case json.Number:
		*size += len(v)
		return parseNumber(string(v))
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = fromJSON(item, size)
		}
		return items
	case ordered.Object:
		d := new(dict)
		for _, m := range v {
			d.set(fromJSON(m.Name, size), fromJSON(m.Value, size))
		}
		return d
	}
	return v
}

func parseNumber(digits string) any {
	if n, err := strconv.Atoi(digits); err == nil {
		return n
	}
	if isDigits(digits[1:]) {
		return hugeInt(digits)
	}
	f, _ := strconv.ParseFloat(digits, 64) // out of range is infinite, as in Python
	return f
}

// A run is the state of one rendering.
type run struct {
	now          time.Time
	out          *builder
	line         int
	budget       int
	maxLength    int
	calls, depth int
	changes      int // of namespaces
	// The ranges that count by one are slices of these.
	ascending, descending []any
}

func (r *run) spend(cost int) {
	if r.budget -= cost; r.budget < 0 {
		fail("it needs too much time or memory")
	}
}

// enter pays for a step into a nested value, and leave must follow it.
func (r *run) enter() {
	r.spend(stepCost)
	if r.depth++; r.depth > maxNesting {
		fail("a value is nested more than %d deep", maxNesting)
	}
}

func (r *run) leave() { r.depth-- }

// A scope holds the variables of the template, of a macro's call or of an iteration.
type scope struct {
	*run
	parent    *scope
	variables map[string]any
	consulted bool // one of the variables has been read
}

func (s *scope) child() *scope {
	s.spend(stepCost)
	return &scope{run: s.run, parent: s}
}

func (s *scope) set(name string, v any) {
	if s.variables == nil {
		s.variables = map[string]any{}
	}
	s.variables[name] = v
}

func (s *scope) get(name string) any {
	for in := s; in != nil; in = in.parent {
		if v, ok := in.variables[name]; ok {
			in.consulted = true
			return v
		}
		s.spend(1 + len(name)/stepCost)
	}
	if f, ok := globals[name]; ok {
		return f
	}
	return undefined(name)
}

// capture returns what body prints.
func (s *scope) capture(body statement) Text {
	outer := s.out
	s.out = s.builder()
	body(s)
	text := s.out.text()
	s.out = outer
	return text
}
