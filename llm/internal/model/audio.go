package model

import (
	"cmp"
	"maps"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// SampleRate is that of all audio. Each frame of a spectrogram covers FrameSize samples,
// and is centred FrameHop after the one before.
const SampleRate, FrameSize, FrameHop = 16000, 400, 160

// FramesPerPosition is the stride of an audio encoder, and the step between timestamps.
const FramesPerPosition = 2

// AudioPrefix begins the names of the tensors that [Listener.Listen] uses.
const AudioPrefix = "enc."

// Audio describes a decoder that attends to a window of a recording.
type Audio struct {
	Listener
	Bands, Positions int // of a frame, and of the encoder's output

	// The vocabulary is text, End, other control tokens, and then a timestamp for each
	// position and for the window's end.
	End, FirstTimestamp int32
	LatestStart         int32 // the last timestamp, counted from 0, that can open a window
	Multilingual        bool
}

// Frames returns the length of a window.
func (a *Audio) Frames() int { return FramesPerPosition * a.Positions }

// A Listener writes the graphs that come before a decoder's steps.
type Listener interface {
	// Spectrogram gives the logarithm, to base 10, of the power in each band of each frame.
	Spectrogram(g *graph.Graph, samples graph.Value) graph.Value
	// Listen encodes a window's features, and calls [Builder.KeepAudio] for each layer.
	Listen(b Builder, features graph.Value)
}

// BuildListener is like [Model.Build] for the encoder of a model with Audio. The inputs
// are step.AudioSlot and step.Positions, with an entry for each position.
func (m *Model) BuildListener(g *graph.Graph, p Program, features graph.Value) error {
	b := Builder{pass: &pass{Model: m, Program: p, Graph: g}}
	m.Audio.Listen(b, features)
	return cmp.Or(b.err, g.Err())
}

// stepWeights returns those that a step must use.
func (m *Model) stepWeights() map[string]tensor.Source {
	weights := maps.Clone(m.weights)
	maps.DeleteFunc(weights, func(name string, _ tensor.Source) bool { return strings.HasPrefix(name, AudioPrefix) })
	return weights
}

// Under returns the schema of the tensors whose names have these prefixes.
func (s Schema) Under(name, from string, a Attention) Schema {
	s.name, s.from, s.Attention = name, from, a
	return s
}

// Under is the counterpart of [Schema.Under].
func (b Builder) Under(name string, a Attention) Builder {
	b.prefix, b.Attention = name, a
	return b
}

// KeepAudio stores the keys and values of a window for the layer's cross-attention.
func (b Builder) KeepAudio(k, v graph.Value) {
	cache, batch := b.audioCache(step.Positions)
	cache.WriteCache(k, v, batch)
}

// AttendAudio is cross-attention. It is causal attention in which every token stands at
// the end of its window.
func (b Builder) AttendAudio(q graph.Value) graph.Value {
	cache, batch := b.audioCache(step.AudioEnd)
	return q.PagedAttention(cache, batch, nil).Reshape(-1, b.QueryWidth())
}

// audioCache gives each slot a fixed run of pages.
func (b Builder) audioCache(positions step.Input) (graph.Value, graph.Batch) {
	slots, pages := b.Memory.AudioSlots, kv.PagesFor(b.Audio.Positions)
	cache := b.state("audio", func() *graph.State { return b.newCache(slots * pages) })
	table := b.Graph.Range(slots*pages).Reshape(slots, pages)
	return cache, graph.Batch{Sequences: b.Input(step.AudioSlot), Positions: b.Input(positions), Pages: table}
}
