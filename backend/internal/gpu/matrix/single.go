package matrix

import (
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
)

// lowerSingle multiplies by an F32 weight.
func lowerSingle(b launch.Builder, n *op.Node) {
	const (
		// Up to here, reading the weight again for every few tokens beats a tile that is mostly empty.
		mostFew = 16

		// A shorter row leaves most of a wave idle, and a longer one is better split among blocks.
		leastColumns, mostColumns = 32, 1 << 15
	)
	rows, columns := n.In[1].Shape[0], n.In[1].Shape[1]
	tokens, count := launch.Runs(b, n.In[0], columns)
	// A weight of few rows, such as the gate of a shared expert, has too few tiles to fill the card.
	few := tokens <= mostFew || rows <= mostFew && tokens <= singleTokens*math.MaxUint16
	if !few || columns < leastColumns || columns > mostColumns {
		ops.FloatLinear(b, n)
		return
	}
	b.Launch(launch.Launch{
		Module: "matrix/single", Kernel: "single_few", Threads: singleThreads,
		Grid:   launch.Grid{launch.Blocks(rows, singleThreads/b.Target().Wave), launch.Blocks(tokens, singleTokens)},
		Params: singleParams{launch.Address(b, n.In[0]), launch.Address(b, n.In[1]), launch.Address(b, n.Out[0]), count, int32(rows), int32(columns)},
		Bytes:  int64((rows*columns + tokens*(rows+columns)) * floatBytes), Operations: int64(2 * tokens * rows * columns),
	})
}
