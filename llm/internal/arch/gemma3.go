package arch

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// gemma holds the settings of Gemma 3 and 4.
type gemma struct {
	scores   graph.PagedOptions
	logitCap float32

	// Only Gemma 4 has these.
	owners     []int         // for each layer, the one whose cache it reads
	inputWidth int           // of the input that each layer gets from the tokens, or 0
	suppressed tensor.Source // a bias that rules tokens out, or nil
}

// readGemma leaves the sliding layers unscaled, with a base of their own: they
// never see farther than they did in training.
func readGemma(k *keys, m *Model) {
	size := k.count("attention.key_length_swa", m.attention[0].headSize, MaxHeadSize)
	turning := k.between("rope.dimension_count_swa", min(size, read(k, "rope.dimension_count", size)), 2, size)
	local := plainRope(turning/2, k.positive("rope.freq_base_swa", defaultBase))
	for _, a := range readWindow(k, m, 6) {
		a.headSize, a.rope = size, local
	}
	m.gemma.logitCap = k.optional("final_logit_softcapping")
}

func readGemma3(k *keys, m *Model) {
	readGemma(k, m)
	// No key records that the 27B scales its scores otherwise.
	const layersOf27B = 62
	if m.Layers == layersOf27B {
		m.gemma.scores.Scale = 1 / sqrt(m.Width/m.attention[0].heads)
	}
}

func sqrt(n int) float32 { return float32(math.Sqrt(float64(n))) }

// gemma3 normalizes what leaves each half of a layer, as well as what enters it.
func gemma3(b *builder) Outputs {
	x := b.embed().Scale(sqrt(b.Width))
	for l := range b.layers() {
		q, k, v := l.project(l.rmsNorm("attn_norm", x))
		q, k = l.normalizeAndRotate(q, k)
		x = l.joinNormalized(x, l.mix(q, k, v, b.gemma.scores))
		x = x.Add(l.rmsNorm("post_ffw_norm", l.gatedFeedForward("", l.rmsNorm("ffn_norm", x), graph.Value.GELUTanh)))
	}
	return b.predictCapped(x)
}

func (l layer) joinNormalized(x, mixed graph.Value) graph.Value {
	x, mixed = l.kept(x), l.kept(mixed)
	return x.Add(l.rmsNorm("post_attention_norm", l.linear("attn_output", mixed, l.Width)))
}

func (b *builder) predictCapped(x graph.Value) Outputs {
	out := b.predict(b.stem().rmsNorm("output_norm", x))
	if limit := b.gemma.logitCap; limit > 0 {
		out.Logits = out.Logits.Scale(1 / limit).Tanh().Scale(limit)
	}
	return out
}
