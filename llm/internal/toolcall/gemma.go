package toolcall

import (
	"regexp"
	"strings"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/ordered"
)

const gemmaOpen, gemmaCall, gemmaClose = "<|tool_call>", "call:", "<tool_call|>"

// Gemma4 is the format <|tool_call>call:NAME{count:1,name:<|"|>text<|"|>}<tool_call|>.
var Gemma4 = &Format{
	opener: gemmaOpen, Markers: []string{gemmaOpen, gemmaClose, grammar.GemmaQuote}, Notation: grammar.Gemma,
	// The template ends the turn after such text, and does not begin another.
	Silent:    true,
	signature: regexp.MustCompile(`<\|tool_call>call:probe\{a:`),
	rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
		return grammar.Sequence(grammar.Literal(gemmaCall+name), arguments, grammar.Literal(gemmaClose))
	},
	scan: tagged(gemmaCall, gemmaClose, grammar.GemmaQuote, grammar.GemmaQuote),
	decode: func(body string, _ map[string][]byte) []Call {
		name, rest, ok := cutBetween(strings.TrimSuffix(body, gemmaClose), gemmaCall, "{")
		if g := (gemmaReader{rest: "{" + rest}); ok && g.value(0) && trimLeft(g.rest) == "" {
			return newCall(name, g.json.String())
		}
		return nil
	},
	preview: func(body string, _ map[string][]byte) (string, string) {
		name, rest, ok := cutBetween(body, gemmaCall, "{")
		if !ok {
			return "", ""
		}
		g := gemmaReader{rest: "{" + rest}
		g.value(0)
		return name, g.json.String()
	},
}

// A gemmaReader rewrites Gemma's notation as JSON. Its methods report success,
// though a bare word is only checked with the whole.
type gemmaReader struct {
	rest string
	json strings.Builder
}

func (g *gemmaReader) value(depth int) bool {
	switch {
	case depth > ordered.MaxDepth:
		return false
	case g.copy("{"):
		return g.list("}", func() bool { return g.key() && g.copy(":") && g.value(depth+1) })
	case g.copy("["):
		return g.list("]", func() bool { return g.value(depth + 1) })
	case g.quoted():
		return true
	}
	word, ok := g.bare(",]}")
	g.json.WriteString(grammar.FromPython(word))
	return ok
}

func (g *gemmaReader) list(closer string, item func() bool) bool {
	for first := true; !g.copy(closer); first = false {
		if !first && !g.copy(",") || !item() {
			return false
		}
	}
	return true
}

func (g *gemmaReader) key() bool {
	if g.quoted() {
		return true
	}
	name, ok := g.bare(":")
	if ok {
		g.json.WriteString(ordered.Encode(name))
	}
	return ok
}

// copy passes on a sign that both notations have, if it comes next.
func (g *gemmaReader) copy(sign string) (ok bool) {
	if g.rest, ok = strings.CutPrefix(trimLeft(g.rest), sign); ok {
		g.json.WriteString(sign)
	}
	return ok
}

func (g *gemmaReader) quoted() bool {
	text, rest, ok := cutBetween(g.rest, grammar.GemmaQuote, grammar.GemmaQuote)
	if ok {
		g.json.WriteString(ordered.Encode(text))
		g.rest = rest
	} else if text != "" { // the string has not ended
		g.json.WriteString(openString(text, len(grammar.GemmaQuote)))
		g.rest = ""
	}
	return ok
}

// bare takes the text before one of enders.
func (g *gemmaReader) bare(enders string) (text string, ok bool) {
	end := max(0, strings.IndexAny(g.rest, enders))
	text, g.rest = strings.TrimSpace(g.rest[:end]), g.rest[end:]
	return text, text != ""
}
