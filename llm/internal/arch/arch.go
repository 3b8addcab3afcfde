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
	"github.com/heddle/heddle/llm/internal/pipeline"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/quant"
)

type family struct {
	build   func(*builder) Outputs
	read    func(*keys, *Model) // takes the keys that only this family has, and may be nil
	pairing pairing
	encoder bool // every token sees the whole text, so there is no cache
}

var families = map[string]family{
	"bert":      {build: bert, encoder: true},
	"gemma3":    {build: gemma3, read: readGemma3, pairing: halves},
	"gemma4":    {build: gemma4, read: readGemma4, pairing: halves},
	"gpt-oss":   {build: gptOSS, read: readGPTOSS, pairing: halves},
	"gpt2":      {build: gpt2},
	"llama":     {build: llama, read: readOneWindow, pairing: neighbours},
	"mistral3":  {build: mistral3, read: readMistral3, pairing: neighbours},
	"phi3":      {build: phi3, read: readOneWindow, pairing: halves},
	"qwen2":     {build: llama, pairing: halves},
	"qwen3":     {build: qwen3, pairing: halves},
	"qwen3moe":  {build: qwen3, pairing: halves},
	"qwen35":    {build: qwen35, read: readQwen35, pairing: halves},
	"qwen35moe": {build: qwen35, read: readQwen35, pairing: halves},
}

// These are far above any real model's sizes.
const (
	MaxLayers   = 1024
	MaxHeadSize = 4096
	MaxExperts  = 1 << 14
	MaxChosen   = 64
	maxContext  = 1 << 30
)

// A Model is a file's family and sizes.
type Model struct {
	Architecture string
	Encoder      bool

	Layers, Width, Vocabulary int
	Context                   int  // that it was trained for
	FixedContext              bool // it has no position past Context
	Pooling                   int  // GGUF's pooling_type, or 0
	MaxSequence               int  // max_seq_length of sentence-transformers, or 0

	Window    int  // the positions that a sliding-window layer sees, or 0 if there is none
	Recurrent bool // some layers keep a state for each sequence
	LongRoPE  int  // a longer sequence than this takes the long factors; 0 if there are none
	Experts   int  // in a layer that has a mixture of them, or 0

	file        *gguf.File
	family      family
	epsilon     float32
	chosen      int             // of the experts, by each token
	attention   []attention     // of each layer
	remembering int             // the first layers, which write a cache or a state: usually all
	drafts      int             // blocks after the layers, for multi-token prediction
	consumed    map[string]bool // the tensors that Read has turned into settings

	// Settings of single families.
	temperature float32
	gemma       gemma
	delta       delta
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
	m := &Model{Architecture: name, Encoder: family.encoder, FixedContext: family.pairing == unturned, file: f, family: family, consumed: map[string]bool{}}
	m.Vocabulary, m.Width = embedding.Shape()[0], embedding.Shape()[1]
	blocks := k.count("block_count", 0, min(len(f.Tensors), MaxLayers))
	m.drafts = k.between("nextn_predict_layers", 0, 0, blocks-1)
	m.Layers, m.remembering = blocks-m.drafts, blocks-m.drafts
	m.Context = k.count("context_length", 0, maxContext)
	m.Pooling = read(k, "pooling_type", 0)
	settings, err := pipeline.Read(f.Metadata)
	if m.MaxSequence = settings.MaxLength; err != nil {
		return nil, err
	}
	if m.Experts = k.between("expert_count", 0, 0, MaxExperts); m.Experts > 0 {
		m.chosen = k.count("expert_used_count", 0, min(m.Experts, MaxChosen))
	}
	if family.pairing == unturned {
		m.epsilon = float32(k.positive("attention.layer_norm_epsilon", 0))
	} else {
		m.epsilon = float32(k.positive("attention.layer_norm_rms_epsilon", 0))
	}
	if readAttention(k, m); family.read != nil {
		family.read(k, m)
	}
	if read(k, "attention.causal", !m.Encoder) == m.Encoder {
		k.fail("attention.causal", "names a variant that is not supported")
	}
	return m, k.err
}

// A Program is what a model is built into.
type Program struct {
	// Input returns an input of the step, which asking for it declares. It is the zero
	// Value for Kept and Scored if all tokens are, and for Embeddings if there are none.
	Input   func(step.Input) graph.Value
	Memory  *Memory    // of a decoder
	Longest int        // sequence that the model is loaded for
	Enter   func(Site) // is called as the model comes to each site
}

// Outputs are the results of a step.
type Outputs struct {
	Hidden graph.Value // [kept, Width]
	Logits graph.Value // [scored, Vocabulary]; a reranker's [scored, 1]; or the zero Value
	Masked bool        // the model itself forbids some tokens, with logits of -Inf
}

// A Site is a part of a model that can have devices of its own.
type Site struct {
	Layer   int
	Experts bool // the layer's routed experts, rather than the rest of it
}

// Build adds one step of the model to g.
// A tensor that the family neither uses nor marks as used is an error: it belongs
// to a variant that would run wrongly.
func (m *Model) Build(g *graph.Graph, p Program) (Outputs, error) {
	b := &builder{Model: m, Program: p, g: g, used: maps.Clone(m.consumed)}
	p.Enter(Site{})
	out := m.family.build(b)
	if err := cmp.Or(b.err, g.Err()); err != nil {
		return out, err
	}
	for _, t := range m.file.Tensors {
		if !b.used[t.Name] && !m.ignores(t.Name) {
			return out, fmt.Errorf("tensor %q is no part of a %s model, so this variant is not supported", t.Name, m.Architecture)
		}
	}
	return out, nil
}

// ignores reports whether a tensor is left out on purpose. Drafts only speed up
// speculative decoding, and an input scale serves kernels that round activations
// to four bits.
func (m *Model) ignores(name string) bool {
	var block int
	_, err := fmt.Sscanf(name, "blk.%d.", &block)
	return err == nil && m.Layers <= block && block < m.Layers+m.drafts || strings.HasSuffix(name, ".input_scale")
}
