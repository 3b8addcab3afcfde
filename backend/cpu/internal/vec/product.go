package vec

import "unsafe"

// A Format is the type of the elements in a panel.
type Format uint8

// The formats.
const (
	F32 Format = iota
	F16
	BF16
	formats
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

	// Woven says that A is in groups of TileRows rows, which [Kernels.Weave] has
	// filled. A group takes the room of its rows, and runs begin with a stitch.
	Woven bool
}

// A stitch is the columns that a row of a woven group has before the next row's.
const stitch = 4

// paced returns the offset of a column in a row whose stitches are pace apart.
func paced(column, pace int) int { return column/stitch*pace + column%stitch }

// WovenStride returns the Stride of a woven matrix. Each group begins a cache line,
// so that no two workers write to one.
func WovenStride(columns int) int { return RoundUp(columns, cacheLine/4) }

// Weave makes x a row of a group. A tile then reads one stream of memory, which
// the hardware prefetches better than a short one for each row.
func (k *Kernels) Weave(group []float32, row int, x []float32) {
	at, pace := row*stitch, k.TileRows*stitch
	for ; len(x) > stitch; x, at = x[stitch:], at+pace {
		*(*[stitch]float32)(group[at:]) = [stitch]float32(x)
	}
	copy(group[at:], x)
}

// A tile does a Product for the number of rows that it was made for. The stitches
// of A are aPace apart, and panelStride is in bytes. Its prefetches begin
// aheadPhase × Depth bytes past a run's Ahead, and move by aheadStep bytes for each
// cache line of B that it reads.
type tile = func(a *float32, b *byte, c *float32, aStride, aPace, cStride, panelStride, panels int,
	runs *byte, runCount, aheadPhase, aheadStep int, accumulate bool)

const (
	maxTileRows = 12
	cacheLine   = 64
)

// Multiply computes p, which must have at least one row, panel and run. It passes
// over B once for every TileRows rows, so B should fit the second-level cache.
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
	aStride, aPace := p.A.Stride, stitch
	if p.Woven {
		rows, taller, aStride, aPace = k.TileRows, 0, stitch, stitch*k.TileRows
		p.A.From((passes-1)*rows, 0).corner(1, (p.Rows-1)%rows*aStride+paced(columns-1, aPace)+1)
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
					aStride, aPace, p.C.Stride, panelStride, panels,
					(*byte)(unsafe.Pointer(&p.Runs[0])), len(p.Runs), pass*aheadStep*rowBytes/cacheLine, aheadStep, p.Accumulate)
				first += panels
			}
		}
		row += height
	}
}

const (
	// blockElements of B stay in the second-level cache, with the next block.
	blockElements = 32 << 10

	// A block is so shallow that a tile's plain rows of A stay in the first-level
	// cache. Woven ones stream from afar, so their tiles start and stop less often.
	plainDepth, wovenDepth = 256, 1024

	// streamAhead is how many rows ahead a single pass over B prefetches.
	streamAhead = 32
)

// MultiplyDeep is Multiply over the first depth columns of A and rows of B, for a
// B that is not in cache and need not fit. It uses p.Runs[0] as its own, and
// expects the caller to go on with the panels that follow.
func (k *Kernels) MultiplyDeep(p *Product, depth int) {
	block := *p
	block.Runs = p.Runs[:1]
	if p.Rows <= k.TileRows {
		block.Runs[0] = Run{Depth: depth, Ahead: streamAhead}
		k.Multiply(&block)
		return
	}
	deepest := plainDepth
	if p.Woven {
		deepest = wovenDepth
	}
	blocks := (depth + deepest - 1) / deepest
	size := RoundUp((depth+blocks-1)/blocks, cacheLine/4)
	width := blockElements / size / k.PanelWidth // in panels
	for panel := 0; panel < p.Panels; panel += width {
		block.B.Data = p.B.Data[panel*p.B.Stride*k.PanelWidth*p.B.Format.Bytes():]
		block.C, block.Panels = p.C.From(0, panel*k.PanelWidth), min(width, p.Panels-panel)
		for first := 0; first < depth; first += size {
			run := Run{A: first, B: first, Depth: size, Ahead: first + size}
			if run.Ahead >= depth {
				run.Depth, run.Ahead = depth-first, block.Panels*p.B.Stride
			}
			block.Runs[0], block.Accumulate = run, p.Accumulate || first > 0
			k.Multiply(&block)
		}
	}
}

// OddLines rounds a number of float32s up to an odd number of cache lines. Rows
// that far apart fall in different cache sets.
func OddLines(n int) int { return RoundUp(n, cacheLine/4) | cacheLine/4 }
