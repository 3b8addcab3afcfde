// Package toolcall takes a model's reply apart as it streams: into reasoning,
// the answer's text, and calls of tools.
package toolcall

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/heddle/heddle/llm/internal/grammar"
)

// A Call is the model's request to run a tool.
type Call struct {
	ID, Name  string
	Arguments string // a JSON object
}

// IDLength is the length of a call's id, in letters and digits. Mistral's
// templates refuse any other.
const IDLength = 9

// A Format is how a family of models writes a call: an opener, perhaps a header
// and a separator, one JSON value, and perhaps a closer.
type Format struct {
	opener, separator, closer string
	// Markers are the parts of a call that a vocabulary may have as control tokens.
	Markers []string
	// ShortIDs is set if a call's id must have IDLength characters.
	ShortIDs bool

	signature *regexp.Regexp // of a call of "probe"
	// rule matches a call after its opener, given its name and the rule for its arguments.
	rule func(name string, arguments *grammar.Rule) *grammar.Rule
}

// The formats. Llama 3 has no opener: a call is a reply that begins with a brace.
var (
	Hermes = &Format{
		opener: "<tool_call>", closer: "</tool_call>", Markers: []string{"<tool_call>", "</tool_call>"},
		signature: regexp.MustCompile(`<tool_call>\s*\{"name": "probe", "arguments": \{`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			return grammar.Sequence(grammar.Literal("\n"), object(name, "arguments", arguments), grammar.Literal("}\n</tool_call>"))
		},
	}
	Llama3 = &Format{
		signature: regexp.MustCompile(`\|>\s*\{"name": "probe", "parameters": \{`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			return grammar.Sequence(object(name, "parameters", arguments), grammar.Literal("}"))
		},
	}
	// MistralList is that of Mistral 7B and Nemo.
	MistralList = &Format{
		opener: "[TOOL_CALLS]", Markers: []string{"[TOOL_CALLS]"}, ShortIDs: true,
		signature: regexp.MustCompile(`\[TOOL_CALLS\] ?\[\{"name": "probe"`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			return grammar.Sequence(grammar.Optional(grammar.Literal(" ")), grammar.Literal("["), object(name, "arguments", arguments), grammar.Literal("}]"))
		},
	}
	// MistralNamed is that of Mistral Small 3.2 and later.
	MistralNamed = &Format{
		opener: "[TOOL_CALLS]", separator: "[ARGS]", Markers: []string{"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"}, ShortIDs: true,
		signature: regexp.MustCompile(`\[TOOL_CALLS\]probe(\[CALL_ID\]\w+)?\[ARGS\]\{`),
		rule: func(name string, arguments *grammar.Rule) *grammar.Rule {
			id := grammar.Sequence(grammar.Literal("[CALL_ID]"), grammar.Repeat(grammar.Alphanumeric, IDLength, IDLength))
			return grammar.Sequence(grammar.Literal(name), grammar.Optional(id), grammar.Literal("[ARGS]"), arguments)
		},
	}
)

// object matches a call's JSON object, up to its closing brace.
func object(name, key string, arguments *grammar.Rule) *grammar.Rule {
	return grammar.Sequence(grammar.Literal(`{"name": `), grammar.Quoted(name), grammar.Literal(`, "`+key+`": `), arguments)
}

// Recognize returns the format of a prompt that holds a call of a tool named "probe", or nil.
func Recognize(prompt string) *Format {
	for _, f := range []*Format{Hermes, Llama3, MistralList, MistralNamed} {
		if f.signature.MatchString(prompt) {
			return f
		}
	}
	return nil
}

// A Signature is a tool's name, and the rule for its arguments.
type Signature struct {
	Name      string
	Arguments *grammar.Rule
}

func (f *Format) afterOpener(tools []Signature) *grammar.Rule {
	var rules []*grammar.Rule
	for _, t := range tools {
		rules = append(rules, f.rule(t.Name, t.Arguments))
	}
	return grammar.Choice(rules...)
}

// OneCall matches a reply that is a call of one of the tools, and nothing else.
func (f *Format) OneCall(tools []Signature) *grammar.Rule {
	return grammar.Sequence(grammar.Literal(f.opener), f.afterOpener(tools))
}

// AnyReply matches free text, which may end in well-formed calls of the tools.
func (f *Format) AnyReply(tools []Signature) *grammar.Rule {
	if f.opener == "" {
		return grammar.Choice(f.OneCall(tools), grammar.NotBeginning("{"+whiteSpace))
	}
	more := grammar.Repeat(grammar.Sequence(grammar.Space, f.OneCall(tools)), 0, grammar.Unbounded)
	return grammar.Unless(f.opener, grammar.Sequence(f.afterOpener(tools), more))
}

// decode returns the calls in a header and a JSON value, or nil if they are malformed.
func (f *Format) decode(header, value string) (calls []Call) {
	type written struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	var list []written
	if f.separator != "" {
		name, _, _ := strings.Cut(header, "[CALL_ID]")
		list = []written{{Name: strings.TrimSpace(name), Arguments: json.RawMessage(value)}}
	} else if json.Unmarshal([]byte(asList(value)), &list) != nil {
		return nil
	}
	for _, w := range list {
		arguments := cmp.Or(string(w.Arguments), string(w.Parameters), "{}")
		if arguments[0] == '"' { // some models quote the object, as OpenAI's API does
			_ = json.Unmarshal([]byte(arguments), &arguments)
		}
		var compact bytes.Buffer
		if w.Name == "" || json.Compact(&compact, []byte(arguments)) != nil || compact.Bytes()[0] != '{' {
			return nil
		}
		calls = append(calls, Call{rand.Text()[:IDLength], w.Name, compact.String()})
	}
	return calls
}

func asList(value string) string {
	if value[0] == '[' {
		return value
	}
	return "[" + value + "]"
}
