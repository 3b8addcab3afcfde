package graph

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/host"
	"github.com/heddle/heddle/graph/internal/partition"
	"github.com/heddle/heddle/graph/internal/shard"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
)

// Options adjusts compilation. Nil options are the zero value.
type Options struct {
	// Split spreads the graph over more devices.
	Split Split

	// Fallback lists devices, in order of preference, for the operations that their
	// own device does not support. Without one, such an operation is an error.
	Fallback []backend.Device

	// Streaming says when a GPU takes over the work of a CPU. The zero value does whatever is faster.
	Streaming Streaming

	// States, if set, takes the caches, matrices and recurrent states that would be a CPU's, with
	// the operations that use them. Those can then be a GPU's in a run that streams.
	States backend.Device

	// Memory, if it is Coherent or Managed, is the kind that holds the inputs and
	// outputs, so that [View] can reach them. By default each device chooses.
	Memory backend.MemoryKind

	// Precision says which products may be computed from 16-bit operands, as a GPU and
	// a CPU with AMX do. By default those with 16-bit or quantized weights may. If all the
	// weights of products are such, so may attention and the products of two computed values.
	// PrecisionFull loads those weights as F32, on any device.
	Precision backend.Precision

	// BatchDependent lets the CPU round a row's result differently as the number of rows
	// changes, which a GPU always may. With AMX, quantized products are then faster.
	BatchDependent bool

	// KeepAll makes every value of the graph readable after a run, for debugging.
	// It turns off fusion and the reuse of memory.
	KeepAll bool
}

// A Program is a compiled graph with its weights loaded. It is safe for
// concurrent use, and is not affected by later changes to the graph.
type Program struct {
	graph    *Graph
	whole    *op.Program
	placed   partition.Placement
	outputs  map[*op.Value]*op.Value // from the graph's values to the program's
	caches   map[*op.Value]*op.Value // the original of each device's part of a cache
	borrowed map[*op.Value]Value
	segments []*segment
	stream   *stream              // or nil
	places   map[*op.Value]*place // where the host reaches an input, an output or a state
	buffers  []*place             // all that a runner has

	mu       sync.Mutex
	weights  map[weightKey]*sharedBuffer // nil once closed
	holdings *holdings
}

type segment struct {
	*partition.Segment
	plan   backend.Plan
	places map[*op.Value]*place    // of what it binds, weights aside
	copies []transfer              // before it starts
	hosted map[*op.Value]weightKey // its streamed weights
}

// Compile checks the graph, keeps what the outputs and the writes to states
// need, and loads those weights onto the device.
func (g *Graph) Compile(ctx context.Context, device backend.Device, options *Options, outputs ...Value) (*Program, error) {
	p, err := g.lower(device, options, outputs)
	if err != nil {
		return nil, err
	}
	if p.weights, err = loadWeights(ctx, p.allSegments()); err != nil {
		return nil, err
	}
	p.holdings = holdingsOf(p)
	p.holdings.buffers = slices.Collect(maps.Values(p.weights))
	return p, nil
}

// lower does all of compilation that takes no device memory.
func (g *Graph) lower(device backend.Device, options *Options, outputs []Value) (*Program, error) {
	o := cmp.Or(options, &Options{})
	if err := cmp.Or(g.err, checkDevices(o.Fallback)); err != nil {
		return nil, err
	}
	whole, stands, err := g.collect(outputs, o.KeepAll)
	if err != nil {
		return nil, err
	}
	if o.Streaming > StreamAlways {
		return nil, fmt.Errorf("there is no Streaming %d", o.Streaming)
	}
	whole.BatchDependent = o.BatchDependent
	if whole.Precision, err = choosePrecision(whole, o.Precision); err != nil {
		return nil, err
	}
	groups, err := g.groups(whole, device, o)
	if err != nil {
		return nil, err
	}
	sharded, err := shard.Rewrite(whole, groups)
	if err != nil {
		return nil, err
	}
	if whole.Precision == backend.PrecisionFull {
		widenProducts(sharded.Program)
	}
	for v, output := range stands {
		stands[v] = sharded.Outputs[output]
	}

	p := &Program{graph: g, whole: sharded.Program, outputs: stands, caches: sharded.Caches, borrowed: maps.Clone(g.borrowed)}
	partition.Prune(p.whole, sharded.Teams)
	if p.placed, err = partition.Place(p.whole, sharded.Devices, append(slices.Clone(o.Fallback), host.Device{})); err != nil {
		return nil, err
	}
	for _, s := range partition.Cut(p.whole, p.placed, sharded.Teams) {
		plan, err := s.Device.Plan(s.Program)
		if err != nil {
			return nil, err
		}
		p.segments = append(p.segments, &segment{Segment: s, plan: plan, places: map[*op.Value]*place{}})
	}
	if err := p.planStream(o.Streaming); err != nil {
		return nil, err
	}
	return p, p.planBuffers(device, o.Memory)
}

// choosePrecision settles the default while the whole program is in view.
func choosePrecision(p *op.Program, asked backend.Precision) (backend.Precision, error) {
	if asked > backend.PrecisionHalf {
		return 0, fmt.Errorf("there is no precision %d", asked)
	}
	var narrow []bool
	for _, n := range p.Nodes {
		var weight *op.Value
		switch n.Op.(type) {
		case op.Linear, op.HeadLinear, op.Conv, op.ConvTranspose:
			weight = n.In[1]
		case op.Experts:
			weight = n.In[op.ExpertsDown]
		}
		if weight != nil && weight.Source != nil {
			narrow = append(narrow, derive.Narrow(weight.Source))
		}
	}
	if asked == backend.PrecisionOfWeights && len(narrow) > 0 && !slices.Contains(narrow, false) {
		return backend.PrecisionHalf, nil
	}
	return asked, nil
}

// widenProducts gives every product F32 weights, so that no kernel rounds an operand.
func widenProducts(p *op.Program) {
	for _, n := range p.Nodes {
		for i, v := range n.In {
			if _, looksUp := n.Op.(op.Gather); !looksUp && op.KeepsFileType(n.Op, i, v) {
				n.In[i] = derive.WeightFrom(v, derive.Widen(v.Source))
			}
		}
	}
}

// collect returns the part of the graph that is needed, and the output that
// stands for each value that is to be read.
func (g *Graph) collect(outputs []Value, keepAll bool) (*op.Program, map[*op.Value]*op.Value, error) {
	p := &op.Program{Dims: slices.Clone(g.dims), Inputs: slices.Clone(g.inputs), States: slices.Clone(g.states), Nodes: slices.Clone(g.nodes)}
	stands, wanted := map[*op.Value]*op.Value{}, map[*op.Value]bool{}
	for i, x := range outputs {
		if err := g.check(x); err != nil {
			return nil, nil, fmt.Errorf("output %d %w", i, err)
		}
		if x.isWeight() && !wanted[x.v] {
			n, err := op.NewNode(op.Reshape{Shape: x.v.Shape}, derive.WeightFrom(x.v, derive.Widen(x.v.Source)))
			if err != nil {
				return nil, nil, err
			}
			p.Nodes, p.Outputs, stands[x.v] = append(p.Nodes, n), append(p.Outputs, n.Out[0]), n.Out[0]
		}
		wanted[x.v] = true
	}
	for _, n := range g.nodes {
		for _, v := range n.Out {
			if v.State == nil && (wanted[v] || keepAll) {
				p.Outputs, stands[v] = append(p.Outputs, v), v
			}
		}
	}
	partition.Prune(p, nil)

	for _, n := range p.Nodes {
		dim := n.Out[0].Dim
		if dim != nil && !slices.ContainsFunc(p.Inputs, func(v *op.Value) bool { return v.Dim == dim }) {
			return nil, nil, fmt.Errorf("%v: no input has the Dim of the result %v", n, n.Out[0])
		}
	}
	return p, stands, nil
}

// Close releases the program's hold on its weights. Its open runners keep working.
func (p *Program) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.weights = nil
	return p.holdings.free(false)
}
