package engine

import (
	"context"
	"time"

	"github.com/heddle/heddle/llm/internal/step"
)

// The limits on what calls hold on the host.
const (
	// Allowance is what any call may hold. It is enough for one stream of any length.
	Allowance = 1 << 20
	// Budget is what all calls together may hold beyond that.
	Budget = 256 << 20
)

// A call within both of these limits is small: it will be done in a few steps, so it
// is worth interrupting a larger one for.
const smallPrompt, smallOutput = 256, 32

// Size is an upper bound on a call, summed over its sequences.
type Size struct {
	Prompt, Output int   // tokens
	Bytes          int64 // that it holds at one time
}

// A Call is the work of one caller. It keeps its place until its context ends, which
// abandons any sequences that are left. Its methods are for one goroutine.
type Call struct {
	engine   *Engine
	ctx      context.Context
	scope    step.Digest
	small    bool
	charge   int64 // against Budget
	admitted time.Time
	updates  chan struct{}

	// Guarded by the engine's lock.
	waiting    []*Sequence
	running    int
	promptLeft int // tokens still to prefill, including those of sequences not yet submitted
	ended      bool
}

// Admit accepts a call, or refuses it with ErrBusy. Once admitted, it never fails for load.
// It shares cached pages only with calls of the same scope.
func (e *Engine) Admit(ctx context.Context, scope step.Digest, size Size) (*Call, error) {
	c := &Call{
		engine: e, ctx: ctx, scope: scope, admitted: time.Now(), updates: make(chan struct{}, 1),
		small: size.Prompt <= smallPrompt && size.Output <= smallOutput, promptLeft: size.Prompt,
		charge: min(max(size.Bytes-Allowance, 0), Budget/2), // one call cannot shut the others out
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := c.err(); err != nil {
		return nil, err
	}
	// An abandoned call is listed until the step ends, which can take seconds.
	calls, bytes := 1, c.charge
	for _, other := range e.calls {
		if other.ctx.Err() == nil {
			calls, bytes = calls+1, bytes+other.charge
		}
	}
	if calls > e.config.Parallel+e.config.Queue || bytes > Budget {
		return nil, ErrBusy
	}
	e.calls = append(e.calls, c)
	context.AfterFunc(ctx, e.Wake)
	return c, nil
}

// Wait returns when a sequence of the call may have more to read, or the call has ended.
func (c *Call) Wait() {
	select {
	case <-c.updates:
	case <-c.ctx.Done():
	case <-c.engine.stopped:
	}
}

func (c *Call) err() error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if c.engine.closed() {
		return ErrClosed
	}
	return nil
}
