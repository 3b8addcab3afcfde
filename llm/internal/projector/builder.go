package projector

import (
	"cmp"
	"fmt"
	"image"
	"iter"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/tensor"
)

// weights are where a projector's tensors come from: a file, a checkpoint or a seed.
type weights struct {
	shape  func(*model.Tensor) tensor.Shape // as it is stored, or nil if it is absent
	source func(*model.Tensor) (tensor.Source, error)
}

// A builder writes the graph of one tile, or of one of its blocks. Its methods take a
// name in GGUF and one in a checkpoint, as those of [model.Schema] do.
type builder struct {
	*pass
	index      int // of the block
	name, from string
}

// A pass is the state of building. Like a graph, it keeps its first error.
type pass struct {
	*Projector
	weights
	g               *graph.Graph
	patches, tokens int // the varying axes
	ends, groups    graph.Value
	err             error
}

func (p *Projector) build(w weights) error {
	g := graph.New()
	b := builder{pass: &pass{Projector: p, weights: w, g: g}}
	b.patches, b.tokens = g.Dim(p.tileTokens*p.merge*p.merge), g.Dim(p.tileTokens)
	out := p.forward(b)
	p.Images.Graph, p.Images.Output, p.Images.Width = g, out, out.Size(-1)
	return cmp.Or(b.err, g.Err())
}

// blocks yields each layer, given what precedes its number in a checkpoint.
func (b builder) blocks(from string) iter.Seq[builder] {
	return func(yield func(builder) bool) {
		for i := 0; i < b.layers && b.err == nil && yield(builder{b.pass, i, fmt.Sprintf("v.blk.%d.", i), fmt.Sprintf("%s.%d.", from, i)}); i++ {
		}
	}
}

func (b builder) tensor(name, from string, shape ...int) *model.Tensor {
	return &model.Tensor{Name: b.name + name, From: b.from + from, Shape: shape}
}

func (b builder) has(name, from string) bool { return b.shape(b.tensor(name, from)) != nil }

// size returns the size of an axis of a stored tensor, counted from the last as -1, or the fallback.
func (b builder) size(name, from string, axis, fallback int) int {
	if shape := b.shape(b.tensor(name, from)); len(shape) >= -axis {
		return shape[len(shape)+axis]
	}
	return fallback
}

// fetch returns nil after an error.
func (b builder) fetch(t *model.Tensor) (source tensor.Source) {
	if b.err == nil {
		source, b.err = b.source(t)
	}
	if b.err != nil {
		return nil
	}
	return source
}

// weight adds a tensor to the graph, in another shape if one is given.
func (b builder) weight(t *model.Tensor, shape ...int) graph.Value {
	source := b.fetch(t)
	if source != nil && shape != nil {
		source = derive.Reshape(source, shape)
	}
	return b.g.Weight(source)
}

func (b builder) scale(name, from string, size int, transforms ...hf.Transform) graph.Value {
	return b.weight(b.tensor(name+".weight", from+".weight", size).Via(transforms...).Random(1, 0.1))
}

func (b builder) bias(name, from string, size int, transforms ...hf.Transform) graph.Value {
	return b.weight(b.tensor(name+".bias", from+".bias", size).Via(transforms...).Random(0, 0.2))
}

// product applies a matrix, and linear a bias too.
func (b builder) product(name, from string, x graph.Value, out int) graph.Value {
	return x.Linear(b.weight(b.tensor(name+".weight", from+".weight", out, x.Size(-1))))
}

func (b builder) linear(name, from string, x graph.Value, out int) graph.Value {
	return b.product(name, from, x, out).Add(b.bias(name, from, out))
}

func (b builder) layerNorm(name, from string, x graph.Value, transforms ...hf.Transform) graph.Value {
	return x.LayerNorm(b.scale(name, from, x.Size(-1), transforms...), b.bias(name, from, x.Size(-1), transforms...), b.epsilon)
}

func (b builder) rmsNorm(name, from string, x graph.Value, transforms ...hf.Transform) graph.Value {
	return x.RMSNorm(b.scale(name, from, x.Size(-1), transforms...), b.epsilon)
}

// plainRMSNorm has no weight.
func (b builder) plainRMSNorm(x graph.Value) graph.Value {
	return x.RMSNorm(b.g.Weight(derive.Vector(slices.Repeat([]float32{1}, max(x.Size(-1), 1)))), b.epsilon)
}

// embedPatches applies a convolution whose stride is its size, which is a product with each patch.
func (b builder) embedPatches(name, from string, pixels graph.Value, transforms ...hf.Transform) graph.Value {
	t := b.tensor(name, from, b.width, 3, b.patch, b.patch).Via(transforms...).Random(0, 0.5/float64(b.patch))
	return pixels.Linear(b.weight(t, b.width, pixels.Size(-1)))
}

func (b builder) splitHeads(x graph.Value) graph.Value {
	return x.Reshape(-1, b.heads, b.width/b.heads)
}

// attend lets every patch of the tile see every other. A scale of 0 is the usual one.
func (b builder) attend(q, k, v graph.Value, scale float32) graph.Value {
	if b.ends == (graph.Value{}) {
		b.ends = declare(b, []int{b.g.Dim(1)}, func(ends []int32, _ tile, grid image.Point) []int32 { return append(ends, int32(grid.X*grid.Y)) })
	}
	return q.Attention(k, v, &graph.AttentionOptions{Ends: b.ends, Scale: scale}).Reshape(-1, b.width)
}

// frequencies returns RoPE's for one axis of the image, which turns a quarter of a head's size in pairs.
func (b builder) frequencies(base float64) []float32 {
	if b.layers > 0 && b.width/b.heads%4 != 0 {
		b.err = cmp.Or(b.err, fmt.Errorf("heads of %d cannot be rotated along two axes", b.width/b.heads))
	}
	table := make([]float32, max(b.width/max(b.heads, 1)/4, 1))
	for i := range table {
		table[i] = float32(math.Pow(base, -float64(i)/float64(len(table))))
	}
	return table
}

// group gathers the patches of each token, as [tokens, merge², width].
func (b builder) group(x graph.Value) graph.Value {
	if merge := b.merge; b.groups == (graph.Value{}) {
		b.groups = declare(b, []int{b.tokens, merge * merge}, func(indices []int32, _ tile, grid image.Point) []int32 {
			for token := range points(grid.Div(merge)) {
				for within := range points(image.Pt(merge, merge)) {
					at := token.Mul(merge).Add(within)
					indices = append(indices, int32(at.Y*grid.X+at.X))
				}
			}
			return indices
		})
	}
	return x.Gather(0, b.groups)
}

// join puts the patches of each token end to end.
func (b builder) join(x graph.Value) graph.Value {
	return b.group(x).Reshape(-1, b.merge*b.merge*b.width)
}
