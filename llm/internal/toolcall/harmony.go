package toolcall

import (
	"regexp"
	"strings"

	"github.com/heddle/heddle/llm/internal/grammar"
)

const (
	harmonyStart, harmonyChannel, harmonyConstrain = "<|start|>", "<|channel|>", "<|constrain|>"
	harmonyMessage, harmonyEnd                     = "<|message|>", "<|end|>"
	harmonyFunctions                               = "functions."
)

// Harmony is the format of gpt-oss. A reply is a series of messages, each after the first begun by <|start|>assistant:
//
//	<|channel|>analysis<|message|>REASONING<|end|>
//	<|channel|>final<|message|>TEXT
//	<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS
//
// Models write the recipient after the channel, and the template before it.
var Harmony = &Format{
	Markers:  []string{harmonyStart, harmonyChannel, harmonyConstrain, harmonyMessage, harmonyEnd},
	Notation: grammar.JSON, Silent: true, call: pattern{{text: argumentsPart}},
}

var harmonyProbe = regexp.MustCompile(`to=functions\.probe[^{]*<\|message\|>\{`)

func harmonyCall(t Signature) *grammar.Rule {
	channel, recipient := grammar.Literal(harmonyChannel+"commentary"), grammar.Literal(" to="+harmonyFunctions+t.Name)
	return grammar.Sequence(grammar.Choice(grammar.Sequence(channel, recipient), grammar.Sequence(recipient, channel)), jsonMessage, t.Arguments)
}

// jsonMessage matches the end of a header, which may say that JSON follows.
var jsonMessage = grammar.Sequence(
	grammar.Optional(grammar.Choice(grammar.Literal(" json"), grammar.Sequence(optional(" "), grammar.Literal(harmonyConstrain+"json")))),
	grammar.Literal(harmonyMessage),
)

func harmonyRule(s Shape) *grammar.Rule {
	aside := func(channel string) *grammar.Rule {
		return grammar.Optional(grammar.Sequence(
			grammar.Literal(harmonyChannel+channel+harmonyMessage), grammar.Until(harmonyEnd), grammar.Literal(harmonyStart+"assistant")))
	}
	calls, answer := anyOf(s.Tools, harmonyCall), s.Value
	if s.Text {
		calls, answer = grammar.Sequence(aside("commentary"), calls), grammar.Unless(harmonyEnd, nil)
	}
	return grammar.Sequence(aside("analysis"), grammar.Choice(calls, grammar.Sequence(grammar.Literal(harmonyChannel+"final"), jsonMessage, answer)))
}

var (
	channelPattern   = regexp.MustCompile(`<\|channel\|>\s*(\w+)`)
	recipientPattern = regexp.MustCompile(`\bto=([^\s<]+)`)
)

// harmonyStep is step for Harmony.
func (p *Parser) harmonyStep(d *Delta) bool {
	switch p.phase {
	case reasoning:
		return p.through(harmonyEnd, &d.Reasoning, beginning)
	case answer:
		return p.through(harmonyEnd, &d.Text, beginning)
	case call:
		return p.call(d)
	case afterCall:
		return p.optional(harmonyEnd, beginning, beginning)
	}
	return p.header(d)
}

// header reads what comes before a message's content. One that is cut short has none to lose.
func (p *Parser) header(d *Delta) bool {
	found, undecided := begins(trimLeft(p.pending()), harmonyStart, harmonyChannel, "to="+harmonyFunctions)
	if found == "" && (!undecided || p.final) {
		p.phase = answer
		return true
	}
	if found == "" || !p.readingIsDue() {
		return false
	}
	header, _, whole := strings.Cut(p.pending(), harmonyMessage)
	if !whole {
		return false
	}
	field := func(pattern *regexp.Regexp) string {
		if match := pattern.FindStringSubmatch(header); match != nil {
			return match[1]
		}
		return ""
	}
	name, isFunction := strings.CutPrefix(field(recipientPattern), harmonyFunctions)
	next, out := answer, &d.Text
	if _, offered := p.Tools[name]; offered || isFunction && len(p.Tools) > 0 {
		next, p.recipient = call, name
	} else if field(channelPattern) == "analysis" {
		next, out = reasoning, &d.Reasoning
	}
	if next != call && p.entered[next] {
		*out += "\n\n"
	}
	p.entered[next] = true
	p.enter(next, len(header)+len(harmonyMessage))
	return true
}

// begins returns the marker with which text begins, or else reports whether it may yet when it grows.
func begins(text string, markers ...string) (found string, undecided bool) {
	for _, marker := range markers {
		if strings.HasPrefix(text, marker) {
			return marker, false
		}
		undecided = undecided || strings.HasPrefix(marker, text)
	}
	return "", undecided
}
