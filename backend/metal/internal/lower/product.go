package lower

import (
	"cmp"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/internal/op"
)

const (
	tileRows, tileColumns, tileThreads = 32, 64, 128

	vectorThreads = 64
	vectorRows    = 4 * vectorThreads / lanes

	// maxVectorTokens is where reading the weights for each token is taken to cost
	// more than a tile that is mostly empty.
	maxVectorTokens = 6
)

type productParams struct {
	tokens, outputs, columns, rowBytes int32
	hasShift, activation, meeting      int32
}

// product computes out = activation(x·Weightᵀ + Bias), and applies meeting, if it
// is Add or Mul, to that and other. Of its two dispatches, a run uses one.
func product(x *op.Value, p fuse.Product, activation, meeting op.Func, other, out *op.Value) []Dispatch {
	outputs, columns := p.Weight.Shape[0], p.Weight.Shape[1]
	params := productParams{
		outputs: int32(outputs), columns: int32(columns), rowBytes: int32(RowBytes(p.Weight.Type, columns)),
		hasShift: flag(p.Bias != nil), activation: int32(activation), meeting: int32(meeting),
	}
	variant := func(kernel string, threads int, few bool, tokensEach, outputsEach int) Dispatch {
		// A buffer that the kernel will not read must be bound all the same.
		d := dispatch(kernel, []*op.Value{x, p.Weight, cmp.Or(p.Bias, x), cmp.Or(other, x), out}, func(counts []int) (productParams, Grid) {
			tokens := x.Rows(counts)
			if params.tokens = int32(tokens); few != (tokens <= maxVectorTokens) {
				return params, Grid{}
			}
			return params, Grid{covering(tokens, tokensEach), covering(outputs, outputsEach), 1}
		})
		d.Library = kernels.ForWeights(p.Weight.Type)
		return d.withThreads(threads).withWork(tokensEach * outputsEach * columns)
	}
	return []Dispatch{
		variant("multiply_vector", vectorThreads, true, 1, vectorRows),
		variant("multiply_tiles", tileThreads, false, tileRows, tileColumns),
	}
}

func dense(o fuse.Dense) []Dispatch {
	meeting := op.Identity
	if o.Residual != nil {
		meeting = op.Add
	}
	return product(o.Input, o.Product, o.Activation, meeting, o.Residual, o.Output)
}

func gated(o fuse.Gated) []Dispatch {
	return append(product(o.Input, o.Up, op.Identity, op.Identity, nil, Scratch), product(o.Input, o.Gate, o.Activation, op.Mul, Scratch, o.Output)...)
}

func lookUp(n *op.Node) Dispatch {
	type params struct{ picks, rows, columns, rowBytes int32 }
	table := n.In[0]
	columns := table.Shape[1]
	d := dispatch("look_up", operandsOf(n, Fault), func(counts []int) (params, Grid) {
		picks := n.In[1].Elements(counts)
		return params{int32(picks), int32(table.Shape[0]), int32(columns), int32(RowBytes(table.Type, columns))}, threadEach(picks * covering(columns, piece))
	})
	d.Library = kernels.ForWeights(table.Type)
	return d
}

func writeRows(n *op.Node) Dispatch {
	const maxStripes, block = 1024, 32
	type params struct{ picks, rows, columns, rowBytes, stripes int32 }
	matrix := n.In[0]
	columns := matrix.Shape[1]
	d := dispatch("write_rows", []*op.Value{matrix, n.In[1], n.In[2], Fault}, func(counts []int) (params, Grid) {
		picks := n.In[1].Elements(counts)
		stripes := min(picks, maxStripes)
		return params{int32(picks), int32(matrix.Shape[0]), int32(columns), int32(RowBytes(matrix.Type, columns)), int32(stripes)},
			Grid{covering(columns, block*lanes), stripes, 1}
	})
	d.Library = kernels.ForWeights(matrix.Type)
	return d.withThreads(lanes)
}

func matMul(n *op.Node) Dispatch {
	type params struct {
		m, n, k, rank      int32
		sizes, left, right axes
	}
	left, right, out := n.In[0], n.In[1], n.Out[0]
	rank := len(out.Shape) - 2
	p := params{
		n: int32(out.Shape.RowLength()), k: int32(left.Shape.RowLength()), rank: int32(rank), sizes: axesOf(out.Shape[:rank]),
		left: axesOf(op.BroadcastStrides(left.Shape, rank+2)[:rank]), right: axesOf(op.BroadcastStrides(right.Shape, rank+2)[:rank]),
	}
	return dispatch("multiply_matrices", operandsOf(n), func(counts []int) (params, Grid) {
		rows := out.Size(rank, counts)
		p.m = int32(rows)
		return p, Grid{covering(rows, tileRows), covering(int(p.n), tileColumns), out.Rows(counts) / max(rows, 1)}
	}).withThreads(tileThreads).withWork(tileRows * tileColumns * int(p.k))
}
