package network

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// A program is one graph of a model, with the inputs that the model asked for.
type program struct {
	graph   *graph.Graph
	device  backend.Device
	options *graph.Options
	inputs  map[step.Input]graph.Value
	model.Outputs
	settings, sampled graph.Value // of a decoder

	tokens       int          // the most in a run
	microbatches []microbatch // for the runs of one step

	// For inputs that must be gathered.
	scratch    []int32
	embeddings []float32
	table      *table // or nil
}

var none graph.Value

// build returns a program for runs of up to so many tokens. A decodeOnly program takes no
// embeddings and gives logits for every token, so it needs no kernels to gather rows.
func build(m *model.Model, c engine.Config, l Layout, memory *model.Memory, tokens int, decodeOnly bool) (p *program, err error) {
	g := graph.New()
	p = &program{graph: g, inputs: map[step.Input]graph.Value{}, tokens: tokens, table: newTable(m)}
	if p.device, p.options = l.arguments(); decodeOnly {
		p.options.Streaming = graph.StreamNever // its few rows would seldom repay the memory
	}
	all, sequences := g.Dim(tokens), g.Dim(c.Parallel)
	scored := all
	if !decodeOnly {
		scored = g.Dim(min(c.Scored, tokens))
	}
	declare := func(name step.Input) graph.Value {
		switch picks, embeds := name == step.Kept || name == step.Scored, name == step.Embeddings || name == step.Embedded; {
		case decodeOnly && (picks || embeds), embeds && !c.Embeddings:
			return none
		case name == step.Embeddings:
			return g.Input(tensor.F32, g.Dim(1+tokens), m.InputWidth()) // so that text uploads none
		case name == step.TableRows:
			return g.Input(tensor.F32, all, p.table.width)
		case name == step.Kept:
			return g.Input(tensor.I32, g.Dim(tokens))
		case name == step.Scored:
			return g.Input(tensor.I32, scored)
		case name == step.Ends:
			return g.Input(tensor.I32, sequences)
		case name == step.Pages, name == step.WindowPages:
			return g.Input(tensor.I32, sequences, c.TableWidth())
		}
		return g.Input(tensor.I32, all)
	}
	bind := func(name step.Input) graph.Value {
		if p.inputs[name] == none {
			p.inputs[name] = declare(name)
		}
		return p.inputs[name]
	}
	place := func(site model.Site) { g.Place(l.devicesOf(site)...) }
	if p.Outputs, err = m.Build(g, model.Program{Input: bind, Memory: memory, Longest: c.Context, Enter: place}); err != nil {
		return nil, err
	}
	maps.DeleteFunc(p.inputs, func(_ step.Input, v graph.Value) bool { return v == none })
	if decodeOnly {
		p.Hidden = none // so that the last norm can be fused with the output matrix
	}
	if !c.MTP && !m.MTP {
		p.Carried = none
	}
	if !m.Encoder {
		p.settings = g.Input(tensor.F32, scored, graph.SampleSettings)
		p.sampled = p.Logits.Sample(p.settings)
	}
	return p, nil
}

func (p *program) outputs() []graph.Value {
	return slices.DeleteFunc(slices.Compact([]graph.Value{p.Hidden, p.Carried, p.Logits, p.sampled}), func(v graph.Value) bool { return v == none })
}

// load gives each microbatch a runner, and all of them the states of the one to share.
func (p *program) load(ctx context.Context, l Layout, share ...*graph.Runner) error {
	compiled, err := p.graph.Compile(ctx, p.device, p.options, p.outputs()...)
	if err != nil {
		return err
	}
	if p.scratch = make([]int32, p.tokens); p.table != nil {
		p.table.reserve(p.tokens)
	}
	if v := p.inputs[step.Embeddings]; v != none {
		p.embeddings = make([]float32, (1+p.tokens)*v.Size(1))
	}
	for i := 0; i < len(p.microbatches) && err == nil; i++ {
		m := &p.microbatches[i]
		m.program = p
		m.runner, err = compiled.NewRunner(share...)
		share = []*graph.Runner{m.runner}
		for _, picker := range m.pickers {
			if err == nil {
				err = picker.load(ctx, l.output(), m.runner)
			}
		}
	}
	return cmp.Or(err, compiled.Close()) // the runners hold the weights now
}
