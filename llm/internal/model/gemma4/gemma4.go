// Package gemma4 covers Gemma 4, which is gemma3 with larger heads in its global layers.
// The 26B has experts beside each dense network. The E2B and E4B feed the tokens to
// every layer, and their last layers have no KV cache of their own.
package gemma4

import (
	"math"
	"slices"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/gemma3"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

var Family = model.Family{
	Architectures: []string{"gemma4"},
	RoPE:          model.Halves,
	Read:          read,
	Formats:       formats,
	Tiny: []model.Example{
		{
			Name: "gemma4", Sizes: model.Sizes{Layers: 4, HeadSize: 256}, With: "attn_v.weight layer_output_scale.weight rope_freqs.weight",
			SizedKeys: func(s model.Sizes) map[string]any { return tinyKeys(s, s.KVHeads, 2, s.HeadSize) },
		},
		{
			Name: "gemma4moe", Sizes: model.Sizes{HeadSize: 256, FeedForward: 256, Experts: 4},
			With:      "blk.0.attn_v.weight layer_output_scale.weight rope_freqs.weight ffn_gate_inp.weight ffn_gate_up_exps.weight ffn_down_exps.scale",
			SizedKeys: func(s model.Sizes) map[string]any { return tinyKeys(s, 1, 0, 0) },
		},
	},
}

// tinyKeys makes every other layer global.
func tinyKeys(s model.Sizes, globalKVHeads, shared, inputWidth int) map[string]any {
	return map[string]any{
		"attention.sliding_window": model.TinyWindow, "attention.sliding_window_pattern": slices.Repeat([]bool{true, false}, s.Layers/2),
		"attention.head_count_kv": slices.Repeat([]int32{int32(s.KVHeads), int32(globalKVHeads)}, s.Layers/2),
		"attention.key_length":    2 * s.HeadSize, "attention.value_length": 2 * s.HeadSize, "rope.dimension_count": 2 * s.HeadSize,
		"attention.key_length_swa": s.HeadSize, "attention.value_length_swa": s.HeadSize, "rope.dimension_count_swa": s.HeadSize,
		"attention.shared_kv_layers": shared, "embedding_length_per_layer_input": inputWidth, "final_logit_softcapping": 30.0,
	}
}

type gemma4 struct {
	gemma3.Gemma
	owners     []int         // for each layer, the one whose KV cache it reads
	inputWidth int           // of the input that each layer gets from the tokens, or 0
	suppressed tensor.Source // a bias that rules tokens out, or nil
}

func read(k *model.Keys) model.Definition {
	k.Count("attention.sliding_window", 0, limit.Window)
	g := gemma4{Gemma: gemma3.Read(k), inputWidth: k.Between("embedding_length_per_layer_input", 0, 0, limit.HeadSize)}
	g.Scores.Scale = 1

	// Each of the last layers reads the cache of the latest one of its kind that has any.
	k.Stateful -= k.Between("attention.shared_kv_layers", 0, 0, k.Layers-1)
	latest := map[int]int{}
	for i, a := range k.Attentions {
		if i < k.Stateful {
			latest[a.SlidingWindow] = i
		}
		owner, ok := latest[a.SlidingWindow]
		if g.owners = append(g.owners, owner); !ok {
			k.Fail("attention.shared_kv_layers", "leaves layer %d no cache to read", i)
		}
	}

	suppressed, err := gguf.GetOr[[]int](k.Metadata, "tokenizer.ggml.suppress_tokens", nil)
	if k.Check(err); len(suppressed) > 0 {
		bias := make([]float32, k.Vocabulary)
		for _, token := range suppressed {
			if 0 <= token && token < len(bias) {
				bias[token] = float32(math.Inf(-1))
			}
		}
		g.suppressed = derive.Vector(bias)
	}
	return g
}

func (g gemma4) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	if g.inputWidth > 0 {
		s.Tensor("per_layer_token_embd.weight", "embed_tokens_per_layer.weight", s.Vocabulary, s.Layers*g.inputWidth)
		s.Linear("per_layer_model_proj", "per_layer_model_projection", s.Layers*g.inputWidth, s.Width)
		s.RMSNorm("per_layer_proj_norm", "per_layer_projection_norm", g.inputWidth)
	}
	for l := range s.Blocks("layers") {
		gemma3.Norms(l)
		attentionTensors(l)
		l.GatedFeedForward("", "mlp", 0)
		if s.Experts > 0 && l.Has("ffn_gate_inp.weight") {
			l.Tensor("ffn_gate_inp.weight", "router.proj.weight", s.Experts, s.Width)
			l.Tensor("ffn_gate_inp.scale", "router.scale", s.Width).Random(math.Sqrt(float64(s.Width)), 1)
			l.Optional("ffn_down_exps.scale", "router.per_expert_scale", s.Experts).Random(1, 0.2)
			l.RoutedExperts("experts")
			l.RMSNorm("post_ffw_norm_1", "post_feedforward_layernorm_1", s.Width)
			l.RMSNorm("pre_ffw_norm_2", "pre_feedforward_layernorm_2", s.Width)
			l.RMSNorm("post_ffw_norm_2", "post_feedforward_layernorm_2", s.Width)
		}
		if g.inputWidth > 0 {
			l.Linear("inp_gate", "per_layer_input_gate", g.inputWidth, s.Width)
			l.Linear("proj", "per_layer_projection", s.Width, g.inputWidth)
			l.RMSNorm("post_norm", "post_per_layer_input_norm", s.Width)
		}
		l.Optional("layer_output_scale.weight", "layer_scalar", 1).Random(0.8, 0.1)
	}
	s.RMSNorm("output_norm", "norm", s.Width)
	s.Output()
}

func attentionTensors(l model.Schema) {
	scale := 1 / math.Sqrt(float64(l.HeadSize)) // the scores have no other
	l.Linear("attn_q", "self_attn.q_proj", l.QueryWidth(), l.Width)
	l.RMSNorm("attn_q_norm", "self_attn.q_norm", l.HeadSize).Random(scale, scale/10)
	l.Linear("attn_output", "self_attn.o_proj", l.Width, l.QueryWidth())
	if l.Index >= l.Stateful { // its keys and values may be saved, but are never used
		l.Ignore("attn_k.weight", "attn_k.scale", "attn_k_norm.weight", "attn_v.weight", "attn_v.scale")
		l.Skip("self_attn.k_proj.", "self_attn.k_norm.", "self_attn.v_proj.")
		return
	}
	l.Linear("attn_k", "self_attn.k_proj", l.KeyWidth(), l.Width)
	l.RMSNorm("attn_k_norm", "self_attn.k_norm", l.HeadSize)
	if l.Has("attn_v.weight") {
		l.Linear("attn_v", "self_attn.v_proj", l.KeyWidth(), l.Width)
	}
}

func (g gemma4) Forward(b model.Builder) model.Outputs {
	x := b.Embed(gemma3.Sqrt(b.Width))
	var inputs graph.Value
	if g.inputWidth > 0 {
		inputs = g.layerInputs(b, x)
	}
	for l := range b.Blocks() {
		x = gemma3.AddOutput(l, x, g.attention(l, l.RMSNorm("attn_norm", x)))
		y := l.GatedFeedForward("", l.RMSNorm("ffn_norm", x), graph.Value.GELUTanh)
		if l.Has("ffn_gate_inp.weight") {
			y = l.RMSNorm("post_ffw_norm_1", y).Add(l.RMSNorm("post_ffw_norm_2", mixture(l, x)))
		}
		x = x.Add(l.RMSNorm("post_ffw_norm", y))
		if g.inputWidth > 0 {
			inputs = l.Keep(inputs)
			input := inputs.Slice(1, l.Index, l.Index+1).Reshape(-1, g.inputWidth)
			x = x.Add(l.RMSNorm("post_norm", l.Linear("proj", l.Linear("inp_gate", x).GELUTanh().Mul(input))))
		}
		if l.Has("layer_output_scale.weight") {
			x = x.Mul(l.Weight("layer_output_scale.weight"))
		}
	}
	out := g.Predict(b, x)
	if g.suppressed != nil {
		out.Logits, out.Masked = out.Logits.Add(b.Graph.Weight(g.suppressed)), true
	}
	return out
}

// layerInputs gives [tokens, layers, inputWidth], from the tokens and their embeddings x.
func (g gemma4) layerInputs(b model.Builder, x graph.Value) graph.Value {
	own := b.Lookup("per_layer_token_embd", step.Tokens).Scale(gemma3.Sqrt(g.inputWidth))
	projected := b.Linear("per_layer_model_proj", x).Scale(1 / gemma3.Sqrt(b.Width))
	projected = b.RMSNorm("per_layer_proj_norm", projected.Reshape(-1, b.Layers, g.inputWidth))
	return projected.Add(own.Reshape(-1, b.Layers, g.inputWidth)).Scale(1 / gemma3.Sqrt(2))
}

func (g gemma4) attention(l model.Builder, x graph.Value) graph.Value {
	q := l.SplitHeads(l.Linear("attn_q", x))
	if owner := g.owners[l.Index]; owner != l.Index {
		q = l.Rotate(l.RMSNorm("attn_q_norm", q))
		l.Enter(model.Site{Layer: owner})
		defer l.Enter(model.Site{Layer: l.Index})
		return l.Block(owner).AttendCached(q, g.Scores)
	}
	// Without a matrix of their own, the values start out as the keys.
	k := l.SplitHeads(l.Linear("attn_k", x))
	v := k
	if l.Has("attn_v.weight") {
		v = l.SplitHeads(l.Linear("attn_v", x))
	}
	v = v.RMSNorm(l.Graph.Weight(derive.Vector(slices.Repeat([]float32{1}, l.HeadSize))), l.Epsilon)
	q, k = l.NormalizeAndRotate(q, k)
	return l.Attend(q, k, v, g.Scores)
}

// mixture has one norm for its router and another for its experts.
func mixture(l model.Builder, x graph.Value) graph.Value {
	routed := x.RMSNorm(l.Weight("ffn_gate_inp.scale").Scale(1/gemma3.Sqrt(l.Width)), l.Epsilon)
	return l.RoutedExperts(l.RMSNorm("pre_ffw_norm_2", x), routed.Linear(l.Weight("ffn_gate_inp.weight")), graph.GateGELUTanh)
}
