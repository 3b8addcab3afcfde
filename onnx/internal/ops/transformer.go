package ops

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
)

const packedAttributes = "num_heads scale unidirectional mask_filter_value do_rotary=0 past_present_share_buffer=0"

// transformerOps are what ONNX Runtime's optimizer, and so Optimum, fuses a transformer into.
var transformerOps = table{
	"com.microsoft.Gelu":      unary(graph.Value.GELU),
	"com.microsoft.BiasGelu":  {"A B -> C", func(c *call) { c.emit(c.x(0).Add(c.x(1)).GELU()) }},
	"com.microsoft.FastGelu":  {"X bias -> Y", func(c *call) { c.emit(plus(c.x(0), c.optional(1)).GELUTanh()) }},
	"com.microsoft.QuickGelu": formula("alpha", func(c *call, x graph.Value) graph.Value { return swish(x, c.float("alpha", 1.702)) }),

	"com.microsoft.SkipLayerNormalization": {"input skip gamma beta bias -> output !mean !inv_std_var input_skip_bias_sum; epsilon", func(c *call) {
		sum := plus(c.x(0), c.optional(4)).Add(c.x(1))
		c.emit(sum.LayerNorm(c.x(2), c.optional(3), c.float("epsilon", 1e-12)), sum, sum, sum)
	}},
	"com.microsoft.SkipSimplifiedLayerNormalization": {"input skip gamma bias -> output !mean !inv_std_var input_skip_bias_sum; epsilon", func(c *call) {
		sum := plus(c.x(0), c.optional(3)).Add(c.x(1))
		c.emit(sum.RMSNorm(c.x(2), c.float("epsilon", 1e-12)), sum, sum, sum)
	}},
	"com.microsoft.EmbedLayerNormalization": {"input_ids segment_ids word_embedding position_embedding segment_embedding gamma beta mask position_ids " +
		"-> output mask_index embedding_sum; epsilon mask_index_type", embedAndNormalize},

	"com.microsoft.RotaryEmbedding": {"input position_ids cos_cache sin_cache -> output; interleaved num_heads rotary_embedding_dim is_packed_batching=0 scale=1", func(c *call) {
		x := byHeads(c.x(0), cmp.Or(c.int("num_heads", 0), c.shape(0).RowLength()/(2*c.shape(2)[1])))
		positions, pairs := c.x(1), cmp.Or(c.int("rotary_embedding_dim", 0)/2, c.shape(2)[1])
		if c.value(1).rank() < 2 {
			positions = positions.Add(c.Graph.Range(x.Size(2))).Unsqueeze(0)
		}
		angles := func(i int) graph.Value { return c.x(i).Gather(0, positions).Slice(2, 0, pairs) }
		c.emitHeads(rotate(x, angles(2), angles(3), c.flag("interleaved")))
	}},

	"com.microsoft.Attention": {"input weights bias mask_index past attention_bias -> output present; qkv_hidden_sizes " + packedAttributes, func(c *call) {
		c.packedAttention(c.value(0).Type, plus(c.product(c.x(0), c.value(1), false), c.optional(2)), 3, 4, c.optional(5))
	}},
	"com.microsoft.QAttention": {"input weight bias input_scale weight_scale mask_index input_zero_point weight_zero_point past -> output present; " + packedAttributes, func(c *call) {
		c.packedAttention(c.value(2).Type, c.byColumns(c.unquantized(0, 3, 6), c.value(1), c.value(4), c.at(7)).Add(c.x(2)), 5, 8, graph.Value{})
	}},
	"com.microsoft.MultiHeadAttention": {"query key value bias key_padding_mask attention_bias past_key past_value !past_sequence_length !cache_indirection " +
		"-> output present_key present_value !qk; num_heads scale unidirectional mask_filter_value", multiHeadAttention},
	"com.microsoft.GroupQueryAttention": {"query key value past_key past_value #seqlens_k #total_sequence_length cos_cache sin_cache !position_ids attention_bias !head_sink " +
		"-> output present_key present_value !output_qk; num_heads kv_num_heads scale softcap local_window_size do_rotary rotary_interleaved smooth_softmax=0|-1 qk_output=0 causal=1", groupQueryAttention},
}

func embedAndNormalize(c *call) {
	batch, tokens := c.shape(0)[0], c.shape(0)[1]
	sum := c.x(2).Gather(0, c.x(0)).Add(c.x(3).Gather(0, cmp.Or(c.optional(8), c.Graph.Range(tokens))))
	if c.has(1) {
		sum = sum.Add(c.x(4).Gather(0, c.x(1)))
	}
	lengths := c.integer(0).Expand(batch)
	if c.has(7) {
		lengths = c.x(7).Equal(c.integer(1)).Sum(1)
	}
	c.emitAs(c.value(2).Type, sum.LayerNorm(c.x(5), c.x(6), c.float("epsilon", 1e-12)))
	c.emitAs(proto.Int32, lengths)
	c.emitAs(c.value(2).Type, sum)
}

// padded applies an optional input that has a length for each sequence or a 1 for each
// key that counts, and the attribute unidirectional.
func (a *attention) padded(mask int) *attention {
	if a.flag("unidirectional") {
		a.hideLater()
	}
	if !a.has(mask) {
		return a
	}
	x, batch, fill := a.x(mask), a.q.Size(0), float64(a.float("mask_filter_value", -10000))
	switch shape := a.shape(mask); {
	case slices.Equal(shape, []int{batch}):
		a.hide(a.keys().Less(perBatch(x)), fill)
	case len(shape) == 2 || len(shape) == 3:
		a.hide(x.Reshape(shape[0], 1, -1, shape.RowLength()).Greater(a.integer(0)), fill)
	default:
		need(false, "a mask of shape %v is not supported", shape)
	}
	return a
}

// packedAttention has the queries, keys and values side by side, and a past of both keys and values.
func (c *call) packedAttention(t proto.Type, qkv graph.Value, mask, past int, bias graph.Value) {
	third, heads := qkv.Size(2)/3, c.int("num_heads", 0)
	parts := qkv.Split(2, c.Ints("qkv_hidden_sizes", third, third, third)...)
	a := &attention{call: c, q: byHeads(parts[0], heads), k: byHeads(parts[1], heads), v: byHeads(parts[2], heads), mask: bias, scale: c.float("scale", 0)}
	if c.has(past) && !c.in[past].IsEmpty() {
		a.k, a.v = entry(c.x(past), 0, 0).Concat(2, a.k), entry(c.x(past), 0, 1).Concat(2, a.v)
	}
	y := a.padded(mask).result()
	if c.emitAs(t, y.Transpose(0, 2, 1, 3).Reshape(y.Size(0), y.Size(2), -1)); c.Outputs > 1 {
		c.emitAs(t, stack(0, []graph.Value{a.k, a.v}))
	}
}

func multiHeadAttention(c *call) {
	need(c.value(0).rank() == 3 && c.has(2), "packed queries, keys and values are not supported")
	var parts [3]graph.Value
	for i := range parts {
		// Keys and values that are split into heads have their bias already.
		if parts[i] = c.x(i); c.has(3) && c.in[i].rank() == 3 {
			start := i * c.shape(0)[2]
			parts[i] = parts[i].Add(c.x(3).Slice(0, start, start+c.shape(i)[2]))
		}
		parts[i] = byHeads(parts[i], c.int("num_heads", 0))
	}
	a := &attention{call: c, q: parts[0], k: c.after(6, parts[1]), v: c.after(7, parts[2]), mask: c.optional(5), scale: c.float("scale", 0)}
	c.emitHeads(a.padded(4).result())
	c.emit(a.k, a.v)
}

func groupQueryAttention(c *call) {
	heads, kvHeads := c.int("num_heads", 0), c.int("kv_num_heads", 0)
	var qkv []graph.Value
	if c.has(1) {
		qkv = []graph.Value{byHeads(c.x(0), heads), byHeads(c.x(1), kvHeads), byHeads(c.x(2), kvHeads)}
	} else {
		qkv = byHeads(c.x(0), heads+2*kvHeads).Split(1, heads, kvHeads, kvHeads)
	}

	// A sequence's new tokens follow its own past, in a cache that may be longer.
	tokens, total, pasts := c.shape(0)[1], only(c.value(6).ints()), c.value(5).ints()
	for b := range pasts {
		if pasts[b] += 1 - tokens; total == tokens {
			pasts[b] = 0
		}
	}
	first := c.of(vector(pasts))
	if c.flag("do_rotary") {
		positions := first.Unsqueeze(1).Add(c.Graph.Range(tokens))
		for i := range 2 {
			qkv[i] = rotate(qkv[i], c.x(7).Gather(0, positions), c.x(8).Gather(0, positions), c.flag("rotary_interleaved"))
		}
	}
	present := func(cache int, fresh graph.Value) graph.Value {
		room := total
		if c.has(cache) {
			room = max(room, c.shape(cache)[2])
		}
		rows := make([]graph.Value, len(pasts))
		for b, past := range pasts {
			if rows[b] = fresh.Slice(0, b, b+1); past > 0 {
				rows[b] = c.x(cache).Slice(0, b, b+1).Slice(2, 0, past).Concat(2, rows[b])
			}
			rows[b] = rows[b].Pad(2, 0, room-past-tokens, 0)
		}
		return concat(0, rows)
	}
	k, v := present(3, qkv[1]), present(4, qkv[2])

	a := &attention{call: c, q: qkv[0], k: k.Slice(2, 0, total), v: v.Slice(2, 0, total), mask: c.optional(10), scale: c.float("scale", 0), softcap: c.float("softcap", 0)}
	if window := c.int("local_window_size", -1); window > 0 || slices.Min(pasts)+tokens < total {
		a.limit(perBatch(first), window-1, 0)
	} else {
		a.hideLater()
	}
	c.emitHeads(a.result())
	c.emit(k, v)
}
