package flow

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/ops"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// maxResult bounds the elements that a stage hands to the host, where no device's budget counts them.
const maxResult = 1 << 29

// A stage is nodes that become one program.
type stage struct {
	nodes   []*node
	inputs  []*variable // the program depends on their shapes
	read    []*variable // and on the elements of these
	outputs []*variable

	programs *graph.ProgramCache
}

// A binding joins a stage's variables to one of its programs.
type binding struct {
	inputs  []graph.Value // the zero Value for an empty one
	outputs []output
	checks  []ops.Check
}

// An output is constant, or computed.
type output struct {
	constant *ops.Value
	computed graph.Value
	t        proto.Type
}

func (s *stage) run(r *run) error {
	for _, v := range s.inputs {
		if v.seed != nil {
			r.values[v.index] = ops.Integer(proto.Int32, int64(v.seed.Add(1)))
		}
	}
	var facts []byte // all that the translation sees
	var tensors []*tensor.Tensor
	for i, v := range r.get(slices.Concat(s.inputs, s.read)) {
		t, err := v.InMemory()
		if err != nil {
			return err
		}
		facts, tensors = append(facts, byte(v.Type), byte(t.Type()), byte(len(v.Shape))), append(tensors, t)
		for _, size := range v.Shape {
			facts = binary.AppendUvarint(facts, uint64(size))
		}
		if i >= len(s.inputs) {
			facts = append(facts, t.Bytes()...)
		}
	}
	return graph.WithRunner(r.ctx, s.programs, string(facts),
		func(g *graph.Graph) (*binding, []graph.Value, error) { return s.build(*r, g, tensors) },
		func(b *binding, runner *graph.Runner) error { return s.compute(r, b, runner, tensors) })
}

// build translates the nodes, in a copy of the run whose inputs are the graph's.
func (s *stage) build(r run, g *graph.Graph, tensors []*tensor.Tensor) (*binding, []graph.Value, error) {
	b := &binding{inputs: make([]graph.Value, len(s.inputs))}
	r.values = slices.Clone(r.values)
	for i, v := range slices.Concat(s.inputs, s.read) {
		t, value := tensors[i], &r.values[v.index]
		if i < len(s.inputs) && !(*value).IsEmpty() {
			g.Label(v.name)
			b.inputs[i] = g.Input(t.Type(), t.Shape()...).Named(v.name)
			*value = ops.Computed((*value).Type, b.inputs[i])
			continue
		}
		own, err := tensor.Read(t) // the program outlives the run, and the caller may reuse an input's memory
		if err != nil {
			return nil, nil, err
		}
		*value = ops.Constant((*value).Type, own)
	}

	builder := &ops.Builder{Graph: g, Quantize: r.quantize}
	for _, n := range s.nodes {
		if err := cmp.Or(r.ctx.Err(), g.Err()); err != nil {
			return nil, nil, err
		}
		if err := r.apply(builder, n); err != nil {
			return nil, nil, err
		}
	}
	var results []graph.Value
	for i, v := range r.get(s.outputs) {
		if v.Shape.Elements() > maxResult {
			return nil, nil, fmt.Errorf("%q, of shape %v, has more than %d elements", s.outputs[i].name, v.Shape, maxResult)
		}
		o := output{t: v.Type}
		if v.IsSmall() {
			t, err := v.InMemory()
			if err != nil {
				return nil, nil, err
			}
			o.constant = ops.Constant(v.Type, t)
		} else {
			o.computed = builder.Operand(v)
			results = append(results, o.computed)
		}
		b.outputs = append(b.outputs, o)
	}
	b.checks = builder.Checks
	for _, check := range b.checks {
		results = append(results, check.Failed)
	}
	return b, results, nil
}

func (s *stage) compute(r *run, b *binding, runner *graph.Runner, tensors []*tensor.Tensor) error {
	for i, x := range b.inputs {
		if x == (graph.Value{}) {
			continue
		}
		if err := runner.SetTensor(x, tensors[i]); err != nil {
			return err
		}
	}
	if r.timings == nil {
		if err := runner.Run(r.ctx); err != nil {
			return err
		}
	} else {
		timings, err := runner.Profile(r.ctx)
		if err != nil {
			return err
		}
		*r.timings = append(*r.timings, timings...)
	}
	for _, check := range b.checks {
		var failed [1]int32
		if err := graph.GetAt(runner, check.Failed, 0, failed[:]); err != nil || failed[0] != 0 {
			return cmp.Or(err, check.Err)
		}
	}
	for i, o := range b.outputs {
		if o.constant == nil {
			t, err := runner.Tensor(o.computed)
			if err != nil {
				return err
			}
			o.constant = ops.Constant(o.t, t)
		}
		r.values[s.outputs[i].index] = o.constant
	}
	return nil
}
