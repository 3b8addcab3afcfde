package sample

import (
	"context"
	"fmt"
	"sync/atomic"
)

// A Constraint limits which tokens may come next.
type Constraint interface {
	// Allowed returns a set with bit id%64 of word id/64 for each token, or nil
	// if all are allowed. The set is good until the next call of either method.
	Allowed() ([]uint64, error)
	Accept(id int32)
}

// A mask is the set of tokens that a constraint allows next. It is computed on a goroutine
// of its own while the model computes the logits, so a costly one delays no other stream.
type mask struct {
	accepted chan int32
	ready    atomic.Bool // hands the fields below to the sampler
	allowed  []uint64
	err      error
}

func (g *Group) startMask(ctx context.Context, c Constraint) *mask {
	m := &mask{accepted: make(chan int32, 1)}
	go func() {
		for last := int32(-1); ; {
			g.masking <- struct{}{}
			m.compute(ctx, c, last)
			<-g.masking
			m.ready.Store(true)
			g.wake()
			select {
			case last = <-m.accepted:
			case <-ctx.Done():
				return
			}
		}
	}()
	return m
}

// compute finds the set that follows the last token, which is -1 at the start.
func (m *mask) compute(ctx context.Context, c Constraint, last int32) {
	defer func() {
		if cause := recover(); cause != nil { // no caller could recover it on this goroutine
			m.err = fmt.Errorf("internal error in a constraint: %v", cause)
		}
	}()
	if m.err = ctx.Err(); m.err != nil {
		return
	}
	if last >= 0 {
		c.Accept(last)
	}
	m.allowed, m.err = c.Allowed()
}

// advance starts on the set that follows a token. The mask must be ready, so it never blocks.
func (m *mask) advance(id int32) {
	m.ready.Store(false)
	m.accepted <- id
}
