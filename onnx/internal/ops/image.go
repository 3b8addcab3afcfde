package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
)

const (
	windowAttributes = "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides"
	convAttributes   = windowAttributes + " group"
	poolAttributes   = windowAttributes + " ceil_mode"
)

var imageOps = table{
	"Conv":          {"X W B -> Y; " + convAttributes, func(c *call) { c.emit(c.convolve(c.x(0), c.x(1), c.optional(2))) }},
	"ConvTranspose": {"X W B -> Y; output_padding output_shape " + convAttributes, convTranspose},
	"MaxPool":       {"X -> Y !Indices; storage_order " + poolAttributes, maxPool},
	"AveragePool":   {"X -> Y; count_include_pad " + poolAttributes, averagePool},
	"LpPool": formula("p "+poolAttributes, func(c *call, x graph.Value) graph.Value {
		return c.byPowers(x, func(x graph.Value) graph.Value { return slide(x, c.poolWindows(), 0, graph.Value.Add) })
	}),
	"GlobalAveragePool": formula("", func(c *call, x graph.Value) graph.Value { return overImage(x, graph.Value.Mean) }),
	"GlobalMaxPool":     formula("", func(c *call, x graph.Value) graph.Value { return overImage(x, graph.Value.Max) }),
	"GlobalLpPool": formula("p", func(c *call, x graph.Value) graph.Value {
		return c.byPowers(x, func(x graph.Value) graph.Value { return overImage(x, graph.Value.Sum) })
	}),
	"Resize":     {resizeSignature, resize},
	"GridSample": {"X grid -> Y; align_corners mode=linear|bilinear|nearest padding_mode=zeros|border|reflection", gridSample},
}

func overImage(x graph.Value, by func(graph.Value, int) graph.Value) graph.Value {
	return reduceAxes(x, count(len(x.Shape()))[2:], by)
}

func (c *call) byPowers(x graph.Value, sum func(graph.Value) graph.Value) graph.Value {
	p := float64(c.int("p", 2))
	return sum(x.Abs().Pow(c.scalar(p))).Pow(c.scalar(1 / p))
}

// A window slides along one axis.
type window struct {
	size, stride, dilation int
	before, after          int // the padding
	overhang               int // more after that, for the last window of ceil_mode
}

func (w window) reach() int { return (w.size-1)*w.dilation + 1 }

// windows reads the node's attributes for each axis after the channels.
func (c *call) windows(sizes []int) []window {
	n := len(sizes)
	need(n == c.value(0).rank()-2 && n > 0, "a window of %v does not fit the shape %v", sizes, c.shape(0))
	strides, dilations, pads := c.Ints("strides", ones(n)...), c.Ints("dilations", ones(n)...), c.Ints("pads", make([]int, 2*n)...)
	need(len(strides) == n && len(dilations) == n && len(pads) == 2*n, "the strides, dilations and pads must be for %d axes", n)
	need(slices.Min(slices.Concat(sizes, strides, dilations)) > 0 && slices.Min(pads) >= 0, "a size, stride, dilation or pad is too small")
	windows := make([]window, n)
	for i := range windows {
		windows[i] = window{size: sizes[i], stride: strides[i], dilation: dilations[i], before: pads[i], after: pads[n+i]}
	}
	return windows
}

// share divides padding between the ends of an axis, as auto_pad says.
func (c *call) share(total int) (before, after int) {
	if half := total >> 1; c.text("auto_pad", "") == "SAME_UPPER" {
		return half, total - half
	}
	return total - total>>1, total >> 1
}

func (c *call) padsToSame() bool {
	return slices.Contains([]string{"SAME_UPPER", "SAME_LOWER"}, c.text("auto_pad", ""))
}

// paddedWindows is like windows, after auto_pad and ceil_mode.
func (c *call) paddedWindows(sizes []int) []window {
	windows := c.windows(sizes)
	for i := range windows {
		w, length := &windows[i], c.shape(0)[2+i]
		if c.padsToSame() {
			w.before, w.after = c.share(max((ceilDivide(length, w.stride)-1)*w.stride+w.reach()-length, 0))
		}
		slack := length + w.before + w.after - w.reach()
		need(slack >= 0 || c.flag("ceil_mode"), "a window that spans %d does not fit a padded size of %d", w.reach(), slack+w.reach())
		if last := ceilDivide(slack, w.stride) * w.stride; c.flag("ceil_mode") && last < length+w.before {
			w.overhang = last - slack
		}
	}
	return windows
}

func (c *call) poolWindows() []window { return c.paddedWindows(c.Ints("kernel_shape")) }

func (c *call) convOptions(windows []window, bias graph.Value) *graph.ConvOptions {
	need(len(windows) <= 2, "a convolution in %d dimensions is not supported", len(windows))
	o := &graph.ConvOptions{Groups: c.int("group", 1), Bias: bias}
	for i, w := range windows {
		o.Stride[i], o.Dilation[i], o.Padding[i], o.EndPadding[i] = w.stride, w.dilation, w.before, w.after-w.before
	}
	return o
}

func (c *call) convolve(x, filters, bias graph.Value) graph.Value {
	windows := c.paddedWindows(filters.Shape()[2:])
	switch len(windows) {
	case 1:
		return x.Conv1D(filters, c.convOptions(windows, bias))
	case 3:
		return c.convolveVolume(x, filters, bias, windows)
	}
	return x.Conv2D(filters, c.convOptions(windows, bias))
}

// convolveVolume adds up a convolution of images for each step of the filters' depth.
func (c *call) convolveVolume(x, filters, bias graph.Value, windows []window) (y graph.Value) {
	for tap, planes := range windows[0].taps(x, 2, 0) {
		images := planes.Transpose(0, 2, 1, 3, 4).Reshape(-1, x.Size(1), x.Size(3), x.Size(4))
		y, bias = plus(y, images.Conv2D(entry(filters, 2, tap), c.convOptions(windows[1:], bias))), graph.Value{}
	}
	return y.Reshape(x.Size(0), -1, y.Size(1), y.Size(2), y.Size(3)).Transpose(0, 2, 1, 3, 4)
}

func convTranspose(c *call) {
	windows := c.windows(c.shape(1)[2:])
	n := len(windows)
	extra, wanted := c.Ints("output_padding", make([]int, n)...), c.Ints("output_shape")
	o := c.convOptions(windows, graph.Value{})
	for i := range windows {
		w, length := &windows[i], c.shape(0)[2+i]
		whole := (length-1)*w.stride + w.reach() + extra[i]
		if len(wanted) > 0 {
			w.before, w.after = c.share(whole - wanted[len(wanted)-n+i])
		} else if c.padsToSame() {
			w.before, w.after = c.share(max(whole-length*w.stride, 0))
		}
		if w.before < 0 || w.after < 0 { // a longer result grows at its end
			w.before, w.after = 0, w.before+w.after
		}
		// A graph cuts both ends alike, and may then give some of the end back.
		o.Padding[i], o.EndPadding[i], o.OutputPadding[i] = max(min(w.before, w.after), 0), 0, extra[i]+max(-w.after, 0)
	}
	y := Computed(c.value(0).Type, c.x(0).ConvTranspose(c.x(1), o))
	for i, w := range windows {
		y = c.pad(y, 2+i, o.Padding[i]-w.before, o.Padding[i]-max(w.after, 0), 0)
	}
	if c.has(2) {
		c.emit(c.of(y).Add(along(c.x(2), 1, y.rank())))
	} else {
		c.emit(c.of(y))
	}
}

// poolOptions reports whether a graph's own pooling has these windows.
func poolOptions(windows []window) (o graph.PoolOptions, ok bool) {
	for i, w := range windows {
		if i >= len(o.Size) || w.dilation != 1 || 2*w.before > w.size || w.after+w.overhang >= w.size {
			return o, false
		}
		o.Size[i], o.Stride[i], o.Padding[i], o.EndPadding[i] = w.size, w.stride, w.before, w.after+w.overhang-w.before
	}
	return o, true
}

func maxPool(c *call) {
	windows, t := c.poolWindows(), computedType(c.value(0).Type)
	if o, ok := poolOptions(windows); ok {
		c.emit(c.real(0).MaxPool(o).Cast(t))
	} else {
		c.emit(slide(c.real(0), windows, float32(math.Inf(-1)), graph.Value.Maximum).Cast(t))
	}
}

func averagePool(c *call) {
	windows, withPadding := c.poolWindows(), c.flag("count_include_pad")
	overhangs := slices.ContainsFunc(windows, func(w window) bool { return w.overhang > 0 })
	if o, ok := poolOptions(windows); ok && !(withPadding && overhangs) {
		o.SkipPadding = !withPadding
		c.emit(c.x(0).AvgPool(o))
		return
	}
	y := c.x(0)
	for i, w := range windows {
		// ONNX's reference counts this overhang and ONNX Runtime does not, and PyTorch has no such pooling to settle it.
		need(!withPadding || w.overhang == 0 || w.dilation == 1, "count_include_pad with dilations and a last window from ceil_mode is not supported")
		counts := w.combine(c.scalar(1).Expand(y.Size(2+i)), 0, float32(truth(withPadding)), graph.Value.Add)
		y = w.combine(y, 2+i, 0, graph.Value.Add).Div(along(counts, 2+i, 2+len(windows)))
	}
	c.emit(y)
}

// slide combines the elements of each window, an axis at a time.
func slide(x graph.Value, windows []window, fill float32, by func(x, y graph.Value) graph.Value) graph.Value {
	for i, w := range windows {
		x = w.combine(x, 2+i, fill, by)
	}
	return x
}

// maxTaps bounds a window that takes an op for each of its elements.
const maxTaps = 1 << 10

// taps returns, for each place in the window, the element that it meets at every step.
func (w window) taps(x graph.Value, axis int, fill float32) (taps []graph.Value) {
	need(0 < w.size && w.size <= maxTaps, "a window of %d is not between 1 and %d", w.size, maxTaps)
	// The overhang never counts: it is 0 in a sum, and -Inf in a maximum.
	x = x.Pad(axis, w.before, w.after, fill).Pad(axis, 0, w.overhang, min(fill, 0))
	starts := x.Size(axis) - w.reach() + 1
	for tap := range w.size {
		taps = append(taps, x.SliceStep(axis, tap*w.dilation, tap*w.dilation+starts, w.stride))
	}
	return taps
}

func (w window) combine(x graph.Value, axis int, fill float32, by func(x, y graph.Value) graph.Value) graph.Value {
	taps := w.taps(x, axis, fill)
	y := taps[0]
	for _, tap := range taps[1:] {
		y = by(y, tap)
	}
	return y
}
