package ops

import (
	"slices"

	"golang.org/x/sys/cpu"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// patchElements bounds a worker's patches, to leave room for filters beside them
// in the L2 cache or, failing that, in L3.
const patchElements = 128 << 10

// A convolution is a [fuse.ConvBlock] with its channels last. Its plain form is a
// product: a row is the patch of input under a pixel's window, and a column a filter.
type convolution struct {
	*Filters
	block        fuse.ConvBlock
	in, out      images
	down, across slide
	packed       []float32
	workers      []convWorker

	scale, shift, residual []float32 // optional
	ones, zeros            []float32 // stand in for those
}

type convWorker struct {
	multiplier
	patches operand // has no stride if the input's pixels are the patches
	holds   int     // which block of input the worker has prepared in this run, if any
	_       cpu.CacheLinePad
}

func (b builder) conv() {
	o := b.Op.(fuse.ConvBlock)
	c := &convolution{
		Filters: chooseFilters(b.Builder, o),
		block:   o, in: b.images(o.Input), out: b.images(o.Output),
		scale: b.floats(o.Scale), shift: b.floats(o.Shift), residual: b.floats(o.Residual),
	}
	c.ones, c.zeros = slices.Repeat([]float32{1}, c.outputs), make([]float32, c.outputs)
	c.down, c.across = slides(c.in, [2]int(o.Filters.Shape[2:]), o.Conv)
	c.packed = b.packedFilters(c.Filters, o.Filters)
	switch {
	case c.depthwise():
		c.addDepthwise(b)
	case c.winograd != 0 && c.signal:
		c.addSignalWinograd(b)
	case c.winograd != 0:
		c.addWinograd(b)
	default:
		c.addPlain(b)
	}
}

func (c *convolution) addDepthwise(b builder) {
	b.name = "Conv depthwise"
	s := b.slider(vec.WindowWeighted, c.in, c.out, c.down, c.across, c.packed)
	b.eachSpan(c.taps, func(worker, line int, span interval) {
		s.span(worker, line, span)
		pixels := interval{line*c.out.width + span.lo, line*c.out.width + span.hi}
		c.finish(matrix(c.out.data, c.outputs).From(pixels.lo, 0), pixels, interval{0, c.outputs})
	})
}

// reservePatches gives each worker room for the patches of some pixels.
func (c *convolution) reservePatches(b builder, pixels int) {
	for _, m := range b.multipliers() {
		w := convWorker{multiplier: m}
		if c.rounded || c.taps > 1 || c.block.Stride != [2]int{1, 1} || c.block.Padding != [2]int{} {
			w.patches = b.operand(pixels, c.depth(), c.rounded)
		}
		c.workers = append(c.workers, w)
	}
}

// begin starts a run.
func (c *convolution) begin(counts []int, items int) step.Work {
	for i := range c.workers {
		c.workers[i].holds = -1
	}
	results := c.block.Output.Elements(counts)
	return step.Work{
		Items:      items,
		Bytes:      4 * int64(c.block.Input.Elements(counts)+results+c.outputs*c.depth()),
		Operations: 2 * int64(results) * int64(c.depth()),
	}
}

// evenly returns the size of blocks that cover n things, given its limit. Unless
// the blocks have plenty of items, it is chosen so that workers get equal numbers.
func evenly(n, limit, itemsPerBlock, workers, least int) int {
	blocks := max(1, step.Ceil(n, limit))
	for blocks*itemsPerBlock%workers != 0 && blocks*itemsPerBlock < 8*workers && n/(blocks+1) >= least {
		blocks++
	}
	return max(1, step.Ceil(n, blocks))
}

// addPlain has an item multiply a block of pixels by some filters of one group.
// A worker keeps the patches, since its next item usually wants the same.
func (c *convolution) addPlain(b builder) {
	limit := min(productRows, max(c.k.TileRows, patchElements/c.depth()))
	if c.rounded {
		limit = min(productRows, vec.RoundUp(step.Ceil(2*patchElements, c.depth()), vec.GroupRows))
	}
	c.reservePatches(b, limit)
	members := c.outputs / c.groups
	across := step.Ceil(members, productColumns)
	var total, size int
	b.Add(step.Step{
		Name: "Conv",
		Begin: func(counts []int) step.Work {
			total = c.block.Output.Rows(counts)
			size = evenly(total, limit, c.groups*across, len(c.workers), c.k.TileRows)
			if c.rounded {
				size = vec.RoundUp(size, vec.GroupRows)
			}
			return c.begin(counts, step.Ceil(total, size)*c.groups*across)
		},
		Task: func(worker, item int) {
			w, block := &c.workers[worker], item/across
			pixels, group, filters := part(block/c.groups, total, size), block%c.groups, part(item%across, members, productColumns)
			if w.holds != block {
				w.holds = block
				c.im2col(w, pixels, group)
			}
			c.multiply(w, pixels, group, interval{group*members + filters.lo, group*members + filters.hi})
		},
	})
}

// im2col copies the patches of some pixels, which count through the batch.
func (c *convolution) im2col(w *convWorker, pixels interval, group int) {
	if w.patches.Stride == 0 {
		return
	}
	for line := pixels.lo / c.out.width; line*c.out.width < pixels.hi; line++ {
		image, y, first := line/c.out.height, line%c.out.height, line*c.out.width
		rows := c.down.inside(y)
		c.across.alike(interval{pixels.lo - first, pixels.hi - first}.within(interval{0, c.out.width}), func(xs, columns interval) {
			patches := w.patches.from(first + xs.lo - pixels.lo)
			for i := 0; i < xs.len() && (rows.len() < c.down.taps || columns.len() < c.across.taps); i++ {
				patches.clearRow(i, c.depth())
			}
			adjacent := 1 // taps that lie side by side in the input
			if c.groups == 1 && c.across.dilation == 1 {
				adjacent = columns.len()
			}
			for row := rows.lo; row < rows.hi; row++ {
				for column := columns.lo; column < columns.hi; column += adjacent {
					src := c.in.from(image, c.down.at(y, row), c.across.at(xs.lo, column))[group*c.inputs:]
					patches.set(c.k, (row*c.across.taps+column)*c.inputs, matrix(src, c.across.stride*c.in.channels), xs.len(), adjacent*c.inputs)
				}
			}
		})
	}
	w.patches.pad(pixels.len(), c.depth())
}

// multiply completes some channels of the pixels that the worker has copied.
func (c *convolution) multiply(w *convWorker, pixels interval, group int, channels interval) {
	patches := w.patches
	if patches.Stride == 0 {
		patches.Matrix = matrix(c.in.data, c.in.channels).From(pixels.lo, group*c.inputs)
	}
	if c.single() {
		sums := w.result[:pixels.len()]
		for i := range sums {
			sums[i] = c.k.Dot(patches.Row(i, c.depth()), c.packed)
		}
		c.finish(matrix(sums, 1), pixels, channels)
		return
	}
	panels := c.packed[channels.lo/c.unitFilters()*c.unitElements()+channels.lo%c.unitFilters()*c.columnElements():]
	c.finish(w.multiply(patches, panels, pixels.len(), c.depth(), channels.len()), pixels, channels)
}

// finish takes sums through the rest of the block, into the result.
func (c *convolution) finish(sums vec.Matrix, pixels, channels interval) {
	or := func(given, absent []float32) []float32 {
		if given == nil {
			given = absent
		}
		return given[channels.lo:channels.hi]
	}
	dst, residual := matrix(c.out.data, c.outputs).From(pixels.lo, channels.lo), matrix(c.zeros, 0)
	if c.residual != nil {
		residual = matrix(c.residual, c.outputs).From(pixels.lo, channels.lo)
	}
	activation, floor := c.block.Activation, -inf
	if activation == op.ReLU {
		activation, floor = op.Identity, 0
	}
	scale, shift, rows, n := or(c.scale, c.ones), or(c.shift, c.zeros), pixels.len(), channels.len()
	if c.outputs == 1 && sums.Stride == 1 { // the pixels can fill the lanes
		rows, n = 1, rows
		c.finishSignal(dst.Row(0, n), sums.Data, residual, scale[0], shift[0])
		activation = c.block.Activation
	} else if c.k.Finish(dst, sums, residual, rows, scale, shift, floor); n == c.outputs {
		rows, n = 1, rows*n
	}
	for i := 0; i < rows && activation != op.Identity; i++ {
		c.k.Unary(activation, dst.Row(i, n), dst.Row(i, n))
	}
}

// finishSignal is [vec.Kernels.Finish] for one channel, with no floor.
func (c *convolution) finishSignal(dst, sums []float32, residual vec.Matrix, scale, shift float32) {
	c.k.Scale(dst, sums, scale)
	if c.k.Affine(dst, dst, 0, 1, shift); c.residual != nil {
		c.k.Binary(op.Add, dst, dst, residual.Data)
	}
}
