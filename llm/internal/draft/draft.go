// Package draft guesses how streams go on, so that one step can yield several tokens.
// A draft stands only if it is the token that the sampler chooses there, so no guess
// changes the text.
//
// A [Drafter] adds drafts to a [Stream], which learns how often drafts of each kind
// stand. The [Speculator] runs the drafters, and then keeps the drafts that promise
// the most tokens for the time that their rows will take.
//
// Everything but [NewStream] is for the engine's goroutine, and allocates nothing.
package draft

import (
	"context"
	"time"
)

// A Drafter is a source of drafts.
type Drafter interface {
	// Draft adds drafts to the streams that have room for them. If that takes
	// time, it asks the budget first.
	Draft(ctx context.Context, streams []*Stream, b *Budget)
}

// A Speculator drafts for all the streams of one model.
type Speculator struct {
	drafters   []Drafter
	vocabulary int
	budget     Budget
}

// New returns a speculator that asks the drafters in turn.
func New(vocabulary int, costs Costs, drafters ...Drafter) *Speculator {
	return &Speculator{drafters, vocabulary, Budget{learned: newLearner(costs)}}
}

// Propose drafts for streams that have begun a step, which has so many rows without drafts and may grow to the limit.
func (p *Speculator) Propose(ctx context.Context, streams []*Stream, rows, limit int) {
	p.budget.begin(streams, rows, limit)
	for _, d := range p.drafters {
		d.Draft(ctx, streams, &p.budget)
	}
	p.budget.choose()
	for _, s := range streams {
		if s.states = (States{}); s.Verify > 0 {
			s.fill(p.vocabulary)
		}
	}
}

// Timed says how long a step took that had only the rows of so many streams.
func (p *Speculator) Timed(streams, rows int, took time.Duration) {
	p.budget.learned.timeStep(streams, rows, took)
}
