package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
)

const (
	// signalTile is Winograd's tile along a signal, and signalTiles make the rows of an item's products.
	signalTile  = vec.Winograd(4)
	signalTiles = 48
)

// chooseSignalWinograd is chooseWinograd for filters that are one row high.
func chooseSignalWinograd(o fuse.ConvBlock) vec.Winograd {
	taps, width, round := o.Filters.Shape[3], o.Output.Shape[2], int(signalTile)*o.Dilation[1]
	products := signalTile.Side() * step.Ceil(taps, 3) * max(step.Ceil(width, round)*o.Dilation[1], 2*streamingRows)
	if o.Padding[0] != 0 || o.Dilation[1] > signalTiles || 4*products > 3*taps*width {
		return 0
	}
	return signalTile
}

// signalTiling is Winograd's method along one axis. A filter is cut into triples of taps, whose
// products share their positions and so are summed there. A tile's pixels lie a dilation
// apart, and as many tiles as that interleave in a round. An item is a block of rounds and a unit
// of filters.
type signalTiling struct {
	*convolution
	round, rounds int // pixels in a round, and rounds in a block
	spaces        []tilingSpace
}

func (c *convolution) addSignalWinograd(b builder) {
	dilation := c.across.dilation
	t := &signalTiling{convolution: c, round: int(signalTile) * dilation}
	all := step.Ceil(c.out.width, t.round)
	blocks := step.Ceil(all, signalTiles/dilation)
	t.rounds = step.Ceil(all, blocks)
	c.reservePatches(b, c.k.TileRows)
	for range b.Workers {
		t.spaces = append(t.spaces, tilingSpace{
			b.positions(c.Filters, t.rounds*dilation, vec.OddLines(c.positionDepth())), b.positions(c.Filters, t.rounds*dilation, c.unitColumns()),
			b.scratch(t.reach(t.rounds) * c.inputs), b.scratch(t.rounds * t.round * productColumns),
		})
	}

	units, _, _ := c.Units()
	b.Add(step.Step{
		Name: "Conv Winograd 1×4",
		Begin: func(counts []int) step.Work {
			return c.begin(counts, c.block.Output.Size(0, counts)*c.out.height*blocks*units)
		},
		Task: func(worker, item int) {
			w, space, block, unit := &c.workers[worker], &t.spaces[worker], item/units, item%units
			line, xs := block/blocks, part(block%blocks, c.out.width, t.rounds*t.round)
			rounds := step.Ceil(xs.len(), t.round)
			if w.holds != block {
				w.holds = block
				t.transformInput(space, line, xs.lo, rounds)
			}
			c.multiplyPositions(w, space, rounds*dilation, unit)
			pixels := interval{line*c.out.width + xs.lo, line*c.out.width + xs.hi}
			t.transformOutput(w, space, pixels, rounds, part(unit, c.outputs, c.unitFilters()))
		},
	})
}

// reach returns how many pixels of input some rounds read.
func (t *signalTiling) reach(rounds int) int {
	return rounds*t.round + (vec.RoundUp(t.taps, 3)-1)*t.across.dilation
}

func (t *signalTiling) transformInput(space *tilingSpace, line, x, rounds int) {
	first, reach, dilation, to := t.across.at(x, 0), t.reach(rounds), t.across.dilation, &space.inputTransform
	input, inside := space.padded, interval{first, first + reach}.within(interval{0, t.in.width})
	if inside.len() == reach {
		input = t.in.line(line)[first*t.inputs:]
	} else if clear(input); !inside.empty() {
		copy(input[(inside.lo-first)*t.inputs:], t.in.line(line)[inside.lo*t.inputs:inside.hi*t.inputs])
	}
	for triple := range step.Ceil(t.taps, 3) {
		for tile := range dilation {
			t.k.TransformInputs(
				vec.Pixels{Data: to.of(tile).Data[triple*t.inputs:], RowStep: dilation * to.rowStride, ColumnStep: to.apart},
				vec.Pixels{Data: input[(3*triple*dilation+tile)*t.inputs:], RowStep: t.round * t.inputs, ColumnStep: dilation * t.inputs},
				rounds, t.inputs)
		}
	}
}

func (t *signalTiling) transformOutput(w *convWorker, space *tilingSpace, pixels interval, rounds int, channels interval) {
	sums, dilation, from, finite := matrix(space.tile, t.unitColumns()), t.across.dilation, &space.products, true
	for tile := 0; tile < dilation && finite; tile++ {
		finite = t.k.TransformOutputs(
			vec.Pixels{Data: sums.From(tile, 0).Data, RowStep: t.round * sums.Stride, ColumnStep: dilation * sums.Stride},
			vec.Pixels{Data: from.of(tile).Data, RowStep: dilation * from.rowStride, ColumnStep: from.apart},
			rounds, channels.len())
	}
	if finite {
		t.finish(sums, pixels, channels)
		return
	}
	for ; !pixels.empty(); pixels.lo += t.k.TileRows {
		some := pixels.within(interval{pixels.lo, pixels.lo + t.k.TileRows})
		t.im2col(w, some, 0)
		t.multiply(w, some, 0, channels)
	}
}
