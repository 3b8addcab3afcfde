package vec

import (
	"unsafe"

	"github.com/heddle/heddle/internal/op"
)

// A Format is the type of the elements in a panel.
type Format uint8

// The formats.
const (
	F32 Format = iota
	F16
	BF16
	formats

	// Paired is BF16 with rows 2i and 2i+1 interleaved, and a multiple of TileDepth
	// rows. Only a [RoundedProduct] takes it.
	Paired = formats
)

// Bytes returns the size of an element.
func (f Format) Bytes() int {
	if f == F32 {
		return 4
	}
	return 2
}

// Panels hold the second operand of a [Product] in strips of PanelWidth columns.
// Data is a sequence of rows of that width, and offsets into it count those rows.
type Panels struct {
	Data   []byte
	Format Format
	Stride int // rows from one panel to the next
}

// From returns the part of p that begins at a row of a panel.
func (k *Kernels) From(p Panels, panel, row int) Panels {
	p.Data = p.Data[(panel*p.Stride+row)*k.PanelWidth*p.Format.Bytes():]
	return p
}

// A Run is a stretch of the axis that a [Product] sums over. A list of them walks
// the pages of a cache, or the taps of a filter, without leaving the kernel.
type Run struct {
	A     int // the first column of A
	B     int // the first row of each panel
	Depth int
	Ahead int // a row, like B, from which as many rows are prefetched; any value is safe
}

// A Product is C = A × B, or with Accumulate C += A × B, in whole panels.
//
// Each element of C adds its terms one by one in the order of the runs. So its
// bits do not depend on the other rows and columns, nor on how the depth is cut
// into runs or into accumulating products.
type Product struct {
	C, A         Matrix
	B            Panels
	Rows, Panels int
	Runs         []Run
	Accumulate   bool

	// Interleaved says that A is in groups of TileRows rows, which [Kernels.Interleave] has
	// filled. A group takes the room of its rows, and runs begin with a kPack.
	Interleaved bool
}

// A tile does a Product for the number of rows that it was made for. The kPacks
// of A are aPackStride apart, and panelStride is in bytes. Its prefetches begin
// aheadPhase × Depth bytes past a run's Ahead, and move by aheadStep bytes for each
// cache line of B that it reads.
type tile = func(a *float32, b *byte, c *float32, aStride, aPackStride, cStride, panelStride, panels int,
	runs *byte, runCount, aheadPhase, aheadStep int, accumulate bool)

const (
	maxTileRows = 12
	cacheLine   = 64
)

// Multiply computes p, which must have at least one row, panel and run. It passes
// over B once for every TileRows rows, so B should fit the L2 cache.
// The passes share the prefetching, which thus lasts as long as they do.
func (k *Kernels) Multiply(p *Product) {
	columns, depth := 0, 0
	for _, run := range p.Runs {
		if run.A|run.B|run.Depth < 0 {
			panic("vec: a run is negative")
		}
		columns, depth = max(columns, run.A+run.Depth), max(depth, run.B+run.Depth)
	}
	rowBytes := k.PanelWidth * p.B.Format.Bytes()
	panelStride := p.B.Stride * rowBytes
	_ = p.B.Data[(p.Panels-1)*panelStride:][depth*rowBytes-1]
	p.C.corner(p.Rows, p.Panels*k.PanelWidth)

	passes, rows, taller, aheadStep := 1, p.Rows, 0, cacheLine
	if rows > k.TileRows { // tiles of nearly equal height leave no slow sliver
		passes = (p.Rows + k.TileRows - 1) / k.TileRows
		rows, taller, aheadStep = p.Rows/passes, p.Rows%passes, (cacheLine+passes-1)/passes
	}
	aStride, aPackStride := p.A.Stride, kPack
	if p.Interleaved {
		rows, taller, aStride, aPackStride = k.TileRows, 0, kPack, kPack*k.TileRows
		_ = p.A.Data[k.interleavedSize(p.Rows, columns, p.A.Stride)-1]
	} else {
		p.A.corner(p.Rows, columns)
	}
	for pass, row := 0, 0; pass < passes; pass++ {
		height := min(rows, p.Rows-row)
		if pass < taller {
			height++
		}
		tiles := &k.tiles[p.B.Format][height-1]
		for log, first := len(tiles)-1, 0; first < p.Panels; log-- {
			if panels := (p.Panels - first) >> log << log; panels > 0 && tiles[log] != nil {
				tiles[log](&p.A.Data[row*p.A.Stride], &p.B.Data[first*panelStride], &p.C.Data[row*p.C.Stride+first*k.PanelWidth],
					aStride, aPackStride, p.C.Stride, panelStride, panels,
					(*byte)(unsafe.Pointer(&p.Runs[0])), len(p.Runs), pass*aheadStep*rowBytes/cacheLine, aheadStep, p.Accumulate)
				first += panels
			}
		}
		row += height
	}
}

const (
	// blockDepth cuts a deep product so that a tile's rows of A stay in the
	// L1 cache, and two blocks of a 64-column B in L2.
	blockDepth = 256

	// streamAhead is how many rows ahead a single pass over B prefetches.
	streamAhead = 32
)

// MultiplyDeep is Multiply over the first depth columns of A and rows of B, for a
// B that is not in cache and need not fit. It uses p.Runs[0] as its own, and
// expects the caller to go on with the panels that follow.
func (k *Kernels) MultiplyDeep(p *Product, depth int) {
	block := *p
	block.Runs = p.Runs[:1]
	if groups := p.Rows / k.TileRows; p.Interleaved && groups >= macroKernelGroups && k.macroKernels[p.B.Format] != nil {
		k.macroKernel(p, groups, depth)
		if block.Rows %= k.TileRows; block.Rows == 0 {
			return
		}
		block.A, block.C = p.A.From(groups*k.TileRows, 0), p.C.From(groups*k.TileRows, 0)
	}
	if block.Rows <= k.TileRows {
		block.Runs[0] = Run{Depth: depth, Ahead: streamAhead}
		k.Multiply(&block)
		return
	}
	size := evenBlock(depth, blockDepth)
	for first := 0; first < depth; first += size {
		run := Run{A: first, B: first, Depth: size, Ahead: first + size}
		if run.Ahead >= depth {
			run.Depth, run.Ahead = depth-first, p.Panels*p.B.Stride
		}
		block.Runs[0] = run
		k.Multiply(&block)
		block.Accumulate = true
	}
}

// The error of a running sum grows with its terms, so one of more than LongSum is made of parts of SumPart.
const LongSum, SumPart = 8192, 4096

// MultiplyLong is MultiplyDeep, without Accumulate, for a depth of any size. It may use as much of spare as C spans.
func (k *Kernels) MultiplyLong(p *Product, depth int, spare []float32) {
	if depth <= LongSum {
		k.MultiplyDeep(p, depth)
		return
	}
	k.MultiplyDeep(p, SumPart)
	part, columnStep := *p, 1
	if part.C.Data = spare; p.Interleaved {
		columnStep = k.TileRows
	}
	for first := SumPart; first < depth; first += SumPart {
		part.A, part.B = p.A.From(0, first*columnStep), k.From(p.B, 0, first)
		k.MultiplyDeep(&part, min(SumPart, depth-first))
		k.BinaryBlock(op.Add, p.C, p.C, part.C, p.Rows, p.Panels*k.PanelWidth)
	}
}

// evenBlock returns the size, in whole cache lines, that cuts a depth into nearly
// equal blocks of at most deepest.
func evenBlock(depth, deepest int) int {
	blocks := (depth + deepest - 1) / deepest
	return RoundUp((depth+blocks-1)/blocks, cacheLine/4)
}

// OddLines rounds a number of float32s up to an odd number of cache lines. Rows
// that far apart fall in different cache sets.
func OddLines(n int) int { return RoundUp(n, cacheLine/4) | cacheLine/4 }
