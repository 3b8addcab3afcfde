package qwen4

import (
	"fmt"
	"maps"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/model/qwen35"
	"github.com/heddle/heddle/tensor"
)

var formats = []hf.Format{
	format("qwen4", false, indexerDefaults(16)),
	format("qwen4_moe", true, indexerDefaults(4)),
	format("qwen4_exp", true, nil),
}

func indexerDefaults(heads int) map[string]any {
	return map[string]any{"indexer_n_heads": heads, "indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4}
}

func format(wrapper string, experts bool, own map[string]any) hf.Format {
	defaults := map[string]any{
		"max_position_embeddings": 32768, "num_key_value_heads": 2, "head_dim": 256, "partial_rotary_factor": 0.25,
		"full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
		"linear_num_key_heads": 16, "linear_num_value_heads": 32, "output_gate_type": "silu", "hc_count": 4, "hc_lowrank": 320,
		"num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
		"ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 8,
	}
	maps.Copy(defaults, own)
	return hf.Format{
		ModelType: wrapper + "_text", Wrapper: wrapper, Architecture: architecture, Defaults: defaults, MTP: mtpProjections[0],
		Convert: func(c *hf.Config) { convert(c, experts) },
		ConvertConstants: func(c *hf.Config, w *hf.Weights) {
			if convertRatios(c, w); experts {
				convertNgrams(c, w)
			}
		},
	}
}

func convert(c *hf.Config, experts bool) {
	c.Respell("layer_types", "indexed_attention", hf.Global)
	qwen35.Convert(c, experts)
	c.MultiAxisRoPE(11, 11, 10)
	c.Require("norm_topk_prob", true)
	c.Require("output_gate_type", "sigmoid", "silu")
	c.Set(gateKey, c.String("output_gate_type"))
	c.Set("hyper_connection.count", c.Size("hc_count", maxStreams))
	c.Set("hyper_connection.low_rank", c.Size("hc_lowrank", limit.Size))

	c.Require("indexer_kv_heads", 1.0)
	c.Require("indexer_compress_ratio", float64(graph.GroupSize))
	c.Set("attention.indexer.head_count", c.Size("indexer_n_heads", limit.HeadSize))
	c.Set("attention.indexer.key_length", c.Size("indexer_head_dim", limit.HeadSize))
	c.Set("attention.indexer.top_k", c.Size("indexer_budget", maxBudget))
}

// convertRatios has an entry for the MTP block, if the weights have one.
func convertRatios(c *hf.Config, w *hf.Weights) {
	ratios := make([]int32, c.Layers)
	for i, t := range c.LayerTypes(hf.Recurrent, "full_attention_interval") {
		if t == hf.Global {
			ratios[i] = graph.GroupSize
		}
	}
	if w.Has(c.MTP) {
		ratios = append(ratios, graph.GroupSize)
	}
	c.Set("attention.compress_ratios", ratios)
}

// embeddingOf returns what precedes the names of the table and its constants in a checkpoint.
func embeddingOf(layer int) string { return fmt.Sprintf("layers.%d.ple.ple_embedding.", layer) }

// convertNgrams writes the keys of the table, if there is one. The hash's constants are among the weights.
func convertNgrams(c *hf.Config, w *hf.Weights) {
	layers := hf.Get[[]int](c.Settings, "ple_layer_ids")
	if len(layers) == 0 {
		return
	} else if len(layers) > 1 {
		c.Fail("ple_layer_ids names %d layers, but a GGUF file can have only one table of n-grams", len(layers))
	}
	layer, longest := c.Within("ple_layer_ids", layers[0], c.Layers)-1, c.Size("ngram_size", maxHeads)
	each := c.Size("heads_per_ngram", maxHeads)
	heads := max(longest-1, 1) * each
	c.Set("ple.layers", []int32{int32(layer)})
	c.Set("ple.ngram_size", longest)
	c.Set("ple.heads_per_ngram", each)
	c.Set("ple.conv_kernel", c.Size("ple_conv_kernel_size", limit.HeadSize))
	c.Set("embedding_length_per_layer_input", c.Size("ple_embed_dim", limit.Size, c.Width)/heads)

	// Of several tokens that end a text, the hash knows the first.
	end := hf.Get[any](c.Settings, "eos_token_id")
	if list, _ := end.([]any); len(list) > 0 {
		end = list[0]
	}
	id, ok := end.(float64)
	if !ok || id < 0 || id > limit.Vocabulary {
		c.Fail("the table of n-grams needs an eos_token_id")
	}
	c.Set("ple.eos_token_id", int(id))
	c.Set("ple.layer_multipliers", w.Constants(embeddingOf(layer)+"layer_multipliers", longest))
	c.Set("ple.head_offsets", w.Constants(embeddingOf(layer)+"ngram_heads_offsets", heads))
	c.Set("ple.head_vocab_sizes", w.Constants(embeddingOf(layer)+"ngram_heads_vocab_sizes", heads))
}

// fromShards reads the table, whole or in runs of rows, and drops the rows that pad it.
func fromShards(w *hf.Weights, name string, shape tensor.Shape, read hf.Reader) tensor.Source {
	var parts []tensor.Source
	rows := 0
	add := func(name string) {
		own := shape[0] - rows // if it is missing or too short, read says so
		if stored := w.Shape(name); len(stored) == 2 {
			own = stored[0]
		}
		parts, rows = append(parts, read(name, tensor.Shape{own, shape[1]})), rows+own
	}
	shard := func() string { return fmt.Sprintf("%s.shard_%d.weight", name, len(parts)) }
	if w.Has(name + ".weight") {
		add(name + ".weight")
	}
	for w.Err() == nil && (rows < shape[0] || w.Has(shard())) {
		add(shard())
	}
	if len(parts) == 0 { // an earlier tensor has failed
		add(shard())
	}
	return derive.Sliced{Source: w.Join(name, 0, parts...), End: shape[0]}
}
