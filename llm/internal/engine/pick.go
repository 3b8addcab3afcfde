package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/step"
)

// A Sampler says how the network chooses the tokens of one sequence. Its methods speak of
// the token that is so far ahead: 0 is the next, and each draft adds one.
type Sampler interface {
	// Expect begins a step that verifies the drafts, and returns how many of them it
	// can follow. They stay as they are until the next call of Accept.
	Expect(drafts []int32) int
	// Settings say how the step itself samples the token.
	Settings(ahead int) sampling.Settings
	// Ready reports whether Pick can be called. The sampler calls [Engine.Wake] when it becomes so.
	Ready(ahead int) bool
	// Pick reports whether the token needs more than its settings, and then fills p.
	Pick(ahead int, p *step.Pick) (bool, error)
	// Accept takes note of the token chosen, and reports whether it ends the text.
	Accept(token int32) (end bool)
}

var errImpossible = errors.New("no token is possible: each is forbidden, or a penalty or a bias overflows")

// The engine waits for samplers that are not ready, but not for long if that holds others up.
const (
	// headStart is less than most steps take on a GPU. Picks that are ready by then are
	// queued behind the step, and the GPU does not idle between the two.
	headStart = time.Millisecond
	// Once a step has ended, late samplers may make it longer by this part.
	lateness = 4
)

// picking is what a sequence knows of its next tokens.
//
// If its sampler is not ready for the first of them when the step ends, the sequence stalls.
// It keeps its pages and sits out the steps until the sampler is, and then its last token
// is computed again.
type picking struct {
	rows      int   // of this step that the sampler is to choose from
	failure   error // of the row after those
	stalledAt time.Time
}

func (s *Sequence) stalled() bool { return !s.picking.stalledAt.IsZero() }

func (s *Sequence) unstall() { s.picking.stalledAt = time.Time{} }

// resume lets a stalled sequence run again, if its sampler has become ready.
func (s *Sequence) resume() {
	if s.stalled() && s.request.Sampler.Ready(0) {
		s.unstall()
	}
}

// expect tells a chunk's sampler of the step, and reports whether the sequence could stall in it.
func (c *chunk) expect() (mayStall bool) {
	c.picking = picking{}
	if c.request.Sampler == nil || c.computed+c.count < c.length {
		return false
	}
	c.picking.rows = 1 + c.request.Sampler.Expect(c.tokens[c.length:][:c.drafts])
	return !c.request.Sampler.Ready(0)
}

// settingsAt returns how to sample the logits at a position. Rows that need no token are
// sampled greedily anyway, because the Sample op also checks that they are finite.
func (s *Sequence) settingsAt(position int) sampling.Settings {
	if ahead := position - (s.length - 1); ahead >= 0 && s.request.Sampler != nil {
		return s.request.Sampler.Settings(ahead)
	}
	return sampling.Settings{}
}

// pick ends the step that began at the given time, with the tokens of all rows chosen.
func (e *Engine) pick(began time.Time) error {
	if !e.await(headStart, false) {
		if err := e.network.Wait(); err != nil {
			return err
		}
		if !e.await(time.Since(began)/lateness, false) {
			e.await(maxStall, true)
		}
	}
	for _, c := range e.chunks {
		e.addPicks(c)
	}
	err := e.network.Pick(e.ctx, e.picks)
	e.picks = slices.Delete(e.picks, 0, len(e.picks))
	return err
}

// await waits for a while, or only while one sequence has the engine to itself, and
// reports whether every sampler of the step is ready.
func (e *Engine) await(patience time.Duration, whileAlone bool) bool {
	late := func(c chunk) bool { return c.picking.rows > 0 && !c.request.Sampler.Ready(c.picking.rows-1) }
	for timed := false; slices.ContainsFunc(e.chunks, late); timed = true {
		if e.closed() || whileAlone && !e.alone() {
			return false
		}
		if !timed {
			e.timer.Reset(patience)
			defer e.timer.Stop()
		}
		select {
		case <-e.wakeup:
		case <-e.timer.C:
			return !slices.ContainsFunc(e.chunks, late)
		}
	}
	return true
}

func (e *Engine) alone() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.running) == 1 && !slices.ContainsFunc(e.calls, func(c *Call) bool { return len(c.waiting) > 0 })
}

// addPicks lists what a chunk's rows need, up to the first for which its sampler is not ready.
func (e *Engine) addPicks(c chunk) {
	r, row := &c.request, c.firstRow
	from, _ := c.wanted()
	for position := max(from, c.computed); position < min(r.To, c.computed+c.count); position, row = position+1, row+1 {
		if r.LogProbs != nil {
			logProbs := r.LogProbs(position)
			logProbs[0].Token = c.tokens[position+1]
			e.picks = append(e.picks, step.Pick{Row: row, LogProbs: logProbs, Given: true})
		}
	}
	ahead := 0
	c.picking.failure = catch(func() error {
		for ; ahead < c.picking.rows && r.Sampler.Ready(ahead); ahead++ {
			n := len(e.picks)
			e.picks = append(e.picks, step.Pick{Row: row + ahead})
			if needed, err := r.Sampler.Pick(ahead, &e.picks[n]); err != nil || !needed {
				if e.picks = e.picks[:n]; err != nil {
					return err
				}
			}
		}
		return nil
	})
	c.picking.rows = ahead
}

// accept passes a chunk's rows to Request.Row, and then takes its tokens. It goes on to the
// next for as long as each equals the draft.
func (e *Engine) accept(c chunk) error {
	s, r, row := c.Sequence, &c.request, c.firstRow
	from, _ := s.wanted()
	for position := max(from, s.computed); position < min(r.To, s.computed+c.count); position, row = position+1, row+1 {
		if err := e.deliver(r, position, row); err != nil {
			return err
		}
		r.From = position + 1
	}
	if r.Sampler == nil || s.computed+c.count < s.length {
		return nil
	}
	for ahead := range s.picking.rows {
		token, draft := e.network.Sampled()[row+ahead], s.tokens[s.length]
		switch token {
		case step.NotFinite:
			return ErrNotFinite
		case step.Impossible:
			return errImpossible
		}
		if e.extend(s, token); s.ended || token != draft {
			return nil
		}
	}
	if s.picking.rows == 0 && s.picking.failure == nil {
		s.picking.stalledAt = time.Now()
	}
	return s.picking.failure
}

// deliver checks a row of the prompt, and passes it to Request.Row.
func (e *Engine) deliver(r *Request, position, row int) error {
	read := e.network.Hidden
	if !r.Hidden {
		if read = e.network.Logits; e.pool != nil && e.network.Sampled()[row] < 0 {
			return ErrNotFinite
		}
	}
	if r.Row == nil {
		return nil
	}
	values, err := read(row)
	if err == nil {
		r.Row(position, values)
	}
	return err
}
