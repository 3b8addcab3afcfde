package ops

import "github.com/heddle/heddle/backend/cpu/internal/vec"

// An operand is the first operand of a product. If it is rounded its memory holds BF16,
// and the second operand is [vec.Paired].
type operand struct {
	vec.Matrix
	rounded bool
}

// operand returns scratch for some rows.
func (b builder) operand(rows, depth int, rounded bool) operand {
	stride := vec.OddLines(panelDepth(depth, rounded))
	return operand{matrix(b.scratch(rows*stride), stride), rounded}
}

// panelDepth returns the float32s that a row of a first operand takes, or a column of a second.
func panelDepth(depth int, rounded bool) int {
	if rounded {
		return vec.RoundUp(depth, vec.TileDepth) / 2
	}
	return depth
}

// from returns the part that begins at a row.
func (a operand) from(row int) operand { return operand{a.From(row, 0), a.rounded} }

func (a operand) clearRow(row, depth int) { clear(a.Row(row, panelDepth(depth, a.rounded))) }

// set copies a block of src to the columns from the given one on.
func (a operand) set(k *vec.Kernels, column int, src vec.Matrix, rows, columns int) {
	if a.rounded {
		k.Round(a.Rounded().From(0, column), src, rows, columns, 1)
	} else {
		k.Copy(a.From(0, column), src, rows, columns)
	}
}

// pad completes rows whose columns have all been set.
func (a operand) pad(rows, depth int) {
	if a.rounded {
		a.Rounded().Pad(rows, depth)
	}
}
