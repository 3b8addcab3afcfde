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
	inputRows      int // if the input is a plain matrix with a row for each of the product's; else 0
}

// A kernel is one of gemm.cu's.
type kernel struct {
	kind          string
	rows, columns int
	threads       int
	resident      int // blocks on a multiprocessor

	// Nanoseconds, fitted on Hopper to the layers of bench/networks: of a launch, of a step whose input is gathered
	// or has a tensor map, and of an epilogue. They only rank the tilings, so they serve other cards too.
	start, step, mappedStep, epilogue float64
}

var (
	hopperKernels = []kernel{
		{"gemm", 64, 64, 256, 2, 1600, 130, 0, 730},
		{"gemm", 64, 128, 256, 2, 1800, 180, 0, 1080},
		{"gemm", 128, 64, 384, 1, 640, 290, 130, 1700},
		{"gemm", 128, 96, 384, 1, 860, 280, 180, 2290},
		{"gemm", 128, 128, 384, 1, 700, 310, 230, 2370},
		{"gemm", 128, 192, 384, 1, 900, 420, 400, 2810},
		{"gemm", 128, 256, 384, 1, 1200, 470, 430, 4400},
		{"ping_pong", 128, 64, 384, 1, 1300, 230, 130, 1400},
		{"ping_pong", 128, 128, 384, 1, 1840, 290, 210, 2320},
	}
	portableKernels = []kernel{{"gemm", 64, 64, 128, 3, 0, 300, 0, 700}, {"gemm", 128, 64, 128, 2, 0, 480, 0, 1400}}
)

const (
	hopper = 90

	// A split costs a trip through L2, and more for each part of 64 columns.
	splitTime, partTime = 850, 180

	// A busy card is slower. This is for each line that the average multiprocessor loads.
	lineTime = 0.45

	reservedBytes = 1024 // of shared memory, that the driver keeps for each block
)

// A tiling is a kernel, with the number of parts that K is split into.
type tiling struct {
	kernel
	splits int
}

func (k kernel) name() string { return fmt.Sprintf("%s_%dx%d", k.kind, k.rows, k.columns) }

func (k kernel) nTiles(p problem) (n int) {
	for _, width := range p.widths {
		n += launch.Blocks(width, k.columns)
	}
	return n
}

func (k kernel) tiles(p problem) int {
	return p.products * launch.Blocks(p.rows, k.rows) * k.nTiles(p)
}

// maps reports whether TMA brings the input. Tiles of 64 rows are no faster that way.
func (k kernel) maps(p problem) bool { return k.mappedStep > 0 && p.inputRows > 0 }

func (t tiling) time(p problem, multiprocessors int) float64 {
	step, share := t.step, float64(t.tiles(p))/float64(multiprocessors)
	if t.maps(p) {
		step = t.mappedStep
	}
	time, rounds := t.start+lineTime*share*float64(p.steps*(t.rows+t.columns)), math.Ceil(share)
	if t.splits > 1 {
		time, rounds = time+splitTime+partTime*float64(t.splits*t.columns/64), max(share*float64(t.splits), 1)
	}
	return time + rounds*(float64(launch.Blocks(p.steps, t.splits))*step+t.epilogue)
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
	stagesAt, most, line := portableStagesAt, 3, lineBytes+16*int(launch.Flag(target.Wavefront > 0))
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
	if t.maps(size) {
		p.TensorMap = b.TensorMap(launch.Tiled{Data: p.In.Data, Rows: size.inputRows, Columns: int(p.In.Pitch), TileRows: t.rows})
	}
	items := t.tiles(size) * t.splits
	if t.splits > 1 {
		p.Parts, p.Counters = b.Scratch(items*t.rows*t.columns*floatBytes), b.Counters(t.tiles(size)*t.rows/fragmentRows)
	}
	return launch.Launch{
		Module: "dense/gemm", Kernel: t.name(),
		Grid: launch.Grid{min(items, t.resident*b.Target().Multiprocessors)}, Threads: t.threads, Shared: shared,
	}
}
