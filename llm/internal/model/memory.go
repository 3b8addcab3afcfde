package model

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// Memory holds a decoder's KV caches and recurrent states. They are made as the
// family asks for them, and every graph of the model shares them.
type Memory struct {
	kv.Sizes
	AudioSlots int // the windows of audio that it holds at once
	States     map[string]*graph.State
}

func (b Builder) state(name string, describe func() *graph.State) graph.Value {
	if name = b.prefix + name; b.Memory.States[name] == nil {
		b.Memory.States[name] = describe()
	}
	return b.Graph.State(b.Memory.States[name])
}

// Recurrence declares a state of the layer that each sequence has in the given shape.
// It returns that with the slots of the step's tokens. The model must be Recurrent.
func (b Builder) Recurrence(name string, shape ...int) (graph.Value, graph.Slots) {
	state := b.state(name, func() *graph.State { return graph.NewRecurrence(b.Memory.Slots, shape...) })
	return state, graph.Slots{From: b.Input(step.From), To: b.Input(step.To)}
}

// cache returns the newest version of the layer's KV cache, and the batch's place in
// it. A windowed one keeps only the last Model.Window positions.
func (b Builder) cache() (graph.Value, graph.Batch) {
	pages, table := b.Memory.Pages, step.Pages
	if b.SlidingWindow > 0 {
		pages, table = b.Memory.WindowPages, step.WindowPages
	}
	cache := b.state("cache", func() *graph.State { return b.newCache(pages) })
	return cache, graph.Batch{Sequences: b.sequences, Positions: b.positions, Pages: b.Input(table)}
}

func (b Builder) newCache(pages int) *graph.State {
	t := tensor.F16
	if b.QuantizedCache {
		t = tensor.Q8_0
	}
	return graph.NewCacheOf(t, pages, b.KVHeads, b.HeadSize)
}
