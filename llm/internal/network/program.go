package network

import (
	"cmp"
	"context"

	"github.com/heddle/heddle/graph"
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

	tokens int    // the most in a run
	lanes  []lane // for the runs of one step
}

var none graph.Value

// build returns a program for runs of up to so many tokens. With streamsOnly it is
// for those in which every token is scored, and spares them the kernels that pick rows.
func build(m *arch.Model, c engine.Config, l Layout, memory *arch.Memory, tokens int, streamsOnly bool) (p *program, err error) {
	g := graph.New()
	p = &program{graph: g, tokens: tokens}
	list := func(length int) graph.Value { return g.Input(tensor.I32, length) }
	all := g.Dim(tokens)
	scored := all
	if !streamsOnly {
		scored = g.Dim(min(c.Scored, tokens))
		p.Kept, p.Scored = list(g.Dim(tokens)), list(scored)
	}
	p.Tokens, p.Positions, p.Longest = list(all), list(all), c.Context
	if m.Encoder {
		p.Segments, p.Ends = list(all), list(g.Dim(c.Parallel))
	} else {
		sequences := g.Dim(c.Parallel)
		p.Sequences, p.Pages, p.Memory = list(all), g.Input(tensor.I32, sequences, c.TableWidth()), memory
		if m.Window > 0 {
			p.WindowPages = g.Input(tensor.I32, sequences, c.TableWidth())
		}
	}
	if m.Recurrent {
		p.Slots = graph.Slots{From: list(all), To: list(all)}
	}
	if p.Outputs, err = m.Build(g, p.Inputs, func(site arch.Site) { g.Place(l.devicesOf(site)...) }); err != nil {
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

// load gives each lane a runner, and all of them the states of the one to share.
func (p *program) load(ctx context.Context, l Layout, share ...*graph.Runner) error {
	main, options := l.arguments()
	compiled, err := p.graph.Compile(ctx, main, options, p.outputs()...)
	if err != nil {
		return err
	}
	for i := 0; i < len(p.lanes) && err == nil; i++ {
		p.lanes[i] = lane{program: p, rows: make([]int32, p.tokens)}
		p.lanes[i].runner, err = compiled.NewRunner(share...)
		share = []*graph.Runner{p.lanes[i].runner}
	}
	return cmp.Or(err, compiled.Close()) // the runners hold the weights now
}
