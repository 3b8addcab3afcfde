package graph

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// Bicubic is an interpolation for [Value.Resize] alone.
const Bicubic = Bilinear + 1

// ResizeOptions shapes [Value.Resize]. Nil options are the zero value.
type ResizeOptions struct {
	Mode Interpolation

	// AlignCorners puts the centres of the first and last elements on the operand's.
	// Otherwise their outer edges meet, as in PyTorch's "nearest-exact" and "bilinear".
	AlignCorners bool

	// Scale is the ratio of the sizes before the new one was rounded. Zero means their own.
	Scale float64

	// Position, if it is set, says instead where element i lies among the operand's indices.
	Position func(i int) float64

	// Antialias widens the filter when the axis shrinks.
	Antialias bool

	// SkipOutside gives no weight to what lies outside the operand, which otherwise
	// repeats the edge.
	SkipOutside bool

	// Sharpness is the cubic's -a. Zero means PyTorch's 0.75; Pillow has 0.5.
	Sharpness float64
}

// maxResizeTaps bounds the indices and weights of a Resize, which the host computes.
const maxResizeTaps = 1 << 24

// Resize gives an axis of an F32 value another size. Apply it to each axis of an
// image; where [Value.Interpolate] has the mode, that is faster.
func (x Value) Resize(axis, size int, options *ResizeOptions) Value {
	o, from := *cmp.Or(options, &ResizeOptions{}), x.Size(axis)
	o.Scale = cmp.Or(o.Scale, float64(size)/float64(from))
	stretch := 1.0
	if o.Antialias && o.Mode != Nearest {
		stretch = max(1, 1/o.Scale)
	}
	// The filter reaches as many elements to each side as its mode's number.
	reach := math.Ceil(float64(o.Mode) * stretch)
	if from == 0 || size < 1 || o.Mode > Bicubic || !(o.Scale > 0) || max(2*reach, 1)*float64(size) > maxResizeTaps {
		return x.g.fail(fmt.Errorf("Resize(%v): cannot resize axis %d to %d in mode %d", x, axis, size, o.Mode))
	}
	taps := max(2*int(reach), 1)
	indices, weights := make([]int32, taps*size), make([]float32, taps*size)
	for i := range size {
		at := o.position(i, from, size)
		first, total := math.Floor(at)-reach+1, 0.0
		if o.Mode == Nearest {
			first = math.Floor(at + 0.5)
		}
		weight := func(index float64) float64 {
			if o.SkipOutside && (index < 0 || index >= float64(from)) {
				return 0
			}
			return o.filter(math.Abs(index-at) / stretch)
		}
		for tap := range taps {
			total += weight(first + float64(tap))
		}
		for tap := range taps {
			index := first + float64(tap)
			indices[tap*size+i], weights[tap*size+i] = int32(min(max(index, 0), float64(from-1))), float32(weight(index)/total)
		}
	}

	entries := func(tap int) Value { return x.Gather(axis, Const(x.g, indices[tap*size:][:size], size)) }
	if o.Mode == Nearest {
		return entries(0)
	}
	alongAxis := append([]int{size}, slices.Repeat([]int{1}, x.rank()-1-x.axis(axis))...)
	term := func(tap int) Value { return entries(tap).Mul(Const(x.g, weights[tap*size:][:size], alongAxis...)) }
	y := term(0)
	for tap := 1; tap < taps; tap++ {
		y = y.Add(term(tap))
	}
	return y
}

func (o ResizeOptions) position(i, from, to int) float64 {
	switch {
	case o.Position != nil:
		return o.Position(i)
	case o.AlignCorners:
		return float64(i*(from-1)) / float64(max(to-1, 1))
	}
	return (float64(i)+0.5)/o.Scale - 0.5
}

// filter is the weight of an element at a distance d: a triangle, or Keys' cubic.
func (o ResizeOptions) filter(d float64) float64 {
	switch a := -cmp.Or(o.Sharpness, 0.75); {
	case o.Mode != Bicubic:
		return max(1-d, 0)
	case d <= 1:
		return ((a+2)*d-a-3)*d*d + 1
	case d < 2:
		return a * (d - 1) * (d - 2) * (d - 2)
	}
	return 0
}

// Outside says what [Value.GridSample] finds beyond the edges.
type Outside uint8

// These are PyTorch's padding modes "zeros", "border" and "reflection".
const (
	OutsideZeros Outside = iota
	OutsideEdge
	OutsideReflect
)

// GridOptions shapes [Value.GridSample]. Nil options are the zero value.
type GridOptions struct {
	Nearest      bool // in place of linear interpolation
	AlignCorners bool // -1 and 1 are the centres of the outer elements, not their edges
	Outside      Outside
}

// GridSample reads x [batch, channels, ...] at the points of a grid [batch, ..., n],
// and gives [batch, channels, ...]. A point has a coordinate from -1 to 1 for each of
// the n axes after the channels, the last axis first.
func (x Value) GridSample(grid Value, options *GridOptions) Value {
	o, n, g := *cmp.Or(options, &GridOptions{}), x.rank()-2, x.g
	if n < 1 || grid.rank() != x.rank() || grid.Size(-1) != n || grid.Size(0) != x.Size(0) || o.Outside > OutsideReflect {
		return g.fail(fmt.Errorf("GridSample(%v, %v): the grid must have the same batch and a coordinate for each axis after the channels", x, grid))
	}
	batch, channels := x.Size(0), x.Size(1)
	points := grid.Reshape(batch, -1, n)

	// Each axis doubles the corners around a point. A corner is a pixel of the whole batch.
	type corner struct{ pixel, weight Value }
	corners := []corner{{g.Range(batch).Reshape(batch, 1, 1), g.Scalar(1)}}
	for axis := range n {
		size := x.Size(2 + axis)
		at := o.index(points.Slice(2, n-1-axis, n-axis), float32(size))
		below := at.Floor()
		share := at.Sub(below)
		sides := []corner{{below, g.Scalar(1).Sub(share)}, {below.Add(g.Scalar(1)), share}}
		if o.Nearest {
			sides = []corner{{at.Round(), g.Scalar(1)}}
		}
		var next []corner
		for _, side := range sides {
			inside := side.pixel.Clamp(0, float32(size-1))
			weight := inside.Equal(side.pixel).Where(side.weight, g.Scalar(0))
			for _, c := range corners {
				next = append(next, corner{c.pixel.Mul(Const(g, []int32{int32(size)})).Add(inside.Cast(tensor.I32)), c.weight.Mul(weight)})
			}
		}
		corners = next
	}

	pixels, y := x.Reshape(batch, channels, -1).Transpose().Reshape(-1, channels), g.Scalar(0)
	for _, c := range corners {
		y = y.Add(pixels.Gather(0, c.pixel.Reshape(batch, -1)).Mul(c.weight))
	}
	return y.Transpose().Reshape(slices.Concat([]int{batch, channels}, grid.Shape()[1:n+1])...)
}

// index turns a coordinate into a position along an axis.
func (o GridOptions) index(coordinate Value, size float32) Value {
	g, first, span := coordinate.g, float32(-0.5), size
	if o.AlignCorners {
		first, span = 0, size-1
	}
	share := coordinate.Add(g.Scalar(1)).Scale(0.5)
	if o.Outside == OutsideReflect {
		share = share.Sub(share.Scale(0.5).Round().Scale(2)).Abs()
	}
	at := share.Scale(span).Add(g.Scalar(first))
	if o.Outside != OutsideZeros {
		at = at.Clamp(0, size-1)
	}
	return at
}
