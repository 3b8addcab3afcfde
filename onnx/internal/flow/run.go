package flow

import (
	"context"
	"errors"
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/ops"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// ErrUnsupported is wrapped by the error that lists what a model needs and we lack.
var ErrUnsupported = errors.New("not supported")

// A Flow is a model that is ready to run. It is safe for concurrent use.
type Flow struct {
	Inputs []proto.Value
	Ops    map[string]int // how often each is called

	main      *block
	stages    []*stage
	variables int
	quantize  tensor.Type
}

type run struct {
	*Flow
	ctx     context.Context
	timings *[]backend.Timing // if the run is profiled
	values  []*ops.Value      // all constants, as a stage sees them
}

// Start gives each stage a cache for that many shapes. With one cache for all, a loop
// of many shapes would evict the other stages, and their weights with them.
func (f *Flow) Start(device backend.Device, options *graph.Options, shapes int) {
	for _, s := range f.stages {
		s.programs = graph.NewProgramCache(device, options, shapes)
	}
}

// Close releases the programs of a flow that was started.
func (f *Flow) Close() (err error) {
	for _, s := range f.stages {
		err = errors.Join(err, s.programs.Close())
	}
	return err
}

// Run computes the outputs. If timings is not nil, each kernel's is appended to it.
func (f *Flow) Run(ctx context.Context, inputs []*ops.Value, timings *[]backend.Timing) ([]*ops.Value, error) {
	r := &run{f, ctx, timings, make([]*ops.Value, f.variables)}
	return r.block(f.main, inputs)
}

func (r *run) block(b *block, inputs []*ops.Value) ([]*ops.Value, error) {
	if b == nil {
		return nil, errors.New("a graph is missing")
	}
	if len(inputs) != len(b.inputs) {
		return nil, fmt.Errorf("a graph of %d inputs is given %d", len(b.inputs), len(inputs))
	}
	if err := r.ctx.Err(); err != nil {
		return nil, err
	}
	r.set(b.inputs, inputs)
	for _, s := range b.steps {
		if err := s.run(r); err != nil {
			return nil, err
		}
	}
	outputs := r.get(b.outputs)
	return outputs, allPresent(outputs)
}

func (r *run) get(variables []*variable) []*ops.Value {
	values := make([]*ops.Value, len(variables))
	for i, v := range variables {
		switch {
		case v == nil:
		case v.constant != nil:
			values[i] = v.constant
		default:
			values[i] = r.values[v.index]
		}
	}
	return values
}

func (r *run) set(variables []*variable, values []*ops.Value) {
	for i, v := range variables {
		if v != nil {
			r.values[v.index] = values[i]
		}
	}
}

func (n *node) run(r *run) error {
	if n.Op.Role == ops.Control {
		return r.control(n)
	}
	return r.apply(&ops.Builder{Graph: graph.New()}, n)
}

func (r *run) apply(b *ops.Builder, n *node) error {
	out, err := b.Apply(n.Node, r.get(n.in))
	if err == nil {
		r.set(n.out, out)
	}
	return err
}
