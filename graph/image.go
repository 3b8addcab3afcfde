package graph

import (
	"cmp"
	"fmt"

	"github.com/heddle/heddle/internal/op"
)

// ConvOptions shapes a convolution. A pair is for the height and the width; in
// one dimension only its first number counts. Nil options are the zero value.
type ConvOptions struct {
	Stride   [2]int // 0 means 1
	Padding  [2]int // zeros on both sides
	Dilation [2]int // 0 means 1
	Groups   int    // 0 means 1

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
	conv := op.Conv{Stride: x.pair(o.Stride, 1), Padding: x.pair(o.Padding, 0), Dilation: x.pair(o.Dilation, 1), Groups: cmp.Or(o.Groups, 1)}
	var y Value
	if backwards {
		y = x.images().apply(op.ConvTranspose{Conv: conv, OutputPadding: x.pair(o.OutputPadding, 0)}, filters.images())
	} else {
		y = x.images().apply(conv, filters.images())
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
	Size    [2]int
	Stride  [2]int // 0 means Size
	Padding [2]int
}

// MaxPool takes the maximum of each window of x [batch, channels, ...], in one
// or two dimensions.
func (x Value) MaxPool(options PoolOptions) Value { return x.pool(options, false) }

// AvgPool takes the mean of each window, in which padding counts as zeros.
func (x Value) AvgPool(options PoolOptions) Value { return x.pool(options, true) }

func (x Value) pool(o PoolOptions, mean bool) Value {
	stride := [2]int{cmp.Or(o.Stride[0], o.Size[0]), cmp.Or(o.Stride[1], o.Size[1])}
	return x.restore(x.images().apply(op.Pool{Mean: mean, Size: x.sizes(o.Size), Stride: x.sizes(stride), Padding: x.pair(o.Padding, 0)}))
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
	var pair [2]int
	copy(pair[:], size)
	return x.restore(x.images().apply(op.Interpolate{Bilinear: mode == Bilinear, Size: x.sizes(pair)}))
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

// pair returns an option for x's images, with neutral in place of 0.
func (x Value) pair(p [2]int, neutral int) [2]int {
	if x.isSignal() {
		p = [2]int{0, p[0]}
	}
	return [2]int{cmp.Or(p[0], neutral), cmp.Or(p[1], neutral)}
}

// sizes is like pair for an option that has no default.
func (x Value) sizes(p [2]int) [2]int {
	if x.isSignal() {
		return [2]int{1, p[0]}
	}
	return p
}
