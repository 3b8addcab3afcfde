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
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/step"
)

// A Profiler is given the kernels of a step, and the number of its tokens.
type Profiler = func(tokens int, kernels []backend.Timing)

// A Network is an [engine.Network] once it is loaded.
type Network struct {
	Profiler atomic.Pointer[Profiler] // while it is set, every step is profiled

	layout   Layout
	programs []*program // for any batch, and then a decoder's for decode steps alone
	listener *listener

	// The latest step.
	microbatches    []microbatch
	running         int // of microbatches, from the first
	staging         staging
	sampled         []int32
	logits          []float32 // one row
	hidden, carried keptRows
}

// keptRows are those of one of a step's results that were fetched last.
type keptRows struct {
	interval
	width  int
	values []float32
}

// hiddenRows is the number of hidden states that are fetched at once, since each
// fetch from a GPU costs about as much as copying that many.
const hiddenRows = 64

// New builds a model's graphs, and reads no weight.
func New(m *model.Model, c engine.Config, l Layout) (*Network, error) {
	memory := &model.Memory{Sizes: c.Memory(), AudioSlots: c.Parallel, States: map[string]*graph.State{}}
	// A pipeline cuts a batch into the smallest runs that keep a device busy. An
	// encoder's texts cannot be cut, nor can an image whose tokens see each other. Each
	// run that streams would bring the weights again.
	tokens := c.Batch
	if len(l) > 1 && !m.Encoder && m.Whole() == 0 && l.streamer() == nil {
		tokens = min(tokens, c.Chunk)
	}
	general, err := build(m, c, l, memory, tokens, false)
	if err != nil {
		return nil, err
	}
	general.microbatches = make([]microbatch, (c.Batch+tokens-1)/tokens)
	general.addPickers(pickerRows(c) / 2) // its steps are long, so more runs matter less
	n := &Network{layout: l, programs: []*program{general}, hidden: keptRows{width: m.ResultWidth()}, carried: keptRows{width: m.CarriedWidth()}}
	if !m.Encoder && !m.MTP { // every step of an MTP block has embeddings
		decode, err := build(m, c, l, memory, max(c.Parallel, c.Verified), true)
		if err != nil {
			return nil, err
		}
		decode.microbatches, n.programs = make([]microbatch, 1), append(n.programs, decode)
		decode.addPickers(pickerRows(c))
	}
	n.listener, err = newListener(m, l, memory)
	return n, err
}

// Plan returns what Load will take of each device.
func (n *Network) Plan() (map[backend.Device]graph.Memory, error) {
	total := map[backend.Device]graph.Memory{}
	for _, p := range n.programs {
		plan, err := p.graph.Plan(p.device, p.options, p.outputs()...)
		if err != nil {
			return nil, err
		}
		for _, m := range plan {
			m.Scratch = m.Scratch*int64(len(p.microbatches)) + total[m.Device].Scratch // microbatches share all else
			total[m.Device] = m
		}
		if err := n.planPickers(p, total); err != nil {
			return nil, err
		}
	}
	return total, n.listener.plan(total)
}

// Load reads the weights and reserves all that a step needs.
func (n *Network) Load(ctx context.Context) error {
	var share []*graph.Runner
	for _, p := range n.programs {
		if err := p.load(ctx, n.layout, share...); err != nil {
			return errors.Join(err, n.Close())
		}
		share = []*graph.Runner{p.microbatches[0].runner}
	}
	if err := n.listener.load(ctx, share...); err != nil {
		return errors.Join(err, n.Close())
	}
	general := n.programs[0]
	if n.hidden.values = make([]float32, hiddenRows*n.hidden.width); general.Carried != none {
		n.carried.values = make([]float32, hiddenRows*n.carried.width)
	}
	if general.Logits != none {
		n.sampled, n.logits = make([]int32, len(general.microbatches)*general.tokens), make([]float32, general.Logits.Size(1))
	}
	return nil
}

// Close releases the devices' memory.
func (n *Network) Close() (err error) {
	err = n.listener.close()
	for _, p := range n.programs {
		err = errors.Join(err, pickers(p.microbatches, func(_ *microbatch, p *picker) error { return p.close() }))
		for _, m := range p.microbatches {
			if m.runner != nil {
				err = errors.Join(err, m.runner.Close())
			}
		}
	}
	return err
}

// Start implements [engine.Network], as do the methods below.
func (n *Network) Start(ctx context.Context, b *step.Batch) error {
	if err := n.listener.listen(ctx, b, n.Profiler.Load()); err != nil {
		return err
	}
	p := n.programs[0]
	if decode := n.programs[len(n.programs)-1]; len(b.Scored) == len(b.Tokens) && len(b.Tokens) <= decode.tokens && !(p.embeddings != nil && b.HasEmbeddings()) {
		p = decode
	}
	n.microbatches, n.hidden.interval, n.carried.interval = p.microbatches[:(len(b.Tokens)+p.tokens-1)/p.tokens], interval{}, interval{}
	for i := range n.microbatches {
		if err := n.microbatches[i].set(b, i*p.tokens); err != nil {
			return err
		}
	}
	if report := n.Profiler.Load(); report != nil {
		return n.profile(ctx, len(b.Tokens), *report)
	}
	var previous *graph.Runner
	for i := range n.microbatches {
		runner := n.microbatches[i].runner
		if err := runner.Start(ctx, previous); err != nil {
			return cmp.Or(n.finish(), err)
		}
		previous, n.running = runner, i+1
	}
	return nil
}

func (n *Network) profile(ctx context.Context, tokens int, report Profiler) error {
	var all []backend.Timing
	for _, m := range n.microbatches {
		kernels, err := m.runner.Profile(ctx)
		if err != nil {
			return err
		}
		all = append(all, kernels...)
	}
	report(tokens, all)
	return nil
}

// finish waits for every microbatch that was started, and returns the first failure.
func (n *Network) finish() (err error) {
	for _, m := range n.microbatches[:n.running] {
		err = cmp.Or(err, m.runner.Wait())
	}
	n.running = 0
	return err
}

func (n *Network) Wait() error {
	err := n.finish()
	for _, m := range n.microbatches {
		if err == nil && m.sampled != none {
			err = graph.GetAt(m.runner, m.sampled, 0, n.sampled[m.scored.start:m.scored.end])
		}
	}
	return err
}

func (n *Network) Sampled() []int32 { return n.sampled }

func (n *Network) Logits(row int) ([]float32, error) {
	m := &n.microbatches[slices.IndexFunc(n.microbatches, func(m microbatch) bool { return row < m.scored.end })]
	return n.logits, graph.GetAt(m.runner, m.Logits, (row-m.scored.start)*len(n.logits), n.logits)
}

func (n *Network) Hidden(row int) ([]float32, error) {
	return n.fetch(&n.hidden, n.microbatches[0].Hidden, row)
}

// Carried is like Hidden, for what an MTP block reads.
func (n *Network) Carried(row int) ([]float32, error) {
	return n.fetch(&n.carried, n.microbatches[0].Carried, row)
}

func (n *Network) fetch(k *keptRows, result graph.Value, row int) ([]float32, error) {
	if row < k.start || row >= k.end {
		m := &n.microbatches[slices.IndexFunc(n.microbatches, func(m microbatch) bool { return row < m.kept.end })]
		rows := min(hiddenRows, m.kept.end-row)
		if err := graph.GetAt(m.runner, result, (row-m.kept.start)*k.width, k.values[:rows*k.width]); err != nil {
			k.interval = interval{}
			return nil, err
		}
		k.interval = interval{row, row + rows}
	}
	return k.values[(row-k.start)*k.width:][:k.width], nil
}
