package toolcall

import "github.com/heddle/heddle/llm/internal/grammar"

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
	if len(s.Tools) > 0 {
		answer = grammar.Choice(answer, o.Format.calls(s))
	}
	return grammar.Sequence(thought, before, answer)
}

func (f *Format) calls(s Shape) *grammar.Rule {
	body := f.afterOpener(s.Tools)
	one := grammar.Sequence(grammar.Literal(f.opener), body)
	switch {
	case !s.Text:
		return one
	case f.opener == "":
		return grammar.Choice(one, grammar.NotBeginning("{"+whiteSpace))
	}
	return grammar.Unless(f.opener, grammar.Sequence(body, grammar.Repeat(grammar.Sequence(grammar.Space, one), 0, grammar.Unbounded)))
}

func (f *Format) afterOpener(tools []Signature) *grammar.Rule {
	var rules []*grammar.Rule
	for _, t := range tools {
		rules = append(rules, f.rule(t.Name, t.Arguments))
	}
	return grammar.Choice(rules...)
}

func optional(text string) *grammar.Rule { return grammar.Optional(grammar.Literal(text)) }
