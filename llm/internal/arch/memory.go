package arch

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

// Memory holds what a decoder remembers of its sequences. Its states are made as
// the family asks for them, and every graph of the model shares them.
type Memory struct {
	// Pages sizes the cache of a layer that sees the whole context, WindowPages that
	// of a layer with a sliding window, and Slots a recurrent state.
	Pages, WindowPages, Slots int

	states map[stateName]*graph.State
}

type stateName struct {
	layer int
	role  string
}

func (l layer) state(role string, describe func() *graph.State) graph.Value {
	name := stateName{l.index, role}
	if l.Memory.states == nil {
		l.Memory.states = map[stateName]*graph.State{}
	}
	if l.Memory.states[name] == nil {
		l.Memory.states[name] = describe()
	}
	return l.g.State(l.Memory.states[name])
}

// cache returns the newest version of the layer's cache, and the batch's place in
// it. A windowed one keeps only the last Model.Window positions.
func (l layer) cache() (graph.Value, graph.Batch) {
	pages, table := l.Memory.Pages, step.Pages
	if l.window > 0 {
		pages, table = l.Memory.WindowPages, step.WindowPages
	}
	batch := graph.Batch{Sequences: l.Input(step.Sequences), Positions: l.Input(step.Positions), Pages: l.Input(table)}
	return l.state("cache", func() *graph.State { return graph.NewCache(pages, l.kvHeads, l.headSize) }), batch
}
