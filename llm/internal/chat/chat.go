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
var reasoningTags = []toolcall.Tags{
	{Open: "<think>", Close: "</think>"}, {Open: "[THINK]", Close: "[/THINK]"}, {Open: "<|channel>thought", Close: "<channel|>"},
}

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
	// hasSystem is set if the template shows a system message, and hasLaterSystem
	// if it shows one that is not the first.
	hasSystem, hasLaterSystem bool
	// oneCall is set if the template shows no more than one call of a message.
	oneCall bool
	tags    toolcall.Tags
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
		for _, id := range tok.Encode(nil, marker, tokenizer.Options{ParseControl: true}) {
			if spelling := tok.Spelling(id); tok.IsControl(id) && strings.Contains(marker, spelling) {
				f.markers[id] = spelling
			}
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
	const canary = "canary"
	render := func(tools []Tool, messages ...Message) string {
		prompt, _ := f.render(Request{Messages: messages, Tools: tools})
		return prompt.String()
	}
	question, system := Message{Role: "user", Content: "?"}, Message{Role: "system", Content: canary}
	f.hasSystem = strings.Contains(render(nil, system, question), canary)
	f.hasLaterSystem = strings.Contains(render(nil, question, Message{Role: "assistant", Content: "!"}, system, question), canary)

	tools := []Tool{{Name: "probe", Description: canary, Parameters: []byte(`{"type":"object","properties":{"a":{"type":"string","description":"a"}},"required":["a"]}`)}}
	first, second := Call{ID: "123456789", Name: "probe", Arguments: `{"a":"b"}`}, Call{ID: "987654321", Name: "probe", Arguments: `{"a":"987 654"}`}
	renderCalls := func(calls ...Call) string {
		messages := []Message{question, {Role: "assistant", ToolCalls: calls}}
		for _, c := range calls {
			messages = append(messages, Message{Role: "tool", Name: c.Name, ToolCallID: c.ID, Content: "!"})
		}
		return render(tools, messages...)
	}
	prompt := renderCalls(first)
	if calls := toolcall.Recognize(prompt); calls != nil && strings.Contains(prompt, canary) {
		f.calls, f.native, f.oneCall = calls, true, !strings.Contains(renderCalls(first, second), "987 654")
	}
}

// piece returns the bytes that a token adds to a reply.
func (f *Format) piece(id int32) string {
	if piece := f.tokenizer.Piece(id); piece != "" {
		return piece
	}
	return f.markers[id]
}
