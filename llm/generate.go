package llm

import (
	"context"
	"encoding/json"
	"errors"
	"iter"

	"github.com/heddle/heddle/llm/internal/chat"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/stream"
)

// Generate continues a text, with no chat template.
//
// The work starts when the stream is ranged over, and stops when the loop is left
// or ctx ends. A stream ends with a piece that has a Finish, or with an error;
// if the call is refused, that is its only item. A slow reader delays no other.
func (m *Model) Generate(ctx context.Context, prompt string, options *GenerateOptions) iter.Seq2[Piece, error] {
	tokens := m.Tokenize(prompt, nil)
	if bos := m.tokenizer.BOS(); len(tokens) == 0 && bos >= 0 {
		tokens = append(tokens, bos)
	}
	return m.GenerateTokens(ctx, tokens, options)
}

// GenerateTokens is [Model.Generate] for a text that is tokenized already.
func (m *Model) GenerateTokens(ctx context.Context, prompt []Token, options *GenerateOptions) iter.Seq2[Piece, error] {
	o := orZero(options)
	return m.stream(ctx, &o, func() (*chat.Turn, error) {
		if len(o.Tools) > 0 || o.RequireTool || o.ForceTool != "" {
			return nil, errors.New("tools need Chat")
		}
		return m.format.Raw(prompt, o.Schema)
	})
}

// Chat writes the assistant's next message, through the model's own chat
// template. Its stream behaves as that of [Model.Generate].
func (m *Model) Chat(ctx context.Context, messages []Message, options *GenerateOptions) iter.Seq2[Piece, error] {
	o := orZero(options)
	return m.stream(ctx, &o, func() (*chat.Turn, error) { return m.format.Prepare(ctx, chatRequest(messages, &o)) })
}

func chatRequest(messages []Message, o *GenerateOptions) chat.Request {
	r := chat.Request{Schema: o.Schema, Vars: o.Variables, RequireTool: o.RequireTool, ToolName: o.ForceTool}
	for _, t := range o.Tools {
		r.Tools = append(r.Tools, chat.Tool{Name: t.Name, Description: t.Description, Parameters: t.Parameters, Strict: t.Strict})
	}
	for _, m := range messages {
		message := chat.Message{Role: string(m.Role), Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, c := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, chat.Call{ID: c.ID, Name: c.Name, Arguments: string(c.Arguments)})
		}
		r.Messages = append(r.Messages, message)
	}
	return r
}

func (m *Model) stream(ctx context.Context, o *GenerateOptions, prepare func() (*chat.Turn, error)) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		ctx, abandon := context.WithCancel(ctx)
		defer abandon()
		g, err := m.start(ctx, o, prepare)
		for err == nil {
			var piece Piece
			if piece, err = g.next(); err != nil {
				break
			}
			if piece.Finish != "" {
				abandon() // the engine knows nothing of stop strings
			}
			if !yield(piece, nil) || piece.Finish != "" {
				return
			}
		}
		yield(Piece{}, err)
	}
}

// A generation turns a job's tokens into pieces, on the reader's goroutine.
type generation struct {
	job       *engine.Job
	chooser   *chooser
	turn      *chat.Turn
	text      *stream.Text
	maxTokens int
	usage     Usage
	called    bool // a tool
}

func (m *Model) start(ctx context.Context, o *GenerateOptions, prepare func() (*chat.Turn, error)) (*generation, error) {
	if err := m.checkGenerates(); err != nil {
		return nil, err
	}
	if o.MaxTokens < 0 {
		return nil, invalid("MaxTokens is %d", o.MaxTokens)
	}
	turn, err := prepare()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, invalid("%w", err)
	}
	if err := m.check(turn.Prompt, 1); err != nil {
		return nil, err
	}
	g := &generation{turn: turn, text: stream.New(o.Stop), maxTokens: m.info.Context - len(turn.Prompt), usage: Usage{Prompt: len(turn.Prompt)}}
	if o.MaxTokens > 0 {
		g.maxTokens = min(g.maxTokens, o.MaxTokens)
	}
	if g.chooser, err = m.newChooser(o, turn.Prompt, turn.Constraint, g.maxTokens); err != nil {
		return nil, err
	}
	g.job, err = m.engine.Submit(ctx, engine.Request{Prompt: turn.Prompt, Sampler: g.chooser, MaxTokens: g.maxTokens})
	return g, err
}

// next must not be called after a piece with a Finish.
func (g *generation) next() (Piece, error) {
	token, ok, err := g.job.Next()
	if !ok {
		return Piece{}, err
	}
	g.usage.Reused = g.job.Reused()
	g.usage.Generated++
	piece := Piece{Token: token, Usage: g.usage}
	if g.chooser.logProbs != nil {
		piece.LogProb = &g.chooser.logProbs[g.usage.Generated-1]
	}

	stopped := g.chooser.ends(token)
	if !stopped {
		var text string
		text, stopped = g.text.Push(g.turn.Piece(token))
		g.add(&piece, g.turn.Parse(text))
	}
	if !stopped && g.usage.Generated < g.maxTokens {
		return piece, nil
	}
	g.add(&piece, g.turn.Finish(g.text.Flush()))
	switch {
	case !stopped:
		piece.Finish = FinishLength
	case g.called:
		piece.Finish = FinishToolCalls
	default:
		piece.Finish = FinishStop
	}
	return piece, nil
}

func (g *generation) add(piece *Piece, d chat.Delta) {
	piece.Text += d.Text
	piece.Reasoning += d.Reasoning
	for _, c := range d.Calls {
		piece.ToolCalls = append(piece.ToolCalls, ToolCall{ID: c.ID, Name: c.Name, Arguments: json.RawMessage(c.Arguments)})
		g.called = true
	}
}
