package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
)

var attentionOps = table{
	"Attention": {"Q K V attn_mask past_key past_value nonpad_kv_seqlen -> Y present_key present_value qk_matmul_output; " +
		"is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision left_window_size right_window_size", standardAttention},
	"RotaryEmbedding": {"X cos_cache sin_cache position_ids -> Y; interleaved num_heads rotary_embedding_dim", func(c *call) {
		cos, sin := c.x(1), c.x(2)
		if c.has(3) {
			cos, sin = cos.Gather(0, c.x(3)), sin.Gather(0, c.x(3))
		}
		c.emitHeads(rotate(byHeads(c.x(0), c.int("num_heads", 0)), cos, sin, c.flag("interleaved")))
	}},
}

// An attention's operands are [batch, heads, tokens, size], as ONNX has them.
type attention struct {
	*call
	q, k, v        graph.Value
	mask           graph.Value // optional; added to the scores
	scale, softcap float32
	causal         bool // a query sees the keys up to its own index, and there are as many
}

// byHeads splits rows [batch, tokens, heads × size], and passes what is split already.
func byHeads(x graph.Value, heads int) graph.Value {
	if len(x.Shape()) == 4 {
		return x
	}
	need(heads > 0, "the number of heads is missing")
	return x.Reshape(x.Size(0), x.Size(1), heads, -1).Transpose(0, 2, 1, 3)
}

// emitHeads undoes byHeads, if the first input needed it.
func (c *call) emitHeads(y graph.Value) {
	if c.value(0).rank() != 4 {
		y = y.Transpose(0, 2, 1, 3).Reshape(y.Size(0), y.Size(2), -1)
	}
	c.emit(y)
}

// after puts keys or values after the past ones that an input may hold.
func (c *call) after(past int, x graph.Value) graph.Value {
	if !c.has(past) || c.in[past].IsEmpty() {
		return x
	}
	return c.x(past).Concat(2, x)
}

var hidden = math.Inf(-1)

// hide adds fill to the scores where visible is 0.
func (a *attention) hide(visible graph.Value, fill float64) {
	a.mask = plus(a.mask, visible.Where(a.scalar(0), a.scalar(fill)))
}

// limit lets a query see from left keys before its own to right keys after it, where
// those are not negative. The first query's own key is at first.
func (a *attention) limit(first graph.Value, left, right int) {
	ahead := a.keys().Sub(a.Graph.Range(a.q.Size(2)).Unsqueeze(1).Add(first))
	if left >= 0 {
		a.hide(ahead.GreaterEqual(a.integer(-left)), hidden)
	}
	if right >= 0 {
		a.hide(ahead.LessEqual(a.integer(right)), hidden)
	}
}

// hideLater is limit for the usual causal attention, whose last query has the last key.
func (a *attention) hideLater() {
	if past := a.k.Size(2) - a.q.Size(2); past == 0 {
		a.causal = true
	} else if a.q.Size(2) > 1 {
		a.limit(a.integer(past), -1, 0)
	}
}

func (a *attention) keys() graph.Value { return a.Graph.Range(a.k.Size(2)) }

// perBatch reshapes a vector to broadcast against the scores.
func perBatch(x graph.Value) graph.Value { return x.Reshape(-1, 1, 1, 1) }

func (a *attention) result() graph.Value {
	if a.softcap > 0 {
		return a.steps()[3].MatMul(a.forEachHead(a.v))
	}
	// The fused op has one size for all three, and zeros change no product.
	size := max(a.q.Size(3), a.v.Size(3))
	byTokens := func(x graph.Value) graph.Value {
		if x = x.Transpose(0, 2, 1, 3); x.Size(3) < size {
			return x.Pad(3, 0, size-x.Size(3), 0)
		}
		return x
	}
	y := byTokens(a.q).Attention(byTokens(a.k), byTokens(a.v), &graph.AttentionOptions{Scale: a.factor(), Mask: a.mask, Causal: a.causal})
	if a.v.Size(3) < size {
		y = y.Slice(3, 0, a.v.Size(3))
	}
	return y.Transpose(0, 2, 1, 3)
}

func (a *attention) factor() float32 {
	return cmp.Or(a.scale, float32(1/math.Sqrt(float64(a.q.Size(3)))))
}

func (a *attention) forEachHead(x graph.Value) graph.Value {
	return repeatEach(x, 1, a.q.Size(1)/x.Size(1))
}

// steps returns the scores as they are scaled, capped, masked and made probabilities.
func (a attention) steps() [4]graph.Value {
	if a.causal {
		a.limit(a.integer(0), -1, 0)
	}
	scaled := a.q.MatMul(a.forEachHead(a.k).Transpose()).Scale(a.factor())
	capped := scaled
	if a.softcap > 0 {
		capped = scaled.Scale(1 / a.softcap).Tanh().Scale(a.softcap)
	}
	masked := plus(capped, a.mask)
	blind := masked.Max(-1).Unsqueeze(-1).Equal(a.scalar(hidden))
	return [4]graph.Value{scaled, capped, masked, blind.Where(a.scalar(0), masked.Softmax())}
}

func standardAttention(c *call) {
	kvHeads := c.int("kv_num_heads", 0)
	k := byHeads(c.x(1), kvHeads)
	a := &attention{
		call: c, q: byHeads(c.x(0), c.int("q_num_heads", 0)), k: c.after(4, k), v: c.after(5, byHeads(c.x(2), kvHeads)),
		scale: c.float("scale", 0), softcap: c.float("softcap", 0),
	}
	if c.has(3) {
		if a.mask = c.x(3); c.in[3].Type == proto.Bool {
			a.mask = a.mask.Where(c.scalar(0), c.scalar(hidden))
		}
		if missing := a.k.Size(2) - a.mask.Size(-1); missing > 0 {
			a.mask = a.mask.Pad(-1, 0, missing, float32(hidden))
		}
	}
	first, right := c.integer(a.k.Size(2)-k.Size(2)), c.int("right_window_size", -1)
	if c.has(6) {
		first = perBatch(c.x(6)).Sub(c.integer(a.q.Size(2)))
		a.hide(a.keys().Less(perBatch(c.x(6))), hidden)
	}
	if c.flag("is_causal") && !c.has(6) && a.q.Size(2) == k.Size(2) {
		a.hideLater()
	} else if c.flag("is_causal") {
		right = 0
	}
	a.limit(first, c.int("left_window_size", -1), right)
	c.emitHeads(a.result())
	if c.emit(a.k, a.v); c.Outputs > 3 {
		c.emit(a.steps()[c.int("qk_matmul_output_mode", 0)])
	}
}

// rotate turns pairs of elements in x [batch, heads, tokens, size] by the angles of cos and sin [batch, tokens, pairs].
func rotate(x, cos, sin graph.Value, interleaved bool) graph.Value {
	pairs, shape := cos.Size(-1), x.Shape()
	cos, sin = cos.Unsqueeze(1), sin.Unsqueeze(1)
	a, b, axis := x.Slice(3, 0, pairs), x.Slice(3, pairs, 2*pairs), 3
	if interleaved {
		a, b, axis = x.SliceStep(3, 0, 2*pairs, 2), x.SliceStep(3, 1, 2*pairs, 2), 4
	}
	y := stack(axis, []graph.Value{a.Mul(cos).Sub(b.Mul(sin)), a.Mul(sin).Add(b.Mul(cos))}).Reshape(withAxis(shape, 3, 2*pairs)...)
	if 2*pairs < shape[3] {
		y = y.Concat(3, x.Slice(3, 2*pairs, shape[3]))
	}
	return y
}

// decomposedAttention matches Softmax(Q Kᵀ × scale + mask) V, of which c is the last product.
func (c *call) decomposedAttention() bool {
	weights, v := c.value(0), c.value(1)
	// PyTorch gives zeros for a query that sees nothing, as the fused op does.
	if in := weights.inputsOf("Where"); in != nil && in[1].number() == 0 && slices.Equal(in[0].inputsOf("IsNaN"), in[2:]) {
		weights = in[2]
	}
	in, rank := weights.inputsOf("Softmax"), v.rank()
	if in == nil || rank < 3 || rank > 4 || weights.rank() != rank || weights.from.softmaxAxis() != rank-1 {
		return false
	}
	a := &attention{call: c}
	scores, scale := a.unmasked(in[0], maxLookBack)
	if scores == nil {
		return false
	}
	q, qScale := scores.from.in[0].unscaled()
	k, kScale := scores.from.in[1].unscaled()
	if !slices.Equal(q.Shape[:max(q.rank()-2, 0)], v.Shape[:rank-2]) || !slices.Equal(k.Shape[:max(k.rank()-2, 0)], v.Shape[:rank-2]) {
		return false
	}
	if a.scale = float32(scale * qScale * kScale); a.scale == 0 {
		return false
	}
	if a.q, a.k, a.v = c.of(q), c.untransposed(k), c.of(v); rank == 3 {
		// The heads are part of the batch, and may as well be the heads of one.
		a.q, a.k, a.v = a.q.Unsqueeze(0), a.k.Unsqueeze(0), a.v.Unsqueeze(0)
		c.emit(a.result().Squeeze(0))
	} else {
		c.emit(a.result())
	}
	return true
}

// unmasked follows scores back to their product, and gathers the masks on the way.
func (a *attention) unmasked(scores *Value, depth int) (product *Value, scale float64) {
	if product, scale = scores.unscaled(); product.inputsOf("MatMul") != nil {
		return product, scale
	}
	follow := func(v *Value) bool {
		if product = nil; depth > 0 && slices.Equal(v.Shape, scores.Shape) {
			product, scale = a.unmasked(v, depth-1)
		}
		return product != nil
	}
	// A score is lost in the rounding of a fill this low, so adding is the same as replacing.
	const lowFill = -1e30
	switch sum, choice := scores.inputsOf("Add"), scores.inputsOf("Where"); {
	case sum != nil && follow(sum[0]):
		a.mask = plus(a.mask, a.of(sum[1]))
	case sum != nil && follow(sum[1]):
		a.mask = plus(a.mask, a.of(sum[0]))
	case choice != nil && choice[2].number() < lowFill && follow(choice[1]):
		a.hide(a.of(choice[0]), choice[2].number())
	case choice != nil && choice[1].number() < lowFill && follow(choice[2]):
		a.hide(a.of(choice[0]).Not(), choice[1].number())
	default:
		return nil, 0
	}
	return product, scale
}

// untransposed swaps the last two axes of the keys back. PyTorch joins the leading
// axes around its own swap, which hides it from the graph.
func (c *call) untransposed(k *Value) graph.Value {
	if split := k.inputsOf("Reshape"); split != nil {
		if swap := split[0].inputsOf("Transpose"); swap != nil && slices.Equal(split[0].from.permutation(), []int{0, 2, 1}) {
			if joined := swap[0].inputsOf("Reshape"); joined != nil && joined[0].rank() == k.rank() {
				original := c.of(joined[0])
				if slices.Equal(original.Transpose().Shape(), k.Shape) && slices.Equal(split[0].Shape[1:], k.Shape[k.rank()-2:]) {
					return original
				}
			}
		}
	}
	return c.of(k).Transpose()
}
