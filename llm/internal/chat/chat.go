// Package chat knows how one model converses. It turns a request into a prompt
// and a constraint, and gives the parser that takes the reply apart.
package chat

import (
	"cmp"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/template"
	"github.com/heddle/heddle/llm/internal/tokenizer"
	"github.com/heddle/heddle/llm/internal/toolcall"
)

// ErrNoTemplate is the error of a chat with a model that can only continue text.
var ErrNoTemplate = errors.New("the model has no chat template")

// reasoningTags are the ways in which models mark their reasoning.
var reasoningTags = []toolcall.Tags{{Open: "<think>", Close: "</think>"}, {Open: "[THINK]", Close: "[/THINK]"}}

// A Format is one model's way of conversing. It is safe for concurrent use.
type Format struct {
	tokenizer *tokenizer.Tokenizer
	now       func() time.Time
	source    string
	// plain is the template, and withTools the one for a request that offers tools.
	plain, withTools *template.Template
	err              error

	calls *toolcall.Format
	// native is set if the template itself shows tools, calls and results.
	native bool
	// hasSystem is set if the template shows a system message.
	hasSystem bool
	tags      toolcall.Tags
	// markers are the control tokens that a reply's parser must see.
	markers map[int32]string

	vocabulary func() *grammar.Vocabulary // built when first needed
	inSource   sync.Map                   // whether the template spells a token, by its id
}

// New returns the format of a file, whose template override replaces unless it is
// empty. A template that is missing or broken is an error only of Prepare.
func New(tok *tokenizer.Tokenizer, file *gguf.File, override string) *Format {
	f := &Format{tokenizer: tok, now: time.Now, calls: toolcall.Hermes, markers: map[int32]string{}}
	f.vocabulary = sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(tok.Len(), f.piece, tok.IsEnd) })
	if f.err = f.parse(file, override); f.err != nil {
		return f
	}
	f.probe()
	for _, tags := range reasoningTags {
		if strings.Contains(f.source, tags.Close) || tok.Special(tags.Close) != tokenizer.None {
			f.tags = tags
		}
	}
	for _, marker := range append([]string{f.tags.Open, f.tags.Close}, f.calls.Markers...) {
		if id := tok.Special(marker); tok.IsControl(id) {
			f.markers[id] = marker
		}
	}
	return f
}

func (f *Format) parse(file *gguf.File, override string) error {
	const key = "tokenizer.chat_template"
	own, err := gguf.GetOr(file.Metadata, key, "")
	if err != nil {
		return err
	}
	forTools, err := gguf.GetOr(file.Metadata, key+".tool_use", "")
	if err != nil {
		return err
	}
	plain, forTools := cmp.Or(override, own, forTools), cmp.Or(override, forTools, own)
	if plain == "" {
		return ErrNoTemplate
	}
	if f.plain, err = template.Parse(plain); err != nil || forTools == plain {
		f.withTools, f.source = f.plain, plain
		return err
	}
	f.source = plain + forTools
	f.withTools, err = template.Parse(forTools)
	return err
}

// probe learns what the template shows by rendering small conversations. One that
// it refuses renders as nothing, which shows nothing.
func (f *Format) probe() {
	const canary, id = "canary", "123456789"
	question := Message{Role: "user", Content: "?"}
	prompt, _ := f.render(Request{Messages: []Message{{Role: "system", Content: canary}, question}})
	f.hasSystem = strings.Contains(prompt.String(), canary)

	prompt, _ = f.render(Request{
		Messages: []Message{
			question,
			{Role: "assistant", ToolCalls: []Call{{ID: id, Name: "probe", Arguments: `{"a":"b"}`}}},
			{Role: "tool", Name: "probe", ToolCallID: id, Content: "!"},
		},
		Tools: []Tool{{Name: "probe", Description: canary, Parameters: []byte(`{"type":"object","properties":{"a":{"type":"string","description":"a"}},"required":["a"]}`)}},
	})
	if calls := toolcall.Recognize(prompt.String()); calls != nil && strings.Contains(prompt.String(), canary) {
		f.calls, f.native = calls, true
	}
}

// piece returns the bytes that a token adds to a reply.
func (f *Format) piece(id int32) string {
	if piece := f.tokenizer.Piece(id); piece != "" {
		return piece
	}
	return f.markers[id]
}
