package engine

import (
	"cmp"
	"slices"
	"time"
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

// listCandidates puts the prompts under way first. Then come the calls with the fewest
// sequences running, oldest first. In a step that serves the shortest first, it sorts by length
// instead, and returns the waiting sequence that the usual order puts first.
func (e *Engine) listCandidates() (head *Sequence) {
	list := e.candidates[:0]
	for _, s := range e.running {
		if e.pool == nil { // an encoder's texts end in the step that admits them, and may be hundreds
			break
		}
		if !s.stalled() && !s.decoding() && e.chunkOf(s) < 0 {
			list = append(list, s)
		}
	}
	underWay := len(list)
	for _, c := range e.calls {
		if len(c.waiting) > 0 && c.waiting[0].canStart() {
			list = append(list, c.waiting[0])
		}
	}
	slices.SortFunc(list[underWay:], func(a, b *Sequence) int {
		return cmp.Or(a.call.running-b.call.running, cmp.Compare(a.ticket, b.ticket))
	})
	if e.candidates = list; e.shortestFirst && underWay < len(list) {
		head = list[underWay]
	}
	if e.shortestFirst {
		slices.SortStableFunc(list, func(a, b *Sequence) int { return a.call.promptLeft - b.call.promptLeft })
	}
	return head
}

// canStart reports false for a preempted sequence whose sampler would only stall it again.
func (s *Sequence) canStart() bool {
	return !s.started || s.request.Sampler == nil || s.request.Sampler.Ready(0)
}

// mayOvertake reports whether s may be admitted although it is head's turn. A small call
// may, until head is overdue. A much shorter call may while an older sequence blocks head
// anyway. It may not if head was preempted, since it could evict head's cached pages.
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

// victimFor returns a running sequence that must give way to the waiting s, or nil.
func (e *Engine) victimFor(s *Sequence) *Sequence {
	small, overdue := s.call.small, e.overdue(s)
	return e.victim(func(r *Sequence) bool {
		switch {
		case r.stalled() && (small || time.Since(r.picking.stalledAt) >= maxStall):
			return true
		case r.steps < quantum:
			return false
		case r.call.running > s.call.running+1: // its call has more than a fair share
			return true
		case small:
			return !r.call.small
		}
		return overdue
	})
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

func (e *Engine) nextTicket() int64 {
	e.tickets++
	return e.tickets
}
