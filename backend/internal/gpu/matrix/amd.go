package matrix

import (
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// launchAMD does a job with the kernels of amd/linear.cu.
func (j *job) launchAMD() {
	const (
		module, threads = "amd/linear", 256
		tiledPairs      = 4

		// Up to here, reading the weights twice beats tiles that are mostly empty.
		mostDotted = 2 * dotTokens
	)
	kernel, pairs, blockTokens := "dot", 1, dotTokens
	if j.tokens > mostDotted {
		kernel, pairs, blockTokens = "tiled", tiledPairs, tiledTokens
	}
	assigned, blocks := j.assignBlocks(2 * pairs / j.sides())
	p := linearParams{
		In: j.input, Products: assigned,
		Halves: j.builder.Scratch(j.tokens * int(j.KTiles) * kTileColumns * halfBytes), Scales: j.builder.Scratch(j.tokens * floatBytes),
	}
	j.builder.Launch(launch.Launch{
		Module: module, Kernel: "narrow", Grid: launch.Grid{j.tokens}, Threads: threads, Params: p,
		Bytes: int64(j.tokens) * int64(j.input.Columns) * (floatBytes + halfBytes),
	})
	grid := launch.Grid{blocks, min(launch.Blocks(j.tokens, blockTokens), math.MaxUint16)}
	j.launch(launch.Launch{Module: module, Kernel: kernel, Grid: grid, Threads: threads, Params: p})
}
