package arch

import (
	"fmt"
	"iter"

	"github.com/heddle/heddle/graph"
)

// A builder holds the parts that families are made of. A name that they take is
// a tensor's without ".weight". Like a graph, it keeps its first error.
type builder struct {
	*Model
	Inputs
	g     *graph.Graph
	enter func(Site)
	used  map[string]bool
	err   error
}

// A layer is a builder's view of one block, whose names it prefixes.
type layer struct {
	*builder
	index  int
	prefix string
}

// stem is the view of what lies outside the blocks.
func (b *builder) stem() layer { return layer{builder: b} }

func (b *builder) layers() iter.Seq[layer] {
	return func(yield func(layer) bool) {
		for i := range b.Layers {
			if b.enter(Site{Layer: i}); b.err != nil || !yield(layer{b, i, fmt.Sprintf("blk.%d.", i)}) {
				return
			}
		}
	}
}

// lookup picks from a table that has the given number of rows.
func (b *builder) lookup(name string, rows int, indices graph.Value) graph.Value {
	return b.weight(name+".weight", rows, b.Width).Gather(0, indices)
}

// linear applies a matrix, and its bias if it has one.
func (l layer) linear(name string, x graph.Value, out int) graph.Value {
	name = l.prefix + name
	y := x.Linear(l.weight(name+".weight", out, x.Size(-1)))
	if l.has(name + ".bias") {
		y = y.Add(l.weight(name+".bias", y.Size(-1)))
	}
	return y
}

func (l layer) rmsNorm(name string, x graph.Value) graph.Value {
	return x.RMSNorm(l.weight(l.prefix+name+".weight", x.Size(-1)), l.epsilon)
}

func (l layer) layerNorm(name string, x graph.Value) graph.Value {
	name = l.prefix + name
	return x.LayerNorm(l.weight(name+".weight", l.Width), l.weight(name+".bias", l.Width), l.epsilon)
}

// heads projects x to queries, keys and values [tokens, heads, HeadSize].
func (l layer) heads(x graph.Value) (q, k, v graph.Value) {
	queries, keys := l.Heads*l.HeadSize, l.KVHeads*l.HeadSize
	part := func(name string, first, count int) graph.Value {
		joint := l.prefix + "attn_qkv"
		if !l.has(joint + ".weight") {
			return l.linear(name, x, count)
		}
		// A joint matrix is cut in three, so that backends meet one pattern.
		y := x.Linear(l.rows(joint+".weight", first, count, queries+2*keys, l.Width))
		if l.has(joint + ".bias") {
			y = y.Add(l.rows(joint+".bias", first, count, queries+2*keys))
		}
		return y
	}
	return part("attn_q", 0, queries).Reshape(-1, l.Heads, l.HeadSize),
		part("attn_k", queries, keys).Reshape(-1, l.KVHeads, l.HeadSize),
		part("attn_v", queries+keys, keys).Reshape(-1, l.KVHeads, l.HeadSize)
}

// attend adds attention's output to the residual x. After the last layer's, no
// token affects another, so only the kept ones go on.
func (l layer) attend(x, q, k, v graph.Value) graph.Value {
	var mixed graph.Value
	if l.Encoder {
		mixed = q.Attention(k, v, &graph.AttentionOptions{Ends: l.Ends})
	} else {
		cache, batch := l.cache(l.KVHeads, l.HeadSize, false)
		mixed = q.PagedAttention(cache.WriteCache(k, v, batch), batch, nil)
	}
	mixed = mixed.Reshape(-1, l.Heads*l.HeadSize)
	if l.index == l.Layers-1 {
		x, mixed = pick(x, l.Kept), pick(mixed, l.Kept)
	}
	return x.Add(l.linear("attn_output", mixed, l.Width))
}

func (l layer) feedForward(x graph.Value, activation func(graph.Value) graph.Value) graph.Value {
	return l.linear("ffn_down", activation(l.linear("ffn_up", x, anySize)), l.Width)
}

func (l layer) gatedFeedForward(x graph.Value, activation func(graph.Value) graph.Value) graph.Value {
	gate := l.linear("ffn_gate", x, anySize)
	return l.linear("ffn_down", activation(gate).Mul(l.linear("ffn_up", x, gate.Size(-1))), l.Width)
}

// predict ends a decoder. A file without an output matrix ties it to the embedding.
func (b *builder) predict(hidden graph.Value) Outputs {
	name := "output"
	if !b.has("output.weight") {
		name = "token_embd"
	}
	return Outputs{hidden, b.stem().linear(name, pick(hidden, b.Scored), b.Vocabulary)}
}

func pick(x, indices graph.Value) graph.Value {
	if indices == (graph.Value{}) {
		return x
	}
	return x.Gather(0, indices)
}
