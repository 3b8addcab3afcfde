package matrix

import (
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// lowerSingle multiplies by an F32 weight.
func lowerSingle(b launch.Builder, n *op.Node) {
	const (
		threads, fewTokens, tile = 256, 4, 64

		// Up to here, reading the weight again for every few tokens beats a tile that is mostly empty.
		mostFew = 16

		// A grid has at most this many blocks for each multiprocessor, and they loop.
		rounds = 32
	)
	x, w, out := address(b, n.In[0]), address(b, n.In[1]), address(b, n.Out[0])
	rows, columns, target := n.In[1].Shape[0], n.In[1].Shape[1], b.Target()
	tokens, count := runs(b, n.In[0], columns)
	l := launch.Launch{
		Module: "matrix/single", Threads: threads, Params: singleParams{x, w, out, count, int32(rows), int32(columns)},
		Bytes: int64((rows*columns + tokens*(rows+columns)) * floatBytes), Operations: int64(2 * tokens * rows * columns),
	}
	// A weight of few rows, such as the gate of a shared expert, has too few tiles to fill the card.
	if tokens <= mostFew || rows <= mostFew && tokens <= fewTokens*math.MaxUint16 {
		l.Kernel, l.Grid = "single_few", launch.Grid{launch.Blocks(rows, threads/target.Wave), launch.Blocks(tokens, fewTokens)}
	} else {
		l.Kernel, l.Grid = "single_tiled", launch.Grid{min(launch.Blocks(tokens, tile)*launch.Blocks(rows, tile), rounds*target.Multiprocessors)}
		l.Product = &launch.Product{A: x, B: w, C: out, M: tokens, N: rows, K: columns, Batch: 1, TransposeB: true}
	}
	b.Launch(l)
}
