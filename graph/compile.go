package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/derive"
	"github.com/heddle/heddle/graph/internal/host"
	"github.com/heddle/heddle/graph/internal/partition"
	"github.com/heddle/heddle/internal/op"
)

// Options adjusts compilation. Nil options are the zero value.
type Options struct {
	// Fallback lists devices, in order of preference, for the operations that the
	// main device does not support. Without one, such an operation is an error.
	Fallback []backend.Device

	// KeepAll makes every value of the graph readable after a run, for debugging.
	// It turns off fusion and the reuse of memory.
	KeepAll bool
}

// A Program is a compiled graph with its weights loaded. It is safe for
// concurrent use, and is not affected by later changes to the graph.
type Program struct {
	graph    *Graph
	whole    *op.Program
	segments []segment
	homes    map[*op.Value]backend.Device // of the states
	copies   map[*op.Value]*op.Value      // the output that stands for a constant

	mu      sync.Mutex
	weights map[weightKey]*sharedBuffer // nil once closed
}

type segment struct {
	*partition.Segment
	plan backend.Plan
}

// Compile checks the graph, keeps what the outputs and the writes to states
// need, and loads those weights onto the device.
func (g *Graph) Compile(ctx context.Context, device backend.Device, options *Options, outputs ...Value) (*Program, error) {
	p, err := g.lower(device, options, outputs)
	if err != nil {
		return nil, err
	}
	if p.weights, err = loadWeights(ctx, p.segments); err != nil {
		return nil, err
	}
	return p, nil
}

// lower does all of compilation that takes no device memory.
func (g *Graph) lower(device backend.Device, options *Options, outputs []Value) (*Program, error) {
	if g.err != nil {
		return nil, g.err
	}
	o := cmp.Or(options, &Options{})
	devices := slices.Concat([]backend.Device{device}, o.Fallback, []backend.Device{host.Device{}})
	if slices.Contains(devices, nil) {
		return nil, errors.New("a device is nil")
	}
	p := &Program{graph: g, copies: map[*op.Value]*op.Value{}}
	if err := p.collect(outputs, o.KeepAll); err != nil {
		return nil, err
	}
	placed, err := partition.Place(p.whole, devices)
	if err != nil {
		return nil, err
	}
	p.homes = placed.States
	for _, s := range partition.Cut(p.whole, placed) {
		plan, err := s.Device.Plan(s.Program)
		if err != nil {
			return nil, err
		}
		p.segments = append(p.segments, segment{s, plan})
	}
	return p, nil
}

// collect makes the whole program from the graph.
func (p *Program) collect(outputs []Value, keepAll bool) error {
	g := p.graph
	nodes, wanted := slices.Clone(g.nodes), map[*op.Value]bool{}
	for i, x := range outputs {
		if err := g.check(x); err != nil {
			return fmt.Errorf("output %d %w", i, err)
		}
		if x.isWeight() && p.copies[x.v] == nil {
			n, err := op.NewNode(op.Reshape{Shape: x.v.Shape}, weight(derive.Widen(x.v.Source)))
			if err != nil {
				return err
			}
			nodes, p.copies[x.v] = append(nodes, n), n.Out[0]
		}
		wanted[cmp.Or(p.copies[x.v], x.v)] = true
	}

	p.whole = &op.Program{Dims: slices.Clone(g.dims), Inputs: slices.Clone(g.inputs), States: slices.Clone(g.states)}
	read := map[*op.Value]bool{}
	for _, n := range slices.Backward(nodes) {
		live := false
		for _, v := range n.Out {
			if v.State == nil && (wanted[v] || keepAll) {
				p.whole.Outputs = append(p.whole.Outputs, v)
			}
			live = live || wanted[v] || keepAll || read[v] || v.State != nil
		}
		if live {
			p.whole.Nodes = append(p.whole.Nodes, n)
			for _, v := range n.In {
				read[v] = true
			}
		}
	}
	slices.Reverse(p.whole.Nodes)
	slices.Reverse(p.whole.Outputs)
	return p.checkDims()
}

// checkDims makes sure that some input gives each dimension its size.
func (p *Program) checkDims() error {
	for _, n := range p.whole.Nodes {
		dim := n.Out[0].Dim
		if dim != nil && !slices.ContainsFunc(p.whole.Inputs, func(v *op.Value) bool { return v.Dim == dim }) {
			return fmt.Errorf("%v: no input has the Dim of the result %v", n, n.Out[0])
		}
	}
	return nil
}

// Close releases the program's hold on its weights. Its open runners keep working.
func (p *Program) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var err error
	for _, w := range p.weights {
		err = errors.Join(err, w.release())
	}
	p.weights = nil
	return err
}
