package graph

import (
	"cmp"
	"math"

	"github.com/heddle/heddle/internal/op"
)

// AttentionOptions says which keys a query sees. Nil options mean all of them.
type AttentionOptions struct {
	// Scale multiplies the scores. Zero means 1/√size.
	Scale float32

	// Causal hides the keys after a token's own.
	Causal bool

	// Ends packs sequences of different lengths end to end, each seeing only
	// itself. It is an I32 vector of running totals: lengths 3 and 2 are [3, 5].
	// The last must be the number of tokens.
	Ends Value

	// Mask is added to the scores, and broadcasts to [batch, heads, tokens, keys].
	// It cannot be combined with Ends. A query that sees nothing gives zeros.
	Mask Value
}

// Attention mixes values by the softmax of query · key. The queries x are
// [tokens, heads, size], and the keys and values [keys, kvHeads, size], where
// kvHeads divides heads. All three may have a batch axis in front.
func (x Value) Attention(keys, values Value, options *AttentionOptions) Value {
	o := cmp.Or(options, &AttentionOptions{})
	attention := op.Attention{Scale: x.scoreScale(o.Scale), Causal: o.Causal, Ragged: o.Ends != Value{}, Masked: o.Mask != Value{}}
	operands := []Value{keys, values}
	if extra := cmp.Or(o.Ends, o.Mask); extra != (Value{}) {
		operands = append(operands, extra)
	}
	return x.apply(attention, operands...)
}

// LocalOptions holds the variants of local attention. Nil options are the zero value.
type LocalOptions struct {
	// Scale multiplies the scores. Zero means 1/√size.
	Scale float32

	// Bias is [heads, 2·radius+1]. Its column radius + d is added to the score of the key
	// that lies d after the token.
	Bias Value
}

// LocalAttention is [Value.Attention] over sequences that lie end to end, as in
// [AttentionOptions.Ends]. A token sees only the keys within radius of it, on either side.
func (x Value) LocalAttention(keys, values, ends Value, radius int, options *LocalOptions) Value {
	o := cmp.Or(options, &LocalOptions{})
	attention := op.LocalAttention{Scale: x.scoreScale(o.Scale), Radius: radius, Biased: o.Bias != Value{}}
	if attention.Biased {
		return x.apply(attention, keys, values, ends, o.Bias)
	}
	return x.apply(attention, keys, values, ends)
}

func (x Value) scoreScale(scale float32) float32 {
	return cmp.Or(scale, float32(1/math.Sqrt(float64(x.Size(-1)))))
}

// RoPEOptions holds the variants of rotary embedding. Nil options are the zero value.
type RoPEOptions struct {
	// Halves pairs element i with i + pairs, as transformers does, rather than
	// 2i with 2i + 1.
	Halves bool

	// Scale multiplies the rotated elements, as YaRN needs. Zero means 1.
	Scale float32
}

// RoPE rotates pairs of elements in each head of x [tokens, heads, size]: pair i
// turns by position × frequencies[i] radians. positions is I32 [tokens].
// Elements past the last pair stay as they are.
func (x Value) RoPE(positions, frequencies Value, options *RoPEOptions) Value {
	o := cmp.Or(options, &RoPEOptions{})
	return x.apply(op.RoPE{Halves: o.Halves, Scale: cmp.Or(o.Scale, 1)}, positions, frequencies)
}

// A Batch places tokens in a cache. Its values are I32. Several sequences may
// share a batch, and are fastest with each one's tokens together and in order.
type Batch struct {
	Sequences Value // [tokens]: a row of Pages
	Positions Value // [tokens]: counted from 0 in the sequence
	Pages     Value // [sequences, n]: the page that holds each PageSize positions
}

// WriteCache puts keys and values [tokens, kvHeads, size] into the cache x, and
// returns its next version. They are rounded to the cache's type, and saturate:
// F16 at 65,504 and Q8_0 at 65,024.
func (x Value) WriteCache(keys, values Value, batch Batch) Value {
	return x.apply(op.CacheWrite{}, keys, values, batch.Sequences, batch.Positions, batch.Pages)
}

// PagedOptions holds the variants of attention over a cache. Nil options are the zero value.
type PagedOptions struct {
	// Scale multiplies the scores. Zero means 1/√size.
	Scale float32

	// Window is the number of positions that a token sees, its own included.
	// Zero means all of them. The pages of earlier positions are never looked up.
	Window int

	// Softcap, unless it is zero, turns each scaled score s into Softcap·tanh(s/Softcap).
	Softcap float32

	// Sinks [heads] are one more score for each query of a head, whose value is zeros.
	Sinks Value

	// Ahead, I32 [tokens], lets each token also see so many positions after its own, which
	// must be in the cache. The window still counts back from the token's own position.
	Ahead Value
}

// PagedAttention is causal attention of the queries x [tokens, heads, size] over
// a cache: each token sees its sequence up to its own position.
func (x Value) PagedAttention(cache Value, batch Batch, options *PagedOptions) Value {
	o := cmp.Or(options, &PagedOptions{})
	attention := op.PagedAttention{Scale: x.scoreScale(o.Scale), Window: o.Window, Softcap: o.Softcap, Sinks: o.Sinks != Value{}}
	operands := []Value{cache, batch.Sequences, batch.Positions, batch.Pages}
	if attention.Sinks {
		operands = append(operands, o.Sinks)
	}
	if o.Ahead != (Value{}) {
		return x.apply(op.LookaheadAttention{PagedAttention: attention}, append(operands, o.Ahead)...)
	}
	return x.apply(attention, operands...)
}
