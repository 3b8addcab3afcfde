package projector

import (
	"image"
	"iter"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// An input gives the runner one of the graph's inputs, for a tile of so many patches across and down.
type input func(r *graph.Runner, t tile, grid image.Point) error

// declare adds an input, whose elements fill appends to a slice.
func declare[E int32 | float32](b builder, shape []int, fill func(empty []E, t tile, grid image.Point) []E) graph.Value {
	typ := tensor.F32
	if _, ok := any(E(0)).(int32); ok {
		typ = tensor.I32
	}
	value := b.g.Input(typ, shape...)
	var elements []E
	b.inputs = append(b.inputs, func(r *graph.Runner, t tile, grid image.Point) error {
		elements = fill(elements[:0], t, grid)
		return graph.Set(r, value, elements)
	})
	return value
}

// perPatch adds an input with a number for each patch.
func perPatch[E int32 | float32](b builder, of func(at, grid image.Point) E) graph.Value {
	return declare(b, []int{b.patches}, func(elements []E, _ tile, grid image.Point) []E {
		for at := range points(grid) {
			elements = append(elements, of(at, grid))
		}
		return elements
	})
}

// coordinates gives each patch's column and row.
func (b builder) coordinates() (x, y graph.Value) {
	return perPatch(b, func(at, _ image.Point) int32 { return int32(at.X) }), perPatch(b, func(at, _ image.Point) int32 { return int32(at.Y) })
}

// pixels gives a row for each patch: its red plane, then its green and its blue, normalized.
func (b builder) pixels() graph.Value {
	var levels [3][256]float32
	for c := range levels {
		for i := range levels[c] {
			levels[c][i] = (float32(i) - 255*b.mean[c]) / (255 * b.deviation[c])
		}
	}
	side := b.patch
	return declare(b, []int{b.patches, 3 * side * side}, func(elements []float32, t tile, grid image.Point) []float32 {
		for at := range points(grid) {
			corner := t.origin.Add(at.Mul(side))
			for c := range levels {
				for y := range side {
					row := t.Row(corner.Y + y)[3*corner.X+c:]
					for x := range side {
						elements = append(elements, levels[c][row[3*x]])
					}
				}
			}
		}
		return elements
	})
}

// points yields those of a grid, row after row.
func points(grid image.Point) iter.Seq[image.Point] {
	return func(yield func(image.Point) bool) {
		for i := 0; i < grid.X*grid.Y && yield(image.Pt(i%grid.X, i/grid.X)); i++ {
		}
	}
}
