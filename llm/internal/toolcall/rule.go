package toolcall

import (
	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/ordered"
)

// A Shape says what a reply may be, after any reasoning.
type Shape struct {
	// Value matches an answer, unless it is nil.
	Value *grammar.Rule
	// Exact allows no white space before it, but after reasoning, where the parser drops it.
	Exact bool
	// Tools are those of which the reply may be one call.
	Tools []Signature
	// Text allows any text instead, which may end in well-formed calls of Tools.
	Text bool
}

// A Signature is a tool's name, and the rule for its arguments in the format's notation.
type Signature struct {
	Name      string
	Arguments *grammar.Rule
}

// Rule matches the whole replies that have a shape.
func (o Options) Rule(s Shape) *grammar.Rule {
	if o.Format == Harmony {
		return harmonyRule(s)
	}
	thought, before, after := grammar.Sequence(), grammar.Space, grammar.Sequence()
	if s.Exact {
		before, after = after, before
	}
	switch {
	case o.Thinking:
		thought = grammar.Sequence(grammar.Until(o.Close), after)
	case o.Open != "" && !o.Thought:
		thought = grammar.Optional(grammar.Sequence(grammar.Literal(o.Open), grammar.Until(o.Close), after))
	}
	answer := s.Value
	if o.Before+o.After != "" {
		answer = grammar.Sequence(optional(o.Before), answer, grammar.Optional(grammar.Sequence(grammar.Space, grammar.Literal(o.After))))
	}
	if len(s.Tools) > 0 {
		answer = grammar.Choice(answer, o.Format.calls(s))
	}
	return grammar.Sequence(thought, before, answer)
}

func (f *Format) calls(s Shape) *grammar.Rule {
	calls := anyOf(s.Tools, func(t Signature) *grammar.Rule { return f.rule(f.call, t) })
	if s.Text && f.separator != nil {
		calls = grammar.Sequence(calls, grammar.Repeat(grammar.Sequence(f.rule(f.separator, Signature{}), calls), 0, grammar.Unbounded))
	}
	body := grammar.Sequence(f.rule(f.open, Signature{}), calls, f.rule(f.close, Signature{}))
	whole := grammar.Sequence(grammar.Literal(f.opener), body)
	switch {
	case !s.Text:
		return whole
	case f.opener == "":
		return grammar.Choice(whole, grammar.NotBeginning("{"+whiteSpace))
	}
	return grammar.Unless(f.opener, grammar.Sequence(body, grammar.Repeat(grammar.Sequence(grammar.Space, whole), 0, grammar.Unbounded)))
}

// maxID bounds the id that a model writes, which is not used.
const maxID = 12

// rule matches a pattern, with the name and the arguments of a tool.
func (f *Format) rule(p pattern, t Signature) *grammar.Rule {
	rules := make([]*grammar.Rule, len(p))
	for i, part := range p {
		switch part.text {
		case namePart:
			name := t.Name
			if quoted := ordered.Encode(name); f.object {
				name = quoted[1 : len(quoted)-1]
			}
			rules[i] = grammar.Literal(name)
		case idPart:
			rules[i] = grammar.Repeat(grammar.Alphanumeric, 1, maxID)
		case argumentsPart:
			rules[i] = t.Arguments
		case optionalPart:
			rules[i] = grammar.Optional(f.rule(part.optional, t))
		default:
			rules[i] = grammar.Literal(part.text)
		}
	}
	return grammar.Sequence(rules...)
}

func anyOf(tools []Signature, call func(Signature) *grammar.Rule) *grammar.Rule {
	rules := make([]*grammar.Rule, len(tools))
	for i, t := range tools {
		rules[i] = call(t)
	}
	return grammar.Choice(rules...)
}

func optional(text string) *grammar.Rule { return grammar.Optional(grammar.Literal(text)) }
