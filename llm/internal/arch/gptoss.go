package arch

import "github.com/heddle/heddle/graph"

func readGPTOSS(k *keys, m *Model) {
	k.count("expert_count", 0, MaxExperts)
	k.count("attention.sliding_window", 0, maxContext)
	// Its YaRN was trained with an exact ramp, which no key records.
	size, base := m.attention[0].headSize, k.positive("rope.freq_base", defaultBase)
	global, local := readRope(k, m, size, base, anywhere), readRope(k, m, size, k.positive("rope.freq_base_swa", base), anywhere)
	for i := range m.attention {
		m.attention[i].rope = global
	}
	for _, a := range readWindow(k, m, 2) {
		a.rope = local
	}
}

// gptOSS has a sliding window in every other layer, and a sink that lets each
// head attend to nothing.
func gptOSS(b *builder) Outputs {
	x := b.embed()
	for l := range b.layers() {
		q, k, v := l.project(l.rmsNorm("attn_norm", x))
		sinks := l.weight(l.prefix+"attn_sinks.weight", l.heads)
		x = l.join(x, "attn_output", l.mix(l.rotate(q), l.rotate(k), v, graph.PagedOptions{Sinks: sinks}))
		x = x.Add(l.mixture(l.rmsNorm("post_attention_norm", x), graph.GateClamped))
	}
	return b.predict(b.stem().rmsNorm("output_norm", x))
}
