package matrix

import (
	"fmt"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const (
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
func (l layout) normsAt() int   { return l.factorsAt() + l.tiles*tileRows*floatBytes }
func (l layout) bytes() int     { return l.normsAt() + l.tiles*tileRows*floatBytes }

func (l layout) at(data launch.Pointer) weight {
	return weight{data, data.Add(l.factorsAt()), l.typ, int32(l.rows), int32(l.spanBytes), int32(l.spanKTiles)}
}

const packModule = "matrix/pack"

// Packing returns the layout of a weight that keeps its file type.
func Packing(t tensor.Type, shape tensor.Shape) launch.Packing {
	if kernels.FormatOf(t) == nil {
		return launch.Packing{}
	}
	l := newLayout(t, shape)
	repack := func(b launch.Builder, staged, packed launch.Pointer, firstRow, rows int) {
		b.Launch(launch.Launch{
			Module: kernels.ModuleFor(packModule, t), Kernel: "pack", Grid: launch.Grid{launch.Blocks(rows, tileRows)}, Threads: packThreads,
			Params: packParams{staged, l.at(packed), int32(firstRow / tileRows), int32(l.columns), int32(l.kTiles), int32(t.BlockSize()), int32(t.BlockBytes()), panels{}},
		})
		b.Launch(launch.Launch{
			Module: kernels.ModuleFor(packModule, t), Kernel: "measure", Grid: launch.Grid{launch.Blocks(rows, tileRows)}, Threads: packThreads,
			Params: unpackParams{Weight: l.at(packed), FirstTile: int32(firstRow / tileRows), KTiles: int32(l.kTiles)},
		})
	}
	return launch.Packing{Name: "tiles", Bytes: int64(l.bytes()), Repack: repack, RowGroup: tileRows}
}

// Halves returns the F16 tiles of a packed weight, with its rows' factors. The tiles of another
// type are unpacked into scratch by a launch that this adds.
func Halves(b launch.Builder, w *op.Value) (tiles, factors launch.Pointer) {
	l := newLayout(w.Type, w.Shape)
	p := unpackParams{Weight: l.at(launch.Address(b, w)), KTiles: int32(l.kTiles)}
	if w.Type == tensor.F16 {
		return p.Weight.Spans, p.Weight.Factors
	}
	size := newLayout(tensor.F16, w.Shape).factorsAt()
	p.Halves = b.Scratch(size)
	b.Launch(launch.Launch{
		Module: kernels.ModuleFor(packModule, w.Type), Kernel: "widen", Grid: launch.Grid{l.tiles, launch.Blocks(l.kTiles, packThreads/b.Target().Wave)},
		Threads: packThreads, Params: p, Bytes: int64(l.bytes() + size),
	})
	return p.Halves, p.Weight.Factors
}

// Norms returns the L1 norms of a packed weight's rows.
func Norms(b launch.Builder, w *op.Value) launch.Pointer {
	return launch.Address(b, w).Add(newLayout(w.Type, w.Shape).normsAt())
}

var errPick = fmt.Errorf("a row of an embedding: %w", op.ErrIndex)

func lowerGather(b launch.Builder, n *op.Node) {
	table, picks := n.In[0], n.In[1]
	l := newLayout(table.Type, table.Shape)
	bound, count := launch.Runs(b, picks, 1)
	b.Launch(launch.Launch{
		Module: kernels.ModuleFor(packModule, l.typ), Kernel: "gather", Grid: launch.Grid{bound}, Threads: packThreads,
		Params: gatherParams{l.at(launch.Address(b, table)), launch.Address(b, picks), launch.Address(b, n.Out[0]), count, b.Fault(errPick), int32(l.columns), int32(l.kTiles)},
		Bytes:  int64(bound * (l.bytes()/l.rows + l.columns*floatBytes)),
	})
}

var errRow = fmt.Errorf("a row of a matrix: %w", op.ErrIndex)

func lowerWrite(b launch.Builder, n *op.Node) {
	matrix, picks := n.In[0], n.In[1]
	l := newLayout(matrix.Type, matrix.Shape)
	bound, count := launch.Runs(b, picks, 1)
	winners := ops.Winners(b, picks, launch.Fixed(l.rows), l.rows)
	// Products read a weight before they wait for their inputs, so the next launch must not start early.
	b.Once(n, 0, func(launch.Pointer) {
		b.Launch(launch.Launch{
			Module: "matrix/write", Kernel: "write_rows", Grid: launch.Grid{bound}, Threads: writeThreads,
			Params: writeParams{l.at(launch.Address(b, matrix)), launch.Address(b, picks), winners, launch.Address(b, n.In[2]), count, b.Fault(errRow), int32(l.columns), int32(l.kTiles)},
			Bytes:  int64(bound * (l.bytes()/l.rows + l.columns*floatBytes)),
		})
	})
}
