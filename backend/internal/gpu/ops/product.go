package ops

import (
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// productTile is the side of the square of results that a block computes.
const productTile = 64

func productTiles(matrices, m, n int) int {
	return matrices * launch.Blocks(m, productTile) * launch.Blocks(n, productTile)
}

func (l lowering) matMul() {
	a, b, y := l.In[0], l.In[1], l.Out[0]
	rank := len(y.Shape)
	matrices, m, n, depth := l.axes(y, 0, rank-2), l.axis(y, rank-2), y.Shape[rank-1], a.Shape.RowLength()
	batch := newWalk(y.Shape[:rank-2], op.BroadcastStrides(a.Shape, rank), op.BroadcastStrides(b.Shape, rank))
	k := looping(l, "matmul", "matmul", productTiles(matrices.bound, m.bound, n), blockThreads,
		matMulParams{l.in(0), l.in(1), l.out(0), matrices.Count, m.Count, uint32(n), uint32(depth), batch})
	k.Operations = 2 * int64(l.elements(y).bound) * int64(depth)

	// BLAS takes an operand that has one matrix, or one for each result.
	inA, inB := l.axes(a, 0, len(a.Shape)-2).bound, l.axes(b, 0, len(b.Shape)-2).bound
	if (inA == 1 || inA == matrices.bound) && (inB == 1 || inB == matrices.bound) {
		k.Product = &launch.Product{
			A: l.in(0), B: l.in(1), C: l.out(0), M: m.bound, N: n, K: depth, Batch: matrices.bound,
			StrideA: min(inA-1, 1) * m.bound * depth, StrideB: min(inB-1, 1) * depth * n,
		}
	}
	l.launchMain(k)
}

func (l lowering) conv(c fuse.ConvBlock, transposed bool) {
	// With fewer output channels in a group, most of a tile's work would be wasted.
	const leastTiledChannels = 4

	x, w, y := c.Input.Shape, c.Filters.Shape, c.Output.Shape
	axis := func(i int) convAxis {
		return convAxis{newDivisor(y[2+i]), newDivisor(w[2+i]), newDivisor(c.Stride[i]), int32(x[2+i]), int32(c.Padding[i]), int32(c.Dilation[i])}
	}
	pixels, channels := l.axis(c.Output, 0).times(y[2]*y[3]), y[1]/c.Groups
	p := convParams{
		address(l, c.Input), address(l, c.Filters), address(l, c.Scale), address(l, c.Shift), address(l, c.Residual), address(l, c.Output),
		pixels.Count, axis(0), axis(1), newDivisor(y[2] * y[3]), newDivisor(w[2] * w[3]),
		uint32(c.Groups), uint32(x[1] / c.Groups), uint32(channels), flag(transposed), int32(c.Activation),
	}
	k := looping(l, "conv", "conv_tiled", productTiles(c.Groups, channels, pixels.bound), blockThreads, p)
	if channels < leastTiledChannels {
		k = spreading(l, "conv", "conv_direct", pixels.bound*y[1], p)
	}
	k.Operations = 2 * int64(pixels.bound) * int64(w.Elements())
	l.launchMain(k)
}
