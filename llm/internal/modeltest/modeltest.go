// Package modeltest makes models with random weights, from the examples and the schema
// that each family declares. Tiny ones are for tests, and synthetic ones for benchmarks.
package modeltest

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/mix"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/tensor"
)

// An example has its family, and its architecture filled in.
type example struct {
	model.Example
	family *model.Family
}

// examples gathers one list of every family, by name.
func examples(list func(*model.Family) []model.Example) map[string]example {
	all := map[string]example{}
	for _, f := range families.All {
		for _, e := range list(f) {
			e.Architecture = cmp.Or(e.Architecture, f.Architectures[0])
			all[e.Name] = example{e, f}
		}
	}
	return all
}

// A filler makes the weights of a tensor, which is the schema's index-th, in a type.
type filler func(index int, t *model.Tensor, typ tensor.Type) (tensor.Source, error)

// image returns the example's file, with the keys that llama.cpp's converter writes.
func (e example) image(m mix.Mix, base float64, fill filler) (*io.SectionReader, error) {
	metadata := e.metadata(base)
	metadata.Set("general.file_type", m.FileType)
	declared, err := e.family.Declare(metadata, e.Vocabulary, e.Width, func(name, _ string) bool {
		return name == model.OutputName && !e.Tied ||
			slices.ContainsFunc(strings.Fields(e.With), func(end string) bool { return strings.HasSuffix("."+name, "."+end) })
	})
	if err != nil {
		return nil, err
	}
	var tensors []gguf.Tensor
	for i, t := range declared.Tensors {
		source, err := fill(i, t, m.TypeOf(mix.Model{Layers: e.Layers, Experts: e.Experts, Tied: e.Tied}, t.Name, t.Shape))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.Name, err)
		}
		tensors = append(tensors, t.Written(source))
	}
	return gguf.Image(metadata, tensors)
}

func (e example) metadata(base float64) *gguf.Metadata {
	keys := map[string]any{
		"block_count": e.Layers, "context_length": e.Context, "embedding_length": e.Width, "feed_forward_length": e.FeedForward,
		"attention.head_count": e.Heads, "attention.head_count_kv": e.KVHeads,
		"attention.key_length": e.HeadSize, "attention.value_length": e.HeadSize, "vocab_size": e.Vocabulary,
	}
	if e.family.RoPE == model.NoRoPE || e.family.LayerNorm {
		keys["attention.layer_norm_epsilon"] = 1e-5
	} else {
		keys["attention.layer_norm_rms_epsilon"] = 1e-5
	}
	if e.family.RoPE != model.NoRoPE {
		keys["rope.dimension_count"], keys["rope.freq_base"] = e.HeadSize, base
	}
	if e.Experts > 0 {
		keys["expert_count"], keys["expert_used_count"], keys["expert_feed_forward_length"] = e.Experts, e.Chosen, e.FeedForward
	}
	if maps.Copy(keys, e.Keys); e.SizedKeys != nil {
		maps.Copy(keys, e.SizedKeys(e.Sizes))
	}
	metadata := new(gguf.Metadata)
	metadata.Set("general.architecture", e.Architecture)
	metadata.Set("general.name", "synthetic")
	metadata.Set("general.quantization_version", uint32(2))
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		hf.SetKey(metadata, e.Architecture+"."+key, keys[key])
	}
	AddTokenizer(metadata, e.Vocabulary, e.Control...)
	return metadata
}
