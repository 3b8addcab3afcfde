package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

var normOps = table{
	"LayerNormalization":           {"X Scale B -> Y Mean InvStdDev; axis epsilon stash_type", func(c *call) { c.normalizeFrom(false) }},
	"RMSNormalization":             {"X scale -> Y; axis epsilon stash_type", func(c *call) { c.normalizeFrom(true) }},
	"SimplifiedLayerNormalization": {"X scale -> Y !inv_std_var; axis epsilon stash_type", func(c *call) { c.normalizeFrom(true) }},
	"BatchNormalization": {"X scale B input_mean input_var -> Y !running_mean !running_var; epsilon momentum spatial=1 training_mode=0", func(c *call) {
		c.emit(c.x(0).BatchNorm(c.x(3), c.x(4), c.x(1), c.x(2), c.epsilon()))
	}},
	"InstanceNormalization": {"input scale B -> output; epsilon", func(c *call) {
		c.emit(c.x(0).GroupNorm(c.shape(0)[1], c.x(1), c.x(2), c.epsilon()))
	}},
	"GroupNormalization": {"X scale bias -> Y; epsilon num_groups stash_type", func(c *call) {
		// Before opset 21 there is a scale for each group.
		perChannel := func(x graph.Value) graph.Value {
			return x.Unsqueeze(1).Expand(1, c.shape(0)[1]/x.Size(0)).Reshape(-1)
		}
		c.emit(c.x(0).GroupNorm(c.int("num_groups", 0), perChannel(c.x(1)), perChannel(c.x(2)), c.epsilon()))
	}},
	"LpNormalization": formula("axis p=1|2", func(c *call, x graph.Value) graph.Value {
		axis := []int{c.axis(-1)}
		length := reduceAxes(x.Mul(x), axis, graph.Value.Sum).Sqrt()
		if c.int("p", 2) == 1 {
			length = reduceAxes(x.Abs(), axis, graph.Value.Sum)
		}
		return length.Equal(c.scalar(0)).Where(c.scalar(0), x.Div(length))
	}),
	"MeanVarianceNormalization": formula("axes epsilon", func(c *call, x graph.Value) graph.Value {
		axes := axesOf(c.Ints("axes", 0, 2, 3), c.value(0).rank())
		x = x.Sub(reduceAxes(x, axes, graph.Value.Mean))
		return x.Div(reduceAxes(x.Mul(x), axes, graph.Value.Mean).Sqrt().Add(c.Graph.Scalar(c.float("epsilon", 1e-9))))
	}),
	"LRN": formula("alpha beta bias size", func(c *call, x graph.Value) graph.Value {
		size := c.int("size", 0)
		sums := window{size: size, stride: 1, dilation: 1, before: (size - 1) / 2, after: size / 2}.combine(x.Mul(x), 1, 0, graph.Value.Add)
		base := sums.Scale(c.float("alpha", 1e-4) / float32(size)).Add(c.Graph.Scalar(c.float("bias", 1)))
		return x.Div(base.Pow(c.Graph.Scalar(c.float("beta", 0.75))))
	}),

	"Softmax": formula("axis", func(c *call, x graph.Value) graph.Value { return c.byRows(x, graph.Value.Softmax) }),
	"LogSoftmax": formula("axis", func(c *call, x graph.Value) graph.Value {
		return c.byRows(x, func(x graph.Value) graph.Value {
			x = x.Sub(x.Max(-1).Unsqueeze(-1))
			return x.Sub(x.Exp().Sum(-1).Log().Unsqueeze(-1))
		})
	}),
	"Hardmax": formula("axis", func(c *call, x graph.Value) graph.Value {
		return c.byRows(x, func(x graph.Value) graph.Value {
			return x.ArgMax(-1).Unsqueeze(-1).Equal(c.Graph.Range(x.Size(-1))).Cast(tensor.F32)
		})
	}),
}

func (c *call) epsilon() float32 { return c.float("epsilon", 1e-5) }

// softmaxAxis returns the axis of a Softmax or its like. Before opset 13, the axes
// after it join it.
func (c *call) softmaxAxis() int {
	if c.Opset < 13 {
		return c.axis(1)
	}
	return c.axis(-1)
}

// byRows applies a function of the last axis along softmaxAxis.
func (c *call) byRows(x graph.Value, f func(graph.Value) graph.Value) graph.Value {
	if c.Opset < 13 {
		return f(flatFrom(x, c.softmaxAxis())).Reshape(x.Shape()...)
	}
	return lastly(x, c.softmaxAxis(), f)
}

// flatFrom joins the axes from one on.
func flatFrom(x graph.Value, axis int) graph.Value { return x.Reshape(append(x.Shape()[:axis], -1)...) }

// A norm standardizes the last axis of x.
type norm struct {
	x            graph.Value
	epsilon      float32
	rms          bool
	scale, shift graph.Value // optional vectors
	perChannel   bool        // they run along axis 1 of three, as an instance norm's do
}

func (c *call) normalize(n norm) graph.Value {
	switch {
	case n.perChannel:
		fill := func(x float64) graph.Value { return c.scalar(x).Expand(n.x.Size(1)) }
		return n.x.GroupNorm(n.x.Size(1), cmp.Or(n.scale, fill(1)), cmp.Or(n.shift, fill(0)), n.epsilon)
	case n.rms:
		return plus(n.x.RMSNorm(cmp.Or(n.scale, c.scalar(1).Expand(n.x.Size(-1))), n.epsilon), n.shift)
	}
	return n.x.LayerNorm(n.scale, n.shift, n.epsilon)
}

// normalizeFrom translates a norm over the axes from one on.
func (c *call) normalizeFrom(rms bool) {
	axis, shape := c.axis(-1), c.shape(0)
	n := norm{x: flatFrom(c.x(0), axis), epsilon: c.epsilon(), rms: rms}
	if slices.Equal(c.shape(1), shape[axis:]) && (!c.has(2) || slices.Equal(c.shape(2), shape[axis:])) {
		if n.scale = c.x(1).Reshape(-1); c.has(2) {
			n.shift = c.x(2).Reshape(-1)
		}
		c.emit(c.normalize(n).Reshape(shape...))
	} else {
		c.emit(plus(c.normalize(n).Reshape(shape...).Mul(c.x(1)), c.optional(2)))
	}
	if c.Outputs > 1 {
		axes := count(len(shape))[axis:]
		mean := reduceAxes(c.x(0), axes, graph.Value.Mean)
		deviation := c.x(0).Sub(mean)
		variance := reduceAxes(deviation.Mul(deviation), axes, graph.Value.Mean)
		c.emitAs(proto.Float, mean, c.scalar(1).Div(variance.Add(c.Graph.Scalar(n.epsilon)).Sqrt()))
	}
}

func (c *call) emitNorm(n norm) bool {
	c.norm = &n
	c.emit(c.normalize(n))
	return true
}

// normByDivision matches d / √(mean(d²) + ε), where d is x - mean(x) or x itself.
func normByDivision(c *call, d, root *Value) bool {
	in := root.inputsOf("Sqrt")
	if in == nil {
		return false
	}
	variance, epsilon := in[0].withNumber("Add")
	squares := variance.lastAxisMean()
	if squares == nil || math.IsNaN(epsilon) {
		return false
	}
	if x := centred(d); x != nil {
		// An exporter may subtract the mean twice over, once for each use.
		base, _ := squares.withNumber("Pow")
		if in := squares.inputsOf("Mul"); in != nil {
			base = in[0]
		}
		if centred(base) == x && squares.isPower(base, 2) {
			return c.emitNorm(norm{x: c.of(x), epsilon: float32(epsilon), perChannel: x.rank() == 3})
		}
	}
	return squares.isPower(d, 2) && c.emitNorm(norm{x: c.of(d), epsilon: float32(epsilon), rms: true})
}

// centred matches x - mean(x), and returns x.
func centred(d *Value) *Value {
	if in := d.inputsOf("Sub"); in != nil && in[1].lastAxisMean() == in[0] {
		return in[0]
	}
	return nil
}

// normByReciprocal is like normByDivision for d × (1 / root).
func normByReciprocal(c *call, d, reciprocal *Value) bool {
	if in := reciprocal.inputsOf("Div"); in != nil && in[0].scales(in[1]) && in[0].number() == 1 {
		return normByDivision(c, d, in[1])
	}
	in := reciprocal.inputsOf("Reciprocal")
	return in != nil && normByDivision(c, d, in[0])
}

// vectorAlong reports whether v has an element for each index along an axis of x, and no more.
func (v *Value) vectorAlong(x *Value, axis int) bool {
	own := axis - x.rank() + v.rank()
	return v.rank() <= x.rank() && own >= 0 && v.Shape[own] == x.Shape[axis] && v.Shape.Elements() == x.Shape[axis]
}

// scaledNorm and shiftedNorm take a vector into the norm that made the other operand.
func scaledNorm(c *call, y, scale *Value) bool {
	if y.from == nil || y.from.norm == nil {
		return false
	}
	n := *y.from.norm
	if n.perChannel = n.perChannel && scale.vectorAlong(y, 1); n.scale != (graph.Value{}) || !n.perChannel && !scale.vectorAlong(y, y.rank()-1) {
		return false
	}
	n.scale = c.of(scale).Reshape(-1)
	return c.emitNorm(n)
}

func shiftedNorm(c *call, y, shift *Value) bool {
	if y.from == nil || y.from.norm == nil {
		return false
	}
	n, axis := *y.from.norm, y.rank()-1
	if n.perChannel {
		axis = 1
	}
	if n.scale == (graph.Value{}) || n.shift != (graph.Value{}) || !shift.vectorAlong(y, axis) {
		return false
	}
	n.shift = c.of(shift).Reshape(-1)
	return c.emitNorm(n)
}
