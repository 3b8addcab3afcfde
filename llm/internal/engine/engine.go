// Package engine runs the requests of many goroutines through one network, in
// shared steps.
//
// Each step takes one token from every running stream, and fills the rest of
// its batch with chunks of prompts in order of arrival. When the cache runs out
// of pages, the youngest job gives up its own and is computed again later.
//
// A step allocates nothing.
package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"

	"github.com/heddle/heddle/llm/internal/kv"
)

// The reasons for which a request is refused.
var (
	ErrBusy   = errors.New("the model is busy: its queue is full")
	ErrClosed = errors.New("the model is closed")
)

// Config gives the limits that the network was built for.
type Config struct {
	Context  int // tokens in a sequence
	Batch    int // tokens in a step; at least Parallel
	Chunk    int // prompt tokens in a step that streams are waiting for
	Parallel int // sequences in a step
	Scored   int // rows of logits in a step; at least Parallel
	Queue    int // requests that may wait, beyond Parallel

	// Pages is the size of the cache, which holds at least Context tokens. An
	// encoder has none: it sees a sequence whole, so Batch is at least Context.
	Pages int

	Window    int  // the positions that sliding-window layers see, or 0 if there are none
	Recurrent bool // some layers keep a state for each sequence

	// Overlap says that the network computes elsewhere between Start and Wait,
	// which makes that the time to wake readers.
	Overlap bool
}

// TableWidth returns the length of a row of [Batch.Pages].
func (c Config) TableWidth() int { return min(kv.PagesFor(c.Context), c.Pages) }

// Memory returns the sizes of the caches and the recurrent states.
func (c Config) Memory() kv.Sizes {
	return kv.SizesFor(c.Pages, c.Parallel, c.Batch, c.Window, c.Recurrent)
}

// Stats is a snapshot of an engine's load, and its totals so far.
type Stats struct {
	Running, Waiting int
	Pages, UsedPages int

	PromptTokens, ReusedTokens, GeneratedTokens int64
	Steps, Preemptions                          int64
}

// An Engine is safe for concurrent use.
type Engine struct {
	config  Config
	network Network
	life    context.Context // ends with Close, and cuts the current step short
	end     context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex // not held while the network runs or a request is called back
	arrivals sync.Cond
	waiting  []*Job // both in order of arrival
	running  []*Job
	pool     *kv.Pool // nil for an encoder
	stats    Stats

	batch   Batch
	shares  []share // of batch
	changed []*Job  // since their readers were last told
}

// New starts an engine, which must be closed.
func New(network Network, c Config) *Engine {
	e := &Engine{
		config: c, network: network, stopped: make(chan struct{}), batch: newBatch(c),
		running: make([]*Job, 0, c.Parallel), shares: make([]share, 0, c.Parallel), changed: make([]*Job, 0, c.Parallel),
	}
	e.life, e.end = context.WithCancel(context.Background())
	e.arrivals.L = &e.mu
	if c.Pages > 0 {
		e.pool = kv.NewPool(c.Memory())
	}
	go e.loop()
	return e
}

// Submit queues a request, which is abandoned when ctx ends.
func (e *Engine) Submit(ctx context.Context, r Request) (*Job, error) {
	n := len(r.Prompt)
	j := &Job{request: r, ctx: ctx, engine: e, tokens: make([]int32, n+r.MaxTokens), length: n, read: n, news: make(chan struct{}, 1)}
	copy(j.tokens, r.Prompt)
	if e.pool != nil {
		j.pages = e.pool.NewSequence(len(j.tokens))
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed() {
		return nil, ErrClosed
	}
	if !r.Admitted && e.full() {
		return nil, ErrBusy
	}
	e.waiting = append(e.waiting, j)
	e.arrivals.Signal()
	return j, nil
}

// full reports whether the queue is. Abandoned jobs stay in the lists until the
// step ends, which can take seconds, and do not count.
func (e *Engine) full() bool {
	room := e.config.Parallel + e.config.Queue
	if len(e.running)+len(e.waiting) < room {
		return false
	}
	for _, jobs := range [][]*Job{e.running, e.waiting} {
		for _, j := range jobs {
			if j.ctx.Err() == nil {
				room--
			}
		}
	}
	return room <= 0
}

// Stats returns the engine's load and totals.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.stats
	s.Running, s.Waiting, s.Pages = len(e.running), len(e.waiting), e.config.Pages
	if e.pool != nil {
		s.UsedPages = e.pool.Used()
	}
	return s
}

// Close ends every job with ErrClosed, and returns once the network is idle.
func (e *Engine) Close() {
	e.mu.Lock()
	e.end()
	e.arrivals.Signal()
	e.mu.Unlock()
	<-e.stopped
}

func (e *Engine) closed() bool { return e.life.Err() != nil }

func (e *Engine) loop() {
	defer close(e.stopped)
	e.mu.Lock()
	defer e.mu.Unlock()
	for {
		e.sweep()
		if len(e.running)+len(e.waiting) == 0 {
			e.notify()
			if e.closed() {
				return
			}
			e.arrivals.Wait()
			continue
		}
		e.schedule()
		e.mu.Unlock()
		err := e.step()
		e.mu.Lock()
		e.advance(err)
	}
}

// step runs the batch and hands out its results.
func (e *Engine) step() (err error) {
	defer func() {
		// No caller can recover a panic on this goroutine.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error in a step: %v", cause)
		}
	}()
	if !e.config.Overlap && len(e.changed) > 0 {
		e.notify()
		runtime.Gosched() // the step may occupy every processor
	}
	if err := e.network.Start(e.life, &e.batch); err != nil {
		return err
	}
	e.notify()
	if err := e.network.Wait(); err != nil {
		return err
	}
	for i := range e.shares {
		s := &e.shares[i]
		if s.job.request.Sampler != nil {
			s.err = e.choose(s)
		} else {
			s.err = e.handRows(s)
		}
	}
	return nil
}

// choose settles the token that follows a share, if it reached its job's end.
func (e *Engine) choose(s *share) error {
	if s.rows == 0 {
		return nil
	}
	sampler := s.job.request.Sampler
	s.token = e.network.Sampled()[s.firstRow]
	// A device also gives token 0 when none is possible, which the host can report.
	if s.onHost || s.token == 0 {
		logits, err := e.network.Logits(s.firstRow)
		if err == nil && (s.onHost || !(logits[0] >= -math.MaxFloat32)) {
			s.token, err = sampler.Pick(logits)
		}
		if err != nil {
			return err
		}
	}
	s.end = sampler.Accept(s.token)
	return nil
}

func (e *Engine) handRows(s *share) error {
	r, read := &s.job.request, e.network.Logits
	if r.Hidden {
		read = e.network.Hidden
	}
	for i := range s.rows {
		row, err := read(s.firstRow + i)
		if err != nil {
			return err
		}
		r.Row(max(r.From, s.job.computed)+i, row)
	}
	return nil
}

func (e *Engine) notify() {
	for _, j := range e.changed {
		j.publish()
	}
	clear(e.changed)
	e.changed = e.changed[:0]
}
