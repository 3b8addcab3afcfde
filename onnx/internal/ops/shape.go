package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

var shapeOps = table{
	"Shape": {"data -> shape; start end", func(c *call) {
		shape := c.shape(0)
		start, n := clampSlice(c.int("start", 0), c.int("end", len(shape)), 1, len(shape))
		c.give(vector(shape[start:][:n]))
	}},
	"Size":    {"data -> size", func(c *call) { c.give(Integer(proto.Int64, int64(c.shape(0).Elements()))) }},
	"Reshape": {"data #shape -> reshaped; allowzero", reshape},
	"Flatten": {"input -> output; axis", func(c *call) {
		shape, axis := c.shape(0), c.int("axis", 1)
		if axis != len(shape) {
			axis = c.axis(1)
		}
		c.reshape(tensor.Shape{shape[:axis].Elements(), shape[axis:].Elements()})
	}},
	"Squeeze": {"data #axes -> squeezed; axes", func(c *call) {
		shape, axes := slices.Clone(c.shape(0)), axesOf(c.list(1), c.value(0).rank())
		for axis, size := range slices.Backward(c.shape(0)) {
			if slices.Contains(axes, axis) || len(axes) == 0 && size == 1 {
				need(size == 1, "axis %d of %v is not of size 1", axis, c.shape(0))
				shape = slices.Delete(shape, axis, axis+1)
			}
		}
		c.reshape(shape)
	}},
	"Unsqueeze": {"data #axes -> expanded; axes", func(c *call) {
		shape, axes := slices.Clone(c.shape(0)), c.list(1)
		for _, axis := range axesOf(axes, len(shape)+len(axes)) {
			shape = slices.Insert(shape, axis, 1)
		}
		c.reshape(shape)
	}},
	"Transpose": {"data -> transposed; perm", func(c *call) {
		if c.value(0).rank() < 2 {
			c.give(c.value(0))
		} else {
			c.emit(c.x(0).Transpose(c.permutation()...))
		}
	}},
	"Expand": {"input #shape -> output", func(c *call) { c.expand(c.value(0), broadcast(c.shape(0), c.list(1))) }},
	"Tile": {"input #repeats -> output", func(c *call) {
		shape, repeats := slices.Clone(c.shape(0)), c.list(1)
		need(len(repeats) == len(shape), "%d repeats do not fit the shape %v", len(repeats), shape)
		if slices.Contains(repeats, 0) || c.value(0).IsEmpty() {
			for axis, n := range repeats {
				shape[axis] *= n
			}
			c.give(empty(c.value(0).Type, shape))
			return
		}
		x := c.x(0)
		for axis, n := range repeats {
			shape[axis] *= n
			x = x.Reshape(shape[:axis].Elements(), 1, -1).Expand(1, n, 1)
		}
		c.emit(x.Reshape(shape...))
	}},
	"Concat": {"inputs... -> concat_result; axis", func(c *call) { c.give(c.concat(c.axis(0), c.in...)) }},
	"Split":  {"input #split -> outputs...; axis split num_outputs", split},
	"Slice":  {"data #starts #ends #axes #steps -> output; starts ends axes", slice},
	"Pad":    {"data #pads #constant_value #axes -> output; pads value mode=constant|reflect|edge|wrap", pad},
	"CenterCropPad": {"input_data #shape -> output_data; axes", func(c *call) {
		v := c.value(0)
		for i, axis := range c.Ints("axes", count(v.rank())...) {
			axis = axisOf(axis, v.rank())
			more := c.list(1)[i] - v.Shape[axis]
			v = c.pad(v, axis, more/2, more-more/2, 0)
		}
		c.give(v)
	}},
	"DepthToSpace": formula("blocksize mode=DCR|CRD", func(c *call, x graph.Value) graph.Value {
		b, n, h, w := c.int("blocksize", 0), x.Size(0), x.Size(2), x.Size(3)
		if c.text("mode", "DCR") == "DCR" {
			return x.Reshape(n, b, b, -1, h, w).Transpose(0, 3, 4, 1, 5, 2).Reshape(n, -1, h*b, w*b)
		}
		return x.Reshape(n, -1, b, b, h, w).Transpose(0, 1, 4, 2, 5, 3).Reshape(n, -1, h*b, w*b)
	}),
	"SpaceToDepth": formula("blocksize mode=DCR|CRD", func(c *call, x graph.Value) graph.Value {
		b, n, order := c.int("blocksize", 0), x.Size(0), []int{0, 3, 5, 1, 2, 4}
		if c.text("mode", "DCR") == "CRD" {
			order = []int{0, 1, 3, 5, 2, 4}
		}
		h, w := x.Size(2)/b, x.Size(3)/b
		return x.Reshape(n, x.Size(1), h, b, w, b).Transpose(order...).Reshape(n, -1, h, w)
	}),
}

func reshape(c *call) {
	from, shape := c.shape(0), tensor.Shape(c.list(1))
	for axis, size := range shape {
		if size == 0 && !c.flag("allowzero") {
			shape[axis] = from[axis]
		}
	}
	if rest := slices.Index(shape, -1); rest >= 0 {
		shape[rest] = 1
		shape[rest] = from.Elements() / max(shape.Elements(), 1)
	}
	need(must(tensor.U8.Size(shape)) == int64(from.Elements()), "%v cannot be reshaped to %v", from, c.list(1))
	c.reshape(shape)
}

// reshape gives the first input another shape of as many elements.
func (c *call) reshape(shape tensor.Shape) {
	switch v := c.value(0); {
	case slices.Equal(v.Shape, shape):
		c.give(v)
	case v.IsSmall():
		c.give(v.reshaped(shape...))
	default:
		c.emit(c.x(0).Reshape(shape...))
	}
}

// permutation returns a Transpose's order of axes.
func (c *call) permutation() []int {
	reversed := count(c.value(0).rank())
	slices.Reverse(reversed)
	return c.Ints("perm", reversed...)
}

func (c *call) expand(v *Value, shape tensor.Shape) {
	switch n := must(tensor.U8.Size(shape)); {
	case slices.Equal(v.Shape, shape):
		c.give(v)
	case n == 0:
		c.give(empty(v.Type, shape))
	case v.IsSmall() && n <= smallElements:
		c.give(v.expanded(shape))
	default:
		c.emitAs(v.Type, c.of(v).Expand(shape...))
	}
}

func (c *call) concat(axis int, parts ...*Value) *Value {
	if allSmall(parts...) {
		return join(axis, parts)
	}
	var filled []graph.Value
	for _, v := range parts {
		if !v.IsEmpty() {
			filled = append(filled, c.of(v))
		}
	}
	if joinedShape(axis, parts); len(filled) == 1 {
		return Computed(parts[0].Type, filled[0])
	}
	return Computed(parts[0].Type, filled[0].Concat(axis, filled[1:]...))
}

// clampSlice applies Python's rules to the ends of a slice, and counts its elements.
func clampSlice(start, end, step, size int) (first, n int) {
	need(step != 0, "a step is 0")
	clamp := func(i, low, high int) int {
		if i < 0 {
			i += size
		}
		return min(max(i, low), high)
	}
	if step > 0 {
		start, end = clamp(start, 0, size), clamp(end, 0, size)
		return start, ceilDivide(max(end-start, 0), min(step, size+1))
	}
	if end == math.MaxInt32 || end == math.MaxInt {
		end = math.MinInt // ONNX Runtime takes these for "no end" in either direction
	}
	start, end = clamp(start, 0, size-1), clamp(end, -1, size-1)
	return start, ceilDivide(max(start-end, 0), -max(step, -size-1))
}

func ceilDivide(a, b int) int { return (a + b - 1) / b }

// slice keeps n entries along an axis.
func (c *call) slice(v *Value, axis, start, n, step int) *Value {
	switch {
	case n == v.Shape[axis] && step == 1:
		return v
	case n == 0 || v.IsEmpty():
		return empty(v.Type, withAxis(v.Shape, axis, n))
	case v.IsSmall():
		indices := count(n)
		for i := range indices {
			indices[i] = start + i*step
		}
		return v.take(axis, indices)
	case step == 1 || n == 1:
		return Computed(v.Type, c.of(v).Slice(axis, start, start+n))
	}
	return Computed(v.Type, c.of(v).SliceStep(axis, start, start+(n-1)*step+min(max(step, -1), 1), step))
}

func slice(c *call) {
	v, starts, ends := c.value(0), c.list(1), c.list(2)
	steps := c.list(4, ones(len(starts))...)
	for i, axis := range c.list(3, count(len(starts))...) {
		axis = axisOf(axis, v.rank())
		start, n := clampSlice(starts[i], ends[i], steps[i], v.Shape[axis])
		v = c.slice(v, axis, start, n, steps[i])
	}
	c.give(v)
}

func split(c *call) {
	axis, start := c.axis(0), 0
	total := c.shape(0)[axis]
	sizes := c.list(1)
	for rest := total; len(c.list(1)) == 0 && len(sizes) < c.Outputs; rest -= sizes[len(sizes)-1] {
		sizes = append(sizes, min(ceilDivide(total, c.Outputs), rest))
	}
	for _, size := range sizes {
		need(0 <= size && size <= total-start, "the sizes %v do not add up to %d", sizes, total)
		c.give(c.slice(c.value(0), axis, start, size, 1))
		start += size
	}
	need(start == total, "the sizes %v do not add up to %d", sizes, total)
}

func pad(c *call) {
	v, pads, fill := c.value(0), c.list(1), c.float("value", 0)
	if c.has(2) && !c.in[2].IsEmpty() {
		fill = only(c.in[2].floats())
		need(v.Type.IsFloat() || int64(fill) == only(c.in[2].int64s()), "the constant_value is too large")
	}
	axes := c.list(3, count(v.rank())...)
	need(len(pads) == 2*len(axes), "%d pads do not fit %d axes", len(pads), len(axes))
	for i, axis := range axes {
		v = c.pad(v, axisOf(axis, v.rank()), pads[i], pads[len(axes)+i], fill)
	}
	c.give(v)
}

var padModes = map[string]graph.PadMode{"reflect": graph.PadReflect, "edge": graph.PadEdge, "wrap": graph.PadWrap}

// pad lengthens an axis in the node's mode, or shortens it where an amount is negative.
func (c *call) pad(v *Value, axis, before, after int, fill float32) *Value {
	size, kept := before+v.Shape[axis]+after, max(v.Shape[axis]+min(before, 0)+min(after, 0), 0)
	need(size >= 0, "the pads %d and %d remove more than a size of %d", before, after, v.Shape[axis])
	v = c.slice(v, axis, max(-before, 0), kept, 1)
	before = min(max(before, 0), size)
	after = size - kept - before
	mode, repeats := padModes[c.text("mode", "constant")]
	switch shape := withAxis(v.Shape, axis, size); {
	case before+after == 0:
		return v
	case shape.Elements() == 0:
		return empty(v.Type, shape)
	case repeats:
		return Computed(v.Type, c.of(v).PadWith(axis, before, after, mode))
	case v.IsEmpty():
		return Computed(v.Type, c.like(float64(fill)).Expand(shape...))
	}
	return Computed(v.Type, c.of(v).Pad(axis, before, after, fill))
}
