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

// A Shape gives the sizes of a model of the llama family.
type Shape struct {
	Layers, Width            int
	Heads, KVHeads, HeadSize int
	FeedForward              int
	Vocabulary               int // at least 260, for the bytes and the control tokens
	Context                  int
	Tied                     bool // the embedding also gives the logits
}

// Shapes holds Llama 3.2 1B, Llama 3.1 8B and 70B, and a model small enough for tests.
var Shapes = map[string]Shape{
	"llama-tiny": {Layers: 2, Width: 256, Heads: 4, KVHeads: 2, HeadSize: 64, FeedForward: 512, Vocabulary: 1024, Context: 4096},
	"llama-1b":   {Layers: 16, Width: 2048, Heads: 32, KVHeads: 8, HeadSize: 64, FeedForward: 8192, Vocabulary: 128256, Context: 131072, Tied: true},
	"llama-70b":  {Layers: 80, Width: 8192, Heads: 64, KVHeads: 8, HeadSize: 128, FeedForward: 28672, Vocabulary: 128256, Context: 131072},
	"llama-8b":   {Layers: 32, Width: 4096, Heads: 32, KVHeads: 8, HeadSize: 128, FeedForward: 14336, Vocabulary: 128256, Context: 131072},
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
	meta := new(gguf.Metadata)
	meta.Set("general.architecture", "llama")
	meta.Set("general.name", "synthetic")
	meta.Set("general.file_type", m.FileType)
	meta.Set("general.quantization_version", uint32(2))
	meta.Set("llama.block_count", uint32(s.Layers))
	meta.Set("llama.context_length", uint32(s.Context))
	meta.Set("llama.embedding_length", uint32(s.Width))
	meta.Set("llama.feed_forward_length", uint32(s.FeedForward))
	meta.Set("llama.attention.head_count", uint32(s.Heads))
	meta.Set("llama.attention.head_count_kv", uint32(s.KVHeads))
	meta.Set("llama.attention.key_length", uint32(s.HeadSize))
	meta.Set("llama.attention.value_length", uint32(s.HeadSize))
	meta.Set("llama.attention.layer_norm_rms_epsilon", float32(1e-5))
	meta.Set("llama.rope.dimension_count", uint32(s.HeadSize))
	meta.Set("llama.rope.freq_base", float32(500000))
	meta.Set("llama.vocab_size", uint32(s.Vocabulary))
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
	model, patterns := mix.Model{Layers: s.Layers, Tied: s.Tied}, make(patternCache)
	add := func(name string, p *pattern, shape ...int) {
		seed := hash(uint64(len(tensors)) << 40)
		source, e := tensor.NewSource(p.typ, shape, noise{p, seed}, 0)
		if e != nil {
			err = e
		}
		tensors = append(tensors, gguf.Tensor{Name: name, Source: source})
	}
	norm := func(name string) { add(name, normPattern, s.Width) }
	matrix := func(name string, rows, columns int, gain float64) {
		t := m.TypeOf(model, name, tensor.Shape{rows, columns})
		add(name, patterns.get(t, gain/math.Sqrt(float64(columns))), rows, columns)
	}

	matrix("token_embd.weight", s.Vocabulary, s.Width, logitGain)
	for layer := range s.Layers {
		name := func(role string) string { return fmt.Sprintf("blk.%d.%s.weight", layer, role) }
		norm(name("attn_norm"))
		matrix(name("attn_q"), s.Heads*s.HeadSize, s.Width, 1)
		matrix(name("attn_k"), s.KVHeads*s.HeadSize, s.Width, 1)
		matrix(name("attn_v"), s.KVHeads*s.HeadSize, s.Width, 1)
		matrix(name("attn_output"), s.Width, s.Heads*s.HeadSize, attentionGain)
		norm(name("ffn_norm"))
		matrix(name("ffn_gate"), s.FeedForward, s.Width, 1)
		matrix(name("ffn_up"), s.FeedForward, s.Width, 1)
		matrix(name("ffn_down"), s.Width, s.FeedForward, 1)
	}
	norm("output_norm.weight")
	if !s.Tied {
		matrix("output.weight", s.Vocabulary, s.Width, logitGain)
	}
	return tensors, err
}
