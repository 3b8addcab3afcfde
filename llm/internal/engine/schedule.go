package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle/heddle/llm/internal/kv"
)

// A plan is the scheduler's choice for one step.
type plan struct {
	chunks       []chunk
	tokens, rows int // in the chunks; rows are those of logits
	streamTokens int // of the tokens, those of streams with their drafts
	budget       int // the most tokens

	full          bool        // prompts have used up the budget
	smallWaits    bool        // a small call could not be admitted, so none overtakes
	shortestFirst bool        // the order in which prompts are taken
	candidates    []*Sequence // scratch
}

// A chunk is one sequence's part of a step.
type chunk struct {
	*Sequence
	count, drafts  int // of known tokens, and of the proposed ones that follow
	firstRow, rows int // its outputs among the hidden states or the logits; each draft adds a row after these

	keptAll   bool // every token has a hidden state,
	firstKept int  // from this one on
}

// schedule plans a step.
func (e *Engine) schedule() {
	e.chunks, e.tokens, e.rows = slices.Delete(e.chunks, 0, len(e.chunks)), 0, 0
	e.scheduleStreams()
	e.scheduleDrafts()
	e.schedulePrompts()
	clear(e.candidates[:cap(e.candidates)])
}

// scheduleStreams gives each stream its next token, and preempts if there is no page for it.
func (e *Engine) scheduleStreams() {
	e.candidates = append(e.candidates[:0], e.running...)
	for _, s := range e.candidates {
		if s.running && !s.stalled() && s.long != e.config.long(s.length) {
			e.preempt(s) // it has outgrown LongRoPE's short factors, so all its keys change
		}
		for s.running && s.decoding() && !s.pages.Grow(s.length) {
			e.preempt(e.victim(func(*Sequence) bool { return true }))
		}
		if e.tokens+s.redo+len(e.running) > e.config.Batch-e.config.Whole {
			s.redo = 0 // there may be no room for them, so they are computed as a prompt is
		}
		if s.running && s.decoding() {
			e.add(s, 1+s.redo)
		}
	}
}

// schedulePrompts fills the rest of the step. The shortest prompts go first in every other
// step while prompts fill the batch, and in every step while a small call waits for room.
func (e *Engine) schedulePrompts() {
	if e.budget = e.config.Batch; e.tokens > 0 {
		e.budget = min(e.budget, e.tokens+e.config.Chunk*e.chunksDue())
	}
	e.shortestFirst = e.full && !e.shortestFirst || e.smallWaits
	e.full, e.smallWaits = false, false
	for again := true; again; {
		again = e.scheduleRound()
	}
}

// chunksDue returns how many chunks of prompts may share a step with streams. A lone prompt
// delays them by one. But a GPU reads larger batches faster, and when many prompts wait, more
// callers gain from that than lose.
func (e *Engine) chunksDue() int {
	if !e.config.Overlap {
		return 1
	}
	waiting := 0
	for _, c := range e.calls {
		waiting += len(c.waiting)
	}
	return max(min(len(e.running)+waiting, e.config.Parallel)-len(e.chunks), 1)
}

// scheduleRound offers the rest of the step to the prompts that are under way, and to
// the first waiting sequence of each call. It reports whether to go round again.
//
// A sequence is admitted no sooner than it can run, so that it finds in the cache what
// those before it have computed.
func (e *Engine) scheduleRound() (again bool) {
	head := e.listCandidates() // the first in line that is still waiting
	for _, s := range e.candidates {
		waiting := !s.running
		switch {
		case waiting && head != nil && s != head && (e.smallWaits || !e.mayOvertake(s, head)):
			continue
		case e.pool == nil && (e.tokens+s.length > e.budget || len(e.running) == e.config.Parallel):
			e.full = true // an encoder takes a text whole
			return false
		case waiting && !e.admit(s):
			head, e.smallWaits = cmp.Or(head, s), e.smallWaits || s.call.small
			continue
		}
		count := e.chunkSize(s)
		if count > 0 {
			e.add(s, count)
		}
		if e.full = count == 0 || e.tokens >= e.budget || e.rows >= e.config.Scored; e.full || waiting && len(s.call.waiting) > 0 {
			return !e.full // sort again, with the call's next sequence
		}
	}
	return false
}

// admit finds a waiting sequence a place and pages for all its known tokens, if need be
// by preempting those that must yield to it.
func (e *Engine) admit(s *Sequence) bool {
	c := s.call
	for len(e.running) == e.config.Parallel || !e.allocate(s) {
		victim := e.victimFor(s)
		if victim == nil {
			return false
		}
		e.preempt(victim)
	}
	s.leaveQueue()
	s.running, s.steps = true, 0
	e.running = append(e.running, s)
	c.running++
	if len(c.waiting) > 0 && !c.waiting[0].started {
		c.waiting[0].ticket = e.nextTicket() // calls take turns
	}
	if !s.started {
		s.started, s.reused, s.queued = true, s.computed, time.Since(c.admitted)
		e.stats.PromptTokens += int64(s.length)
		e.stats.ReusedTokens += int64(s.reused)
	}
	return true
}

func (e *Engine) allocate(s *Sequence) (ok bool) {
	if s.long = e.config.long(s.length); e.pool == nil {
		return true
	}
	from, _ := s.wanted()
	s.computed, ok = s.pages.Allocate(kv.Scope{Caller: s.call.scope, Long: s.long}, s.tokens[:from], s.length)
	return ok
}

// preempt sends a running sequence back to the front of its call's queue. It will be
// computed again from the last of its pages that is still cached.
func (e *Engine) preempt(s *Sequence) {
	if i := e.chunkOf(s); i >= 0 {
		c := e.chunks[i]
		if e.tokens -= c.count + c.drafts; !s.request.Hidden {
			e.rows -= c.rows + c.drafts
		}
		e.chunks = slices.Delete(e.chunks, i, i+1)
	}
	e.release(s)
	i := slices.Index(e.running, s)
	e.running = slices.Delete(e.running, i, i+1)
	s.call.waiting = slices.Insert(s.call.waiting, 0, s)
	e.stats.Preemptions++
}

// chunkSize returns how many of a prompt's next tokens the step has room for. A whole
// span may exceed the budget. If it exceeds the batch, it waits for a step with fewer prompts.
func (e *Engine) chunkSize(s *Sequence) int {
	end := min(s.length, s.computed+e.budget-e.tokens)
	if from, to := s.wanted(); !s.request.Hidden {
		if limit := max(from, s.computed) + e.config.Scored - e.rows; limit < to {
			end = min(end, limit)
		}
	}
	if e.pool != nil {
		end = s.pages.ChunkEnd(end)
	}
	before, end := s.request.Prompt.Around(end)
	if end-s.computed > e.config.Batch-e.tokens {
		end = max(before, s.computed)
	}
	return end - s.computed
}

// add gives the step a sequence's next tokens, of which there is at least one.
func (e *Engine) add(s *Sequence, count int) {
	from, to := s.wanted()
	c := chunk{Sequence: s, count: count, rows: max(min(to, s.computed+count)-max(from, s.computed), 0)}
	if e.tokens += count; !s.request.Hidden {
		e.rows += c.rows
	}
	e.chunks = append(e.chunks, c)
}

// chunkOf returns the index of a sequence's chunk, or -1.
func (e *Engine) chunkOf(s *Sequence) int {
	return slices.IndexFunc(e.chunks, func(c chunk) bool { return c.Sequence == s })
}
