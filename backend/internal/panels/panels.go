// Package panels names the layout in which the CPU keeps a matrix, so that a GPU can read it there.
//
// A panel interleaves a few rows, as package packed of the CPU's backend describes. For floats it is
// those rows transposed. Each matrix of a stack begins a new panel.
package panels

import (
	"fmt"

	"github.com/heddle/heddle/backend"
)

// A Geometry is the size of a panel, which depends on the instruction set.
type Geometry struct{ Rows, Bytes int }

const format = "panels of %d rows in %d bytes"

// Layout returns the name of such panels.
func (g Geometry) Layout() backend.Layout {
	return backend.Layout(fmt.Sprintf(format, g.Rows, g.Bytes))
}

// Parse is the inverse of [Geometry.Layout].
func Parse(layout backend.Layout) (g Geometry, ok bool) {
	_, err := fmt.Sscanf(string(layout), format, &g.Rows, &g.Bytes)
	return g, err == nil && g.Rows > 0 && g.Bytes > 0
}
