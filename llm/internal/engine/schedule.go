package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle/heddle/llm/internal/kv"
)

const (
	// quantum is the number of steps that a sequence runs before a waiting one may preempt
	// it. So preemption costs little, and cannot keep a sequence from finishing.
	quantum = 16
	// muchShorter is how many times shorter a call's prompts must be to overtake another's.
	muchShorter = 8
	// maxStall is how long a stalled sequence keeps its place while others wait.
	maxStall = 100 * time.Millisecond
)

// A plan is the scheduler's choice for one step.
type plan struct {
	chunks       []chunk
	tokens, rows int // in the chunks; rows are those of logits
	budget       int // the most tokens

	full          bool        // prompts have taken all the room
	smallWaits    bool        // a small call could not be admitted, so no other is tried
	shortestFirst bool        // the order in which prompts are taken
	candidates    []*Sequence // scratch
}

// A chunk is one sequence's part of a step.
type chunk struct {
	*Sequence
	count, drafts  int // of known tokens, and of the proposed ones that follow
	firstRow, rows int // of the hidden states or the logits, whichever it wants; each draft has one more
}

// schedule plans a step: first the streams, then their drafts, then prompts.
func (e *Engine) schedule() {
	e.chunks, e.tokens, e.rows = slices.Delete(e.chunks, 0, len(e.chunks)), 0, 0

	e.candidates = append(e.candidates[:0], e.running...)
	for _, s := range e.candidates {
		if s.running && !s.stalled() && s.long != e.config.long(s.length) {
			e.preempt(s) // every key must be rotated with the other factors
		}
		for s.running && s.decoding() && !s.pages.Grow(s.length) {
			e.preempt(e.victim(func(*Sequence) bool { return true }))
		}
		if s.running && s.decoding() {
			e.add(s, 1)
		}
	}
	for i := range e.chunks {
		c, room := &e.chunks[i], min(e.config.Batch-e.tokens, e.config.Scored-e.rows)-1 // a prompt needs one
		if c.proposed > 0 && room > 0 {
			c.drafts = c.pages.GrowForDrafts(c.length, min(c.proposed, room))
			e.tokens, e.rows = e.tokens+c.drafts, e.rows+c.drafts
		}
	}

	if e.budget = e.config.Batch; e.tokens > 0 {
		e.budget = min(e.budget, e.tokens+e.config.Chunk)
	}
	// The shortest prompts go first in every other step while prompts fill the batch, and in
	// every step while a small call waits for room.
	e.shortestFirst = e.full && !e.shortestFirst || e.smallWaits
	for e.full, e.smallWaits = false, false; e.schedulePrompts(); {
	}
	clear(e.candidates[:cap(e.candidates)])
}

// schedulePrompts offers the rest of the step to the prompts that are under way, and to
// the first waiting sequence of each call. It reports whether to go round again.
//
// A sequence is admitted no sooner than it can run, so that it finds in the cache what
// those before it have computed.
func (e *Engine) schedulePrompts() (again bool) {
	underWay := e.listCandidates()
	var head *Sequence // waits, although its turn has come
	if e.shortestFirst {
		if underWay < len(e.candidates) {
			head = e.candidates[underWay]
		}
		slices.SortStableFunc(e.candidates, func(a, b *Sequence) int { return a.call.promptLeft - b.call.promptLeft })
	}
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
		e.add(s, e.chunkSize(s))
		if e.full = e.tokens >= e.budget || e.rows >= e.config.Scored; e.full || waiting && len(s.call.waiting) > 0 {
			return !e.full // the call's next sequence has its own place in the order
		}
	}
	return false
}

// listCandidates puts the prompts under way first, and returns their number. Then come the
// calls with the fewest sequences running, in order of their tickets.
func (e *Engine) listCandidates() (underWay int) {
	list := e.candidates[:0]
	for _, s := range e.running {
		if !s.stalled() && !s.decoding() && e.chunkOf(s) < 0 {
			list = append(list, s)
		}
	}
	underWay = len(list)
	for _, c := range e.calls {
		if len(c.waiting) > 0 && c.waiting[0].canStart() {
			list = append(list, c.waiting[0])
		}
	}
	slices.SortFunc(list[underWay:], func(a, b *Sequence) int {
		return cmp.Or(a.call.running-b.call.running, cmp.Compare(a.ticket, b.ticket))
	})
	e.candidates = list
	return underWay
}

// canStart keeps a sequence that was preempted while it was stalled from coming back too soon.
func (s *Sequence) canStart() bool {
	return !s.started || s.request.Sampler == nil || s.request.Sampler.Ready()
}

// mayOvertake reports whether s may be admitted although it is head's turn. A small call
// may. So may a much shorter one, for as long as head would have to wait anyway, unless head
// was preempted and would lose the pages that it has left in the cache.
func (e *Engine) mayOvertake(s, head *Sequence) bool {
	if s.call.small {
		return !e.overdue(head)
	}
	return !s.started && !head.started && s.call.promptLeft <= head.call.promptLeft/muchShorter &&
		(len(e.running) == 0 || slices.ContainsFunc(e.running, func(r *Sequence) bool { return r.ticket < head.ticket }))
}

// overdue reports whether a sequence waits only for small calls that came after it.
func (e *Engine) overdue(s *Sequence) bool {
	return len(e.running) > 0 && !slices.ContainsFunc(e.running, func(r *Sequence) bool { return r.ticket < s.ticket || !r.call.small })
}

// admit finds a waiting sequence a place and pages for all its known tokens, if need be
// by preempting those that must yield to it.
func (e *Engine) admit(s *Sequence) bool {
	c := s.call
	for len(e.running) == e.config.Parallel || !e.allocate(s) {
		overdue := !c.small && e.overdue(s)
		victim := e.victim(func(r *Sequence) bool {
			if r.stalled() && (c.small || time.Since(r.stalledAt) >= maxStall) {
				return true
			}
			return r.steps >= quantum && (overdue || r.call.running > c.running+1 || c.small && !r.call.small)
		})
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

// victim returns the youngest sequence of the call that has the most running, among
// those that yield. It is nil if none does.
func (e *Engine) victim(yields func(*Sequence) bool) (victim *Sequence) {
	for _, s := range e.running {
		if yields(s) && (victim == nil || cmp.Or(s.call.running-victim.call.running, cmp.Compare(s.ticket, victim.ticket)) > 0) {
			victim = s
		}
	}
	return victim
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

// chunkSize returns how many of a prompt's next tokens the step has room for.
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

func (e *Engine) nextTicket() int64 {
	e.tickets++
	return e.tickets
}
