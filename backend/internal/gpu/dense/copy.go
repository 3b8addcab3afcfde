package dense

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A form is the way in which a reader sees a value: as images of some channels and pixels.
// A matrix has images of one pixel.
type form struct {
	channels, area int
	precision      precision
}

func rowsOf(v *op.Value, p precision) form { return form{v.Shape.RowLength(), 1, p} }

func imagesOf(v *op.Value, p precision) form { return form{v.Shape[1], v.Shape[2:].Elements(), p} }

// pitch is the number of halves in a pixel.
func (f form) pitch() int { return launch.RoundUp(f.channels, pieceHalves) * int(f.precision) }

// flat reports whether the halves lie just as the F32 elements do.
func (f form) flat() bool { return f.area == 1 && f.pitch() == f.channels }

// A halfCopy is a value as a Scaled of scaled.cuh. Each step that could write one offers it, and writes
// it only if a reader has taken it.
type halfCopy struct {
	form
	images int
	memory *op.Value // the halves and then the ranges; nil until the copy is taken

	// A copy has one range for all rows if attention reads it. A norm can arrange that,
	// and a Linear does as its input does.
	normed, shared bool
	input          *halfCopy

	// A product finds the peaks of its result only if a reader needs them. It raises them
	// from zero, so those ranges are in the table that is cleared for each run.
	table    *table
	measured bool

	alias *halfCopy // has the ranges, for attention's result
}

const (
	rangeBytes = 8

	// The ranges of images are this many apart, so that their atomics go to different slices of L2.
	imageStride = 16
)

func (t *halfCopy) origin() *halfCopy {
	for t.input != nil {
		t = t.input
	}
	return t
}

func (t *halfCopy) hasOneRange() bool { return t.origin().shared }

// serves reports whether a reader can see the copy in a form.
func (t *halfCopy) serves(f form) bool { return t.form == f || t.hasOneRange() && t.flat() && f.flat() }

func (t *halfCopy) stride() int {
	switch {
	case t.hasOneRange():
		return 0
	case t.area > 1:
		return imageStride
	}
	return 1
}

func (t *halfCopy) dataBytes() int { return t.images * t.area * t.pitch() * halfBytes }

func (t *halfCopy) ranges() int { return max(t.images*t.stride(), 1) }

func (t *halfCopy) take() *halfCopy {
	if t.memory == nil {
		t.memory = &op.Value{Type: tensor.F16, Shape: tensor.Shape{(t.dataBytes() + t.ranges()*rangeBytes) / halfBytes}}
	}
	return t
}

// value returns nil for a copy that is absent or was not taken.
func (t *halfCopy) value() *op.Value {
	if t == nil {
		return nil
	}
	return t.memory
}

// needPeaks says that a reader bounds its own results by this copy's peaks.
func (t *halfCopy) needPeaks() {
	if t != nil {
		t.measured = true
		t.alias.needPeaks()
	}
}

// inTable reports whether the copy's ranges are in the table. One range alone is, so that it can have an alias.
func (t *halfCopy) inTable() bool { return t.table != nil && (t.measured || t.hasOneRange()) }

func (t *halfCopy) rangesAt(b launch.Builder) launch.Pointer {
	switch {
	case t.alias != nil:
		return t.alias.rangesAt(b)
	case t.inTable():
		return t.table.rangesOf(b, t)
	}
	return launch.Address(b, t.memory).Add(t.dataBytes())
}

// scaled locates the copy for a reader or a writer that sees it in a form.
func (t *halfCopy) scaled(b launch.Builder, f form) ops.Scaled {
	if t.value() == nil {
		return ops.Scaled{}
	}
	return ops.Scaled{Data: launch.Address(b, t.memory), Ranges: t.rangesAt(b), Pitch: uint32(f.pitch()), Stride: uint32(t.stride())}
}

// A table holds, for each result of a product that is written as halves, its bound and maybe its
// ranges. One launch fills it, ahead of the first such product.
type table struct {
	results []*result
	offsets map[*halfCopy]int // in ranges
	ranges  int
}

// add is called once it is settled how the result's copy is read.
func (t *table) add(r *result) {
	t.results = append(t.results, r)
	if r.halves.inTable() {
		t.offsets[r.halves] = t.ranges
		t.ranges += r.halves.ranges()
	}
}

const boundBytes = 8

func (t *table) rangesOf(b launch.Builder, of *halfCopy) launch.Pointer {
	return t.at(b).Add(len(t.results)*boundBytes + t.offsets[of]*rangeBytes)
}

func (t *table) boundOf(b launch.Builder, r *result) launch.Pointer {
	return t.at(b).Add(slices.Index(t.results, r) * boundBytes)
}

func (t *table) at(b launch.Builder) launch.Pointer {
	return b.Once(t, len(t.results)*boundBytes+t.ranges*rangeBytes, func(memory launch.Pointer) {
		p := boundsParams{Bounds: memory, Ranges: memory.Add(len(t.results) * boundBytes), RangeCount: uint32(t.ranges)}
		for some := range slices.Chunk(t.results, len(p.Sources)) {
			for i, r := range some {
				p.Sources[i] = r.boundSource(b)
			}
			p.Count = uint32(len(some))
			blocks := max(len(some), min(launch.Blocks(int(p.RangeCount), maxThreads), b.Target().Multiprocessors))
			b.Launch(launch.Launch{Module: weightsModule, Kernel: "bounds", Grid: launch.Grid{blocks}, Threads: maxThreads, Params: p})
			p.Bounds, p.RangeCount = p.Bounds.Add(len(some)*boundBytes), 0
		}
	})
}

// addressable reports whether the kernels, which index with 32 bits, can hold a value in a form.
func addressable(v *op.Value, f form) bool {
	return v.Shape.Elements() <= math.MaxInt32/2 && v.Shape.Elements()/f.channels <= math.MaxUint32/f.pitch()*pieceHalves/2
}
