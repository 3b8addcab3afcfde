package graph

import "github.com/heddle/heddle/internal/op"

// NewLatentCache describes a paged F16 cache for [Value.WriteLatents] and
// [Value.LatentAttention]. A token has size elements in it: its latent and its key.
func NewLatentCache(pages, size int) *State {
	v := op.NewLatentCache(pages, size)
	return &State{v, v.Validate()}
}

// WriteLatents is [Value.WriteCache] for latents [tokens, latent] and keys [tokens, 1, key].
func (x Value) WriteLatents(latents, keys Value, batch Batch) Value {
	return x.apply(op.LatentWrite{}, latents, keys, batch.Sequences, batch.Positions, batch.Pages)
}

// LatentAttention is causal attention in which all heads share each token's latent and key,
// and the latent is also the value. x [tokens, heads, latent] is the part of the queries that
// meets the latents, and rest [tokens, heads, key] the part that meets the keys. scale
// multiplies the scores. The result has the shape of x.
func (x Value) LatentAttention(rest, cache Value, batch Batch, scale float32) Value {
	return x.apply(op.LatentAttention{Scale: scale}, cache, rest, batch.Sequences, batch.Positions, batch.Pages)
}

// HeadLinear is [Value.Linear] with a matrix for each head: x is [tokens, heads, in], and the
// weight [heads, out, in]. A quantized one is used as it is stored.
func (x Value) HeadLinear(weight Value) Value { return x.apply(op.HeadLinear{}, weight) }
