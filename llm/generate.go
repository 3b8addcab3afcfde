package llm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/heddle/heddle/llm/internal/chat"
)

// Generate continues a text, with no chat template.
//
// The work starts when the stream is ranged over, and stops when the loop is left
// or ctx ends. A stream ends with a piece that has a Finish, or with an error;
// if the call is refused, that is its only item. A slow reader delays no other.
func (m *Model) Generate(ctx context.Context, prompt string, options *GenerateOptions) iter.Seq2[Piece, error] {
	return m.stream(ctx, Prompt{Text: prompt}, orZero(options))
}

// GenerateTokens is [Model.Generate] for a text that is tokenized already.
func (m *Model) GenerateTokens(ctx context.Context, prompt []Token, options *GenerateOptions) iter.Seq2[Piece, error] {
	return m.stream(ctx, Prompt{Tokens: notNil(prompt)}, orZero(options))
}

// Chat writes the assistant's next message, through the model's own chat
// template. Its stream behaves as that of [Model.Generate].
func (m *Model) Chat(ctx context.Context, messages []Message, options *GenerateOptions) iter.Seq2[Piece, error] {
	return m.stream(ctx, Prompt{Messages: notNil(messages)}, orZero(options))
}

// Start generates several choices for each of several prompts, as one call. If it returns
// no error the call is admitted, and will not fail with [ErrBusy]. A prompt is rendered,
// tokenized and computed once for all its choices.
//
// The stream interleaves the choices, which [Piece.Choice] tells apart. Each ends with a
// Finish, and an error ends them all. Range over the stream once: the call keeps its place
// in the queue until that loop is left or ctx ends.
func (m *Model) Start(ctx context.Context, prompts []Prompt, choices int, options *GenerateOptions) (iter.Seq2[Piece, error], error) {
	o := orZero(options)
	switch err := m.checkGenerates(); {
	case err != nil:
		return nil, err
	case len(prompts) == 0 || choices < 1 || choices > maxChoices/len(prompts):
		return nil, invalid("a call has from 1 to %d choices in all, not %d for each of %d prompts", maxChoices, choices, len(prompts))
	}
	turns, err := m.prepare(ctx, prompts, &o)
	if err != nil {
		return nil, err
	}
	g, err := m.newGeneration(turns, choices, &o)
	if err != nil {
		return nil, err
	}
	if err := g.admit(ctx); err != nil {
		return nil, err
	}
	if err := g.readImages(); err != nil {
		g.end()
		return nil, err
	}
	return g.pieces, nil
}

// maxChoices keeps the counts of a call's tokens far from overflow.
const maxChoices = 1 << 16

func (m *Model) stream(ctx context.Context, prompt Prompt, o GenerateOptions) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		if pieces, err := m.Start(ctx, []Prompt{prompt}, 1, &o); err != nil {
			yield(Piece{}, err)
		} else {
			pieces(yield)
		}
	}
}

// prepare renders and tokenizes the prompts, and compiles what the replies are held to.
func (m *Model) prepare(ctx context.Context, prompts []Prompt, o *GenerateOptions) ([]chat.Turn, error) {
	room := m.info.Context - 1
	if o.PromptOnly {
		room++
	}
	var plain *chat.Turn // serves every prompt that is no chat
	prepare := func(p Prompt) (turn chat.Turn, err error) {
		r := chatRequest(p.Messages, o)
		if r.Room = room; p.Messages != nil {
			prepared, err := m.format.Prepare(ctx, r)
			return orZero(prepared), err
		}
		if len(o.Tools) > 0 || o.RequireTool || o.ForceTool != "" || o.Continue {
			return turn, errors.New("tools and Continue need a chat")
		}
		if plain == nil {
			if plain, err = m.format.Complete(nil, r); err != nil {
				return turn, err
			}
		}
		turn = *plain
		turn.Prompt, err = m.promptTokens(ctx, p, room)
		return turn, err
	}

	turns := make([]chat.Turn, len(prompts))
	for i, p := range prompts {
		turn, err := prepare(p)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil:
			err = m.check(turn.Prompt, m.info.Context-room)
		case !errors.Is(err, ErrTooLong):
			err = invalid("%w", err)
		}
		if err != nil && len(prompts) > 1 {
			err = fmt.Errorf("prompt %d: %w", i+1, err)
		}
		if turns[i] = turn; err != nil {
			return nil, err
		}
	}
	return turns, nil
}

func (m *Model) promptTokens(ctx context.Context, p Prompt, room int) ([]Token, error) {
	if p.Tokens != nil {
		return slices.Clone(p.Tokens), nil // they are read after Start has returned
	}
	tokens, err := m.TokenizeAtMost(ctx, p.Text, room, nil)
	if bos := m.tokenizer.BOS(); len(tokens) == 0 && bos >= 0 {
		tokens = append(tokens, bos)
	}
	return tokens, err
}

func chatRequest(messages []Message, o *GenerateOptions) chat.Request {
	r := chat.Request{
		Schema: o.Schema, OneOf: o.OneOf, Pattern: o.Pattern, Vars: o.Variables, Continue: o.Continue,
		RequireTool: o.RequireTool, ToolName: o.ForceTool, OneCall: o.OneCall,
	}
	for _, t := range o.Tools {
		r.Tools = append(r.Tools, chat.Tool{Name: t.Name, Description: t.Description, Parameters: t.Parameters, Strict: t.Strict})
	}
	for _, m := range messages {
		message := chat.Message{Role: string(m.Role), Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		message.Images, message.ImageOffsets = m.Images, m.ImageOffsets
		for _, c := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, chat.Call{ID: c.ID, Name: c.Name, Arguments: string(c.Arguments)})
		}
		r.Messages = append(r.Messages, message)
	}
	return r
}

// notNil keeps an empty list from reading as one that was not given.
func notNil[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
