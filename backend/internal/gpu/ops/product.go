package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

func productTiles(matrices, m, n int) int {
	return matrices * launch.Blocks(m, productTile) * launch.Blocks(n, productTile)
}

// A floatProduct multiplies matrices of m by k elements by others of k by n, in F32 arithmetic.
type floatProduct struct {
	matrices, m extent
	n, k        int
	transposed  bool // the second operand is stored n by k
	batch       Walk
}

// plan returns the launch that multiplies the node's operands.
func (f floatProduct) plan(l lowering) (k launch.Launch) {
	const (
		narrow     = 8   // columns, up to which most of a tile would be wasted
		laneLoads  = 4   // that a lane of matmul_direct has in flight
		mostDirect = 256 // multiply-adds of such a lane
		leastDepth = 128 // of a block that splits K
		blocksEach = 2   // that keep a multiprocessor busy
	)
	p := matMulParams{
		A: l.in(0), B: l.in(1), Out: l.out(0), Matrices: f.matrices.Count, M: f.m.Count, N: NewDivisor(f.n), K: uint32(f.k),
		SplitDepth: uint32(f.k), KStride: uint32(f.n), NStride: 1, Batch: f.batch,
	}
	kernel := "matmul"
	if f.transposed {
		kernel, p.KStride, p.NStride = "matmul_transposed", 1, uint32(f.k)
	}
	results, lanes := f.matrices.bound*f.m.bound*f.n, min(ceilPowerOfTwo(launch.Blocks(f.k, laneLoads)), l.Target().Wave)
	if (f.n <= narrow && f.k <= mostDirect*lanes || max(f.m.bound, f.n, f.k) <= 2*narrow) && results <= math.MaxInt32 {
		p.LaneBits = log2(lanes)
		k = spreading(l, "matmul", "matmul_direct", results*lanes, p)
	} else {
		tiles := productTiles(f.matrices.bound, f.m.bound, f.n)
		splits := min(blocksEach*l.Target().Multiprocessors/max(tiles, 1), f.k/leastDepth)
		if splits > 1 {
			depth := launch.Blocks(f.k, splits)
			splits, p.SplitDepth = launch.Blocks(f.k, depth), uint32(depth)
			p.Parts, p.Arrivals = l.Scratch(tiles*splits*productTile*productTile*wordBytes), l.Counters(tiles)
		}
		k = looping(l, "matmul", kernel, tiles, blockThreads, p)
		k.Grid[1] = max(splits, 1)
	}
	k.Operations = 2 * int64(results) * int64(f.k)
	return k
}

// FloatLinear computes an [op.Linear] whose weight is F32.
func FloatLinear(b launch.Builder, n *op.Node) {
	l, w := lowering{b, n}, n.In[1].Shape
	f := floatProduct{matrices: fixed(1), m: l.rows(n.In[0]), n: w[0], k: w[1], transposed: true}
	k := f.plan(l)
	k.Product = &launch.Product{A: l.in(0), B: l.in(1), C: l.out(0), M: f.m.bound, N: f.n, K: f.k, Batch: 1, TransposeB: true}
	l.launchMain(k)
}

func (l lowering) matMul() {
	a, b, y := l.In[0], l.In[1], l.Out[0]
	rank := len(y.Shape)
	matrices, m, n, depth := l.axes(y, 0, rank-2), l.axis(y, rank-2), y.Shape[rank-1], a.Shape.RowLength()
	batch := NewWalk(y.Shape[:rank-2], op.BroadcastStrides(a.Shape, rank), op.BroadcastStrides(b.Shape, rank))
	k := floatProduct{matrices: matrices, m: m, n: n, k: depth, batch: batch}.plan(l)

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

func (l lowering) conv(c fuse.ConvBlock) {
	// With fewer output channels in a group, most of a tile's work would be wasted.
	const leastTiledChannels = 4

	size := c.Size()
	x, w, y := c.Input.Shape, c.Filters.Shape, slices.Concat(c.Output.Shape[:2], size[:])
	axis := func(i int) convAxis {
		return convAxis{NewDivisor(y[2+i]), NewDivisor(w[2+i]), NewDivisor(c.Stride[i]), int32(x[2+i]), int32(c.Padding[i]), int32(c.Dilation[i])}
	}
	pixels, channels := l.axis(c.Output, 0).times(y[2]*y[3]), y[1]/c.Groups
	p := convParams{
		launch.Address(l, c.Input), launch.Address(l, c.Filters), launch.Address(l, c.Bias), launch.Address(l, c.Scale), launch.Address(l, c.Shift), launch.Address(l, c.Residual),
		launch.Address(l, c.Floor), launch.Address(l, c.Ceiling), launch.Address(l, c.Output),
		pixels.Count, axis(0), axis(1), NewDivisor(y[2] * y[3]), NewDivisor(w[2] * w[3]),
		uint32(c.Groups), uint32(x[1] / c.Groups), uint32(channels), launch.Flag(c.Transposed), int32(c.Activation),
	}
	k := looping(l, "conv", "conv_tiled", productTiles(c.Groups, channels, pixels.bound), blockThreads, p)
	if channels < leastTiledChannels {
		k = spreading(l, "conv", "conv_direct", pixels.bound*y[1], p)
	}
	k.Operations = 2 * int64(pixels.bound) * int64(w.Elements())
	if c.Transposed {
		k.Operations = 2 * int64(l.elements(c.Input).bound) * int64(w[1:].Elements())
	}
	l.launchMain(k)
}
