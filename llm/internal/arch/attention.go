package arch

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

// attention is the shape of one layer's attention.
type attention struct {
	heads, kvHeads, headSize int
	window                   int // or 0 for the whole context
	rope                     *rope
}

// readAttention gives every layer global attention, which a family may then alter.
func readAttention(k *keys, m *Model) {
	heads := k.counts(m, "attention.head_count", nil, m.Width)
	kvHeads := k.counts(m, "attention.head_count_kv", heads, m.Width)
	a := attention{headSize: k.count("attention.key_length", m.Width/heads[0], MaxHeadSize)}
	if m.family.pairing != unturned {
		a.rope = readRope(k, m, a.headSize, k.positive("rope.freq_base", defaultBase), wholePairs)
	}
	for i := range m.Layers {
		if a.heads, a.kvHeads = heads[i], kvHeads[i]; a.heads%a.kvHeads != 0 {
			k.fail("attention.head_count_kv", "does not divide the %d heads", a.heads)
		}
		m.attention = append(m.attention, a)
	}
}

// readWindow gives the file's sliding window, if it has one, to the layers that
// slide, and returns them. See keys.pattern for the period.
func readWindow(k *keys, m *Model, period int) (sliding []*attention) {
	window := k.between("attention.sliding_window", 0, 0, maxContext)
	for i, slides := range k.pattern(m, "attention.sliding_window_pattern", period) {
		if slides && window > 0 {
			m.Window, m.attention[i].window = window, window
			sliding = append(sliding, &m.attention[i])
		}
	}
	return sliding
}

// readOneWindow is for families whose layers all slide or none does. Their files
// often name a window that is no shorter than the context.
func readOneWindow(k *keys, m *Model) {
	if read(k, "attention.sliding_window", 0) < m.Context {
		readWindow(k, m, 0)
	}
}

// project gives the queries, keys and values of x, as [tokens, heads, headSize].
func (l layer) project(x graph.Value) (q, k, v graph.Value) {
	queries, keys := l.heads*l.headSize, l.kvHeads*l.headSize
	part := func(name string, first, count int) graph.Value {
		if l.has(l.prefix + "attn_qkv.weight") {
			return l.partOfLinear("attn_qkv", x, queries+2*keys, span(0, first, count))
		}
		return l.linear(name, x, count)
	}
	return l.byHead(part("attn_q", 0, queries)), l.byHead(part("attn_k", queries, keys)), l.byHead(part("attn_v", queries+keys, keys))
}

func (l layer) byHead(x graph.Value) graph.Value {
	return x.Reshape(-1, x.Size(-1)/l.headSize, l.headSize)
}

// mix remembers the keys and values, and attends. It gives [tokens, heads × headSize].
func (l layer) mix(q, k, v graph.Value, options graph.PagedOptions) graph.Value {
	if l.Encoder {
		return q.Attention(k, v, &graph.AttentionOptions{Ends: l.Input(step.Ends)}).Reshape(-1, l.heads*l.headSize)
	}
	cache, batch := l.cache()
	cache.WriteCache(k, v, batch)
	return l.recall(q, options)
}

// recall attends to what the layer's cache already holds.
func (l layer) recall(q graph.Value, options graph.PagedOptions) graph.Value {
	cache, batch := l.cache()
	options.Window = l.window
	return q.PagedAttention(cache, batch, &options).Reshape(-1, q.Size(1)*q.Size(2))
}

// attend adds plain attention's output to the residual x.
func (l layer) attend(x, q, k, v graph.Value) graph.Value {
	return l.join(x, "attn_output", l.mix(q, k, v, graph.PagedOptions{}))
}

// join adds what a layer has mixed, through its output matrix, to the residual x.
func (l layer) join(x graph.Value, name string, mixed graph.Value) graph.Value {
	x, mixed = l.kept(x), l.kept(mixed)
	return x.Add(l.linear(name, mixed, l.Width))
}
