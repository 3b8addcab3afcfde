package vec

import "math"

// A Matrix is rows of float32 that begin Stride elements apart.
type Matrix struct {
	Data   []float32
	Stride int
}

// From returns the part of m that begins at a row and a column.
func (m Matrix) From(row, column int) Matrix { return Matrix{m.Data[row*m.Stride+column:], m.Stride} }

// Row returns the first n elements of a row.
func (m Matrix) Row(row, n int) []float32 { return m.Data[row*m.Stride:][:n] }

// corner returns m's first element, having checked that m has the given size.
func (m Matrix) corner(rows, columns int) *float32 {
	_ = m.Data[(rows-1)*m.Stride:][columns-1]
	return &m.Data[0]
}

// Fill sets every element of dst to x.
func (k *Kernels) Fill(dst []float32, x float32) { k.fill(dst, x) }

// Narrow converts x to F16, saturating. It may write whole vectors, so dst needs
// room for x's length rounded up to PanelWidth.
func (k *Kernels) Narrow(dst []uint16, x []float32) {
	k.narrow(dst[:RoundUp(len(x), k.PanelWidth)], x)
}

// Widen converts F16 to fill dst, which is one or more rows of a panel.
func (k *Kernels) Widen(dst []float32, x []uint16) {
	k.widen(&dst[0], &x[:len(dst)][0], len(dst)/k.PanelWidth)
}

// Copy copies a block of src, which must not overlap dst.
func (k *Kernels) Copy(dst, src Matrix, rows, columns int) {
	if rows > 0 && columns > 0 {
		k.copyRows(dst.corner(rows, columns), src.corner(rows, columns), dst.Stride, src.Stride, rows, columns)
	}
}

// Pick sets dst to the elements of x, which must not overlap it, at the indices. One that is out of range gives the last.
func (k *Kernels) Pick(dst, x []float32, indices []int32) {
	_ = x[0]
	k.pick(dst, x[:min(len(x), math.MaxInt32)], indices[:len(dst)])
}

// square is the side of what the transposing kernel moves at once.
const square = 8

// Transpose writes the rows of a block of src as the columns of dst, which must
// not overlap it.
func (k *Kernels) Transpose(dst, src Matrix, rows, columns int) {
	if rows < square || columns < square {
		transposeElements(dst, src, rows, columns)
		return
	}
	strip := func(row, column, squares int) {
		k.transpose(dst.From(column, row).corner(squares*square, square), src.From(row, column).corner(square, squares*square),
			dst.Stride, src.Stride, squares)
	}
	// A ragged edge is covered by squares that overlap their neighbours.
	for row := 0; row < rows; row += square {
		row := min(row, rows-square)
		strip(row, 0, columns/square)
		if columns%square != 0 {
			strip(row, columns-square, 1)
		}
	}
}
