package draft

import "time"

// A Budget weighs the drafts of one step against their time. Its unit is a step of one row.
type Budget struct {
	learned learner
	costs   *Costs // that this step goes by

	streams     []*Stream
	count, rows int // of the step without drafts: its new tokens, and its rows
	limit       int // of rows
	spent       float64
}

func (b *Budget) begin(streams []*Stream, rows, limit int) {
	b.streams, b.limit, b.count, b.rows, b.spent = streams, limit, rows, rows, 0
	for _, s := range streams {
		b.count -= s.redo
	}
	// Where a token's last bits depend on its batch, a clock must not decide that batch.
	if b.costs = &b.learned.Costs; len(streams) == 1 && streams[0].Repeats && !b.costs.Exact {
		b.costs = &b.learned.prior
	}
}

// choose keeps the drafts that give the most tokens for their time, and returns that rate.
// It adds them from the likeliest down, and so never one without those before it.
func (b *Budget) choose() (rate float64) {
	for _, s := range b.streams {
		s.taken, s.chosen = 0, 0
	}
	tokens, other := float64(b.count), b.spent
	rate = tokens / (b.costs.step(b.rows) + other)
	for rows := b.rows + 1; rows <= b.limit; rows++ {
		s := b.likeliest()
		if s == nil {
			break
		}
		before, chance := s.chance(s.taken), s.chance(s.taken+1)
		tokens, s.taken = tokens+chance, s.taken+1
		if b.costs.Recurrent { // if this is the first to be rejected, the rows before it are computed again
			other += (before - chance) * float64(s.redo+s.taken) * b.costs.row(b.rows)
		}
		if r := tokens / (b.costs.step(rows) + other); r >= rate {
			rate = r
			for _, s := range b.streams {
				s.chosen = s.taken
			}
		}
	}
	return rate
}

// affords reports whether another draft for each of the streams is worth a pass of a [Model].
func (b *Budget) affords(streams []*Stream) bool {
	rows := b.rows
	for _, s := range b.streams {
		rows += s.drafts()
	}
	if len(streams) == 0 || rows+len(streams) > b.limit {
		return false
	}
	rate, gain := b.choose(), 0.0
	for _, s := range streams {
		gain += max(s.chance(s.drafts())*s.record.chance(anyModel)-rate*b.costs.row(rows), 0)
	}
	return gain > rate*b.costs.pass(len(streams))
}

// spend takes note of a pass of a [Model].
func (b *Budget) spend(rows int, took time.Duration) {
	b.spent += b.costs.pass(rows)
	b.learned.timePass(rows, took)
}

// likeliest returns the stream whose next draft has the best chance, or nil if none has another.
func (b *Budget) likeliest() (best *Stream) {
	for _, s := range b.streams {
		if s.taken < s.drafts() && (best == nil || s.chance(s.taken+1) > best.chance(best.taken+1)) {
			best = s
		}
	}
	return best
}
