package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

var quantizedOps = table{
	"QuantizeLinear": {"x y_scale y_zero_point -> y; axis block_size output_dtype saturate precision=0|1", func(c *call) {
		t := c.dataType("output_dtype", proto.Uint8)
		if c.has(2) {
			t = c.in[2].Type
		}
		c.quantize(t, c.real(0), c.spread(1), c.spread(2))
	}},
	"DequantizeLinear": {"x x_scale x_zero_point -> y; axis block_size output_dtype", func(c *call) {
		c.emitAs(c.dataType("output_dtype", c.value(1).Type), c.real(0).Sub(c.spread(2)).Mul(c.spread(1)))
	}},
	"DynamicQuantizeLinear": {"x -> y y_scale y_zero_point", func(c *call) {
		all := c.x(0).Reshape(-1)
		low, high := all.Min(0).Minimum(c.scalar(0)), all.Max(0).Maximum(c.scalar(0))
		scale := high.Equal(low).Where(c.scalar(1), high.Sub(low).Div(c.scalar(255)))
		zero := low.Neg().Div(scale).Clamp(0, 255).Round()
		c.quantize(proto.Uint8, c.x(0), scale, zero)
		c.emit(scale)
		c.emitAs(proto.Uint8, zero.Cast(tensor.I32))
	}},
	"MatMulInteger": {"A B a_zero_point b_zero_point -> Y", func(c *call) {
		c.emitAs(proto.Int32, integerProduct(c.offset(0, 2, -2), c.offset(1, 3, -1)))
	}},
	"QLinearMatMul": {"a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point -> y", func(c *call) {
		sums := integerProduct(c.offset(0, 2, -2), c.offset(3, 5, -1)).Cast(tensor.F32)
		c.quantize(c.value(7).Type, sums.Mul(c.parameter(1, 0, -2).Mul(c.parameter(4, 3, -1))), c.x(6), c.real(7))
	}},
	"ConvInteger": {"x w x_zero_point w_zero_point -> y; " + convAttributes, func(c *call) {
		c.emitAs(proto.Int32, c.convolve(c.offset(0, 2, 1), c.offset(1, 3, 0), graph.Value{}).Round().Cast(tensor.I32))
	}},
	"QLinearConv": {"x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B -> y; " + convAttributes, func(c *call) {
		sums := c.convolve(c.offset(0, 2, 1), c.offset(3, 5, 0), c.optionalReal(8)).Round()
		c.quantize(c.value(7).Type, sums.Mul(along(c.x(1).Mul(c.x(4)), 1, c.value(0).rank())), c.x(6), c.real(7))
	}},

	"com.microsoft.DynamicQuantizeMatMul": {"A B b_scale b_zero_point bias -> Y", func(c *call) {
		c.emit(plus(c.byColumns(c.x(0), c.value(1), c.value(2), c.at(3)), c.optional(4)))
	}},
	"com.microsoft.MatMulIntegerToFloat": {"A B a_scale b_scale a_zero_point b_zero_point bias -> Y", func(c *call) {
		c.emitAs(c.value(2).Type, plus(c.byColumns(c.unquantized(0, 2, 4), c.value(1), c.value(3), c.at(5)), c.optional(6)))
	}},
	"com.microsoft.MatMulNBits": {"A #B scales #zero_points !g_idx bias -> Y; K N bits=4|8 block_size accuracy_level weight_prepacked=0", func(c *call) {
		c.emit(plus(c.multiplyQuantized(c.x(0), []*Value{c.value(1), c.value(2), c.at(3)}, c.packedMatrix), c.optional(5)))
	}},
}

func (c *call) quantize(t proto.Type, x, scale, zero graph.Value) {
	low, high, ok := integerRange(t)
	need(ok, "quantizing to %v is not supported", t)
	c.emitAs(t, x.Div(scale).Round().Add(zero).Clamp(float32(low), float32(high)).Cast(tensor.I32))
}

func (c *call) optionalReal(i int) graph.Value {
	if !c.has(i) {
		return graph.Value{}
	}
	return c.real(i)
}

// parameter returns a scale or a zero point of another input as F32. A vector runs
// along the given axis, and an absent one is 0.
func (c *call) parameter(i, of, axis int) graph.Value {
	switch rank := c.value(of).rank(); {
	case !c.has(i):
		return c.scalar(0)
	case c.shape(i).Elements() == 1:
		return c.real(i).Reshape()
	case c.in[i].rank() == 1:
		return along(c.real(i), axisOf(axis, rank), rank)
	}
	return c.real(i)
}

// spread is like parameter for the first input and the node's axis and block_size.
func (c *call) spread(i int) graph.Value {
	block := c.int("block_size", 0)
	if block == 0 || !c.has(i) {
		return c.parameter(i, 0, c.int("axis", 1))
	}
	axis := c.axis(1)
	return repeatEach(c.real(i), axis, block).Slice(axis, 0, c.shape(0)[axis])
}

// repeatEach has each entry along an axis n times in a row.
func repeatEach(x graph.Value, axis, n int) graph.Value {
	shape := x.Shape()
	return x.Reshape(shape[:axis+1].Elements(), 1, -1).Expand(1, n, 1).Reshape(withAxis(shape, axis, shape[axis]*n)...)
}

// offset returns an input less its zero point, as F32.
func (c *call) offset(i, zero, axis int) graph.Value {
	return c.real(i).Sub(c.parameter(zero, i, axis))
}

// integerProduct is exact for bytes: F32 holds any sum of this many of their products.
func integerProduct(x, y graph.Value) (sum graph.Value) {
	const exactDepth = 256
	depth := x.Size(-1)
	for start := 0; start < depth; start += exactDepth {
		end := min(start+exactDepth, depth)
		sum = plus(sum, matMul(x.Slice(-1, start, end), y.Slice(max(len(y.Shape())-2, 0), start, end)).Cast(tensor.I32))
	}
	return sum
}

// beforeQuantizing matches the three results of one DynamicQuantizeLinear, and returns
// its input. A quantized product rounds that by itself, in finer blocks.
func beforeQuantizing(codes, scale, zero *Value) *Value {
	if in := codes.inputsOf("DynamicQuantizeLinear"); in != nil && slices.Equal(codes.from.out, []*Value{codes, scale, zero}) {
		return in[0]
	}
	return nil
}

// unquantized returns the numbers that three inputs stand for.
func (c *call) unquantized(codes, scale, zero int) graph.Value {
	if x := beforeQuantizing(c.value(codes), c.value(scale), c.at(zero)); x != nil {
		return c.of(x)
	}
	return c.offset(codes, zero, -2).Mul(c.parameter(scale, codes, -2))
}

// dynamicProduct matches what ONNX Runtime's quantize_dynamic makes of a MatMul:
// Cast(MatMulInteger(x's codes, w's codes)) × (x's scale × w's scale).
func dynamicProduct(c *call, sums, scales *Value) bool {
	cast := sums.inputsOf("Cast")
	if cast == nil || cast[0].inputsOf("MatMulInteger") == nil {
		return false
	}
	product := cast[0].from
	codes, w := product.value(0), product.value(1)
	if codes.inputsOf("DynamicQuantizeLinear") == nil || w.rank() != 2 {
		return false
	}
	x, scale := beforeQuantizing(codes, codes.from.out[1], product.at(2)), scales.beside("Mul", codes.from.out[1])
	if x == nil || scale == nil || !scale.vectorAlong(w, 1) && !scale.scales(w) {
		return false
	}
	c.emit(c.byColumns(c.of(x), w, scale, product.at(3)))
	return true
}

// byColumns multiplies by a matrix [in, out] with a scale and a zero point for all of it, or for each column.
func (c *call) byColumns(x graph.Value, codes, scale, zero *Value) graph.Value {
	need(codes.rank() == 2, "the quantized operand %v must be a matrix", codes.Shape)
	return c.multiplyQuantized(x, []*Value{codes, scale, zero}, func() quantized {
		q := quantized{codes: c.transposedCodes(codes), group: codes.Shape[0], scale: c.of(scale).Reshape(-1, 1), zero: c.scalar(0)}
		if zero != nil {
			q.zero = c.of(zero).Cast(tensor.F32).Reshape(-1, 1)
		}
		return q
	})
}

// transposedCodes keeps a constant's bytes as bytes.
func (c *call) transposedCodes(codes *Value) *Value {
	if codes.Source == nil {
		return Computed(codes.Type, c.of(codes).Transpose())
	}
	return Constant(codes.Type, derive.Transpose(codes.Source))
}

// quantizedMatrix describes the result of a DequantizeLinear of two axes, or its transpose unless byRows.
func (c *call) quantizedMatrix(b *Builder, byRows bool) quantized {
	c = &call{Builder: b, Node: c.Node, in: c.in} // the original's graph is gone
	q := quantized{codes: c.value(0), scale: c.parameter(1, 0, c.int("axis", 1)), zero: c.parameter(2, 0, c.int("axis", 1))}
	q.scale, q.zero = q.scale.Expand(1, 1), q.zero.Expand(1, 1)
	if !byRows {
		q.codes, q.scale, q.zero = c.transposedCodes(q.codes), q.scale.Transpose(), q.zero.Transpose()
	}
	switch block := c.int("block_size", 0); {
	case block == 0:
		q.group = q.codes.Shape[1] / q.scale.Size(1)
	case byRows == (c.axis(1) == 1):
		q.group = block
	}
	return q
}

// packedMatrix describes the weight of a MatMulNBits.
func (c *call) packedMatrix() quantized {
	rows, depth, bits := c.int("N", 0), c.int("K", 0), c.int("bits", 4)
	q := quantized{group: c.int("block_size", 0), scale: c.x(2).Reshape(rows, -1), zero: c.scalar(math.Exp2(float64(bits - 1)))}
	unpacked := func(v *Value, columns int) *Value {
		t, shape := proto.Uint8, tensor.Shape{rows, v.Shape.Elements() / rows * 8 / bits}
		need(v.Type == t && v.Source.Type() == tensor.U8 && columns <= shape[1], "%v%v does not hold %d × %d elements", v.Type, v.Shape, rows, columns)
		if bits == 4 {
			t = proto.Uint4
		}
		src := must(t.Source(shape, v.Source))
		if columns < shape[1] {
			src = derive.Sliced{Source: src, Axis: 1, End: columns}
		}
		return Constant(t, src)
	}
	switch q.codes = unpacked(c.value(1), depth); {
	case !c.has(3):
	case c.in[3].Type.IsFloat():
		q.zero = c.real(3).Reshape(rows, -1)
	default:
		q.zero = c.of(unpacked(c.in[3], q.scale.Size(1))).Cast(tensor.F32)
	}
	return q
}
