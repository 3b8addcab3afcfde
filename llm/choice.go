package llm

import (
	"context"
	"encoding/json"

	"github.com/heddle/heddle/llm/internal/chat"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/stream"
)

// A choice is one reply of a generation. It turns a sequence's tokens into pieces.
type choice struct {
	*generation
	index     int
	turn      *chat.Turn
	maxTokens int
	sequence  *engine.Sequence
	sampler   *sample.Sampler
	release   context.CancelFunc // ends the sampler's goroutine, if it has one
	prompt    *promptScores      // nil unless asked for

	text                    stream.Text
	generated               int
	begun, called, finished bool // called: a tool
}

// promptScores are the log-probabilities of a prompt, which its first choice computes for all.
type promptScores struct {
	rows     []step.LogProb
	logProbs []LogProb // made from rows when they are first read
}

// seedStride is odd and large, which keeps the choices of nearby seeds apart.
const seedStride = 0x9e3779b97f4a7c15

// newChoice submits the choice of an index.
func (g *generation) newChoice(index int) (c *choice, err error) {
	c = &choice{generation: g, index: index}
	if c.turn, err = g.turns[index/g.perPrompt].Fork(); err != nil {
		return nil, err
	}
	prompt, sibling := c.turn.Prompt, index%g.perPrompt
	c.maxTokens = g.maxTokens(c.turn)
	r := engine.Request{MaxTokens: c.maxTokens}
	if r.Prompt, err = g.model.spans(g.ctx, c.turn); err != nil {
		return nil, err
	}

	var ctx context.Context
	if ctx, c.release = context.WithCancel(g.ctx); c.maxTokens > 0 {
		c.sampler = g.samplers.New(ctx, prompt, g.seed+uint64(sibling)*seedStride, c.turn.Constraint)
		r.Sampler, r.Drafts = c.sampler, c.newDrafts()
	}
	switch width := 1 + g.options.TopLogProbs; {
	case sibling > 0:
		c.prompt = g.first.prompt
	case g.options.PromptLogProbs:
		rows := make([]step.LogProb, (len(prompt)-1)*width)
		c.prompt, r.To = &promptScores{rows: rows}, len(prompt)-1
		r.LogProbs = func(position int) []step.LogProb { return rows[position*width:][:width] }
	}
	if sibling == 0 {
		g.first = c
	}
	if r.Sampler == nil && r.LogProbs == nil {
		r.From = len(prompt) - 1 // nothing is wanted, so all but the last token may come from the cache
	}
	c.sequence = g.call.Submit(r)
	return c, nil
}

// next returns the choice's next piece, if there is one yet.
func (c *choice) next() (piece Piece, ok bool, err error) {
	if c.maxTokens == 0 {
		piece.Token, piece.Finish = -1, FinishLength
		ok, err = c.sequence.Finished()
	} else if piece.Token, ok, err = c.sequence.Next(); ok {
		c.decode(&piece)
	}
	if !ok {
		return Piece{}, false, err
	}
	piece.Choice, piece.Queued = c.index, c.sequence.Queued()
	piece.Usage = Usage{Prompt: len(c.turn.Prompt), Reused: c.sequence.Reused(), Generated: c.generated}
	drafted, accepted := c.sequence.Drafted() // the engine may be ahead of the reader
	piece.Usage.Drafted, piece.Usage.Accepted = drafted, min(accepted, max(c.generated-1, 0))
	if !c.begun && c.prompt != nil {
		piece.Prompt = c.promptLogProbs()
	}
	if c.begun, c.finished = true, piece.Finish != ""; c.finished {
		c.sequence.Cancel() // the engine knows nothing of stop strings
		c.release()
	}
	return piece, true, nil
}

// decode fills in what follows from the piece's token.
func (c *choice) decode(piece *Piece) {
	if c.generated == c.options.MinTokens {
		c.text.Watch(c.stops)
	}
	c.generated++
	c.sampler.NextLogProbs(func(row []step.LogProb) { piece.LogProb = new(c.model.logProb(row)) })

	ended := c.samplers.Ends(piece.Token)
	stopped := ended
	if !ended {
		var text string
		text, stopped = c.text.Push(c.turn.Piece(piece.Token))
		delta := c.turn.Parse(text)
		if c.add(piece, delta); delta.Done {
			piece.Finish = FinishToolCalls
			return
		}
	}
	switch {
	case ended && c.model.tokenizer.IsEnd(piece.Token):
		c.add(piece, c.turn.Finish(c.text.Flush()))
	case stopped || c.generated == c.maxTokens:
		c.add(piece, c.turn.Cut(c.text.Flush()))
	default:
		return
	}
	switch piece.Stop = c.text.Stop(); {
	case !stopped:
		piece.Finish = FinishLength
	case c.called:
		piece.Finish = FinishToolCalls
	default:
		piece.Finish = FinishStop
	}
}

func (c *choice) add(piece *Piece, d chat.Delta) {
	piece.Text += d.Text
	piece.Reasoning += d.Reasoning
	piece.ToolParts, piece.ToolCalls = appendCalls(piece.ToolParts, d.Parts), appendCalls(piece.ToolCalls, d.Calls)
	c.called = c.called || len(d.Calls) > 0
}

func appendCalls(list []ToolCall, calls []chat.Call) []ToolCall {
	for _, c := range calls {
		list = append(list, ToolCall{ID: c.ID, Name: c.Name, Arguments: json.RawMessage(c.Arguments)})
	}
	return list
}

func (c *choice) promptLogProbs() []LogProb {
	p, width := c.prompt, 1+c.options.TopLogProbs
	if p.logProbs == nil {
		p.logProbs = make([]LogProb, len(p.rows)/width)
		for i := range p.logProbs {
			p.logProbs[i] = c.model.logProb(p.rows[i*width:][:width])
		}
	}
	return p.logProbs
}

// logProb converts a token and its alternatives, and adds each token's text.
func (m *Model) logProb(row []step.LogProb) LogProb {
	spell := func(s step.LogProb) LogProb {
		return LogProb{Token: s.Token, Text: m.tokenizer.Piece(s.Token), Value: s.Value}
	}
	p := spell(row[0])
	if len(row) > 1 {
		p.Top = make([]LogProb, len(row)-1)
	}
	for i := range p.Top {
		p.Top[i] = spell(row[1+i])
	}
	return p
}
