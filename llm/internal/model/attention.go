package model

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

// Attention is the shape of one layer's attention.
type Attention struct {
	Heads, KVHeads, HeadSize int
	SlidingWindow            int // or 0 for the whole context
	RoPE                     *RoPE
}

// QueryWidth and KeyWidth return the elements of all heads. Values are as wide as keys.
func (a Attention) QueryWidth() int { return a.Heads * a.HeadSize }
func (a Attention) KeyWidth() int   { return a.KVHeads * a.HeadSize }

// readAttention gives every layer global attention, which a family may then alter.
func (k *Keys) readAttention() {
	heads := k.counts("attention.head_count", nil, 1, k.Width)
	kvHeads := k.counts("attention.head_count_kv", heads, 0, k.Width) // a recurrent layer may have none
	a := Attention{HeadSize: k.Count("attention.key_length", k.Width/heads[0], limit.HeadSize)}
	if k.style != NoRoPE {
		a.RoPE = k.RoPE(a.HeadSize, k.Positive("rope.freq_base", DefaultBase), false)
	}
	for i := range k.Layers {
		if a.Heads, a.KVHeads = heads[i], kvHeads[i]; a.Heads%max(a.KVHeads, 1) != 0 {
			k.Fail("attention.head_count_kv", "does not divide the %d heads", a.Heads)
		}
		k.Attentions = append(k.Attentions, a)
	}
}

// ReadWindow gives the file's sliding window, if it has one, to the layers that
// slide, and returns them. See [Keys.Pattern] for the period.
func (k *Keys) ReadWindow(period int) (sliding []*Attention) {
	window := k.Between("attention.sliding_window", 0, 0, limit.Window)
	for i, slides := range k.Pattern("attention.sliding_window_pattern", period) {
		if slides && window > 0 {
			k.Window, k.Attentions[i].SlidingWindow = window, window
			sliding = append(sliding, &k.Attentions[i])
		}
	}
	return sliding
}

// ReadUniformWindow is for families whose layers all slide or none does. Their files
// often name a window that is no shorter than the context.
func (k *Keys) ReadUniformWindow() {
	if Get(k, "attention.sliding_window", 0) < k.Context {
		k.ReadWindow(0)
	}
}

// SelfAttention declares the four projections, under their usual names in a checkpoint.
// The transforms reorder the queries and the keys.
func (s Schema) SelfAttention(rotated ...hf.Transform) {
	s.QKV("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", rotated...)
	s.Linear("attn_output", "self_attn.o_proj", s.Width, s.QueryWidth())
}

// QKV declares what [Builder.QKV] uses, for a checkpoint with three projections. A file may join them.
func (s Schema) QKV(q, k, v string, rotated ...hf.Transform) {
	if s.Has("attn_qkv.weight") {
		s.JointQKV("")
		return
	}
	s.Linear("attn_q", q, s.QueryWidth(), s.Width, rotated...)
	s.Linear("attn_k", k, s.KeyWidth(), s.Width, rotated...)
	s.Linear("attn_v", v, s.KeyWidth(), s.Width)
}

// JointQKV is like QKV for a checkpoint with one matrix, which goes through the transforms.
func (s Schema) JointQKV(from string, transforms ...hf.Transform) {
	if s.Has("attn_q.weight") && !s.Has("attn_qkv.weight") {
		s.QKV("", "", "")
		return
	}
	s.Linear("attn_qkv", from, s.QueryWidth()+2*s.KeyWidth(), s.Width).Via(transforms...)
}

// QKNorms declares what [Builder.NormalizeAndRotate] uses.
func (s Schema) QKNorms(transforms ...hf.Transform) {
	s.RMSNorm("attn_q_norm", "self_attn.q_norm", s.HeadSize, transforms...)
	s.RMSNorm("attn_k_norm", "self_attn.k_norm", s.HeadSize, transforms...)
}

// QKV gives the queries, keys and values of x, as [tokens, heads, HeadSize].
func (b Builder) QKV(x graph.Value) (q, k, v graph.Value) {
	queries, keys := b.QueryWidth(), b.KeyWidth()
	project := func(name string, first, count int) graph.Value {
		if b.Has("attn_qkv.weight") {
			return b.SplitHeads(b.PartOfLinear("attn_qkv", x, Span(0, first, count)))
		}
		return b.SplitHeads(b.Linear(name, x))
	}
	return project("attn_q", 0, queries), project("attn_k", queries, keys), project("attn_v", queries+keys, keys)
}

// SplitHeads reshapes [tokens, heads × HeadSize] to [tokens, heads, HeadSize].
func (b Builder) SplitHeads(x graph.Value) graph.Value {
	return x.Reshape(-1, x.Size(-1)/b.HeadSize, b.HeadSize)
}

func (b Builder) NormalizeAndRotate(q, k graph.Value) (graph.Value, graph.Value) {
	return b.Rotate(b.RMSNorm("attn_q_norm", q)), b.Rotate(b.RMSNorm("attn_k_norm", k))
}

// Attend writes the keys and values to a decoder's KV cache, and attends. It gives
// [tokens, heads × HeadSize].
func (b Builder) Attend(q, k, v graph.Value, options graph.PagedOptions) graph.Value {
	if b.Encoder {
		return b.attendWhole(q, k, v, options.Scale)
	}
	cache, batch := b.cache()
	cache.WriteCache(k, v, batch)
	return b.AttendCached(q, options)
}

// AttendCached attends to what the layer's KV cache already holds.
func (b Builder) AttendCached(q graph.Value, options graph.PagedOptions) graph.Value {
	cache, batch := b.cache()
	options.Window, options.Ahead = b.SlidingWindow, b.seenAhead()
	return q.PagedAttention(cache, batch, &options).Reshape(-1, q.Size(1)*q.Size(2))
}

// AddAttention adds the output of plain attention to the residual x.
func (b Builder) AddAttention(x, q, k, v graph.Value) graph.Value {
	return b.AddOutput(x, "attn_output", b.Attend(q, k, v, graph.PagedOptions{}))
}

// AddOutput adds y, through the layer's output matrix, to the residual x.
func (b Builder) AddOutput(x graph.Value, name string, y graph.Value) graph.Value {
	x, y = b.Keep(x), b.Keep(y)
	return x.Add(b.Linear(name, y))
}
