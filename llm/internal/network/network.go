// Package network puts a model on a device, and runs the engine's batches there.
package network

import (
	"context"
	"errors"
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

	device   backend.Device
	programs []*program // for any batch, and then a decoder's for streams alone
	width    int

	// The latest step.
	batch   *engine.Batch
	current *program
	running bool
	sampled []int32
	logits  []float32 // one row
	hidden  []float32 // a window of rows
	first   int       // the window's first row
}

// window is the number of hidden states that are fetched at once, since each
// fetch from a GPU costs about as much as copying that many.
const window = 64

// New builds a model's graphs, and reads no weight.
func New(m *arch.Model, c engine.Config, device backend.Device) (*Network, error) {
	var caches []*graph.State
	kinds := []bool{false}
	if !m.Encoder {
		kinds = append(kinds, true)
		for range m.Layers {
			caches = append(caches, graph.NewCache(c.Pages, m.KVHeads, m.HeadSize))
		}
	}
	n := &Network{device: device, width: m.Width}
	for _, streamsOnly := range kinds {
		p, err := build(m, c, caches, streamsOnly)
		if err != nil {
			return nil, err
		}
		n.programs = append(n.programs, p)
	}
	return n, nil
}

// Scores reports whether the model has logits.
func (n *Network) Scores() bool { return n.programs[0].Logits != none }

// Plan returns what Load will take of the device.
func (n *Network) Plan() (total graph.Memory, err error) {
	for _, p := range n.programs {
		memory, err := p.graph.Plan(n.device, nil, p.outputs()...)
		if err != nil {
			return total, err
		}
		memory[0].Scratch += total.Scratch // the programs share all else
		total = memory[0]
	}
	return total, nil
}

// Load reads the weights and reserves all that a step needs.
func (n *Network) Load(ctx context.Context) error {
	var loaded []*graph.Runner
	for _, p := range n.programs {
		if err := p.load(ctx, n.device, loaded...); err != nil {
			return errors.Join(err, n.Close())
		}
		loaded = append(loaded, p.runner)
	}
	general := n.programs[0]
	n.hidden = make([]float32, 0, window*n.width)
	if n.Scores() {
		n.sampled, n.logits = make([]int32, general.Logits.Size(0)), make([]float32, general.Logits.Size(1))
	}
	return nil
}

// Close releases the device's memory.
func (n *Network) Close() (err error) {
	for _, p := range n.programs {
		if p.runner != nil {
			err = errors.Join(err, p.runner.Close())
		}
	}
	return err
}

// Start implements [engine.Network], as do the methods below.
func (n *Network) Start(ctx context.Context, b *engine.Batch) error {
	n.batch, n.current, n.hidden = b, n.programs[0], n.hidden[:0]
	if len(n.programs) > 1 && len(b.Scored) == len(b.Tokens) && len(b.Tokens) == len(b.Ends) {
		n.current = n.programs[1]
	}
	if err := n.current.set(b); err != nil {
		return err
	}
	profiler := n.Profiler.Load()
	if n.running = profiler == nil; n.running {
		return n.current.runner.Start(ctx)
	}
	kernels, err := n.current.runner.Profile(ctx)
	if err == nil {
		(*profiler)(len(b.Tokens), kernels)
	}
	return err
}

func (n *Network) Wait() error {
	p := n.current
	if n.running {
		if err := p.runner.Wait(); err != nil {
			return err
		}
	}
	if p.sampled == none {
		return nil
	}
	return graph.GetAt(p.runner, p.sampled, 0, n.sampled[:len(n.batch.Scored)])
}

func (n *Network) Sampled() []int32 { return n.sampled }

func (n *Network) Logits(row int) ([]float32, error) {
	return n.logits, graph.GetAt(n.current.runner, n.current.Logits, row*len(n.logits), n.logits)
}

func (n *Network) Hidden(row int) ([]float32, error) {
	if row < n.first || (row-n.first)*n.width >= len(n.hidden) {
		n.first, n.hidden = row, n.hidden[:min(window, len(n.batch.Kept)-row)*n.width]
		if err := graph.GetAt(n.current.runner, n.current.Hidden, row*n.width, n.hidden); err != nil {
			n.hidden = n.hidden[:0]
			return nil, err
		}
	}
	return n.hidden[(row-n.first)*n.width:][:n.width], nil
}
