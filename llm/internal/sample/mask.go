package sample

import (
	"context"
	"fmt"
	"sync"
)

// A Constraint limits which tokens may come next.
type Constraint interface {
	// Allowed returns the tokens that may follow those accepted and then ahead, as a set with
	// bit id%64 of word id/64 for each. The set is good until the next call of either method.
	Allowed(ahead ...int32) ([]uint64, error)
	Accept(id int32)
}

// masks are the sets of tokens that a constraint allows next, and after each of a step's drafts.
// They are computed on a goroutine of their own while the model computes the logits, so a
// costly one delays no other stream.
type masks struct {
	asked chan struct{}

	mu       sync.Mutex
	accepted []int32 // that the constraint has not been told of
	drafts   []int32
	version  int        // of the drafts
	sets     [][]uint64 // those that are ready; the rest of its capacity is reused
	err      error      // in place of the set after those
}

func (g *Group) startMasks(ctx context.Context, c Constraint) *masks {
	m := &masks{asked: make(chan struct{}, 1)}
	go func() {
		w := worker{constraint: c}
		for ctx.Err() == nil {
			if !w.take(m) {
				select {
				case <-m.asked:
				case <-ctx.Done():
				}
				continue
			}
			g.masking <- struct{}{}
			set, err := w.compute(ctx)
			<-g.masking
			if w.publish(m, set, err) {
				g.wake()
			}
		}
	}()
	return m
}

func (m *masks) ask() {
	select {
	case m.asked <- struct{}{}:
	default:
	}
}

// accept starts on the set that follows a token.
func (m *masks) accept(id int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.accepted, m.drafts, m.sets, m.err = append(m.accepted, id), m.drafts[:0], m.sets[:0], nil
	m.ask()
}

// expect starts on the sets that follow each draft.
func (m *masks) expect(drafts []int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.drafts, m.version = append(m.drafts[:0], drafts...), m.version+1; len(m.sets) > 0 {
		m.sets, m.err = m.sets[:1], nil
	}
	if len(drafts) > 0 {
		m.ask()
	}
}

func (m *masks) ready(ahead int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return ahead < len(m.sets) || m.err != nil
}

// get returns a set that is ready. It is good until the next call of accept or expect.
func (m *masks) get(ahead int) ([]uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ahead < len(m.sets) {
		return m.sets[ahead], nil
	}
	return nil, m.err
}

// A worker computes one set at a time, with no lock held.
type worker struct {
	constraint      Constraint
	accepted, ahead []int32
	version         int
	broken          error // by a panic
}

// take finds the next set that is wanted, if there is one.
func (w *worker) take(m *masks) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err != nil || len(m.sets) > len(m.drafts) {
		return false
	}
	w.accepted, m.accepted = m.accepted, w.accepted[:0]
	w.ahead, w.version = append(w.ahead[:0], m.drafts[:len(m.sets)]...), m.version
	return true
}

func (w *worker) compute(ctx context.Context) (set []uint64, err error) {
	defer func() {
		if cause := recover(); cause != nil { // no caller could recover it on this goroutine
			w.broken = fmt.Errorf("internal error in a constraint: %v", cause)
			err = w.broken
		}
	}()
	if w.broken != nil {
		return nil, w.broken
	} else if err := ctx.Err(); err != nil {
		return nil, err
	}
	for _, id := range w.accepted {
		w.constraint.Accept(id)
	}
	return w.constraint.Allowed(w.ahead...)
}

// publish hands over a result, unless the text or the drafts before it have changed.
func (w *worker) publish(m *masks, set []uint64, err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := len(m.sets)
	switch {
	case len(m.accepted) > 0 || len(w.ahead) > 0 && w.version != m.version:
		return false
	case err != nil:
		m.err = err
	case n < cap(m.sets):
		m.sets = m.sets[:n+1]
		m.sets[n] = append(m.sets[n][:0], set...)
	default:
		m.sets = append(m.sets, append([]uint64(nil), set...))
	}
	return true
}
