// Package bert covers BERT: embedders, and cross-encoders, whose head scores a text's first token.
package bert

import (
	"strconv"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/step"
)

var Family = model.Family{
	Architectures: []string{"bert"},
	Encoder:       true,
	Read:          read,
	Formats: []hf.Format{{
		ModelType: "bert", Architecture: "bert", Prefix: "bert.", Convert: convert,
		Defaults: map[string]any{
			"num_hidden_layers": 12, "max_position_embeddings": 512, "hidden_size": 768, "intermediate_size": 3072,
			"num_attention_heads": 12, "vocab_size": 30522, "layer_norm_eps": 1e-12, "type_vocab_size": 2,
		},
		OldNames: []string{"LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias"},
	}},
	Tiny: []model.Example{{
		Name: "bert", Sizes: model.Sizes{HeadSize: 64},
		With: "token_types.weight attn_q.bias attn_k.bias attn_v.bias cls.weight cls.output.weight",
	}},
}

type bert struct{ segments int }

const segmentsKey = "tokenizer.ggml.token_type_count"

func read(k *model.Keys) model.Definition {
	segments, err := gguf.GetOr(k.Metadata, segmentsKey, 2)
	k.Check(err)
	if k.Has("cls.output.weight") {
		k.Labels = max(len(model.Get[[]string](k, "classifier.output_labels", nil)), 1)
	}
	return bert{segments}
}

func (m bert) Tensors(s model.Schema) {
	s.Embedding("embeddings.word_embeddings")
	s.Optional("token_types.weight", "embeddings.token_type_embeddings.weight", s.Size("token_types.weight", -2, m.segments), s.Width)
	s.Tensor("position_embd.weight", "embeddings.position_embeddings.weight", s.Context, s.Width)
	s.LayerNorm("token_embd_norm", "embeddings.LayerNorm")
	for l := range s.Blocks("encoder.layer") {
		l.QKV("attention.self.query", "attention.self.key", "attention.self.value")
		l.Linear("attn_output", "attention.output.dense", s.Width, l.QueryWidth())
		l.LayerNorm("attn_output_norm", "attention.output.LayerNorm")
		l.Linear("ffn_up", "intermediate.dense", l.FeedForwardWidth(), s.Width)
		l.Linear("ffn_down", "output.dense", s.Width, l.FeedForwardWidth())
		l.LayerNorm("layer_output_norm", "output.LayerNorm")
	}
	if s.Labels > 0 {
		if s.Has("cls.weight") {
			s.Linear("cls", "pooler.dense", s.Width, s.Width)
		}
		s.Linear("cls.output", "classifier", s.Labels, s.Width)
	}
	// The pooler and cls serve the tasks of pre-training, not embeddings.
	s.Skip("embeddings.position_ids", "embeddings.token_type_ids", "pooler.", "cls.")
}

func (bert) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1).Add(b.Lookup("position_embd", step.Positions))
	if b.Has("token_types.weight") {
		x = x.Add(b.Lookup("token_types", step.Segments))
	}
	x = b.LayerNorm("token_embd_norm", x)
	for l := range b.Blocks() {
		q, k, v := l.QKV(x)
		x = l.LayerNorm("attn_output_norm", l.AddAttention(x, q, k, v))
		x = l.LayerNorm("layer_output_norm", x.Add(l.FeedForward(x, graph.Value.GELU)))
	}
	if b.Labels == 0 {
		return model.Outputs{Hidden: x}
	}
	first := model.Pick(x, b.Input(step.Scored))
	if b.Has("cls.weight") {
		first = b.Linear("cls", first).Tanh()
	}
	return model.Outputs{Hidden: x, Logits: b.Linear("cls.output", first)}
}

func convert(c *hf.Config) {
	c.Require("position_embedding_type", "absolute")
	c.Require("is_decoder", false)
	c.Require("hidden_act", "gelu")
	c.Set("attention.layer_norm_epsilon", c.Float("layer_norm_eps"))
	c.Set("attention.causal", false)
	c.Set("pooling_type", hf.PoolMean)
	hf.SetKey(c.Metadata, segmentsKey, c.Size("type_vocab_size", limit.Size))
	c.Expected["token_types.weight"] = true
	if !c.HasHead("ForSequenceClassification") {
		return
	}
	labels := []string{"LABEL_0", "LABEL_1"}
	if names := hf.Get[map[string]string](c.Settings, "id2label"); len(names) > 0 {
		labels = make([]string, len(names))
		for i := range labels {
			labels[i] = names[strconv.Itoa(i)]
		}
	}
	c.Set("pooling_type", hf.PoolRank)
	c.Set("classifier.output_labels", labels)
	c.Expected["cls.weight"], c.Expected["cls.output.weight"] = true, true
}
