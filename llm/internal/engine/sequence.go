package engine

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
)

// A Request describes a sequence. It may generate tokens after its prompt, read the model's
// outputs for the prompt, or both. The engine uses Sampler, Drafts and Row on its own goroutine, and
// may do so for one more step after the call has ended.
type Request struct {
	Prompt step.Prompt // at least one token, all in the vocabulary

	// A request with a Sampler is continued by up to MaxTokens, which is at least
	// 1 and fits in the context with the prompt.
	Sampler   Sampler
	MaxTokens int
	Drafts    *draft.Stream // nil if it does not speculate

	// Row is called with the logits, or the final hidden state if Hidden is set, of each
	// position in [From, To). It must not keep the slice. With a Sampler, Hidden is false
	// and To is the prompt's last position.
	Row func(position int, row []float32)
	// LogProbs returns where to put those of the token after each position in [From, To), which
	// is in the prompt, as in [step.Pick]. No logits need leave the device for them.
	LogProbs func(position int) []step.LogProb
	From, To int
	Hidden   bool
}

// A Sequence is a request that was submitted. There is room for all of its tokens from
// the start, so they never wait for the reader.
type Sequence struct {
	request Request
	call    *Call
	tokens  []int32 // the prompt, then room for the output
	prompt  int     // its length
	pages   *kv.Sequence

	// Guarded by the engine's lock.
	ticket    int64 // a lower one has waited longer
	cancelled bool

	// Owned by the engine's goroutine. tokens[:length] are known, and tokens[:computed] are
	// in the KV cache. furthest is the greatest computed so far, which a preemption keeps.
	length, computed, furthest int
	proposed                   int // drafts in tokens, after the known ones
	redo                       int // tokens after the computed ones that a rejected draft rolled back
	started, running, ended    bool
	long                       bool // its pages hold keys with LongRoPE's long factors
	steps                      int  // since it was last admitted, not counting recomputation
	picking                    picking

	// The reader sees a token once published covers it, and err once done is set.
	published atomic.Int64
	done      atomic.Bool
	reused    int
	queued    time.Duration
	err       error
	read      int

	drafted, accepted atomic.Int64
}

// Submit queues a sequence of the call.
func (c *Call) Submit(r Request) *Sequence {
	e, n := c.engine, r.Prompt.Len()
	s := &Sequence{request: r, call: c, tokens: make([]int32, n+r.MaxTokens), prompt: n, read: n}
	for _, span := range r.Prompt {
		s.length += copy(s.tokens[s.length:], span.Tokens)
	}
	if r.Prompt.HasEmbeddings() && !e.config.Embeddings {
		s.fail(errors.New("the model was not opened to take embeddings"))
		s.publish()
		return s
	}
	if e.pool != nil {
		s.pages = e.pool.NewSequence(len(s.tokens), r.Prompt.Digests(kv.PageSize))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s.ticket = e.nextTicket()
	c.waiting = append(c.waiting, s)
	e.Wake()
	return s
}

// Cancel abandons the sequence, and leaves the others of its call alone.
func (s *Sequence) Cancel() {
	e := s.call.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	s.cancelled = true
	s.leaveQueue()
	e.Wake()
}

// Next returns the next generated token, if there is one yet. The error is that of the
// call, or else of the sequence once its tokens are read.
func (s *Sequence) Next() (token int32, ok bool, err error) {
	switch err := s.call.err(); {
	case err != nil:
		return 0, false, err
	case s.drained():
		return 0, false, s.err
	case s.read < int(s.published.Load()):
		s.read++
		return s.tokens[s.read-1], true, nil
	}
	return 0, false, nil
}

// Finished reports whether the sequence has given all its tokens and rows, or why not.
func (s *Sequence) Finished() (bool, error) {
	if err := s.call.err(); err != nil || !s.drained() {
		return false, err
	}
	return s.err == nil, s.err
}

func (s *Sequence) drained() bool { return s.done.Load() && s.read == int(s.published.Load()) }

// Reused returns how many tokens of the prompt came from the cache, and Queued how long
// after its call's admission the sequence started. Both are valid once it has a token or has ended.
func (s *Sequence) Reused() int           { return s.reused }
func (s *Sequence) Queued() time.Duration { return s.queued }

func (s *Sequence) publish() {
	s.published.Store(int64(s.length))
	if s.ended {
		s.done.Store(true)
	}
	signal(s.call.updates)
}

func (s *Sequence) fail(err error) { s.err, s.ended = err, true }

func (s *Sequence) leaveQueue() {
	if i := slices.Index(s.call.waiting, s); i >= 0 {
		s.call.waiting = slices.Delete(s.call.waiting, i, i+1)
	}
}

// decoding reports whether the sequence is a stream: only its last token, and any to redo, are not computed.
func (s *Sequence) decoding() bool {
	return s.request.Sampler != nil && s.computed+s.redo == s.length-1 && !s.stalled()
}

// wanted returns the range of known positions whose outputs are still needed.
func (s *Sequence) wanted() (from, to int) {
	switch r := &s.request; {
	case r.Sampler == nil:
		return r.From, r.To
	case r.From < r.To:
		return r.From, s.length
	}
	return s.length - 1, s.length
}
