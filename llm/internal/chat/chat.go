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
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/llm/internal/template"
	"github.com/heddle/heddle/llm/internal/tokenizer"
	"github.com/heddle/heddle/llm/internal/toolcall"
)

// ErrNoTemplate is the error of a chat with a model that can only continue text.
var ErrNoTemplate = errors.New("the model has no chat template")

// ErrTooLong is the error of a prompt that has more tokens than its request has room for.
var ErrTooLong = errors.New("the input is too long")

// solarNext is between the messages of a reply of Solar Open. A prompt ends with it too.
const solarNext = "<|end|><|begin|>assistant"

// reasoningTags are the ways in which models mark their reasoning. The last that a model has is its own.
var reasoningTags = []toolcall.Tags{
	{Open: "<|think|>", Close: solarNext, Before: "<|content|>", After: solarNext},
	{Open: "<think>", Close: "</think>"},
	{Open: "<seed:think>", Close: "</seed:think>"},
	{Open: "[THINK]", Close: "[/THINK]"},
	{Open: "<|channel>thought", Close: "<channel|>"},
	{Open: "<|inner_prefix|>", Close: "<|inner_suffix|>"},
	{Open: "<|START_THINKING|>", Close: "<|END_THINKING|>", Before: "<|START_RESPONSE|>", After: "<|END_RESPONSE|>"},
	{Open: "Here are my reasoning steps:", Close: "[BEGIN FINAL RESPONSE]", After: "[END FINAL RESPONSE]"},
}

// A Format is one model's way of conversing. It is safe for concurrent use.
type Format struct {
	// Projector is set before use, if the model has one. NoProjector says why it has none.
	Projector   *projector.Projector
	NoProjector error

	tokenizer *tokenizer.Tokenizer
	now       func() time.Time
	source    string
	// plain is the template, and withTools the one for a request that offers tools.
	plain, withTools *template.Template
	err              error

	calls *toolcall.Format
	// native is set if calls are in the model's own format, and the template shows their results.
	// It may still leave it to us to describe the tools, or to write the calls.
	native, showsTools, showsCalls bool
	// takesFunctions is set if it needs the tools as a text of JSON, and the date, as FireFunction's does.
	takesFunctions bool
	// noTools is the variable "tools" without any: none, unless the template always loops over it.
	noTools any
	// takesString is set if it shows a call's arguments that are a string, not an object.
	takesString bool
	// onlyParts is set if it shows a message's content only as a list of parts.
	onlyParts bool
	// repairs gives those that the template needs, by whether the request has tools.
	repairs map[bool]func() []repair
	tags    toolcall.Tags
	// markers are the control tokens that a reply's parser must see.
	markers map[int32]string

	vocabulary func() *grammar.Vocabulary // built when first needed
	inSource   sync.Map                   // whether the template spells a token, by its id
}

// New returns the format of a file, whose template override replaces unless it is
// empty. A template that is missing or broken is an error only of Prepare.
func New(tok *tokenizer.Tokenizer, file *gguf.File, override string) *Format {
	f := &Format{NoProjector: ErrNoProjector, tokenizer: tok, now: time.Now, calls: toolcall.Hermes, markers: map[int32]string{}}
	f.vocabulary = sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(tok.Len(), f.piece, tok.IsEnd) })
	if f.err = f.parse(file, override); f.err != nil {
		return f
	}
	f.probeParts()
	f.probeCalls()
	f.repairs = map[bool]func() []repair{
		false: sync.OnceValue(func() []repair { return f.probeRepairs(nil) }),
		true:  sync.OnceValue(func() []repair { return f.probeRepairs(probeTools) }),
	}
	for _, tags := range reasoningTags {
		if strings.Contains(f.source, tags.Open) || strings.Contains(f.source, tags.Close) || tok.Special(tags.Close) != tokenizer.None {
			f.tags = tags
		}
	}
	for _, marker := range append([]string{f.tags.Open, f.tags.Close, f.tags.Before, f.tags.After}, f.calls.Markers...) {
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

// piece returns the bytes that a token adds to a reply.
func (f *Format) piece(id int32) string {
	if piece := f.tokenizer.Piece(id); piece != "" {
		return piece
	}
	return f.markers[id]
}
