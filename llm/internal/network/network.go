// Package network puts a model on its devices, and runs the engine's batches there.
package network

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/arch"
	"github.com/heddle/heddle/llm/internal/engine"
)

// A Profiler is given the kernels of a step, and the number of its tokens.
type Profiler = func(tokens int, kernels []backend.Timing)

// A Network is an [engine.Network] once it is loaded.
type Network struct {
	Profiler atomic.Pointer[Profiler] // while it is set, every step is profiled

	layout   Layout
	programs []*program // for any batch, and then a decoder's for streams alone
	width    int

	// The latest step.
	lanes   []lane
	running int // of lanes, from the first
	sampled []int32
	logits  []float32 // one row
	hidden  []float32 // the rows of cached
	cached  span
}

// window is the number of hidden states that are fetched at once, since each
// fetch from a GPU costs about as much as copying that many.
const window = 64

// New builds a model's graphs, and reads no weight.
func New(m *arch.Model, c engine.Config, l Layout) (*Network, error) {
	sizes := c.Memory()
	memory := &arch.Memory{Pages: sizes.Pages, WindowPages: sizes.WindowPages, Slots: sizes.Slots}
	// A pipeline cuts a batch into the smallest runs that keep a device busy. An
	// encoder's texts cannot be cut.
	tokens := c.Batch
	if len(l) > 1 && !m.Encoder {
		tokens = min(tokens, c.Chunk)
	}
	general, err := build(m, c, l, memory, tokens, false)
	if err != nil {
		return nil, err
	}
	general.lanes = make([]lane, (c.Batch+tokens-1)/tokens)
	n := &Network{layout: l, programs: []*program{general}, width: m.Width}
	if !m.Encoder {
		streams, err := build(m, c, l, memory, c.Parallel, true)
		if err != nil {
			return nil, err
		}
		streams.lanes, n.programs = make([]lane, 1), append(n.programs, streams)
	}
	return n, nil
}

// Scores reports whether the model has logits.
func (n *Network) Scores() bool { return n.programs[0].Logits != none }

// Plan returns what Load will take of each device.
func (n *Network) Plan() (map[backend.Device]graph.Memory, error) {
	total := map[backend.Device]graph.Memory{}
	main, options := n.layout.arguments()
	for _, p := range n.programs {
		plan, err := p.graph.Plan(main, options, p.outputs()...)
		if err != nil {
			return nil, err
		}
		for _, m := range plan {
			m.Scratch = m.Scratch*int64(len(p.lanes)) + total[m.Device].Scratch // lanes share all else
			total[m.Device] = m
		}
	}
	return total, nil
}

// Load reads the weights and reserves all that a step needs.
func (n *Network) Load(ctx context.Context) error {
	var share []*graph.Runner
	for _, p := range n.programs {
		if err := p.load(ctx, n.layout, share...); err != nil {
			return errors.Join(err, n.Close())
		}
		share = []*graph.Runner{p.lanes[0].runner}
	}
	general := n.programs[0]
	n.hidden = make([]float32, window*n.width)
	if n.Scores() {
		n.sampled, n.logits = make([]int32, len(general.lanes)*general.tokens), make([]float32, general.Logits.Size(1))
	}
	return nil
}

// Close releases the devices' memory.
func (n *Network) Close() (err error) {
	for _, p := range n.programs {
		for _, l := range p.lanes {
			if l.runner != nil {
				err = errors.Join(err, l.runner.Close())
			}
		}
	}
	return err
}

// Start implements [engine.Network], as do the methods below.
func (n *Network) Start(ctx context.Context, b *engine.Batch) error {
	p := n.programs[0]
	if len(b.Scored) == len(b.Tokens) && len(b.Tokens) == len(b.Ends) {
		p = n.programs[len(n.programs)-1]
	}
	n.lanes, n.cached = p.lanes[:(len(b.Tokens)+p.tokens-1)/p.tokens], span{}
	for i := range n.lanes {
		if err := n.lanes[i].set(b, i*p.tokens); err != nil {
			return err
		}
	}
	if report := n.Profiler.Load(); report != nil {
		return n.profile(ctx, len(b.Tokens), *report)
	}
	var previous *graph.Runner
	for i := range n.lanes {
		runner := n.lanes[i].runner
		if err := runner.Start(ctx, previous); err != nil {
			return cmp.Or(n.finish(), err)
		}
		previous, n.running = runner, i+1
	}
	return nil
}

func (n *Network) profile(ctx context.Context, tokens int, report Profiler) error {
	var all []backend.Timing
	for _, l := range n.lanes {
		kernels, err := l.runner.Profile(ctx)
		if err != nil {
			return err
		}
		all = append(all, kernels...)
	}
	report(tokens, all)
	return nil
}

// finish waits for every lane that was started, and returns the first failure.
func (n *Network) finish() (err error) {
	for _, l := range n.lanes[:n.running] {
		err = cmp.Or(err, l.runner.Wait())
	}
	n.running = 0
	return err
}

func (n *Network) Wait() error {
	err := n.finish()
	for _, l := range n.lanes {
		if err == nil && l.sampled != none {
			err = graph.GetAt(l.runner, l.sampled, 0, n.sampled[l.scored.start:l.scored.end])
		}
	}
	return err
}

func (n *Network) Sampled() []int32 { return n.sampled }

func (n *Network) Logits(row int) ([]float32, error) {
	l := &n.lanes[slices.IndexFunc(n.lanes, func(l lane) bool { return row < l.scored.end })]
	return n.logits, graph.GetAt(l.runner, l.Logits, (row-l.scored.start)*len(n.logits), n.logits)
}

func (n *Network) Hidden(row int) ([]float32, error) {
	if row < n.cached.start || row >= n.cached.end {
		l := &n.lanes[slices.IndexFunc(n.lanes, func(l lane) bool { return row < l.kept.end })]
		rows := min(window, l.kept.end-row)
		if err := graph.GetAt(l.runner, l.Hidden, (row-l.kept.start)*n.width, n.hidden[:rows*n.width]); err != nil {
			n.cached = span{}
			return nil, err
		}
		n.cached = span{row, row + rows}
	}
	return n.hidden[(row-n.cached.start)*n.width:][:n.width], nil
}
