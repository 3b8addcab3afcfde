package graph

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// ConvOptions shapes a convolution. A pair is for the height and the width; in
// one dimension give only its first number. Nil options are the zero value.
type ConvOptions struct {
	Stride   [2]int // zeros mean ones
	Padding  [2]int // zeros on both sides
	Dilation [2]int // zeros mean ones
	Groups   int    // 0 means 1

	// EndPadding is added to Padding at the end of each axis. It may be as low as -Padding.
	EndPadding [2]int

	// Bias is an optional vector with an element for each output channel.
	Bias Value

	// OutputPadding lengthens the result of ConvTranspose.
	OutputPadding [2]int
}

// Conv1D slides filters [out, in/groups, length] over x [batch, in, length].
func (x Value) Conv1D(filters Value, options *ConvOptions) Value {
	if x.rank() != 3 || filters.rank() != 3 {
		return x.g.fail(fmt.Errorf("Conv1D(%v, %v): both must have 3 axes", x, filters))
	}
	return x.convolve(filters, options, false)
}

// Conv2D slides filters [out, in/groups, height, width] over x [batch, in, height, width].
func (x Value) Conv2D(filters Value, options *ConvOptions) Value {
	if x.rank() != 4 || filters.rank() != 4 {
		return x.g.fail(fmt.Errorf("Conv2D(%v, %v): both must have 4 axes", x, filters))
	}
	return x.convolve(filters, options, false)
}

// ConvTranspose runs a convolution of one or two dimensions backwards, with
// filters [in, out/groups, ...].
func (x Value) ConvTranspose(filters Value, options *ConvOptions) Value {
	if x.rank() != filters.rank() {
		return x.g.fail(fmt.Errorf("ConvTranspose(%v, %v): both must have 3 axes, or both 4", x, filters))
	}
	return x.convolve(filters, options, true)
}

func (x Value) convolve(filters Value, options *ConvOptions, backwards bool) Value {
	o := cmp.Or(options, &ConvOptions{})
	conv := op.Conv{Stride: x.pair("Stride", o.Stride, 1), Dilation: x.pair("Dilation", o.Dilation, 1), Groups: cmp.Or(o.Groups, 1)}
	before, after := x.margins(o.Padding, o.EndPadding)
	y := x.images()
	if backwards {
		// Here padding crops the result.
		back := op.ConvTranspose{Conv: conv, OutputPadding: x.pair("OutputPadding", o.OutputPadding, 0)}
		back.Conv.Padding = common(before, after)
		y = y.apply(back, filters.images())
		for axis, both := range back.Conv.Padding {
			y = y.Slice(2+axis, before[axis]-both, y.Size(2+axis)-(after[axis]-both))
		}
	} else {
		conv.Padding = common(before, after)
		y = y.padUnevenly(before, after, 0).apply(conv, filters.images())
	}
	if o.Bias != (Value{}) {
		if o.Bias.rank() != 1 || o.Bias.Size(0) != y.Size(1) {
			return x.g.fail(fmt.Errorf("the bias %v must have one element for each channel of %v", o.Bias, y))
		}
		y = y.Add(o.Bias.Reshape(-1, 1, 1))
	}
	return x.restore(y)
}

// PoolOptions shapes pooling. Its pairs are like those of [ConvOptions].
type PoolOptions struct {
	Size       [2]int
	Stride     [2]int // zeros mean Size
	Padding    [2]int
	EndPadding [2]int

	// SkipPadding has AvgPool divide by the number of elements that are not padding.
	SkipPadding bool
}

// MaxPool takes the maximum of each window of x [batch, channels, ...], in one
// or two dimensions.
func (x Value) MaxPool(options PoolOptions) Value { return x.pool(options, false) }

// AvgPool takes the mean of each window, in which padding counts as zeros by default.
func (x Value) AvgPool(options PoolOptions) Value { return x.pool(options, true) }

func (x Value) pool(o PoolOptions, mean bool) Value {
	pool := op.Pool{Mean: mean, Size: x.pair("Size", o.Size, 1), Stride: x.pair("Stride", cmp.Or(o.Stride, o.Size), 1)}
	if o.Size[0] == 0 {
		return x.g.fail(errors.New("a window needs a Size"))
	}
	before, after := x.margins(o.Padding, o.EndPadding)
	pool.Padding = common(before, after)
	if !mean {
		return x.restore(x.images().padUnevenly(before, after, float32(math.Inf(-1))).apply(pool))
	}
	y := x.images().padUnevenly(before, after, 0).apply(pool)
	if o.SkipPadding {
		ones := x.g.orFilled(Value{}, 1, 1, 1, x.images().Size(2), x.images().Size(3))
		y = y.Div(ones.padUnevenly(before, after, 0).apply(pool))
	}
	return x.restore(y)
}

// margins returns the padding at the start and at the end of each axis of x's images.
func (x Value) margins(padding, end [2]int) (before, after [2]int) {
	before, end = x.pair("Padding", padding, 0), x.pair("EndPadding", end, 0)
	return before, [2]int{before[0] + end[0], before[1] + end[1]}
}

// common returns the padding that both ends have, which the ops do themselves.
func common(before, after [2]int) [2]int {
	return [2]int{min(before[0], after[0]), min(before[1], after[1])}
}

// padUnevenly pads images by what one end has more than the other.
func (x Value) padUnevenly(before, after [2]int, fill float32) Value {
	for axis, both := range common(before, after) {
		if before[axis] != after[axis] {
			x = x.Pad(2+axis, before[axis]-both, after[axis]-both, fill)
		}
	}
	return x
}

// Interpolation says how [Value.Interpolate] makes an element.
type Interpolation uint8

// The interpolations are PyTorch's, without aligned corners.
const (
	Nearest Interpolation = iota
	Bilinear
)

// Interpolate resizes x [batch, channels, ...] to a length, or a height and a width.
func (x Value) Interpolate(mode Interpolation, size ...int) Value {
	if len(size) != x.rank()-2 || mode > Bilinear {
		return x.g.fail(fmt.Errorf("Interpolate(%v): give Nearest or Bilinear, and a size for each axis after the channels, not %v", x, size))
	}
	pair := [2]int{1, 1}
	copy(pair[max(2-len(size), 0):], size)
	return x.restore(x.images().apply(op.Interpolate{Bilinear: mode == Bilinear, Size: pair}))
}

// A signal [batch, channels, length] is computed as images that are one row high.

func (x Value) isSignal() bool { return x.rank() == 3 }

func (x Value) images() Value {
	if x.isSignal() {
		return x.Unsqueeze(2)
	}
	return x
}

// restore gives images that were computed from x the rank that x has.
func (x Value) restore(images Value) Value {
	if x.isSignal() {
		return images.Reshape(-1, images.Size(1), images.Size(3))
	}
	return images
}

// asImages returns the operands of an element-wise op as images, if one is a restored
// signal, and otherwise nil. With no Reshape between them, the op joins the convolution
// before it and keeps its layout.
func asImages(operands []Value) (images []Value) {
	restored := func(x Value) bool {
		if !x.isSignal() {
			return false
		}
		from := x.operandOf(op.Reshape{})
		return from.rank() == 4 && from.Size(2) == 1 && from.Size(1) == x.Size(1) && from.Size(3) == x.Size(2)
	}
	if !slices.ContainsFunc(operands, restored) || slices.ContainsFunc(operands, func(x Value) bool { return x.rank() > 3 }) {
		return nil
	}
	for _, x := range operands {
		if x.rank() >= 2 {
			x = x.Unsqueeze(-2)
		}
		images = append(images, x)
	}
	return images
}

// pair returns an option for x's images, which is neutral if it was not given.
// One that is half given is an error, since it may as well mean both axes as one.
func (x Value) pair(name string, p [2]int, neutral int) [2]int {
	switch {
	case p == [2]int{}:
		return [2]int{neutral, neutral}
	case !x.isSignal():
		if neutral != 0 && (p[0] == 0 || p[1] == 0) {
			x.g.fail(fmt.Errorf("%s is %v: give both the height's and the width's", name, p))
		}
		return p
	case p[1] != 0 && p[1] != neutral && p[1] != p[0]:
		x.g.fail(fmt.Errorf("%s is %v, but %v has only one axis to slide along", name, p, x))
	}
	return [2]int{neutral, cmp.Or(p[0], neutral)}
}
