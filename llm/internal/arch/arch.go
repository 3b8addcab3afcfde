// Package arch defines the model families. Each is one function that writes a
// step of the model as a graph, and names no device, weight type or page.
//
// To add a family, write its function beside the others and list it in families.
package arch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/quant"
)

type family struct {
	build   func(*builder) Outputs
	encoder bool // every token sees the whole text, so there is no cache
	rotary  bool // positions are rotations rather than a learned table
}

var families = map[string]family{
	"llama": {build: llama, rotary: true},
	"qwen2": {build: qwen2, rotary: true},
	"qwen3": {build: qwen3, rotary: true},
	"gpt2":  {build: gpt2},
	"bert":  {build: bert, encoder: true},
}

// maxHeadSize is far above any real model's, and bounds the rotary table.
const maxHeadSize = 4096

// A Model is a file's family and sizes.
type Model struct {
	Architecture string
	Encoder      bool

	Layers, Width, Vocabulary int
	Heads, KVHeads, HeadSize  int
	Context                   int  // that it was trained for
	FixedContext              bool // it has no position past Context
	Pooling                   int  // GGUF's pooling_type, or 0

	Window    int  // the positions that a sliding-window layer sees, or 0 if there is none
	Recurrent bool // some layers keep a state for each sequence
	Experts   int  // in a layer that has a mixture of them, or 0

	file    *gguf.File
	family  family
	epsilon float32
	rope    rope
}

// Read describes the model in a file, which must stay open while it is built.
func Read(f *gguf.File) (*Model, error) {
	name, err := gguf.Get[string](f.Metadata, "general.architecture")
	if err != nil {
		return nil, err
	}
	family, ok := families[name]
	if !ok {
		return nil, fmt.Errorf("the architecture %q is not supported; these are: %s", name, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
	}
	for _, t := range f.Tensors {
		if !quant.Supported(t.Type()) {
			return nil, fmt.Errorf("tensor %q has the type %v, which is not supported; these are: %v", t.Name, t.Type(), quant.Types())
		}
	}
	embedding, ok := f.Tensor("token_embd.weight")
	if !ok || len(embedding.Shape()) != 2 {
		return nil, fmt.Errorf("the file has no matrix %q, so it holds no model", "token_embd.weight")
	}

	k := &keys{metadata: f.Metadata, prefix: name + "."}
	m := &Model{Architecture: name, Encoder: family.encoder, FixedContext: !family.rotary, file: f, family: family}
	m.Vocabulary, m.Width = embedding.Shape()[0], embedding.Shape()[1]
	m.Layers = k.count("block_count", 0, len(f.Tensors))
	m.Context = k.count("context_length", 0, 1<<30)
	m.Heads = k.count("attention.head_count", 0, m.Width)
	m.KVHeads = k.count("attention.head_count_kv", m.Heads, m.Heads)
	m.HeadSize = k.count("attention.key_length", m.Width/m.Heads, maxHeadSize)
	m.Pooling = read(k, "pooling_type", 0)
	if family.rotary {
		m.epsilon = float32(k.positive("attention.layer_norm_rms_epsilon", 0))
		m.rope = readRope(k, m)
	} else {
		m.epsilon = float32(k.positive("attention.layer_norm_epsilon", 0))
	}
	if m.Heads%m.KVHeads != 0 {
		k.fail("attention.head_count_kv", "does not divide the %d heads", m.Heads)
	}
	if read(k, "attention.causal", !m.Encoder) == m.Encoder {
		k.fail("attention.causal", "names a variant that is not supported")
	}
	return m, k.err
}

// Inputs are the I32 values that a step starts from.
type Inputs struct {
	Tokens graph.Value
	graph.Batch

	Memory         *Memory     // of a decoder
	WindowPages    graph.Value // like Pages, if the model has a Window
	Slots          graph.Slots // if the model is Recurrent
	Segments, Ends graph.Value // of an encoder

	// Kept picks the tokens that get a final state, and Scored those of them that
	// get logits. The zero Value picks all.
	Kept, Scored graph.Value
}

// Outputs are the results of a step.
type Outputs struct {
	Hidden graph.Value // [kept, Width]
	Logits graph.Value // [scored, Vocabulary]; a reranker's [scored, 1]; or the zero Value
}

// A Site is a part of a model that can have devices of its own.
type Site struct {
	Layer   int
	Experts bool // the layer's routed experts, rather than the rest of it
}

// Build adds one step of the model to g, and calls enter as it comes to each site.
// A tensor that the family neither uses nor marks as used is an error: it belongs
// to a variant that would run wrongly.
func (m *Model) Build(g *graph.Graph, in Inputs, enter func(Site)) (Outputs, error) {
	b := &builder{Model: m, Inputs: in, g: g, enter: enter, used: map[string]bool{}}
	enter(Site{})
	out := m.family.build(b)
	if err := cmp.Or(b.err, g.Err()); err != nil {
		return out, err
	}
	for _, t := range m.file.Tensors {
		if !b.used[t.Name] {
			return out, fmt.Errorf("tensor %q is no part of a %s model, so this variant is not supported", t.Name, m.Architecture)
		}
	}
	return out, nil
}
