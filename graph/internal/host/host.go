// Package host is the device that runs users' Go functions, so that the rest of
// package graph treats them as it treats any other op.
package host

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Func is the host's only op.
type Func struct {
	Name string
	Run  func(ctx context.Context, out *tensor.Tensor, in []*tensor.Tensor) error
}

func (f Func) String() string { return f.Name }

// Device keeps its buffers on the Go heap.
type Device struct{}

func (Device) Info() backend.Info {
	return backend.Info{Name: "host", Description: "Go functions", Host: true}
}
func (Device) Close() error { return nil }

func (Device) Supports(n *op.Node) bool {
	_, ok := n.Op.(Func)
	return ok
}

func (Device) Plan(p *op.Program) (backend.Plan, error) {
	plan := backend.Plan{Storage: map[*op.Value]backend.Storage{}}
	for _, v := range p.Bound() {
		plan.Storage[v] = backend.Storage{Bytes: v.Bytes()}
	}
	for _, n := range p.Nodes {
		if _, bound := plan.Storage[n.Out[0]]; !bound {
			plan.Scratch += n.Out[0].Bytes()
		}
	}
	return plan, nil
}

func (Device) Alloc(size int64, _ backend.MemoryKind) (backend.Buffer, error) {
	return make(buffer, size), nil
}

func (Device) Load(_ context.Context, src tensor.Source, _ backend.Layout) (backend.Buffer, error) {
	t, err := tensor.Read(src)
	if err != nil {
		return nil, err
	}
	return buffer(t.Bytes()), nil
}

func (Device) Compile(p *op.Program, buffers map[*op.Value]backend.Buffer) (backend.Executable, error) {
	memory := map[*op.Value][]byte{}
	for v, b := range buffers {
		memory[v] = b.Bytes()
	}
	e := &executable{}
	for _, n := range p.Nodes {
		if out := n.Out[0]; memory[out] == nil {
			memory[out] = make([]byte, out.Bytes())
		}
		c := call{Func: n.Op.(Func), node: n, values: append(n.Out[:1:1], n.In...)}
		for _, v := range c.values {
			c.memory = append(c.memory, memory[v])
		}
		c.tensors = make([]*tensor.Tensor, len(c.values))
		e.calls = append(e.calls, c)
	}
	return e, nil
}

type executable struct{ calls []call }

// A call is a Func with its result and then its operands.
type call struct {
	Func
	node    *op.Node
	values  []*op.Value
	memory  [][]byte
	tensors []*tensor.Tensor // kept while their sizes stay the same
}

func (c *call) run(ctx context.Context, counts []int) (err error) {
	defer func() {
		// This may be a goroutine of the schedule, where no caller could recover.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s panicked: %v\n%s", c.Name, cause, debug.Stack())
		}
	}()
	for i, v := range c.values {
		if size := 4 * v.Elements(counts); c.tensors[i] == nil || len(c.tensors[i].Bytes()) != size {
			if c.tensors[i], err = tensor.FromBytes(v.Type, c.memory[i][:size], v.ShapeAt(counts)...); err != nil {
				return err
			}
		}
	}
	if err := c.Run(ctx, c.tensors[0], c.tensors[1:]); err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	return nil
}

// Start ignores events, since package graph has waited to copy the operands.
func (e *executable) Start(ctx context.Context, counts []int, _ ...backend.Event) error {
	for i := range e.calls {
		if err := e.calls[i].run(ctx, counts); err != nil {
			return err
		}
	}
	return nil
}

func (e *executable) Profile(ctx context.Context, counts []int) (timings []backend.Timing, err error) {
	for _, c := range e.calls {
		start := time.Now()
		if err := c.run(ctx, counts); err != nil {
			return nil, err
		}
		timings = append(timings, backend.Timing{Duration: time.Since(start), Name: c.Name, Shapes: c.node.Shapes(), Source: c.node.Source()})
	}
	return timings, nil
}

func (*executable) Wait() error  { return nil }
func (*executable) Close() error { return nil }

// A buffer trusts package graph to stay within it.
type buffer []byte

func (b buffer) ReadAt(p []byte, offset int64) (int, error)  { return copy(p, b[offset:]), nil }
func (b buffer) WriteAt(p []byte, offset int64) (int, error) { return copy(b[offset:], p), nil }
func (b buffer) Bytes() []byte                               { return b }
func (b buffer) Close() error                                { return nil }
