// Package nomicbert covers Nomic Embed 1 and 1.5: BERT with RoPE and a gated network.
package nomicbert

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/bert"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

var Family = model.Family{
	Architectures: []string{"nomic-bert"},
	Encoder:       true,
	RoPE:          model.Halves,
	LayerNorm:     true,
	Read:          func(k *model.Keys) model.Definition { return nomic{bert.Read(k)} },
	Formats: []hf.Format{{
		ModelType: "nomic_bert", Architecture: "nomic-bert", Prefix: "nomic_bert.", Convert: convert,
		Defaults: map[string]any{
			"num_hidden_layers": 12, "max_position_embeddings": 2048, "hidden_size": 768, "num_attention_heads": 12,
			"vocab_size": 30528, "layer_norm_eps": 1e-12, "type_vocab_size": 2, "rope_theta": 1000,
		},
		// Nomic's own code names its settings as GPT-2 does. Its n_positions is what scaling could reach.
		Aliases: map[string]string{
			"n_layer": "num_hidden_layers", "n_embd": "hidden_size", "n_inner": "intermediate_size", "n_head": "num_attention_heads",
			"max_trained_positions": "max_position_embeddings", "layer_norm_epsilon": "layer_norm_eps",
			"rotary_emb_base": "rope_theta", "rotary_emb_fraction": "partial_rotary_factor",
		},
	}},
	Tiny: []model.Example{{Name: "nomic-bert", Sizes: model.Sizes{HeadSize: 64}, With: "token_types.weight"}},
}

type nomic struct{ bert.Segments }

func (m nomic) Tensors(s model.Schema) {
	m.Embeddings(s, "emb_ln")
	for l := range s.Blocks("encoder.layers") {
		l.JointQKV("attn.Wqkv")
		l.Linear("attn_output", "attn.out_proj", s.Width, l.QueryWidth())
		l.LayerNorm("attn_output_norm", "norm1")
		l.Linear("ffn_gate", "mlp.fc12", l.FeedForwardWidth(), s.Width)
		l.Linear("ffn_up", "mlp.fc11", l.FeedForwardWidth(), s.Width)
		l.Linear("ffn_down", "mlp.fc2", s.Width, l.FeedForwardWidth())
		l.LayerNorm("layer_output_norm", "norm2")
	}
	s.Head("classifier")
	s.Skip("pooler.", "cls.")
}

func (nomic) Forward(b model.Builder) model.Outputs {
	x := bert.AddSegments(b, b.Embed(1))
	for l := range b.Blocks() {
		q, k, v := l.QKV(x)
		x = l.LayerNorm("attn_output_norm", l.AddAttention(x, l.Rotate(q), l.Rotate(k), v))
		x = l.LayerNorm("layer_output_norm", x.Add(l.GatedFeedForward("", x, graph.Value.SiLU)))
	}
	return b.Conclude(x, nil)
}

func convert(c *hf.Config) {
	if c.HasHead(hf.ForTexts) {
		c.Fail("a classifier of texts is not supported for nomic_bert")
	}
	c.RequireSiLU()
	c.Require("activation_function", "swiglu")
	for _, key := range []string{"causal", "prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"} {
		c.Require(key, false)
	}
	c.Require("moe_every_n_layers", 0.0)
	c.Require("rotary_emb_scale_base", 0.0)
	c.Set("attention.layer_norm_epsilon", c.Float("layer_norm_eps"))
	c.Encoder()
	c.PlainRoPE()
	bert.ConvertSegments(c)
}
