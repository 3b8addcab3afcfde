package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/pipeline"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A Model is a family with the settings that all families have, and its tensors.
type Model struct {
	Architecture string
	Encoder      bool

	Layers, Width, Vocabulary int
	Context                   int  // that it was trained for
	FixedContext              bool // it has no position past Context
	Pooling                   int  // GGUF's pooling_type, or 0
	Headless                  bool // it is a decoder that was saved without its output matrix
	Pipeline                  pipeline.Settings
	Head

	Window    int  // the positions that a sliding-window layer sees, or 0 if there is none
	Recurrent bool // some layers keep a state for each sequence
	Indexed   bool // attention is sparse, and its index has such a state
	LongRoPE  int  // a sequence of more tokens than this uses other frequencies; 0 if none does

	QuantizedCache bool // the KV caches are Q8_0 rather than F16; whoever loads the model chooses

	Experts, Chosen int // in a layer that has a mixture, or 0, and for each token
	Streams         int // the residuals of a token, if it has several
	Stateful        int // how many of the layers, from the first, write a KV cache or a state: usually all
	MTPBlocks       int // after the layers, for multi-token prediction
	Epsilon         float32
	Attentions      []Attention // of each layer

	Drafter *Model // or nil: a smaller model, or its own MTP block
	MTP     bool   // it is such a block

	Images *Images // or nil, unless a projector was attached
	Table  *Table  // or nil, unless a tensor stays in the file
	Audio  *Audio  // or nil, unless the model transcribes

	// Tensors is the schema, which starts with the embedding. A checkpoint may also
	// have tensors whose names start with one of Unconverted.
	Tensors     []*Tensor
	Unconverted []string

	family      *Family
	style       RoPEStyle
	definition  Definition
	feedForward []int // of each layer
	expertWidth int

	has     func(name, from string) bool
	file    *gguf.File               // or nil, if the model is only declared
	weights map[string]tensor.Source // by the names in Tensors; nil without a file
	ignored map[string]bool          // tensors that a file may have too
}

const embeddingName = "token_embd.weight"

// Declare gives the schema of a model whose tensors are yet to be made. has says which
// optional ones it gets, given the name in GGUF and any in a checkpoint.
func (f *Family) Declare(metadata *gguf.Metadata, vocabulary, width int, has func(name, from string) bool) (*Model, error) {
	m := &Model{Vocabulary: vocabulary, Width: width, has: has}
	return m, f.declare(m, metadata)
}

// Open describes the model in a file, which must stay open while it is built, and reads
// no weight. A tensor that is not in the schema is an error: it belongs to a variant
// that would run wrongly.
func (f *Family) Open(file *gguf.File) (*Model, error) {
	for _, t := range file.Tensors {
		if !quant.Supported(t.Type()) {
			return nil, fmt.Errorf("tensor %q has the type %v, which is not supported; these are: %v", t.Name, t.Type(), quant.Types())
		}
	}
	embedding, ok := file.Tensor(embeddingName)
	if !ok || len(embedding.Shape()) != 2 || embedding.Shape().Elements() == 0 {
		return nil, fmt.Errorf("the file has no matrix %q, so it holds no model", embeddingName)
	}
	m := &Model{Vocabulary: embedding.Shape()[0], Width: embedding.Shape()[1], file: file}
	m.has = func(name, _ string) bool {
		_, ok := file.Tensor(name)
		return ok
	}
	if err := f.declare(m, file.Metadata); err != nil {
		return nil, err
	}
	return m, m.findWeights()
}

func (f *Family) declare(m *Model, metadata *gguf.Metadata) error {
	k := &Keys{Model: m, Metadata: metadata}
	m.Architecture, k.err = gguf.Get[string](metadata, "general.architecture")
	m.family = f
	m.Encoder, m.FixedContext, m.style = f.Encoder, f.RoPE == NoRoPE, f.RoPE
	blocks := k.Count("block_count", 0, limit.Layers)
	m.MTPBlocks = k.Between("nextn_predict_layers", 0, 0, blocks-1)
	m.Layers, m.Stateful = blocks-m.MTPBlocks, blocks-m.MTPBlocks
	m.Context = k.Count("context_length", 0, limit.Context)
	settings, err := pipeline.Read(metadata)
	k.Check(err)
	m.Pooling, m.Pipeline, m.Headless = Get(k, "pooling_type", 0), settings, Get(k, "headless", false)
	m.feedForward = PerLayer(k, "feed_forward_length", Get(k, "feed_forward_length", []int{0}))
	m.expertWidth = Get(k, "expert_feed_forward_length", 0)
	if m.Experts = k.Between("expert_count", 0, 0, limit.Experts); m.Experts > 0 {
		m.Chosen = k.Count("expert_used_count", 0, min(m.Experts, limit.Chosen))
	}
	if f.RoPE == NoRoPE || f.LayerNorm {
		m.Epsilon = float32(k.Positive("attention.layer_norm_epsilon", 0))
	} else {
		m.Epsilon = float32(k.Positive("attention.layer_norm_rms_epsilon", 0))
	}
	k.readAttention()
	m.definition = f.Read(k)
	if !m.Recurrent && slices.ContainsFunc(m.Attentions, func(a Attention) bool { return a.KVHeads == 0 }) {
		k.Fail("attention.head_count_kv", "is 0, but the model has no recurrent layers")
	}
	if Get(k, "attention.causal", !m.Encoder) == m.Encoder {
		k.Fail("attention.causal", "names a variant that is not supported")
	}
	if k.err != nil {
		return k.err
	}
	m.weights, m.ignored = map[string]tensor.Source{}, map[string]bool{}
	m.definition.Tensors(Schema{Model: m})
	Schema{Model: m}.divisorTensors()
	return nil
}

// findWeights holds the file to the schema.
func (m *Model) findWeights() error {
	for _, want := range m.Tensors {
		if m.ignores(want.Name) {
			delete(m.weights, want.Name)
		} else if err := m.findWeight(want); err != nil {
			return err
		}
	}
	for _, t := range m.file.Tensors {
		if m.weights[t.Name] == nil && !m.ignores(t.Name) {
			return fmt.Errorf("tensor %q is no part of a %s model, so this variant is not supported", t.Name, m.Architecture)
		}
	}
	return nil
}

func (m *Model) findWeight(want *Tensor) error {
	if j := want.joint; j != nil {
		err := m.findWeight(j)
		if err == nil {
			m.weights[want.Name] = Span(0, want.firstRow, want.Shape[0])(m.weights[j.Name])
		}
		delete(m.weights, j.Name)
		return err
	}
	t, ok := m.file.Tensor(want.Name)
	if !ok {
		return fmt.Errorf("tensor %q is missing", want.Name)
	}
	// Some writers drop the leading axes of size 1.
	var src tensor.Source = t
	if lost := len(want.Shape) - len(t.Shape()); lost > 0 && len(t.Shape()) > 0 {
		src = derive.Reshape(t, append(slices.Repeat([]int{1}, lost), t.Shape()...))
	}
	if !slices.Equal(src.Shape(), want.Shape) || want.Shape.Elements() == 0 {
		return fmt.Errorf("tensor %q has the shape %v, but the model needs %v", want.Name, t.Shape(), want.Shape)
	}
	m.weights[want.Name] = src
	return nil
}

// ignores reports whether a tensor is left out on purpose. An MTP block is a model of its
// own, and an input scale serves kernels that round activations to four bits.
func (m *Model) ignores(name string) bool {
	var block int
	_, err := fmt.Sscanf(name, "blk.%d.", &block)
	return err == nil && m.Layers <= block && block < m.Layers+m.MTPBlocks || strings.HasSuffix(name, ".input_scale") || m.ignored[name]
}
