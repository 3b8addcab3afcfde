package matrix

import (
	"fmt"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const (
	tileRows    = 16
	slabColumns = 128

	floatBytes = 4
	halfBytes  = 2
)

// A format is what the lowering needs to know of a Format of layout.cuh beyond its type.
type format struct {
	sharedBytes int // that the two slabs of a span share, or 0 if a span is one slab
}

var formats = map[tensor.Type]format{
	tensor.F16: {}, tensor.BF16: {},
	tensor.Q4_0: {}, tensor.Q4_1: {}, tensor.Q5_0: {}, tensor.Q5_1: {}, tensor.Q8_0: {},
	tensor.Q4_K: {2 * halfBytes * tileRows}, tensor.Q5_K: {2 * halfBytes * tileRows}, tensor.Q6_K: {halfBytes * tileRows},
}

// A layout is the geometry of one packed weight.
type layout struct {
	typ           tensor.Type
	rows, columns int
	tiles, slabs  int // slabs in a tile

	spanSlabs, spanBytes int
	stagedBytes          int // of a slab with the scales that it shares
}

// newLayout takes a stack of matrices as one that has all their rows.
func newLayout(t tensor.Type, shape tensor.Shape) layout {
	l := layout{typ: t, rows: shape[:len(shape)-1].Elements(), columns: shape.RowLength(), spanSlabs: launch.Blocks(t.BlockSize(), slabColumns)}
	l.tiles, l.slabs = launch.Blocks(l.rows, tileRows), launch.Blocks(l.columns, slabColumns)
	l.spanBytes = tileRows * l.spanSlabs * slabColumns / t.BlockSize() * t.BlockBytes()
	shared := formats[t].sharedBytes
	l.stagedBytes = (l.spanBytes-shared)/l.spanSlabs + shared
	return l
}

func (l layout) tileSpans() int { return l.slabs / l.spanSlabs }
func (l layout) factorsAt() int { return l.tiles * l.tileSpans() * l.spanBytes }
func (l layout) bytes() int     { return l.factorsAt() + l.tiles*tileRows*floatBytes }

type weight struct {
	Spans, Factors launch.Pointer
	Type           tensor.Type
	Rows           int32

	SpanBytes, SpanSlabs int32
}

func (l layout) at(data launch.Pointer) weight {
	return weight{data, data.Add(l.factorsAt()), l.typ, int32(l.rows), int32(l.spanBytes), int32(l.spanSlabs)}
}

const packThreads = 256

type packParams struct {
	File                      launch.Pointer
	Weight                    weight
	FirstTile, Columns, Slabs int32
}

// Packing returns the layout of a weight that keeps its file type.
func Packing(t tensor.Type, shape tensor.Shape) launch.Packing {
	if _, ok := formats[t]; !ok {
		return launch.Packing{}
	}
	l := newLayout(t, shape)
	repack := func(b launch.Builder, staged, packed launch.Pointer, firstRow, rows int) {
		b.Launch(launch.Launch{
			Module: "matrix/pack", Kernel: "pack", Grid: launch.Grid{launch.Blocks(rows, tileRows)}, Threads: packThreads,
			Params: packParams{staged, l.at(packed), int32(firstRow / tileRows), int32(l.columns), int32(l.slabs)},
		})
	}
	return launch.Packing{Name: "tiles", Bytes: int64(l.bytes()), Repack: repack, RowGroup: tileRows}
}

type gatherParams struct {
	Weight         weight
	Picks, Out     launch.Pointer
	Count          launch.Count
	Fault          launch.Pointer
	Columns, Slabs int32
}

var errPick = fmt.Errorf("a row of an embedding: %w", op.ErrIndex)

func lowerGather(b launch.Builder, n *op.Node) {
	table, picks := n.In[0], n.In[1]
	l := newLayout(table.Type, table.Shape)
	bound, count := runs(b, picks, 1)
	b.Launch(launch.Launch{
		Module: "matrix/pack", Kernel: "gather", Grid: launch.Grid{bound}, Threads: packThreads,
		Params: gatherParams{l.at(address(b, table)), address(b, picks), address(b, n.Out[0]), count, b.Fault(errPick), int32(l.columns), int32(l.slabs)},
		Bytes:  int64(bound * (l.bytes()/l.rows + l.columns*floatBytes)),
	})
}
