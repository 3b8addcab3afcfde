// Package toolcall takes a model's reply apart as it streams: into reasoning,
// the answer's text, and calls of tools. It also gives the grammar of a reply.
package toolcall

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"regexp"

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

// newCall returns a list of the one call, or nil if it is malformed.
func newCall(name, arguments string) []Call {
	var compact bytes.Buffer
	if name == "" || json.Compact(&compact, []byte(arguments)) != nil || compact.Bytes()[0] != '{' {
		return nil
	}
	return []Call{{newID(), name, compact.String()}}
}

func newID() string { return rand.Text()[:IDLength] }

// A Format is how a family of models writes a call: an opener, a body, and perhaps a closer.
type Format struct {
	opener, closer string
	// Markers are the parts of a reply that a vocabulary may have as control tokens.
	Markers []string
	// Notation is that of a call's arguments.
	Notation *grammar.Notation
	// ShortIDs is set if a call's id must have IDLength characters.
	ShortIDs bool
	// Silent is set if a message with calls can have reasoning, but no text.
	Silent bool

	signature *regexp.Regexp // of a call of "probe"
	// rule matches a call after its opener, given its name and the rule for its arguments.
	rule func(name string, arguments *grammar.Rule) *grammar.Rule
	// scan continues through a body that arrives in parts, and finds where it ends.
	scan func(s *scanner, body string) (end int, ended bool)
	// decode returns the calls in a whole body, or nil if it is malformed.
	decode func(body string, tools map[string][]byte) []Call
	// preview returns the name of the first call in a body that has not ended, and as
	// much of its arguments as is certain. The name is empty until they begin.
	preview func(body string, tools map[string][]byte) (name, arguments string)
}

// Recognize returns the format of a prompt that holds a call of a tool named "probe", or nil.
func Recognize(prompt string) *Format {
	for _, f := range []*Format{Hermes, Llama3, MistralList, MistralNamed, QwenXML, Gemma4, Harmony} {
		if f.signature.MatchString(prompt) {
			return f
		}
	}
	return nil
}
