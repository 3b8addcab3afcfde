package matrix

import (
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	hostpanels "github.com/heddle/heddle/backend/internal/panels"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A Piece is some rows of a weight, as they lie in the CPU's panels.
type Piece struct {
	Offset, Bytes int64 // of the panels that have them

	weight         *op.Value
	panels         panels
	firstRow, rows int
}

// Pieces cuts a weight into nearly equal pieces of at most about so many bytes.
func Pieces(w *op.Value, g hostpanels.Geometry, bytes int) (pieces []Piece) {
	matrixRows, all := w.Shape[len(w.Shape)-2], w.Shape.Elements()/w.Shape.RowLength()
	panelOf := func(row int) int { return row/matrixRows*launch.Blocks(matrixRows, g.Rows) + row%matrixRows/g.Rows }
	count := launch.Blocks((panelOf(all-1)+1)*g.Bytes, bytes)
	for first, each := 0, launch.RoundUp(launch.Blocks(all, count), tileRows); first < all; first += each {
		rows := min(each, all-first)
		from, to := panelOf(first), panelOf(first+rows-1)+1
		pieces = append(pieces, Piece{
			Offset: int64(from) * int64(g.Bytes), Bytes: int64(to-from) * int64(g.Bytes),
			weight: w, panels: panels{int32(g.Rows), int32(g.Bytes), int32(matrixRows), int32(from)}, firstRow: first, rows: rows,
		})
	}
	return pieces
}

// Bytes returns the size of a matrix on the device.
func Bytes(w *op.Value) int64 {
	if !packed(w) {
		return w.Bytes()
	}
	return int64(newLayout(w.Type, w.Shape).bytes())
}

// Repack adds the launch that puts the piece, which is on the device at staged, into its place in the weight.
// It leaves out the rows' norms, which only package dense needs.
func (p Piece) Repack(b launch.Builder, staged, to launch.Pointer) {
	w, columns := p.weight, p.weight.Shape.RowLength()
	if w.Type == tensor.F32 {
		b.Launch(launch.Launch{
			Module: packModule, Kernel: "transpose", Grid: launch.Grid{p.rows}, Threads: packThreads, Bytes: 2 * p.Bytes,
			Params: transposeParams{Data: staged, Out: to, Panels: p.panels, FirstRow: int32(p.firstRow), Columns: int32(columns)},
		})
		return
	}
	l := newLayout(w.Type, w.Shape)
	b.Launch(launch.Launch{
		Module: kernels.ModuleFor(packModule, w.Type), Kernel: "pack", Grid: launch.Grid{launch.Blocks(p.rows, tileRows)}, Threads: packThreads, Bytes: 2 * p.Bytes,
		Params: packParams{File: staged, Weight: l.at(to), FirstTile: int32(p.firstRow / tileRows), Columns: int32(columns), KTiles: int32(l.kTiles), Panels: p.panels},
	})
}
