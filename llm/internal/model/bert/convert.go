package bert

import (
	"maps"

	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

// The schema has BERT's names for tensors, and the others' are changed to those.
var formats = []hf.Format{
	{
		ModelType: "bert", Architecture: "bert", Prefix: "bert.", Convert: convertBERT, Defaults: defaults(nil),
		OldNames: []string{"LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias"},
	},
	roberta("roberta", 50265),
	roberta("xlm-roberta", 30522),
	{
		ModelType: "distilbert", Architecture: "bert", Prefix: "distilbert.", Convert: convert, Defaults: defaults(map[string]any{"num_hidden_layers": 6}),
		Aliases: map[string]string{
			"dim": "hidden_size", "hidden_dim": "intermediate_size", "n_layers": "num_hidden_layers", "n_heads": "num_attention_heads", "activation": "hidden_act",
		},
		OldNames: []string{
			"transformer.layer", "encoder.layer", "q_lin", "self.query", "k_lin", "self.key", "v_lin", "self.value", "out_lin", "output.dense",
			"sa_layer_norm", "attention.output.LayerNorm", "ffn.lin1", "intermediate.dense", "ffn.lin2", "output.dense",
			"output_layer_norm", "output.LayerNorm", "pre_classifier", "pooler.dense", "vocab_", "cls.",
		},
	},
	{
		ModelType: "mpnet", Architecture: mpnet, Prefix: "mpnet.", Convert: convertMPNet, Defaults: defaults(map[string]any{"vocab_size": 30527}),
		OldNames: append([]string{
			"attn.q.", "self.query.", "attn.k.", "self.key.", "attn.v.", "self.value.", "attn.o.", "output.dense.", "attention.LayerNorm", "attention.output.LayerNorm",
		}, robertaHead...),
	},
}

// robertaHead has a layer of its own in the place of the pooler, which a checkpoint may hold too.
var robertaHead = []string{"pooler.", "cls.pooler.", "classifier.dense", "pooler.dense", "classifier.out_proj", "classifier"}

func roberta(modelType string, vocabulary int) hf.Format {
	return hf.Format{
		ModelType: modelType, Architecture: "bert", Prefix: "roberta.", OldNames: robertaHead,
		Defaults: defaults(map[string]any{"vocab_size": vocabulary, "pad_token_id": 1}),
		Convert: func(c *hf.Config) {
			convertBERT(c)
			c.SkipPositions(c.Int("pad_token_id") + 1)
		},
	}
}

func defaults(own map[string]any) map[string]any {
	all := map[string]any{
		"num_hidden_layers": 12, "max_position_embeddings": 512, "hidden_size": 768, "intermediate_size": 3072,
		"num_attention_heads": 12, "vocab_size": 30522, "layer_norm_eps": 1e-12, "type_vocab_size": 2,
	}
	maps.Copy(all, own)
	return all
}

func convert(c *hf.Config) {
	c.Require("position_embedding_type", "absolute")
	c.Require("hidden_act", "gelu")
	c.Set("attention.layer_norm_epsilon", c.Float("layer_norm_eps"))
	c.Encoder()
	c.Expected["cls.weight"] = c.HasHead(hf.ForTexts)
	hf.SetKey(c.Metadata, segmentsKey, 1) // llama.cpp wants the key even of a model that has no segments
}

func convertBERT(c *hf.Config) {
	convert(c)
	ConvertSegments(c)
}

// ConvertSegments is for a model that has an embedding for each text of a pair.
func ConvertSegments(c *hf.Config) {
	hf.SetKey(c.Metadata, segmentsKey, c.Size("type_vocab_size", limit.Size))
	c.Expected["token_types.weight"] = true
}

func convertMPNet(c *hf.Config) {
	const firstPosition = 2 // whatever pad_token_id is
	convert(c)
	c.Require("relative_attention_num_buckets", float64(buckets))
	c.SkipPositions(firstPosition)
}
