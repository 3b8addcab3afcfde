package engine

import (
	"context"
	"sync/atomic"

	"github.com/heddle/heddle/llm/internal/kv"
)

// A Request is work for the engine: tokens to continue, or tokens to read the
// model's outputs at. The engine calls Sampler and Row on its own goroutine, and
// may do so once more after the request's context has ended.
type Request struct {
	Prompt []int32 // at least one token, all in the vocabulary
	Second int     // where the second text of a pair begins, or 0

	// A request with a Sampler is continued by up to MaxTokens, which is at least
	// 1 and fits in the context with the prompt.
	Sampler   Sampler
	MaxTokens int

	// Any other request is handed the logits, or else the final hidden states, at
	// the positions from From up to To. The row is only lent.
	Row      func(position int, row []float32)
	From, To int
	Hidden   bool

	// Admitted marks a later part of a call whose first part was accepted. It is
	// never refused as busy, so that no call fails halfway.
	Admitted bool
}

// A Sampler chooses the tokens of one request.
type Sampler interface {
	// Sampling says how the network should draw the next token, or that Pick must.
	// It is called once for each token.
	Sampling() (s Sampling, onHost bool)
	Pick(logits []float32) (int32, error)
	// Accept takes note of the token chosen, and reports whether it ends the text.
	Accept(token int32) (end bool)
}

// A Job is an accepted request. The engine never waits for its reader: there is
// room for all of its tokens from the start.
type Job struct {
	request Request
	ctx     context.Context
	engine  *Engine
	tokens  []int32 // the prompt, then room for the output

	// The engine's side. Of tokens, the first length are known and the first
	// computed are in the cache.
	length, computed int
	pages            *kv.Sequence
	started, ended   bool

	// The reader sees a token once published covers it, and err once done is set.
	published atomic.Int64
	done      atomic.Bool
	news      chan struct{}
	reused    int
	err       error
	read      int
}

// Next waits for the next generated token. After the last it returns ok false,
// with the error that ended the job if there was one.
func (j *Job) Next() (token int32, ok bool, err error) {
	for {
		done := j.done.Load()
		switch {
		case j.ctx.Err() != nil:
			return 0, false, j.ctx.Err()
		case j.engine.closed():
			return 0, false, ErrClosed
		case j.read < int(j.published.Load()):
			j.read++
			return j.tokens[j.read-1], true, nil
		case done:
			return 0, false, j.err
		}
		select {
		case <-j.news:
		case <-j.ctx.Done():
		}
	}
}

// Wait waits until a request without a Sampler has been handed all its rows.
func (j *Job) Wait() error {
	_, _, err := j.Next()
	return err
}

// Reused returns how many tokens of the prompt came from the cache. It may be
// called once Next has returned a token, or Wait nil.
func (j *Job) Reused() int { return j.reused }

func (j *Job) publish() {
	j.published.Store(int64(j.length))
	if j.ended {
		j.done.Store(true)
	}
	select {
	case j.news <- struct{}{}:
	default:
	}
}

// decoding reports whether the job's next step takes one token and gives one.
func (j *Job) decoding() bool { return j.request.Sampler != nil && j.computed == j.length-1 }

// wanted returns the range of positions whose outputs the job needs.
func (j *Job) wanted() (from, to int) {
	if j.request.Sampler != nil {
		return j.length - 1, j.length
	}
	return j.request.From, j.request.To
}
