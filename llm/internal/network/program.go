package network

import (
	"cmp"
	"context"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/arch"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/tensor"
)

// A program is one graph of a model, with its inputs and outputs.
type program struct {
	graph *graph.Graph
	arch.Inputs
	arch.Outputs
	settings, sampled graph.Value // of a decoder
	runner            *graph.Runner
}

var none graph.Value

// build returns the program for any batch. With streamsOnly it is for batches in
// which every token is scored, and spares them the kernels that pick rows.
func build(m *arch.Model, c engine.Config, caches []*graph.State, streamsOnly bool) (p *program, err error) {
	g := graph.New()
	p = &program{graph: g}
	list := func(length int) graph.Value { return g.Input(tensor.I32, length) }
	var tokens, scored int
	if streamsOnly {
		tokens = g.Dim(c.Parallel)
		scored = tokens
	} else {
		tokens, scored = g.Dim(c.Batch), g.Dim(c.Scored)
		p.Kept, p.Scored = list(g.Dim(c.Batch)), list(scored)
	}
	p.Tokens, p.Positions = list(tokens), list(tokens)
	if m.Encoder {
		p.Segments, p.Ends = list(tokens), list(g.Dim(c.Parallel))
	} else {
		p.Sequences, p.Pages, p.Caches = list(tokens), g.Input(tensor.I32, g.Dim(c.Parallel), c.TableWidth()), caches
	}
	if p.Outputs, err = m.Build(g, p.Inputs); err != nil {
		return nil, err
	}
	if streamsOnly {
		p.Hidden = none // so that the last norm can join the output matrix
	}
	if !m.Encoder {
		p.settings = g.Input(tensor.F32, scored, graph.SampleSettings)
		p.sampled = p.Logits.Sample(p.settings)
	}
	return p, nil
}

func (p *program) outputs() (values []graph.Value) {
	for _, v := range []graph.Value{p.Hidden, p.Logits, p.sampled} {
		if v != none {
			values = append(values, v)
		}
	}
	return values
}

func (p *program) load(ctx context.Context, device backend.Device, share ...*graph.Runner) error {
	compiled, err := p.graph.Compile(ctx, device, nil, p.outputs()...)
	if err != nil {
		return err
	}
	p.runner, err = compiled.NewRunner(share...)
	return cmp.Or(err, compiled.Close()) // the runner holds the weights now
}

func (p *program) set(b *engine.Batch) error {
	for _, in := range [...]struct {
		value graph.Value
		data  []int32
	}{
		{p.Tokens, b.Tokens}, {p.Positions, b.Positions}, {p.Sequences, b.Sequences}, {p.Pages, b.Pages},
		{p.Segments, b.Segments}, {p.Ends, b.Ends}, {p.Kept, b.Kept}, {p.Scored, b.Scored},
	} {
		if in.value == none {
			continue
		}
		if err := graph.Set(p.runner, in.value, in.data); err != nil {
			return err
		}
	}
	if p.settings == none {
		return nil
	}
	return graph.Set(p.runner, p.settings, view.As[float32](view.Bytes(b.Sampling)))
}
