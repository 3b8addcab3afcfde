package graph

import (
	"fmt"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

func (x Value) each(f op.Func, others ...Value) Value {
	o, operands := op.Map{Func: f}, append([]Value{x}, others...)
	if images := asImages(operands); images != nil && x.accepts(o, others...) {
		return x.g.apply(o, images)[0].Squeeze(2)
	}
	return x.g.apply(o, operands)[0]
}

// Add returns x + y. Like every element-wise operation it broadcasts as NumPy
// does, and its operands must have one type. I32 arithmetic wraps.
func (x Value) Add(y Value) Value { return x.each(op.Add, y) }

// Sub returns x - y.
func (x Value) Sub(y Value) Value { return x.each(op.Sub, y) }

// Mul returns x × y.
func (x Value) Mul(y Value) Value { return x.each(op.Mul, y) }

// Div returns x / y. For I32 it drops the fraction, as Go does, and a divisor of 0 gives 0.
func (x Value) Div(y Value) Value {
	if x.Type() == tensor.I32 {
		return x.each(op.Quotient, y)
	}
	return x.each(op.Div, y)
}

// Rem returns the remainder with the sign of x, like Go's % and math.Mod. For I32
// a divisor of 0 gives 0.
func (x Value) Rem(y Value) Value { return x.each(op.Rem, y) }

// Mod returns the remainder with the sign of y, like Python's %.
func (x Value) Mod(y Value) Value {
	r, zero := x.Rem(y), x.number(0)
	return r.NotEqual(zero).Mul(r.Less(zero).NotEqual(y.Less(zero))).Where(r.Add(y), r)
}

// Pow returns x to the power of y, for F32.
func (x Value) Pow(y Value) Value { return x.each(op.Pow, y) }

// Scale returns x × factor.
func (x Value) Scale(factor float32) Value { return x.Mul(x.g.Scalar(factor)) }

// Minimum returns the lesser of x and y, or NaN if either is.
func (x Value) Minimum(y Value) Value { return x.each(op.Min, y) }

// Maximum returns the greater of x and y, or NaN if either is.
func (x Value) Maximum(y Value) Value { return x.each(op.Max, y) }

// Clamp limits an F32 value to the range from low to high.
func (x Value) Clamp(low, high float32) Value {
	return x.Maximum(x.g.Scalar(low)).Minimum(x.g.Scalar(high))
}

// Equal returns I32 ones where x = y, and zeros elsewhere.
func (x Value) Equal(y Value) Value { return x.each(op.Equal, y) }

// NotEqual returns I32 ones where x ≠ y.
func (x Value) NotEqual(y Value) Value { return x.each(op.NotEqual, y) }

// Less returns I32 ones where x < y.
func (x Value) Less(y Value) Value { return x.each(op.Less, y) }

// LessEqual returns I32 ones where x ≤ y.
func (x Value) LessEqual(y Value) Value { return x.each(op.LessEqual, y) }

// Greater returns I32 ones where x > y.
func (x Value) Greater(y Value) Value { return y.Less(x) }

// GreaterEqual returns I32 ones where x ≥ y.
func (x Value) GreaterEqual(y Value) Value { return y.LessEqual(x) }

// IsNaN returns I32 ones where x is NaN.
func (x Value) IsNaN() Value { return x.NotEqual(x) }

// Not returns I32 ones where x is zero. In logic every other number is true.
func (x Value) Not() Value { return x.Equal(x.number(0)) }

// And returns I32 ones where both x and y are true.
func (x Value) And(y Value) Value { return x.truth().Minimum(y.truth()) }

// Or returns I32 ones where x or y is true.
func (x Value) Or(y Value) Value { return x.truth().Maximum(y.truth()) }

// Xor returns I32 ones where just one of x and y is true.
func (x Value) Xor(y Value) Value { return x.Not().NotEqual(y.Not()) }

func (x Value) truth() Value { return x.NotEqual(x.number(0)) }

// Where returns yes where the I32 x is not zero, and no elsewhere.
func (x Value) Where(yes, no Value) Value { return x.each(op.Where, yes, no) }

// Cast converts to F32 or I32. Conversion to I32 drops the fraction and
// saturates, and NaN becomes 0.
func (x Value) Cast(t tensor.Type) Value {
	switch {
	case t != tensor.F32 && t != tensor.I32:
		return x.g.fail(fmt.Errorf("Cast(%v): a computed value is F32 or I32, not %v", x, t))
	case t == x.Type():
		return x
	case x.Type() == tensor.I32:
		return x.each(op.ToF32)
	case t == tensor.F32 && x.isWeight():
		return Value{x.g, derive.WeightFrom(x.v, derive.Widen(x.v.Source))}
	}
	return x.each(op.ToI32)
}

// Neg returns -x.
func (x Value) Neg() Value { return x.each(op.Neg) }

// Abs returns |x|.
func (x Value) Abs() Value { return x.each(op.Abs) }

// Sign returns -1, 0 or 1, and NaN for NaN.
func (x Value) Sign() Value {
	zero := x.number(0)
	return x.Greater(zero).Where(x.number(1), x.Less(zero).Where(x.number(-1), x))
}

// Floor rounds down.
func (x Value) Floor() Value { return x.each(op.Floor) }

// Ceil rounds up.
func (x Value) Ceil() Value { return x.each(op.Ceil) }

// Round rounds to the nearest integer, and a tie to the even one.
func (x Value) Round() Value { return x.each(op.Round) }

// Exp returns eˣ.
func (x Value) Exp() Value { return x.each(op.Exp) }

// Log returns the natural logarithm.
func (x Value) Log() Value { return x.each(op.Log) }

// Sqrt returns the square root.
func (x Value) Sqrt() Value { return x.each(op.Sqrt) }

// Sin returns the sine of x radians.
func (x Value) Sin() Value { return x.each(op.Sin) }

// Cos returns the cosine of x radians.
func (x Value) Cos() Value { return x.each(op.Cos) }

// Atan returns the arctangent, in radians.
func (x Value) Atan() Value { return x.each(op.Atan) }

// Erf returns the error function.
func (x Value) Erf() Value { return x.each(op.Erf) }

// Tanh returns the hyperbolic tangent.
func (x Value) Tanh() Value { return x.each(op.Tanh) }

// Sigmoid returns 1 / (1 + e⁻ˣ).
func (x Value) Sigmoid() Value { return x.each(op.Sigmoid) }

// ReLU returns the greater of x and 0.
func (x Value) ReLU() Value { return x.each(op.ReLU) }

// LeakyReLU returns x where it is positive, and slope × x elsewhere.
func (x Value) LeakyReLU(slope float32) Value {
	if 0 < slope && slope <= 1 {
		return x.Maximum(x.Scale(slope))
	}
	return x.Greater(x.g.Scalar(0)).Where(x, x.Scale(slope))
}

// SiLU returns x × Sigmoid(x), which is also called swish.
func (x Value) SiLU() Value { return x.each(op.SiLU) }

// GELU returns x times the normal distribution's probability below x.
func (x Value) GELU() Value { return x.each(op.GELU) }

// GELUTanh returns the approximation of GELU that GPT-2 and Gemma were trained with.
func (x Value) GELUTanh() Value { return x.each(op.GELUTanh) }

// Softplus returns log(1 + eˣ).
func (x Value) Softplus() Value { return x.each(op.Softplus) }
