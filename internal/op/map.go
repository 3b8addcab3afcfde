package op

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// Map applies a function to each element, with NumPy's broadcasting.
type Map struct{ Func Func }

// Func is a function of one, two or three elements.
// NaN propagates as in PyTorch, through Min, Max and ReLU too, and I32 arithmetic wraps.
type Func uint8

// The functions. The zero value, Identity, stands for "no activation" in fused ops.
const (
	Identity Func = iota
	Add
	Sub
	Mul
	Div
	Pow
	Min
	Max
	Equal // the comparisons give I32 ones and zeros
	NotEqual
	Less
	LessEqual
	Where // operands: an I32 condition, the result where it is not 0, the result elsewhere
	Neg
	Abs
	Exp
	Log
	Sqrt
	Sin
	Cos
	Tanh
	Sigmoid
	ReLU
	SiLU
	GELU     // with erf
	GELUTanh // GPT-2's approximation
	Softplus
	ToF32
	ToI32 // truncates and saturates; NaN gives 0
	Erf
	Floor
	Ceil
	Round // to the even integer in a tie
	Atan
	Rem      // has the sign of the dividend, as in Go and C; an I32 divisor of 0 gives 0
	Quotient // of I32, without the fraction; a divisor of 0 gives 0
	Uniform  // operands: an I32 seed and an I32 counter; see [UniformAt]
	NumFuncs
)

// A typing says which types a function takes and gives.
type typing uint8

const (
	floats     typing = iota // F32 to F32
	numbers                  // F32 to F32, or I32 to I32
	integers                 // I32 to I32
	comparison               // either to I32
	selection
	widening
	narrowing
)

type definition struct {
	name   string
	arity  int
	typing typing
	apply  func(a, b, c float64) float64
}

func unary(name string, t typing, f func(x float64) float64) definition {
	return definition{name, 1, t, func(x, _, _ float64) float64 { return f(x) }}
}

func binary(name string, t typing, f func(a, b float64) float64) definition {
	return definition{name, 2, t, func(a, b, _ float64) float64 { return f(a, b) }}
}

func compare(name string, f func(a, b float64) bool) definition {
	return binary(name, comparison, func(a, b float64) float64 { return choose(f(a, b), 1, 0) })
}

func choose(condition bool, yes, no float64) float64 {
	if condition {
		return yes
	}
	return no
}

func identity(x float64) float64 { return x }
func sigmoid(x float64) float64  { return 1 / (1 + math.Exp(-x)) }

var definitions = [NumFuncs]definition{
	Identity:  unary("Identity", numbers, identity),
	Add:       binary("Add", numbers, func(a, b float64) float64 { return a + b }),
	Sub:       binary("Sub", numbers, func(a, b float64) float64 { return a - b }),
	Mul:       binary("Mul", numbers, func(a, b float64) float64 { return a * b }),
	Div:       binary("Div", floats, func(a, b float64) float64 { return a / b }),
	Pow:       binary("Pow", floats, math.Pow),
	Min:       binary("Min", numbers, func(a, b float64) float64 { return min(a, b) }),
	Max:       binary("Max", numbers, func(a, b float64) float64 { return max(a, b) }),
	Equal:     compare("Equal", func(a, b float64) bool { return a == b }),
	NotEqual:  compare("NotEqual", func(a, b float64) bool { return a != b }),
	Less:      compare("Less", func(a, b float64) bool { return a < b }),
	LessEqual: compare("LessEqual", func(a, b float64) bool { return a <= b }),
	Where:     {"Where", 3, selection, func(c, a, b float64) float64 { return choose(c != 0, a, b) }},
	Neg:       unary("Neg", numbers, func(x float64) float64 { return -x }),
	Abs:       unary("Abs", numbers, math.Abs),
	Exp:       unary("Exp", floats, math.Exp),
	Log:       unary("Log", floats, math.Log),
	Sqrt:      unary("Sqrt", floats, math.Sqrt),
	Sin:       unary("Sin", floats, math.Sin),
	Cos:       unary("Cos", floats, math.Cos),
	Tanh:      unary("Tanh", floats, math.Tanh),
	Sigmoid:   unary("Sigmoid", floats, sigmoid),
	ReLU:      unary("ReLU", floats, func(x float64) float64 { return max(x, 0) }),
	SiLU:      unary("SiLU", floats, func(x float64) float64 { return x * sigmoid(x) }),
	GELU:      unary("GELU", floats, func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) }),
	GELUTanh: unary("GELUTanh", floats, func(x float64) float64 {
		return x * sigmoid(2*math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))
	}),
	Softplus: unary("Softplus", floats, func(x float64) float64 {
		return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x)))
	}),
	ToF32: unary("ToF32", widening, identity),
	ToI32: unary("ToI32", narrowing, func(x float64) float64 {
		return choose(math.IsNaN(x), 0, min(max(x, math.MinInt32), math.MaxInt32))
	}),
	Erf:      unary("Erf", floats, math.Erf),
	Floor:    unary("Floor", floats, math.Floor),
	Ceil:     unary("Ceil", floats, math.Ceil),
	Round:    unary("Round", floats, math.RoundToEven),
	Atan:     unary("Atan", floats, math.Atan),
	Rem:      binary("Rem", numbers, math.Mod),
	Quotient: binary("Quotient", integers, func(a, b float64) float64 { return choose(b == 0, 0, math.Trunc(a/b)) }),
	Uniform:  binary("Uniform", widening, func(a, b float64) float64 { return float64(UniformAt(int32(a), int32(b))) }),
}

// UniformAt returns one number in [0, 1) of the stream that a seed names.
func UniformAt(seed, counter int32) float32 {
	mix := func(h uint32) uint32 { // MurmurHash3's finalizer
		h = (h ^ h>>16) * 0x85ebca6b
		h = (h ^ h>>13) * 0xc2b2ae35
		return h ^ h>>16
	}
	return float32(mix(mix(uint32(counter)+0x9e3779b9)^mix(uint32(seed)))>>8) * 0x1p-24
}

// on returns the function for results of a type.
func (f Func) on(t tensor.Type) func(a, b, c float64) float64 {
	apply := definitions[f].apply
	switch {
	case t != tensor.I32:
		return apply
	case f == Mul: // the full product does not fit a float64's significand
		return func(a, b, _ float64) float64 { return float64(int32(a) * int32(b)) }
	case f == Rem:
		return func(a, b, _ float64) float64 { return choose(b == 0, 0, math.Mod(a, b)) }
	}
	return func(a, b, c float64) float64 { return float64(int32(int64(apply(a, b, c)))) }
}

func (f Func) String() string { return definitions[f].name }

// Arity returns the number of operands.
func (f Func) Arity() int { return definitions[f].arity }

func (o Map) String() string { return o.Func.String() }

func (o Map) infer(in []*Value) []*Value {
	t := in[len(in)-1].Type
	needComputed(in[len(in)-1])
	switch definitions[o.Func].typing {
	case floats:
		needType(tensor.F32, in...)
	case numbers:
		needType(t, in...)
	case integers:
		needType(tensor.I32, in...)
	case comparison:
		needType(t, in...)
		t = tensor.I32
	case selection:
		needType(tensor.I32, in[0])
		needType(t, in[1])
	case widening:
		needType(tensor.I32, in...)
		t = tensor.F32
	case narrowing:
		needType(tensor.F32, in...)
		t = tensor.I32
	}
	dim, shape := broadcast(0, in...)
	return result(t, dim, shape...)
}

func (Map) splits(n *Node) (splits []Split) {
	shape := n.Out[0].Shape
	for axis, size := range shape {
		s := Split{cutting(n), axis, size}
		for i, v := range n.In {
			if own := axis - len(shape) + len(v.Shape); own >= 0 && v.Shape[own] == size {
				s.In[i] = own
			}
		}
		splits = append(splits, s)
	}
	return splits
}

func (o Map) eval(in, out []Array) {
	apply := o.Func.on(out[0].Type)
	for i, index := range indices(out[0].Shape) {
		var x [3]float64
		for j, operand := range in {
			x[j] = *operand.at(index...)
		}
		out[0].Data[i] = apply(x[0], x[1], x[2])
	}
}
