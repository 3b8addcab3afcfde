package matrix

import (
	"fmt"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const (
	tileRows     = 16
	kTileColumns = 128

	floatBytes = 4
	halfBytes  = 2
)

// A layout is the geometry of one packed weight.
type layout struct {
	typ           tensor.Type
	rows, columns int
	tiles, kTiles int // K tiles in a tile

	spanKTiles, spanBytes int
	stagedBytes           int // of a K tile with the scales that it shares
}

// newLayout takes a stack of matrices as one that has all their rows.
func newLayout(t tensor.Type, shape tensor.Shape) layout {
	l := layout{typ: t, rows: shape[:len(shape)-1].Elements(), columns: shape.RowLength(), spanKTiles: launch.Blocks(t.BlockSize(), kTileColumns)}
	l.tiles, l.kTiles = launch.Blocks(l.rows, tileRows), launch.Blocks(l.columns, kTileColumns)
	f := kernels.FormatOf(t)
	l.spanBytes, l.stagedBytes = tileRows*(l.spanKTiles*(f.Codes+f.Scales)+f.Shared), tileRows*(f.Codes+f.Scales+f.Shared)
	return l
}

func (l layout) tileSpans() int { return l.kTiles / l.spanKTiles }
func (l layout) factorsAt() int { return l.tiles * l.tileSpans() * l.spanBytes }
func (l layout) bytes() int     { return l.factorsAt() + l.tiles*tileRows*floatBytes }

func (l layout) at(data launch.Pointer) weight {
	return weight{data, data.Add(l.factorsAt()), l.typ, int32(l.rows), int32(l.spanBytes), int32(l.spanKTiles)}
}

const packModule, packThreads = "matrix/pack", 256

// Packing returns the layout of a weight that keeps its file type.
func Packing(t tensor.Type, shape tensor.Shape) launch.Packing {
	if kernels.FormatOf(t) == nil {
		return launch.Packing{}
	}
	l := newLayout(t, shape)
	repack := func(b launch.Builder, staged, packed launch.Pointer, firstRow, rows int) {
		b.Launch(launch.Launch{
			Module: kernels.ModuleFor(packModule, t), Kernel: "pack", Grid: launch.Grid{launch.Blocks(rows, tileRows)}, Threads: packThreads,
			Params: packParams{staged, l.at(packed), int32(firstRow / tileRows), int32(l.columns), int32(l.kTiles), int32(t.BlockSize()), int32(t.BlockBytes())},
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
		Params: gatherParams{l.at(address(b, table)), address(b, picks), address(b, n.Out[0]), count, b.Fault(errPick), int32(l.columns), int32(l.kTiles)},
		Bytes:  int64(bound * (l.bytes()/l.rows + l.columns*floatBytes)),
	})
}
