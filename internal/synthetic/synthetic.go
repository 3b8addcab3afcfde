// Package synthetic makes language models with random weights in real shapes.
//
// A model is a GGUF file that exists only as it is read: each byte is a function
// of its position, so nothing is stored and any part can be read at any time.
package synthetic

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/mix"
	"github.com/heddle/heddle/tensor"
)

// A Shape gives the sizes of a model of the llama family or, if it has experts, of qwen3moe.
type Shape struct {
	Layers, Width            int
	Heads, KVHeads, HeadSize int
	FeedForward              int // of each expert, if there are any
	Experts, Chosen          int // in a layer, and for a token
	Vocabulary               int // at least 260, for the bytes and the control tokens
	Context                  int
	Tied                     bool // the embedding also gives the logits
}

// Shapes holds Llama 3.2 1B, Llama 3.1 8B and 70B, Qwen3 30B-A3B, and two models small enough for tests.
var Shapes = map[string]Shape{
	"llama-tiny": {Layers: 2, Width: 256, Heads: 4, KVHeads: 2, HeadSize: 64, FeedForward: 512, Vocabulary: 1024, Context: 4096},
	"llama-1b":   {Layers: 16, Width: 2048, Heads: 32, KVHeads: 8, HeadSize: 64, FeedForward: 8192, Vocabulary: 128256, Context: 131072, Tied: true},
	"llama-70b":  {Layers: 80, Width: 8192, Heads: 64, KVHeads: 8, HeadSize: 128, FeedForward: 28672, Vocabulary: 128256, Context: 131072},
	"llama-8b":   {Layers: 32, Width: 4096, Heads: 32, KVHeads: 8, HeadSize: 128, FeedForward: 14336, Vocabulary: 128256, Context: 131072},

	// The 8B's weights, operations and cache, in half as many heads of twice the size.
	"llama-8b-h256": {Layers: 32, Width: 4096, Heads: 16, KVHeads: 4, HeadSize: 256, FeedForward: 14336, Vocabulary: 128256, Context: 131072},

	"qwen3moe-tiny": {Layers: 2, Width: 256, Heads: 4, KVHeads: 2, HeadSize: 64, FeedForward: 256, Experts: 16, Chosen: 2, Vocabulary: 1024, Context: 4096},
	"qwen3-30b-a3b": {Layers: 48, Width: 2048, Heads: 32, KVHeads: 4, HeadSize: 128, FeedForward: 768, Experts: 128, Chosen: 8, Vocabulary: 151936, Context: 40960},
}

// Image returns the file for a name such as "llama-1b:q4_k_m".
func Image(name string) (*io.SectionReader, error) {
	shapeName, mixName, _ := strings.Cut(name, ":")
	shape, ok := Shapes[shapeName]
	if !ok || mixName == "" {
		return nil, fmt.Errorf("want SHAPE:TYPE, with one of the shapes %s", strings.Join(slices.Sorted(maps.Keys(Shapes)), ", "))
	}
	return shape.Image(mixName)
}

// Image returns the file of a model with this shape, in a mix such as "q8_0".
func (s Shape) Image(mixName string) (*io.SectionReader, error) {
	m, err := mix.ParseReadable(mixName)
	if err != nil {
		return nil, err
	}
	tensors, err := s.tensors(m)
	if err != nil {
		return nil, err
	}
	return gguf.Image(s.metadata(m), tensors)
}

func (s Shape) metadata(m mix.Mix) *gguf.Metadata {
	meta, family := new(gguf.Metadata), "llama"
	if s.Experts > 0 {
		family = "qwen3moe"
	}
	meta.Set("general.architecture", family)
	meta.Set("general.name", "synthetic")
	meta.Set("general.file_type", m.FileType)
	meta.Set("general.quantization_version", uint32(2))
	meta.Set(family+".block_count", uint32(s.Layers))
	meta.Set(family+".context_length", uint32(s.Context))
	meta.Set(family+".embedding_length", uint32(s.Width))
	meta.Set(family+".feed_forward_length", uint32(s.FeedForward))
	meta.Set(family+".attention.head_count", uint32(s.Heads))
	meta.Set(family+".attention.head_count_kv", uint32(s.KVHeads))
	meta.Set(family+".attention.key_length", uint32(s.HeadSize))
	meta.Set(family+".attention.value_length", uint32(s.HeadSize))
	meta.Set(family+".attention.layer_norm_rms_epsilon", float32(1e-5))
	meta.Set(family+".rope.dimension_count", uint32(s.HeadSize))
	meta.Set(family+".rope.freq_base", float32(500000))
	meta.Set(family+".vocab_size", uint32(s.Vocabulary))
	if s.Experts > 0 {
		meta.Set(family+".expert_count", uint32(s.Experts))
		meta.Set(family+".expert_used_count", uint32(s.Chosen))
		meta.Set(family+".expert_feed_forward_length", uint32(s.FeedForward))
	}
	AddTokenizer(meta, s.Vocabulary)
	return meta
}

// A matrix with gain g turns inputs of unit variance into outputs of deviation g.
const (
	logitGain = 2.5
	// Attention averages over positions, which would make them all alike, layer
	// by layer, if it weighed as much as the feed-forward block.
	attentionGain = 0.25
)

func (s Shape) tensors(m mix.Mix) (tensors []gguf.Tensor, err error) {
	model, patterns := mix.Model{Layers: s.Layers, Experts: s.Experts, Tied: s.Tied}, make(patternCache)
	add := func(name string, p *pattern, shape ...int) {
		seed := hash(uint64(len(tensors)) << 40)
		source, e := tensor.NewSource(p.typ, shape, noise{p, seed}, 0)
		if e != nil {
			err = e
		}
		tensors = append(tensors, gguf.Tensor{Name: name, Source: source})
	}
	norm := func(name string) { add(name, normPattern, s.Width) }
	weight := func(name string, gain float64, shape ...int) {
		columns := shape[len(shape)-1]
		add(name, patterns.get(m.TypeOf(model, name, shape), gain/math.Sqrt(float64(columns))), shape...)
	}

	weight("token_embd.weight", logitGain, s.Vocabulary, s.Width)
	for layer := range s.Layers {
		name := func(role string) string { return fmt.Sprintf("blk.%d.%s.weight", layer, role) }
		norm(name("attn_norm"))
		weight(name("attn_q"), 1, s.Heads*s.HeadSize, s.Width)
		weight(name("attn_k"), 1, s.KVHeads*s.HeadSize, s.Width)
		weight(name("attn_v"), 1, s.KVHeads*s.HeadSize, s.Width)
		weight(name("attn_output"), attentionGain, s.Width, s.Heads*s.HeadSize)
		norm(name("ffn_norm"))
		if s.Experts > 0 {
			add(name("attn_q_norm"), normPattern, s.HeadSize)
			add(name("attn_k_norm"), normPattern, s.HeadSize)
			weight(name("ffn_gate_inp"), 1, s.Experts, s.Width)
			weight(name("ffn_gate_exps"), 1, s.Experts, s.FeedForward, s.Width)
			weight(name("ffn_up_exps"), 1, s.Experts, s.FeedForward, s.Width)
			// The mean of the chosen experts then weighs as much as a dense block. That keeps
			// tokens unlike each other, and so spreads them over the experts of every layer.
			weight(name("ffn_down_exps"), math.Sqrt(float64(s.Chosen)), s.Experts, s.Width, s.FeedForward)
			continue
		}
		weight(name("ffn_gate"), 1, s.FeedForward, s.Width)
		weight(name("ffn_up"), 1, s.FeedForward, s.Width)
		weight(name("ffn_down"), 1, s.Width, s.FeedForward)
	}
	norm("output_norm.weight")
	if !s.Tied {
		weight("output.weight", logitGain, s.Vocabulary, s.Width)
	}
	return tensors, err
}
