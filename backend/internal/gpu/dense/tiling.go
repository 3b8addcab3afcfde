package dense

import (
	"fmt"
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
)

// A problem is the size of a launch's products in a bucket.
type problem struct {
	products, rows int
	widths         [len(productParams{}.Results)]int
	steps          int
}

// A kernel is one of gemm.cu's.
type kernel struct {
	rows, columns int
	threads       int
	resident      int // blocks on a multiprocessor

	// Nanoseconds on an H100, for a step and for an epilogue. They only rank the tilings, so they serve other cards too.
	step, epilogue float64
}

var (
	hopperKernels = []kernel{
		{64, 64, 256, 2, 190, 400},
		{64, 128, 256, 2, 280, 700},
		{128, 64, 384, 1, 280, 900},
		{128, 128, 384, 1, 380, 1400},
		{128, 192, 384, 1, 480, 2000},
		{128, 256, 384, 1, 630, 2600},
	}
	portableKernels = []kernel{{64, 64, 128, 3, 350, 400}, {128, 64, 128, 2, 550, 800}}
)

const (
	hopper = 90

	// A split costs a trip through L2, and more for each part.
	splitTime, partTime = 1500, 150

	reservedBytes = 1024
)

// A tiling is a kernel, with the number of parts that K is split into.
type tiling struct {
	kernel
	splits int
}

func (k kernel) nTiles(p problem) (n int) {
	for _, width := range p.widths {
		n += launch.Blocks(width, k.columns)
	}
	return n
}

func (k kernel) tiles(p problem) int { return p.products * launch.Blocks(p.rows, k.rows) * k.nTiles(p) }

func (t tiling) time(p problem, multiprocessors int) float64 {
	each := float64(launch.Blocks(p.steps, t.splits))*t.step + t.epilogue
	time := float64(launch.Blocks(t.tiles(p)*t.splits, multiprocessors)) * each
	if t.splits > 1 {
		time += splitTime + float64(t.splits*t.columns/64)*partTime
	}
	return time
}

func chooseTiling(target launch.Target, p problem) (best tiling) {
	kernels, least := portableKernels, math.Inf(1)
	if target.Arch >= hopper {
		kernels = hopperKernels
	}
	for _, k := range kernels {
		most := 1
		if k.rows == splitRows {
			most = max(min(target.Multiprocessors*k.resident/k.tiles(p), p.steps), 1)
		}
		for splits := 1; splits <= most; splits++ {
			if time := (tiling{k, splits}).time(p, target.Multiprocessors); time < least {
				best, least = tiling{k, splits}, time
			}
		}
	}
	return best
}

// shared returns the stages that a block has room for, and their bytes with what comes before them.
func (k kernel) shared(target launch.Target) (stages, bytes int) {
	// AMD cards pad each line.
	stagesAt, most, line := portableStagesAt, 3, lineBytes+16*int(flag(target.Wavefront > 0))
	if target.Arch >= hopper {
		stagesAt, most = hopperStagesAt, hopperStages
	}
	stage := (k.rows + k.columns) * line
	room := (target.SharedBytes+reservedBytes)/k.resident - reservedBytes - stagesAt
	stages = max(min(room/stage, most), 2)
	return stages, stagesAt + stages*stage
}

// apply completes the parameters, and returns the launch without them.
func (t tiling) apply(b launch.Builder, p *productParams, size problem) launch.Launch {
	stages, shared := t.shared(b.Target())
	for i, width := range size.widths {
		p.Results[i].FirstNTile = p.NTiles
		p.NTiles += uint32(launch.Blocks(width, t.columns))
	}
	p.Stages, p.Splits, p.Raster = uint32(stages), ops.NewDivisor(t.splits), ops.NewDivisor(rasterRows*int(p.NTiles))
	items := t.tiles(size) * t.splits
	if t.splits > 1 {
		p.Parts, p.Counters = b.Scratch(items*t.rows*t.columns*floatBytes), b.Counters(t.tiles(size)*t.rows/fragmentRows)
	}
	return launch.Launch{
		Module: "dense/gemm", Kernel: fmt.Sprintf("gemm_%dx%d", t.rows, t.columns),
		Grid: launch.Grid{min(items, t.resident*b.Target().Multiprocessors)}, Threads: t.threads, Shared: shared,
	}
}
