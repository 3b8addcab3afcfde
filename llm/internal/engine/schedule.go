package engine

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/llm/internal/kv"
)

// A share is one job's part of a step.
type share struct {
	job            *Job
	tokens         int
	firstRow, rows int // of the hidden states or the logits, whichever the job wants
	onHost         bool

	// What came of it.
	token int32
	end   bool
	err   error
}

// schedule builds the next batch, which is not empty if any job is left: the
// oldest job can always have the whole cache.
func (e *Engine) schedule() {
	e.batch.reset()
	for i := 0; i < len(e.running); i++ {
		if j := e.running[i]; j.decoding() && e.makeRoom(j) {
			e.add(j, 1)
		}
	}
	budget := e.config.Batch
	if streams := len(e.shares); streams > 0 {
		budget = min(budget, streams+e.config.Chunk)
	}
	for _, j := range e.running {
		if !j.decoding() {
			e.add(j, e.chunk(j, budget))
		}
	}
	// Jobs are admitted no sooner than they can run, so that each finds in the
	// cache what those before it have computed.
	for len(e.waiting) > 0 && len(e.running) < e.config.Parallel && len(e.batch.Tokens) < budget {
		j := e.waiting[0]
		if !e.admit(j) {
			break
		}
		e.waiting = slices.Delete(e.waiting, 0, 1)
		e.running = append(e.running, j)
		e.add(j, e.chunk(j, budget))
	}
}

// makeRoom finds a page for j's next token by sending the youngest jobs back to
// the queue. It reports false if j was among them.
func (e *Engine) makeRoom(j *Job) bool {
	for !j.pages.Grow(j.length) {
		last := len(e.running) - 1
		youngest := e.running[last]
		youngest.pages.Release()
		e.running = slices.Delete(e.running, last, last+1)
		e.waiting = slices.Insert(e.waiting, 0, youngest)
		e.stats.Preemptions++
		if youngest == j {
			return false
		}
	}
	return true
}

// admit reserves room for all of j's known tokens, if there is enough.
func (e *Engine) admit(j *Job) bool {
	reused, ok := 0, len(e.batch.Tokens)+j.length <= e.config.Batch
	if e.pool != nil {
		// Rows that were handed over before a preemption are not wanted again.
		from, _ := j.wanted()
		reused, ok = j.pages.Begin(j.tokens[:from], j.length)
	}
	if !ok {
		return false
	}
	j.computed = reused
	if !j.started {
		j.started, j.reused = true, reused
		e.stats.PromptTokens += int64(j.length)
		e.stats.ReusedTokens += int64(reused)
	}
	return true
}

// chunk returns how many of j's next tokens the batch has room for.
func (e *Engine) chunk(j *Job, budget int) int {
	end := min(j.length, j.computed+budget-len(e.batch.Tokens))
	if from, to := j.wanted(); !j.request.Hidden {
		if limit := max(from, j.computed) + e.config.Scored - len(e.batch.Scored); limit < to {
			end = min(end, limit)
		}
	}
	if e.pool != nil {
		end = j.pages.Stop(j.computed, end)
	}
	return end - j.computed
}

// add puts j's next n tokens in the batch.
func (e *Engine) add(j *Job, n int) {
	if n == 0 {
		return
	}
	b, r := &e.batch, &j.request
	s := share{job: j, tokens: n, firstRow: len(b.Scored)}
	if r.Hidden {
		s.firstRow = len(b.Kept)
	}
	var sampling Sampling
	if r.Sampler != nil && j.computed+n == j.length {
		sampling, s.onHost = r.Sampler.Sampling()
	}
	from, to := j.wanted()
	for position := j.computed; position < j.computed+n; position++ {
		if from <= position && position < to {
			if !r.Hidden {
				b.Scored = append(b.Scored, int32(len(b.Kept)))
				b.Sampling = append(b.Sampling, sampling)
			}
			b.Kept = append(b.Kept, int32(len(b.Tokens)))
			s.rows++
		}
		var segment int32
		if 0 < r.Second && r.Second <= position {
			segment = 1
		}
		b.Tokens = append(b.Tokens, j.tokens[position])
		b.Sequences = append(b.Sequences, int32(len(e.shares)))
		b.Positions = append(b.Positions, int32(position))
		b.Segments = append(b.Segments, segment)
	}
	b.Ends = append(b.Ends, int32(len(b.Tokens)))
	if e.pool != nil {
		e.place(j.pages, j.computed, n)
	}
	e.shares = append(e.shares, s)
}

// place tells the batch where a sequence keeps its next n tokens.
func (e *Engine) place(pages *kv.Sequence, computed, n int) {
	b := &e.batch
	withRow := func(rows, table []int32) []int32 {
		return append(rows, table...)[:len(rows)+e.config.TableWidth()]
	}
	from, to := pages.Step(computed + n)
	b.Pages = withRow(b.Pages, pages.Table())
	if e.config.Window > 0 {
		b.WindowPages = withRow(b.WindowPages, pages.WindowTable())
	}
	for range n {
		b.From, b.To, from = append(b.From, from), append(b.To, to), to
	}
}

// advance records a step, or that it failed.
func (e *Engine) advance(failure error) {
	e.stats.Steps++
	for _, s := range e.shares {
		j, r := s.job, &s.job.request
		if j.err = cmp.Or(failure, s.err); j.err != nil {
			j.ended = true
			continue
		}
		j.computed += s.tokens
		if e.pool != nil {
			j.pages.Share(j.tokens[:j.computed])
		}
		switch {
		case r.Sampler == nil:
			r.From = max(r.From, j.computed)
			j.ended = j.computed == j.length
		case s.rows > 0:
			j.tokens[j.length] = s.token
			j.length++
			e.stats.GeneratedTokens++
			if j.ended = s.end || j.length == len(j.tokens); !j.ended {
				e.changed = append(e.changed, j)
			}
		}
	}
	clear(e.shares)
	e.shares = e.shares[:0]
}

// sweep retires the jobs that have ended or that nobody waits for.
func (e *Engine) sweep() {
	closed := e.closed()
	retire := func(j *Job) bool {
		if j.ended = j.ended || closed || j.ctx.Err() != nil; !j.ended {
			return false
		}
		if e.pool != nil {
			j.pages.Release()
		}
		e.changed = append(e.changed, j)
		return true
	}
	e.running = slices.DeleteFunc(e.running, retire)
	e.waiting = slices.DeleteFunc(e.waiting, retire)
}
