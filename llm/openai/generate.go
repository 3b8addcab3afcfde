package openai

import (
	"context"
	"crypto/rand"
	"iter"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/heddle/heddle/llm"
)

type stream = iter.Seq2[llm.Piece, error]

// A generation is the work of a chat or a completion, and the shape of its answer.
type generation struct {
	*common
	model *llm.Model
	// There are perPrompt choices for each prompt in turn, and start gives one's stream.
	choices, perPrompt int
	start              func(ctx context.Context, choice int) stream

	idPrefix, wholeKind, chunkKind string
	// whole and chunk give a choice's fields in a body and in an event.
	whole func(choice int, r llm.Reply) object
	chunk func(choice int, p llm.Piece) object
}

func (g *generation) serve(ctx context.Context, out *response) error {
	id, created := g.idPrefix+rand.Text(), time.Now().Unix()
	envelope := func(kind string, choices ...object) object {
		o := object{"id": id, "object": kind, "created": created, "model": g.Model, "choices": append([]object{}, choices...)}
		if g.StreamOptions.IncludeUsage {
			o["usage"] = nil // in each event but the last
		}
		return o
	}
	choice := func(i int, fields object, finish llm.Finish) object {
		fields["index"], fields["finish_reason"] = i, orNull(finish)
		return fields
	}
	usages := make([]llm.Usage, g.choices)

	if !g.Stream {
		choices := make([]object, g.choices)
		if err := g.each(ctx, func(i int, s stream) error {
			reply, err := llm.Collect(s)
			choices[i], usages[i] = choice(i, g.whole(i, reply), reply.Finish), reply.Usage
			return err
		}); err != nil {
			return err
		}
		body := envelope(g.wholeKind, choices...)
		body["usage"] = g.usage(usages)
		return out.json(http.StatusOK, body)
	}

	var writing sync.Mutex
	if err := g.each(ctx, func(i int, s stream) error {
		for p, err := range s {
			if err != nil {
				return err
			}
			first := usages[i] == llm.Usage{}
			if usages[i] = p.Usage; !first && p.Text == "" && p.Reasoning == "" && p.ToolCalls == nil && p.LogProb == nil && p.Finish == "" {
				continue
			}
			writing.Lock()
			err = out.event(envelope(g.chunkKind, choice(i, g.chunk(i, p), p.Finish)))
			if writing.Unlock(); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	if g.StreamOptions.IncludeUsage {
		last := envelope(g.chunkKind)
		last["usage"] = g.usage(usages)
		if err := out.event(last); err != nil {
			return err
		}
	}
	return out.done()
}

// each reads every choice's stream, as many at once as the model runs, and ends them all at the first error.
func (g *generation) each(ctx context.Context, read func(choice int, s stream) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	workers := min(g.choices, g.model.Info().Parallel)
	work := func(first int) {
		for i := first; i < g.choices && ctx.Err() == nil; i += workers {
			if err := read(i, g.start(ctx, i)); err != nil {
				cancel(err)
			}
		}
	}
	var group sync.WaitGroup
	for i := 1; i < workers; i++ {
		group.Go(func() { work(i) })
	}
	work(0)
	group.Wait()
	return context.Cause(ctx)
}

// usage counts each prompt once, as OpenAI does.
func (g *generation) usage(usages []llm.Usage) object {
	var total llm.Usage
	for i, u := range usages {
		if total.Generated += u.Generated; i%g.perPrompt == 0 {
			total.Prompt, total.Reused = total.Prompt+u.Prompt, total.Reused+u.Reused
		}
	}
	return object{
		"prompt_tokens": total.Prompt, "completion_tokens": total.Generated, "total_tokens": total.Prompt + total.Generated,
		"prompt_tokens_details": object{"cached_tokens": total.Reused},
	}
}

func logProbsOf(p llm.Piece) []llm.LogProb {
	if p.LogProb == nil {
		return nil
	}
	return []llm.LogProb{*p.LogProb}
}

// spoken leaves out the control tokens, such as the one that ends a reply, which are not part of its text.
func spoken(logProbs []llm.LogProb) []llm.LogProb {
	return slices.DeleteFunc(logProbs, func(p llm.LogProb) bool { return p.Text == "" })
}

// finite returns a log-probability that JSON can hold. -9999 is OpenAI's stand-in.
func finite(p llm.LogProb) float32 {
	if p.Value > -9999 {
		return p.Value
	}
	return -9999
}
