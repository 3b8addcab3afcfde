package vec

import (
	"cmp"
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// A number is an element of a computed value.
type number interface{ float32 | int32 }

func as[E number](s []float32) []E { return view.As[E](view.Bytes(s)) }

func map1[In, Out number](f func(x In) Out) func(dst, x []float32) {
	return func(dst, x []float32) {
		out := as[Out](dst)
		for i, e := range as[In](x) {
			out[i] = f(e)
		}
	}
}

func map2[In, Out number](f func(x, y In) Out) func(dst, x, y []float32) {
	return func(dst, x, y []float32) {
		out, second := as[Out](dst), as[In](y)
		for i, e := range as[In](x) {
			out[i] = f(e, second[i])
		}
	}
}

func truth(holds bool) int32 {
	if holds {
		return 1
	}
	return 0
}

// remainder is exact. While the quotient is under 2²⁴, float64 holds its product
// with y and is not near enough to a whole number to round to one.
func remainder(x, y float32) float32 {
	a, b := float64(x), float64(y)
	if q := a / b; math.Abs(q) < 1<<24 && !math.IsInf(b, 0) {
		return float32(math.Copysign(a-math.Trunc(q)*b, a))
	}
	return float32(math.Mod(a, b))
}

// arithmetic returns the functions that floats and integers have in common.
func arithmetic[E number]() (f functions) {
	f.unary[op.Identity] = func(dst, x []float32) { copy(dst, x) }
	f.unary[op.Neg] = map1(func(x E) E { return -x })
	f.unary[op.Abs] = map1(func(x E) E { return max(x, -x) })
	f.binary[op.Add] = map2(func(x, y E) E { return x + y })
	f.binary[op.Sub] = map2(func(x, y E) E { return x - y })
	f.binary[op.Mul] = map2(func(x, y E) E { return x * y })
	f.binary[op.Min] = map2(func(x, y E) E { return min(x, y) })
	f.binary[op.Max] = map2(func(x, y E) E { return max(x, y) })
	f.binary[op.Equal] = map2(func(x, y E) int32 { return truth(x == y) })
	f.binary[op.NotEqual] = map2(func(x, y E) int32 { return truth(x != y) })
	f.binary[op.Less] = map2(func(x, y E) int32 { return truth(x < y) })
	f.binary[op.LessEqual] = map2(func(x, y E) int32 { return truth(x <= y) })
	return f
}

func (k *Kernels) usePortableMaps() {
	k.floats, k.ints = arithmetic[float32](), arithmetic[int32]()
	sigmoid := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	for name, f := range map[op.Func]func(x float64) float64{
		op.Exp: math.Exp, op.Log: math.Log, op.Sqrt: math.Sqrt, op.Sin: math.Sin, op.Cos: math.Cos, op.Tanh: math.Tanh,
		op.Erf: math.Erf, op.Floor: math.Floor, op.Ceil: math.Ceil, op.Round: math.RoundToEven, op.Atan: math.Atan,
		op.Sigmoid:  sigmoid,
		op.SiLU:     func(x float64) float64 { return x * sigmoid(x) },
		op.GELU:     func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },
		op.GELUTanh: func(x float64) float64 { return x * sigmoid(2*math.Sqrt2/math.SqrtPi*x*(1+0.044715*x*x)) },
		op.Softplus: func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) },
	} {
		k.floats.unary[name] = map1(func(x float32) float32 { return float32(f(float64(x))) })
	}
	k.floats.unary[op.ReLU] = map1(func(x float32) float32 { return max(x, 0) })
	k.floats.binary[op.Div] = map2(func(x, y float32) float32 { return x / y })
	k.floats.binary[op.Pow] = map2(func(x, y float32) float32 { return float32(math.Pow(float64(x), float64(y))) })
	k.floats.binary[op.Rem] = map2(remainder)
	k.ints.binary[op.Rem] = map2(func(x, y int32) int32 { return x % cmp.Or(y, 1) })
	k.ints.binary[op.Quotient] = map2(func(x, y int32) int32 { return x / cmp.Or(y, 1) * truth(y != 0) })
	k.ints.binary[op.Uniform] = map2(op.UniformAt)
	k.ints.unary[op.ToF32] = map1(func(x int32) float32 { return float32(x) })
	k.floats.unary[op.ToI32] = map1(func(x float32) int32 {
		if x != x {
			return 0
		}
		return int32(min(max(float64(x), math.MinInt32), math.MaxInt32))
	})
	k.gateClamped = func(dst, gate, up []float32, slope, limit float32) {
		for i, g := range gate {
			g = min(g, limit)
			dst[i] = g * float32(sigmoid(float64(slope*g))) * (min(max(up[i], -limit), limit) + 1)
		}
	}
	k.where = func(dst, condition, yes, no []float32) {
		for i, c := range as[int32](condition) {
			if c != 0 {
				dst[i] = yes[i]
			} else {
				dst[i] = no[i]
			}
		}
	}
}
