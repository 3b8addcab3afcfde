package arch

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/step"
)

func readGemma4(k *keys, m *Model) {
	k.count("attention.sliding_window", 0, maxContext)
	readGemma(k, m)
	g := &m.gemma
	g.scores.Scale = 1
	g.inputWidth = k.between("embedding_length_per_layer_input", 0, 0, MaxHeadSize)

	// Each of the last layers reads the cache of the latest one of its kind that has any.
	m.remembering -= k.between("attention.shared_kv_layers", 0, 0, m.Layers-1)
	latest := map[int]int{}
	for i, a := range m.attention {
		if i < m.remembering {
			latest[a.window] = i
		}
		owner, ok := latest[a.window]
		if g.owners = append(g.owners, owner); !ok {
			k.fail("attention.shared_kv_layers", "leaves layer %d no cache to read", i)
		}
	}

	suppressed, err := gguf.GetOr[[]int](k.metadata, "tokenizer.ggml.suppress_tokens", nil)
	if k.err = cmp.Or(k.err, err); len(suppressed) > 0 && m.Width > 0 {
		bias := make([]float32, m.Vocabulary)
		for _, token := range suppressed {
			if 0 <= token && token < len(bias) {
				bias[token] = float32(math.Inf(-1))
			}
		}
		g.suppressed = derive.Vector(bias)
	}
}

// gemma4 is gemma3 with larger heads in its global layers. The 26B has experts beside
// each dense network, and the E2B and E4B feed the tokens to every layer.
func gemma4(b *builder) Outputs {
	x := b.embed().Scale(sqrt(b.Width))
	var inputs graph.Value
	if b.gemma.inputWidth > 0 {
		inputs = b.layerInputs(x)
	}
	for l := range b.layers() {
		x = l.joinNormalized(x, l.gemma4Attention(l.rmsNorm("attn_norm", x)))
		// Only the kept tokens go through the layers that have no cache of their own.
		if l.index == l.remembering-1 {
			b.keepOnly(step.Sequences, step.Positions)
		}
		y := l.gatedFeedForward("", l.rmsNorm("ffn_norm", x), graph.Value.GELUTanh)
		if l.has(l.prefix + "ffn_gate_inp.weight") {
			y = l.rmsNorm("post_ffw_norm_1", y).Add(l.rmsNorm("post_ffw_norm_2", l.gemma4Mixture(x)))
		}
		x = x.Add(l.rmsNorm("post_ffw_norm", y))
		if width := b.gemma.inputWidth; width > 0 {
			inputs = l.kept(inputs)
			input := inputs.Slice(1, l.index, l.index+1).Reshape(-1, width)
			x = x.Add(l.rmsNorm("post_norm", l.linear("proj", l.linear("inp_gate", x, width).GELUTanh().Mul(input), b.Width)))
		}
		if name := l.prefix + "layer_output_scale.weight"; l.has(name) {
			x = x.Mul(l.weight(name, 1))
		}
	}
	out := b.predictCapped(x)
	if b.gemma.suppressed != nil {
		out.Logits, out.Masked = out.Logits.Add(b.g.Weight(b.gemma.suppressed)), true
	}
	return out
}

// layerInputs gives [tokens, layers, inputWidth], from the tokens and their embeddings x.
func (b *builder) layerInputs(x graph.Value) graph.Value {
	stem, width := b.stem(), b.gemma.inputWidth
	looked := b.weight("per_layer_token_embd.weight", b.Vocabulary, b.Layers*width).Gather(0, b.Input(step.Tokens)).Scale(sqrt(width))
	projected := stem.linear("per_layer_model_proj", x, b.Layers*width).Scale(1 / sqrt(b.Width))
	projected = stem.rmsNorm("per_layer_proj_norm", projected.Reshape(-1, b.Layers, width))
	return projected.Add(looked.Reshape(-1, b.Layers, width)).Scale(1 / sqrt(2))
}

func (l layer) gemma4Attention(x graph.Value) graph.Value {
	q := l.byHead(l.linear("attn_q", x, l.heads*l.headSize))
	if owner := l.gemma.owners[l.index]; owner != l.index {
		for _, name := range []string{"attn_k", "attn_k_norm", "attn_v"} { // which some files keep
			l.used[l.prefix+name+".weight"], l.used[l.prefix+name+".scale"] = true, true
		}
		q = l.rotate(l.rmsNorm("attn_q_norm", q))
		l.Enter(Site{Layer: owner})
		defer l.Enter(Site{Layer: l.index})
		return l.layer(owner).recall(q, l.gemma.scores)
	}
	// Without a matrix of their own, the values start out as the keys.
	k := l.byHead(l.linear("attn_k", x, l.kvHeads*l.headSize))
	v := k
	if l.has(l.prefix + "attn_v.weight") {
		v = l.byHead(l.linear("attn_v", x, l.kvHeads*l.headSize))
	}
	v = v.RMSNorm(l.g.Weight(derive.Vector(slices.Repeat([]float32{1}, l.headSize))), l.epsilon)
	q, k = l.normalizeAndRotate(q, k)
	return l.mix(q, k, v, l.gemma.scores)
}

// gemma4Mixture has one norm for its router and another for its experts.
func (l layer) gemma4Mixture(x graph.Value) graph.Value {
	if l.Experts == 0 {
		return l.fail("gemma4.expert_count is missing, but layer %d has a router", l.index)
	}
	routed := x.RMSNorm(l.weight(l.prefix+"ffn_gate_inp.scale", l.Width).Scale(1/sqrt(l.Width)), l.epsilon)
	scores := routed.Linear(l.weight(l.prefix+"ffn_gate_inp.weight", l.Experts, l.Width))
	return l.experts(l.rmsNorm("pre_ffw_norm_2", x), scores, graph.GateGELUTanh)
}
