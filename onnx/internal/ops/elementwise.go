package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

var elementwiseOps = table{
	"Add": {"A B -> C", fusing(growing(graph.Value.Add, func(a, b int64) int64 { return a + b }), plusZeros, shiftedNorm)},
	"Sub": {"A B -> C", growing(graph.Value.Sub, func(a, b int64) int64 { return a - b })},
	"Mul": {"A B -> C", fusing(growing(graph.Value.Mul, func(a, b int64) int64 { return a * b }),
		gatedActivation, rescaled, normByReciprocal, scaledNorm, dynamicProduct)},
	"Div": {"A B -> C", fusing(binary(graph.Value.Div, func(a, b int64) int64 { return a / divisor(b) }), normByDivision)},
	"Mod": {"A B -> C; fmod", func(c *call) {
		if c.flag("fmod") {
			binary(graph.Value.Rem, func(a, b int64) int64 { return a % divisor(b) })(c)
		} else {
			binary(graph.Value.Mod, func(a, b int64) int64 { return floorMod(a, divisor(b)) })(c)
		}
	}},
	"Pow":  {"X Y -> Z", pow},
	"Min":  {"data... -> min", binary(graph.Value.Minimum, func(a, b int64) int64 { return min(a, b) })},
	"Max":  {"data... -> max", binary(graph.Value.Maximum, func(a, b int64) int64 { return max(a, b) })},
	"Sum":  {"data... -> sum", func(c *call) { c.emit(c.combine(graph.Value.Add)) }},
	"Mean": {"data... -> mean", func(c *call) { c.emit(c.combine(graph.Value.Add).Div(c.scalar(float64(len(c.in))))) }},
	"Clip": {"input min max -> output; min max", clip},

	"Equal":          {"A B -> C", test(graph.Value.Equal, func(a, b int64) bool { return a == b })},
	"Less":           {"A B -> C", test(graph.Value.Less, func(a, b int64) bool { return a < b })},
	"LessOrEqual":    {"A B -> C", test(graph.Value.LessEqual, func(a, b int64) bool { return a <= b })},
	"Greater":        {"A B -> C", test(graph.Value.Greater, func(a, b int64) bool { return a > b })},
	"GreaterOrEqual": {"A B -> C", test(graph.Value.GreaterEqual, func(a, b int64) bool { return a >= b })},
	"And":            {"A B -> C", test(graph.Value.And, func(a, b int64) bool { return a != 0 && b != 0 })},
	"Or":             {"A B -> C", test(graph.Value.Or, func(a, b int64) bool { return a != 0 || b != 0 })},
	"Xor":            {"A B -> C", test(graph.Value.Xor, func(a, b int64) bool { return (a != 0) != (b != 0) })},
	"Not":            unary(graph.Value.Not),
	"IsNaN":          {"X -> Y", func(c *call) { c.emitAs(proto.Bool, c.x(0).IsNaN()) }},
	"IsInf": {"X -> Y; detect_negative detect_positive", func(c *call) {
		is := func(attribute string, sign int) graph.Value {
			return c.x(0).Equal(c.scalar(math.Inf(sign))).And(c.integer(c.int(attribute, 1)))
		}
		c.emitAs(proto.Bool, is("detect_negative", -1).Or(is("detect_positive", 1)))
	}},
	"Where": {"condition X Y -> output", func(c *call) {
		if t := c.value(1).Type; !c.onHost(t, func(x []int64) int64 { return x[2-truth(x[0] != 0)] }) {
			c.emitAs(t, c.x(0).Where(c.x(1), c.x(2)))
		}
	}},

	"Identity": {"input -> output", func(c *call) { c.give(c.value(0)) }},
	"Cast":     {"input -> output; to saturate round_mode", func(c *call) { c.cast(c.dataType("to", c.value(0).Type)) }},
	"CastLike": {"input target_type -> output; saturate round_mode", func(c *call) { c.cast(c.value(1).Type) }},
	"Dropout": {"data #ratio #training_mode -> output mask; ratio seed", func(c *call) {
		need(!c.has(2) || c.in[2].number() == 0 || c.has(1) && c.in[1].number() == 0, "training_mode is not supported")
		c.give(c.value(0))
		c.emitAs(proto.Bool, c.integer(1).Expand(c.shape(0)...))
	}},

	"Neg":   signChange(graph.Value.Neg, func(x int64) int64 { return -x }),
	"Abs":   signChange(graph.Value.Abs, func(x int64) int64 { return max(x, -x) }),
	"Sign":  {"X -> Y", func(c *call) { c.emit(c.real(0).Sign().Cast(computedType(c.value(0).Type))) }},
	"Floor": unary(graph.Value.Floor),
	"Ceil":  unary(graph.Value.Ceil),
	"Round": unary(graph.Value.Round),
}

func unary(f func(graph.Value) graph.Value) definition {
	return definition{"X -> Y", func(c *call) { c.emit(f(c.x(0))) }}
}

func signChange(f func(graph.Value) graph.Value, host func(int64) int64) definition {
	return definition{"X -> Y", func(c *call) {
		t := c.value(0).Type
		if c.onHost(t, func(x []int64) int64 { return host(x[0]) }) {
			return
		}
		if c.emit(c.wrap(t, f(c.x(0)))); t == proto.Int64 {
			c.mustFit(c.real(0)) // the least I32 has no negative
		}
	}}
}

// onHost computes an element-wise result now, if the inputs are small integer constants.
func (c *call) onHost(result proto.Type, f func(x []int64) int64) bool {
	v := mapSmall(result, c.in, f)
	if v != nil {
		c.give(v)
	}
	return v != nil
}

// combine applies f to the first two inputs, then to that and the third, and so on.
func (c *call) combine(f func(x, y graph.Value) graph.Value) graph.Value {
	x := c.x(0)
	for i := 1; i < len(c.in); i++ {
		x = f(x, c.x(i))
	}
	return x
}

func binary(f func(x, y graph.Value) graph.Value, host func(a, b int64) int64) func(*call) {
	return func(c *call) {
		t := c.value(0).Type
		combined := func(x []int64) int64 {
			result := x[0]
			for _, next := range x[1:] {
				result = host(result, next)
			}
			return result
		}
		if !c.onHost(t, combined) {
			c.emit(c.wrap(t, c.combine(f)))
		}
	}
}

// growing is like binary for a result that may be larger than its operands.
func growing(f func(x, y graph.Value) graph.Value, host func(a, b int64) int64) func(*call) {
	return func(c *call) {
		if binary(f, host)(c); c.out[0].from == c && c.out[0].Type == proto.Int64 {
			c.mustFit(f(c.real(0), c.real(1)))
		}
	}
}

// mustFit fails a run in which an int64, here as F32, is too large for a graph's I32.
// The margin covers F32's rounding.
func (c *call) mustFit(estimate graph.Value) {
	c.forbid(estimate.Abs().Greater(c.scalar(1<<31-1<<10)), "an int64 result does not fit in 32 bits")
}

// wrap brings an I32 value into the range of a narrower type, as C does.
func (c *call) wrap(t proto.Type, x graph.Value) graph.Value {
	if low, high, ok := integerRange(t); ok {
		return x.Sub(c.integer(low)).Mod(c.integer(high - low + 1)).Add(c.integer(low))
	}
	return x
}

func divisor(x int64) int64 {
	need(x != 0, "an integer is divided by zero")
	return x
}

func test(f func(x, y graph.Value) graph.Value, host func(a, b int64) bool) func(*call) {
	return func(c *call) {
		if !c.onHost(proto.Bool, func(x []int64) int64 { return truth(host(x[0], x[1])) }) {
			c.emitAs(proto.Bool, f(c.x(0), c.x(1)))
		}
	}
}

func pow(c *call) {
	x := c.real(0)
	var y graph.Value
	switch c.value(1).number() {
	case 2:
		y = x.Mul(x)
	case 3:
		y = x.Mul(x).Mul(x)
	default:
		y = x.Pow(c.real(1))
	}
	if y = y.Expand(c.shape(1)...); !c.value(0).Type.IsFloat() {
		// Below this size, F32's error cannot reach the next integer.
		c.forbid(y.Abs().Greater(c.scalar(1<<18)), "a power of integers is above 262144")
		whole := y.Round()
		y = whole.Sub(y).Abs().Less(y.Abs().Scale(2e-6)).Where(whole, y).Cast(tensor.I32)
	}
	c.emit(y)
}

func clip(c *call) {
	x := c.x(0)
	for i, limit := range []func(x, y graph.Value) graph.Value{graph.Value.Maximum, graph.Value.Minimum} {
		switch name := c.Op.inputs[i+1]; {
		case c.Attributes[name] != nil:
			x = limit(x, c.like(float64(c.float(name, 0))))
		case c.has(i+1) && c.in[i+1].IsSmall() && !c.in[i+1].Type.IsFloat():
			x = limit(x, c.like(float64(only(c.in[i+1].int64s())))) // which saturates: exporters write int64's ends for no limit
		case c.has(i + 1):
			x = limit(x, c.x(i+1))
		}
	}
	c.emit(x)
}

func (c *call) cast(to proto.Type) {
	v := c.value(0)
	if to == v.Type || to.IsFloat() && v.Type.IsFloat() {
		c.give(v.as(to))
		return
	}
	if v.IsSmall() && !v.Type.IsFloat() && to.IsFloat() {
		c.give(hostValue(to, v.floats(), v.Shape...))
		return
	}
	if same := mapSmall(to, c.in[:1], func(x []int64) int64 { return x[0] }); same != nil {
		c.give(same)
		return
	}
	switch {
	case to == proto.Bool:
		c.emitAs(to, c.x(0).NotEqual(c.like(0)))
	case to.IsFloat():
		c.emitAs(to, c.real(0))
	default:
		if to == proto.Int64 && v.Type.IsFloat() {
			c.mustFit(c.x(0))
		}
		c.emitAs(to, c.wrap(to, c.x(0).Cast(tensor.I32)))
	}
}

// plusZeros matches a sum with zeros_like, which each shape would otherwise load as a weight.
func plusZeros(c *call, x, zeros *Value) bool {
	if zeros.inputsOf("ConstantOfShape") == nil || zeros.from.fill().number() != 0 || !slices.Equal(broadcast(x.Shape, zeros.Shape), x.Shape) {
		return false
	}
	c.give(x)
	return true
}

// fusing translates a node by the first pattern that ends in it, or else plainly.
func fusing(plain func(*call), patterns ...func(c *call, a, b *Value) bool) func(*call) {
	return func(c *call) {
		a, b := c.value(0), c.value(1)
		commutes := c.Op.Name == "Add" || c.Op.Name == "Mul"
		matches := func(p func(c *call, a, b *Value) bool) bool { return p(c, a, b) || commutes && p(c, b, a) }
		if !a.Type.IsFloat() || !slices.ContainsFunc(patterns, matches) {
			plain(c)
		}
	}
}
