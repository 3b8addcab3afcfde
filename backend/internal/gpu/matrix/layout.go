package matrix

import (
	"fmt"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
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

// A format has the sizes in bytes of a Format of formats.cuh.
type format struct {
	codes, scales int // of each row in a slab
	shared        int // of each row in a span of two slabs, or 0 if a span is one
}

var formats = map[tensor.Type]format{
	tensor.F16: {256, 0, 0}, tensor.BF16: {256, 0, 0},

	tensor.Q1_0: {16, 2, 0}, tensor.Q2_0: {32, 4, 0}, tensor.Q4_0: {64, 8, 0}, tensor.Q4_1: {64, 16, 0},
	tensor.Q5_0: {80, 8, 0}, tensor.Q5_1: {80, 16, 0}, tensor.Q8_0: {128, 8, 0},

	tensor.Q2_K: {32, 8, 4}, tensor.Q3_K: {48, 8, 2}, tensor.Q4_K: {64, 6, 4}, tensor.Q5_K: {80, 6, 4}, tensor.Q6_K: {96, 8, 2},
	tensor.TQ1_0: {26, 0, 2}, tensor.TQ2_0: {32, 0, 2},

	tensor.IQ1_S: {24, 2, 2}, tensor.IQ1_M: {24, 4, 2},
	tensor.IQ2_XXS: {32, 2, 2}, tensor.IQ2_XS: {34, 4, 2}, tensor.IQ2_S: {36, 4, 2},
	tensor.IQ3_XXS: {48, 2, 2}, tensor.IQ3_S: {52, 2, 2},
	tensor.IQ4_NL: {64, 8, 0}, tensor.IQ4_XS: {64, 4, 2},

	tensor.MXFP4: {64, 4, 0}, tensor.NVFP4: {64, 8, 0},
}

// codebookBytes has the sizes of the tables in codebooks.cuh.
var codebookBytes = map[tensor.Type]int{
	tensor.IQ1_S: 4 << 10, tensor.IQ1_M: 4 << 10, tensor.IQ2_XXS: 2 << 10, tensor.IQ2_XS: 4 << 10, tensor.IQ2_S: 8 << 10,
	tensor.IQ3_XXS: 1 << 10, tensor.IQ3_S: 2 << 10,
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
	f := formats[t]
	l.spanBytes, l.stagedBytes = tileRows*(l.spanSlabs*(f.codes+f.scales)+f.shared), tileRows*(f.codes+f.scales+f.shared)
	return l
}

func (l layout) tileSpans() int { return l.slabs / l.spanSlabs }
func (l layout) factorsAt() int { return l.tiles * l.tileSpans() * l.spanBytes }
func (l layout) bytes() int     { return l.factorsAt() + l.tiles*tileRows*floatBytes }

func (l layout) at(data launch.Pointer) weight {
	return weight{data, data.Add(l.factorsAt()), l.typ, int32(l.rows), int32(l.spanBytes), int32(l.spanSlabs)}
}

const packModule, packThreads = "matrix/pack", 256

// Packing returns the layout of a weight that keeps its file type.
func Packing(t tensor.Type, shape tensor.Shape) launch.Packing {
	if _, ok := formats[t]; !ok {
		return launch.Packing{}
	}
	l := newLayout(t, shape)
	repack := func(b launch.Builder, staged, packed launch.Pointer, firstRow, rows int) {
		b.Launch(launch.Launch{
			Module: kernels.ModuleFor(packModule, t), Kernel: "pack", Grid: launch.Grid{launch.Blocks(rows, tileRows)}, Threads: packThreads,
			Params: packParams{staged, l.at(packed), int32(firstRow / tileRows), int32(l.columns), int32(l.slabs), int32(t.BlockSize()), int32(t.BlockBytes())},
		})
	}
	return launch.Packing{Name: "tiles", Bytes: int64(l.bytes()), Repack: repack, RowGroup: tileRows}
}

var errPick = fmt.Errorf("a row of an embedding: %w", op.ErrIndex)

func lowerGather(b launch.Builder, n *op.Node) {
	table, picks := n.In[0], n.In[1]
	l := newLayout(table.Type, table.Shape)
	bound, count := runs(b, picks, 1)
	b.Launch(launch.Launch{
		Module: kernels.ModuleFor(packModule, l.typ), Kernel: "gather", Grid: launch.Grid{bound}, Threads: packThreads,
		Params: gatherParams{l.at(address(b, table)), address(b, picks), address(b, n.Out[0]), count, b.Fault(errPick), int32(l.columns), int32(l.slabs)},
		Bytes:  int64(bound * (l.bytes()/l.rows + l.columns*floatBytes)),
	})
}
