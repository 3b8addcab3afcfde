package arch

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

// A builder holds the parts that families are made of. A name that they take is
// a tensor's without ".weight". Like a graph, it keeps its first error.
type builder struct {
	*Model
	Program
	g    *graph.Graph
	used map[string]bool
	err  error
}

// A layer is a builder's view of one block, whose names it prefixes.
type layer struct {
	*builder
	attention
	index  int
	prefix string
}

// stem is the view of what lies outside the blocks.
func (b *builder) stem() layer { return layer{builder: b} }

func (b *builder) layer(i int) layer { return layer{b, b.attention[i], i, fmt.Sprintf("blk.%d.", i)} }

func (b *builder) layers() iter.Seq[layer] {
	return func(yield func(layer) bool) {
		for i := range b.Layers {
			if b.Enter(Site{Layer: i}); b.err != nil || !yield(b.layer(i)) {
				return
			}
		}
	}
}

// lookup picks from a table that has the given number of rows.
func (b *builder) lookup(name string, rows int, indices graph.Value) graph.Value {
	return b.weight(name+".weight", rows, b.Width).Gather(0, indices)
}

// embed gives each token's row of the embedding table, or the row that a span has in its place.
func (b *builder) embed() graph.Value {
	x := b.lookup("token_embd", b.Vocabulary, b.Input(step.Tokens))
	if given := b.Input(step.Embeddings); given != (graph.Value{}) {
		return b.Input(step.Embedded).Reshape(-1, 1).Where(given, x)
	}
	return x
}

// linear applies a matrix, and the scale and bias that it may have.
func (l layer) linear(name string, x graph.Value, out int) graph.Value {
	return l.partOfLinear(name, x, out, whole)
}

// partOfLinear gives some outputs of a joint matrix. Cutting the weights, rather
// than the result, lets backends meet one pattern.
func (l layer) partOfLinear(name string, x graph.Value, out int, p part) graph.Value {
	name = l.prefix + name
	y := x.Linear(l.partOf(p, name+".weight", out, x.Size(-1)))
	if l.has(name + ".scale") {
		y = y.Mul(l.weight(name+".scale", 1))
	}
	if l.has(name + ".bias") {
		y = y.Add(l.partOf(p, name+".bias", l.size(name+".weight", 0)))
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

// kept drops the tokens that need no final state, in the last layer that lets
// one token affect another.
func (l layer) kept(x graph.Value) graph.Value {
	if l.index != l.remembering-1 {
		return x
	}
	return pick(x, l.Input(step.Kept))
}

// keepOnly makes the layers from here on read some inputs for the kept tokens alone.
func (b *builder) keepOnly(names ...step.Input) {
	all, kept := b.Input, map[step.Input]graph.Value{}
	for _, name := range names {
		kept[name] = pick(all(name), all(step.Kept))
	}
	b.Input = func(name step.Input) graph.Value { return cmp.Or(kept[name], all(name)) }
}

func (l layer) feedForward(x graph.Value, activation func(graph.Value) graph.Value) graph.Value {
	return l.linear("ffn_down", activation(l.linear("ffn_up", x, anySize)), l.Width)
}

// gatedFeedForward takes the suffix of its tensors' names.
func (l layer) gatedFeedForward(suffix string, x graph.Value, activation func(graph.Value) graph.Value) graph.Value {
	gate := l.linear("ffn_gate"+suffix, x, anySize)
	return l.linear("ffn_down"+suffix, activation(gate).Mul(l.linear("ffn_up"+suffix, x, gate.Size(-1))), l.Width)
}

// predict ends a decoder. A file without an output matrix ties it to the embedding.
func (b *builder) predict(hidden graph.Value) Outputs {
	name := "output"
	if !b.has("output.weight") {
		name = "token_embd"
	}
	return Outputs{Hidden: hidden, Logits: b.stem().linear(name, pick(hidden, b.Input(step.Scored)), b.Vocabulary)}
}

func pick(x, indices graph.Value) graph.Value {
	if indices == (graph.Value{}) {
		return x
	}
	return x.Gather(0, indices)
}
