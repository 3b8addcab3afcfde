package ops

import (
	"fmt"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/view"
)

const (
	// With fewer channels than this, the transforms cost more than they save.
	winogradChannels = 16

	// streamingRows is about how many rows can be multiplied by a filter in the time
	// that it takes to come from memory. A product with fewer is no quicker.
	streamingRows = 12

	// blockTiles make the rows of an item's products. More would push what the
	// item has transformed out of the L2 cache.
	blockTiles = 30
)

// chooseWinograd returns the quickest tile for a block, or 0 for the plain product.
// It goes by one image, so that the batch does not change the arithmetic.
func chooseWinograd(o fuse.ConvBlock) (best vec.Winograd) {
	w, unit := o.Filters.Shape, [2]int{1, 1}
	switch {
	case o.Filters.Source == nil || o.Stride != unit || o.Groups != 1 || min(w[0], w[1]) < winogradChannels:
		return 0
	case w[2] == 1:
		return chooseSignalWinograd(o)
	case w[2] != 3 || w[3] != 3 || o.Dilation != unit:
		return 0
	}
	cost := func(tile int) int {
		tiles := step.Ceil(o.Output.Shape[1], tile) * step.Ceil(o.Output.Shape[2], tile)
		return (tile + 2) * (tile + 2) * max(tiles, streamingRows)
	}
	for _, tile := range []vec.Winograd{2, 4} {
		if cost(int(tile)) < cost(max(1, int(best))) {
			best = tile
		}
	}
	return best
}

// tiling is a convolution by Winograd's method. An item is a block of tiles and a
// unit of filters. A worker transforms the tiles itself, and keeps them for its next
// item, so the method needs no barrier and its data stays in one core's cache.
type tiling struct {
	*convolution
	size, side             int // of a tile, and of its input
	tilesDown, tilesAcross int
	spaces                 []tilingSpace
}

type tilingSpace struct {
	inputTransform, products positions
	padded                   []float32 // the input of a tile at an edge
	tile                     []float32
}

// positions hold a matrix for each position, with a row for each tile of a block.
type positions struct {
	data             []float32
	rowStride, apart int
}

func (b builder) positions(f *Filters, tiles, columns int) positions {
	apart := vec.OddLines(tiles * columns)
	return positions{b.scratch(f.positions() * apart), columns, apart}
}

func (p *positions) at(position int) vec.Matrix {
	return matrix(p.data[position*p.apart:], p.rowStride)
}
func (p *positions) of(tile int) vec.Matrix { return matrix(p.data[tile*p.rowStride:], p.apart) }

func (c *convolution) addWinograd(b builder) {
	t := &tiling{convolution: c, size: int(c.winograd), side: c.winograd.Side()}
	t.tilesDown, t.tilesAcross = step.Ceil(c.out.height, t.size), step.Ceil(c.out.width, t.size)
	limit := min(blockTiles, c.block.Output.Shape[0]*t.tilesDown*t.tilesAcross)
	c.reservePatches(b, t.size)
	for range b.Workers {
		t.spaces = append(t.spaces, tilingSpace{
			b.positions(c.Filters, limit, vec.OddLines(c.inputs)), b.positions(c.Filters, limit, c.unitColumns()),
			b.scratch(t.side * t.side * c.inputs), b.scratch(t.size * t.size * productColumns),
		})
	}

	units, _, _ := c.Units()
	var total, size int
	b.Add(step.Step{
		Name: fmt.Sprintf("Conv Winograd %d×%[1]d", t.size),
		Begin: func(counts []int) step.Work {
			total = c.block.Output.Size(0, counts) * t.tilesDown * t.tilesAcross
			size = evenly(total, limit, units, len(c.workers), c.k.TileRows)
			return c.begin(counts, step.Ceil(total, size)*units)
		},
		Task: func(worker, item int) {
			w, space, block, unit := &c.workers[worker], &t.spaces[worker], item/units, item%units
			tiles := part(block, total, size)
			if w.holds != block {
				w.holds = block
				t.transformInput(space, tiles)
			}
			t.multiplyPositions(w, space, tiles.len(), unit)
			t.transformOutput(w, space, tiles, part(unit, c.outputs, c.unitFilters()))
		},
	})
}

// corner returns a tile's first pixel in the result.
func (t *tiling) corner(tile int) (image, y, x int) {
	line := tile / t.tilesAcross
	return line / t.tilesDown, line % t.tilesDown * t.size, tile % t.tilesAcross * t.size
}

func (t *tiling) transformInput(space *tilingSpace, tiles interval) {
	for tile := tiles.lo; tile < tiles.hi; tile++ {
		image, y, x := t.corner(tile)
		y, x = t.down.at(y, 0), t.across.at(x, 0)
		rows := interval{y, y + t.side}.within(interval{0, t.in.height})
		columns := interval{x, x + t.side}.within(interval{0, t.in.width})
		input := vec.Pixels{Data: space.padded, RowStep: t.side * t.inputs, ColumnStep: t.inputs}
		if rows.len() == t.side && columns.len() == t.side {
			input.Data, input.RowStep = t.in.from(image, y, x), t.in.width*t.inputs
		} else if clear(space.padded); !rows.empty() && !columns.empty() {
			t.k.Copy(matrix(space.padded, input.RowStep).From(rows.lo-y, (columns.lo-x)*t.inputs),
				matrix(t.in.from(image, rows.lo, columns.lo), t.in.width*t.inputs), rows.len(), columns.len()*t.inputs)
		}
		t.k.TransformInput(t.winograd, space.inputTransform.of(tile-tiles.lo), input, t.inputs)
	}
}

func (c *convolution) multiplyPositions(w *convWorker, space *tilingSpace, tiles, unit int) {
	columns, depth := c.unitColumns(), c.positionDepth()
	filters := rowOf(c.packed, unit, c.unitElements())[columns*c.depth():]
	for position := range c.positions() {
		c.k.MultiplyDeep(&vec.Product{
			C: space.products.at(position), A: space.inputTransform.at(position),
			B:    vec.Panels{Data: view.Bytes(rowOf(filters, position, columns*depth)), Stride: depth},
			Rows: tiles, Panels: columns / c.k.PanelWidth, Runs: w.runs,
		}, depth)
	}
}

func (t *tiling) transformOutput(w *convWorker, space *tilingSpace, tiles, channels interval) {
	sums := vec.Pixels{Data: space.tile, RowStep: t.size * productColumns, ColumnStep: productColumns}
	for tile := tiles.lo; tile < tiles.hi; tile++ {
		finite := t.k.TransformOutput(t.winograd, sums, space.products.of(tile-tiles.lo), channels.len())
		image, y, x := t.corner(tile)
		for row := range min(t.size, t.out.height-y) {
			first := (image*t.out.height+y+row)*t.out.width + x
			pixels := interval{first, first + min(t.size, t.out.width-x)}
			if finite {
				t.finish(matrix(sums.Data[row*sums.RowStep:], sums.ColumnStep), pixels, channels)
			} else {
				t.im2col(w, pixels, 0)
				t.multiply(w, pixels, 0, channels)
			}
		}
	}
}
