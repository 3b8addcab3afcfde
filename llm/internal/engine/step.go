package engine

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/heddle/heddle/llm/internal/step"
)

// A Network runs batches through a model. The engine calls it from one goroutine.
type Network interface {
	// Start begins a step and Wait ends it. The batch does not change in between.
	Start(context.Context, *step.Batch) error
	Wait() error
	// Pick is Wait for a step some of whose rows need more than their settings. It may
	// also follow Wait, but before it the device goes straight on from the step.
	Pick(context.Context, []step.Pick) error

	// Sampled returns the token that a decoder drew for each scored row, or else
	// [step.NotFinite] or [step.Impossible].
	Sampled() []int32
	// Logits returns a scored row and Hidden a kept one, until the next call.
	Logits(row int) ([]float32, error)
	Hidden(row int) ([]float32, error)
}

// step proposes, runs, accepts and commits one batch. It reports false if no sequence could run.
func (e *Engine) step() bool {
	for _, s := range e.running {
		s.resume()
	}
	e.propose()

	e.mu.Lock()
	e.retire()
	e.schedule()
	e.fillBatch()
	e.mu.Unlock()
	if len(e.chunks) == 0 {
		return false
	}

	began := time.Now()
	err := catch(e.run)
	e.timed(time.Since(began))
	for _, c := range e.chunks {
		e.try(c.Sequence, func() error {
			if err != nil {
				return err
			}
			return e.accept(c)
		})
	}

	e.mu.Lock()
	for _, c := range e.chunks {
		e.commit(c)
	}
	e.stats.Steps++
	e.mu.Unlock()
	return true
}

// try runs work for one sequence. An error or a panic fails that sequence alone.
func (e *Engine) try(s *Sequence, work func() error) {
	if err := catch(work); err != nil {
		s.fail(err)
		e.changed = append(e.changed, s)
	}
}

// catch turns a panic into an error, since no caller could recover it on this goroutine.
func catch(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error in a step: %v", cause)
		}
	}()
	return work()
}

// fillBatch lays out the chunks as the network's inputs.
func (e *Engine) fillBatch() {
	b := e.batch
	b.Reset()
	for i := range e.chunks {
		c := &e.chunks[i]
		r, end := &c.request, c.computed+c.count+c.drafts
		if c.firstRow, c.firstKept = len(b.Scored), len(b.Kept); r.Hidden {
			c.firstRow = c.firstKept
		}
		var fromSlot, toSlot int32
		var pages, windowPages []int32
		if mayStall := c.expect(); e.pool != nil {
			fromSlot, toSlot = c.pages.Prepare(end, c.drafts > 0 || mayStall)
			pages, windowPages = c.pages.Table(), c.pages.WindowTable()
		}
		from, to := c.wanted()
		c.keptAll = e.keepsAll(c.Sequence)
		for position := c.computed; position < end; position++ {
			b.AddToken(c.tokens[position], position, c.long, fromSlot, toSlot)
			wanted := from <= position && position < to+c.drafts
			if fromSlot = toSlot; wanted || c.keptAll {
				b.Keep()
			}
			if wanted && !r.Hidden {
				b.Score(c.settingsAt(position))
			}
		}
		b.EndSequence(r.Prompt, c.tokens[:end], pages, windowPages)
	}
}

// run has the network compute the batch, and meanwhile hands out the last step's tokens.
func (e *Engine) run() error {
	if !e.config.Overlap && len(e.changed) > 0 {
		e.notify()
		runtime.Gosched() // the step may occupy every processor
	}
	began := time.Now()
	if err := e.network.Start(e.ctx, e.batch); err != nil {
		return err
	}
	e.notify()
	return e.pick(began)
}

func (e *Engine) extend(s *Sequence, token int32) {
	s.tokens[s.length] = token
	s.length++
	s.ended = s.request.Sampler.Accept(token) || s.length == len(s.tokens)
	e.generated.Add(1)
	e.changed = append(e.changed, s)
}

// commit adds the accepted tokens to the KV cache. Nothing of a failed chunk is kept.
func (e *Engine) commit(c chunk) {
	s := c.Sequence
	end := s.computed + c.count + c.drafts
	if s.err != nil {
		return
	}
	if s.request.Sampler != nil {
		end = min(end, s.length-1) // the newest token is the next step's input
	}
	e.noteDrafts(c, end)
	if s.computed, s.redo = end, 0; e.pool != nil {
		s.computed = s.pages.Commit(s.tokens[:end])
	}
	if c.drafts > 0 {
		s.redo = end - s.computed
	}
	if end > s.furthest {
		s.call.promptLeft -= min(end, s.prompt) - min(s.furthest, s.prompt)
		s.furthest = end
		s.steps++
	}
	if s.request.Sampler == nil && end == s.length {
		s.ended = true
		e.changed = append(e.changed, s)
	}
}
