// Package engine runs the calls of many goroutines through one network, in shared steps.
//
// A [Call] is admitted or refused as a whole, and then submits any number of sequences.
// A sequence that is decoding is a stream. Each step takes the next token of every stream,
// with any drafts that are proposed after it, and fills the rest of its batch with chunks of
// prompts. The network runs the batch, the samplers accept tokens, and those are committed
// to the KV cache.
// step.go is that loop, schedule.go fills the batch, fairness.go says who goes first,
// draft.go asks for drafts, and pick.go gets each row its token.
//
// A step allocates nothing.
package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
)

// The reasons for which a call fails.
var (
	ErrBusy      = errors.New("the model is busy: its queue is full")
	ErrClosed    = errors.New("the model is closed")
	ErrNotFinite = errors.New("the model's logits are not finite, so its weights are probably damaged")
)

// Config gives the limits that the network was built for.
type Config struct {
	Context  int // tokens in a sequence
	Batch    int // tokens in a step; at least Parallel
	Chunk    int // of a prompt in a step that also decodes, which bounds the delay to streams
	Parallel int // sequences in a step
	Scored   int // rows of logits in a step; at least Parallel
	Verified int // tokens in a step with drafts, or 0 if there are none; less than Scored, and than Batch-Whole
	Queue    int // calls that may wait, beyond Parallel

	// Pages is the size of the cache, which holds at least Context tokens. An
	// encoder has none: it sees a sequence whole, so Batch is at least Context.
	Pages int

	Window     int  // the positions that sliding-window layers see, or 0 if there are none
	Recurrent  bool // some layers keep a state for each sequence
	Audio      bool // each sequence attends to a window of audio, whose memory grows with Parallel
	LongRoPE   int  // a longer sequence than this takes the long factors; 0 if there are none
	Embeddings bool // prompts may have spans of embeddings
	MTP        bool // a drafter reads the final hidden state of every token
	Whole      int  // the most tokens in a whole span, for which Batch has room beside Parallel

	// Overlap says that the network runs on a GPU between Start and Wait, so readers
	// are woken then, while the CPU is free.
	Overlap bool
}

// TableWidth returns the length of a row of [step.Pages].
func (c Config) TableWidth() int { return min(kv.PagesFor(c.Context), c.Pages) }

// Memory returns the sizes of the caches and the recurrent states.
func (c Config) Memory() kv.Sizes {
	return kv.SizesFor(c.Pages, c.Parallel, c.Batch, c.Window, c.Recurrent)
}

// long reports whether a sequence of so many tokens takes LongRoPE's long factors.
func (c Config) long(length int) bool { return 0 < c.LongRoPE && c.LongRoPE < length }

// Stats is a snapshot of an engine's load, and its totals so far.
type Stats struct {
	Running, Waiting int // calls
	Pages, UsedPages int

	PromptTokens, ReusedTokens, GeneratedTokens int64
	DraftedTokens, AcceptedTokens               int64
	Steps, Preemptions                          int64
}

// An Engine is safe for concurrent use.
type Engine struct {
	config  Config
	network Network
	ctx     context.Context // ends with Close, and cuts the current step short
	cancel  context.CancelFunc
	wakeup  chan struct{}
	stopped chan struct{}

	mu      sync.Mutex // not held while the network runs, or tokens are proposed or picked
	calls   []*Call
	running []*Sequence // in order of admission; only the engine's goroutine changes it
	pool    *kv.Pool    // nil for an encoder
	tickets int64       // handed out so far
	stats   Stats

	generated atomic.Int64 // tokens, which are picked without the lock

	// The rest belongs to the engine's goroutine.
	plan
	batch      *step.Batch
	speculator *draft.Speculator
	streams    []*draft.Stream // scratch
	changed    []*Sequence     // with tokens or results that are not published yet
	picks      []step.Pick
	timer      *time.Timer
}

// New starts an engine, which must be closed. Without a speculator, it has no drafts.
func New(network Network, c Config, speculator *draft.Speculator) *Engine {
	e := &Engine{
		config: c, network: network, wakeup: make(chan struct{}, 1), stopped: make(chan struct{}),
		batch: step.NewBatch(c.Batch, c.Parallel, c.TableWidth()), running: make([]*Sequence, 0, c.Parallel),
		plan:    plan{chunks: make([]chunk, 0, c.Parallel), candidates: make([]*Sequence, 0, 2*c.Parallel)},
		changed: make([]*Sequence, 0, c.Scored+c.Parallel), speculator: speculator, streams: make([]*draft.Stream, 0, c.Parallel),
		picks: make([]step.Pick, 0, c.Scored), timer: time.NewTimer(maxStall),
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if c.Pages > 0 {
		e.pool = kv.NewPool(c.Memory())
	}
	go e.loop()
	return e
}

// Stats returns the engine's load and totals.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.stats
	s.GeneratedTokens = e.generated.Load()
	for _, c := range e.calls {
		if c.running > 0 {
			s.Running++
		} else if c.ctx.Err() == nil {
			s.Waiting++
		}
	}
	if e.pool != nil {
		s.Pages, s.UsedPages = e.config.Pages, e.pool.Used()
	}
	return s
}

// Wake tells the engine that a [Sampler] has become ready.
func (e *Engine) Wake() { signal(e.wakeup) }

// Close ends every call with ErrClosed, and returns once the network is idle.
func (e *Engine) Close() {
	e.cancel()
	e.Wake()
	<-e.stopped
}

func (e *Engine) closed() bool { return e.ctx.Err() != nil }

func (e *Engine) loop() {
	defer close(e.stopped)
	defer e.timer.Stop()
	for !e.closed() {
		if e.step() {
			continue
		}
		e.notify()
		// No event marks the moment when a stalled sequence may be preempted, so a timer does.
		if e.timer.Stop(); len(e.running) > 0 {
			e.timer.Reset(maxStall)
		}
		select {
		case <-e.wakeup:
		case <-e.timer.C:
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.retire()
}

// retire removes the sequences that have ended, and the calls that nobody waits for.
func (e *Engine) retire() {
	closed := e.closed()
	e.calls = slices.DeleteFunc(e.calls, func(c *Call) bool {
		c.ended = closed || c.ctx.Err() != nil
		return c.ended
	})
	e.running = slices.DeleteFunc(e.running, func(s *Sequence) bool {
		if s.ended || s.cancelled || s.call.ended {
			e.release(s)
		}
		return !s.running
	})
}

// release frees a running sequence's place in the batch, and its pages.
func (e *Engine) release(s *Sequence) {
	if e.pool != nil {
		s.pages.Release()
	}
	if s.request.Drafts != nil {
		s.request.Drafts.Release()
	}
	s.unstall()
	s.running, s.redo, s.proposed = false, 0, 0
	s.call.running--
}

func (e *Engine) notify() {
	for _, s := range e.changed {
		s.publish()
	}
	clear(e.changed)
	e.changed = e.changed[:0]
}

// signal sends on a channel of capacity one, unless a signal is pending.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
