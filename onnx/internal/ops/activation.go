package ops

import (
	"math"

	"github.com/heddle/heddle/graph"
)

var activationOps = table{
	"Sqrt":       unary(graph.Value.Sqrt),
	"Exp":        unary(graph.Value.Exp),
	"Log":        unary(graph.Value.Log),
	"Erf":        unary(graph.Value.Erf),
	"Sin":        unary(graph.Value.Sin),
	"Cos":        unary(graph.Value.Cos),
	"Atan":       unary(graph.Value.Atan),
	"Tanh":       unary(graph.Value.Tanh),
	"Sigmoid":    unary(graph.Value.Sigmoid),
	"Softplus":   unary(graph.Value.Softplus),
	"Tan":        unary(func(x graph.Value) graph.Value { return x.Sin().Div(x.Cos()) }),
	"Mish":       unary(func(x graph.Value) graph.Value { return x.Mul(x.Softplus().Tanh()) }),
	"Reciprocal": formula("", func(c *call, x graph.Value) graph.Value { return c.scalar(1).Div(x) }),
	"Expm1":      formula("", (*call).expm1),
	"Log1p":      formula("", (*call).log1p),
	"Asin": formula("", func(c *call, x graph.Value) graph.Value {
		return x.Div(c.scalar(1).Sub(x).Mul(c.scalar(1).Add(x)).Sqrt()).Atan()
	}),
	"Acos": formula("", func(c *call, x graph.Value) graph.Value {
		return c.scalar(1).Sub(x).Div(c.scalar(1).Add(x)).Sqrt().Atan().Scale(2)
	}),
	"Sinh": formula("", func(c *call, x graph.Value) graph.Value { return c.expm1(x).Sub(c.expm1(x.Neg())).Scale(0.5) }),
	"Cosh": unary(func(x graph.Value) graph.Value { return x.Exp().Add(x.Neg().Exp()).Scale(0.5) }),
	"Asinh": formula("", func(c *call, x graph.Value) graph.Value {
		a := x.Abs()
		return c.log1p(a.Add(a.Div(c.scalar(1).Div(a).Add(a.Pow(c.scalar(-2)).Add(c.scalar(1)).Sqrt())))).Mul(x.Sign())
	}),
	"Acosh": formula("", func(c *call, x graph.Value) graph.Value {
		above := x.Sub(c.scalar(1))
		return c.log1p(above.Add(above.Sqrt().Mul(x.Add(c.scalar(1)).Sqrt())))
	}),
	"Atanh": formula("", func(c *call, x graph.Value) graph.Value { return c.log1p(x).Sub(c.log1p(x.Neg())).Scale(0.5) }),

	"Relu": formula("", func(c *call, x graph.Value) graph.Value {
		if c.value(0).Type.IsFloat() {
			return x.ReLU()
		}
		return x.Maximum(c.integer(0))
	}),
	"LeakyRelu": formula("alpha", func(c *call, x graph.Value) graph.Value { return x.LeakyReLU(c.float("alpha", 0.01)) }),
	"PRelu":     {"X slope -> Y", func(c *call) { c.emit(c.x(0).Less(c.like(0)).Where(c.x(0).Mul(c.x(1)), c.x(0))) }},
	"ThresholdedRelu": formula("alpha", func(c *call, x graph.Value) graph.Value {
		return x.Greater(c.Graph.Scalar(c.float("alpha", 1))).Where(x, c.scalar(0))
	}),
	"Elu": formula("alpha", func(c *call, x graph.Value) graph.Value { return c.elu(x, c.float("alpha", 1)) }),
	"Selu": formula("alpha gamma", func(c *call, x graph.Value) graph.Value {
		return c.elu(x, c.float("alpha", 1.6732632)).Scale(c.float("gamma", 1.050701))
	}),
	"Celu": formula("alpha", func(c *call, x graph.Value) graph.Value {
		alpha := c.float("alpha", 1)
		return x.Greater(c.scalar(0)).Where(x, c.expm1(x.Scale(1/alpha)).Scale(alpha))
	}),
	"Softsign": formula("", func(c *call, x graph.Value) graph.Value { return x.Div(x.Abs().Add(c.scalar(1))) }),
	"HardSigmoid": formula("alpha beta", func(c *call, x graph.Value) graph.Value {
		return x.Scale(c.float("alpha", 0.2)).Add(c.Graph.Scalar(c.float("beta", 0.5))).Clamp(0, 1)
	}),
	"HardSwish": formula("", func(c *call, x graph.Value) graph.Value { return x.Scale(1.0/6).Add(c.scalar(0.5)).Clamp(0, 1).Mul(x) }),
	"Shrink": formula("bias lambd", func(c *call, x graph.Value) graph.Value {
		return x.Abs().Greater(c.Graph.Scalar(c.float("lambd", 0.5))).Where(x.Sub(x.Sign().Scale(c.float("bias", 0))), c.scalar(0))
	}),
	"Gelu":   formula("approximate=none|tanh", (*call).gelu),
	"Swish":  formula("alpha", func(c *call, x graph.Value) graph.Value { return swish(x, c.float("alpha", 1)) }),
	"GeGLU":  {"A B -> Y; approximate=none|tanh", func(c *call) { c.emit(c.gelu(c.x(0)).Mul(c.x(1))) }},
	"SwiGLU": {"A B -> Y; alpha", func(c *call) { c.emit(swish(c.x(0), c.float("alpha", 1)).Mul(c.x(1))) }},
}

func formula(attributes string, f func(c *call, x graph.Value) graph.Value) definition {
	return definition{"X -> Y; " + attributes, func(c *call) { c.emit(f(c, c.x(0))) }}
}

// expm1 uses eˣ - 1 = tanh(x/2) × (eˣ + 1), which cancels nothing near 0.
func (c *call) expm1(x graph.Value) graph.Value {
	return x.Scale(0.5).Tanh().Mul(x.Exp().Add(c.scalar(1)))
}

// log1p corrects the logarithm by what 1 + x loses in rounding.
func (c *call) log1p(x graph.Value) graph.Value {
	sum := x.Add(c.scalar(1))
	lost := x.Sub(sum.Sub(c.scalar(1))).Div(sum)
	return sum.Log().Add(x.Abs().Less(c.scalar(1)).Where(lost, c.scalar(0)))
}

func (c *call) elu(x graph.Value, alpha float32) graph.Value {
	return x.Greater(c.scalar(0)).Where(x, c.expm1(x).Scale(alpha))
}

func (c *call) gelu(x graph.Value) graph.Value {
	if c.text("approximate", "none") == "tanh" {
		return x.GELUTanh()
	}
	return x.GELU()
}

func swish(x graph.Value, alpha float32) graph.Value {
	if alpha == 1 {
		return x.SiLU()
	}
	return x.Mul(x.Scale(alpha).Sigmoid())
}

// gatedActivation matches x × sigmoid(x), and x × (1 + erf(x/√2)) or its form with
// tanh, whichever factor has GELU's half.
func gatedActivation(c *call, a, gate *Value) bool {
	if in := gate.inputsOf("Sigmoid"); in != nil && in[0] == a {
		c.emit(c.of(a).SiLU())
		return true
	}
	x, outer := a.unscaled()
	gate, inner := gate.unscaled()
	curve, one := gate.withNumber("Add")
	if one != 1 {
		return false
	}
	var y graph.Value
	if in := curve.inputsOf("Erf"); in != nil && in[0].isMultiple(x, 1/math.Sqrt2) {
		y = c.of(x).GELU()
	} else if in := curve.inputsOf("Tanh"); in != nil && isGELUCubic(in[0], x) {
		y = c.of(x).GELUTanh()
	} else {
		return false
	}
	c.scaled = &scaled{y, 2 * outer * inner}
	c.emit(times(y, c.scaled.factor))
	return true
}

// isGELUCubic matches √(2/π) × (x + 0.044715 x³).
func isGELUCubic(v, x *Value) bool {
	sum, factor := v.unscaled()
	term := sum.beside("Add", x)
	if term == nil || !roughly(factor, math.Sqrt(2/math.Pi)) {
		return false
	}
	cube, factor := term.unscaled()
	return roughly(factor, 0.044715) && cube.isPower(x, 3)
}

// A scaled result is x × factor.
type scaled struct {
	x      graph.Value
	factor float64
}

// rescaled joins a product by a number to the one that made its operand.
func rescaled(c *call, a, b *Value) bool {
	if a.from == nil || a.from.scaled == nil || !b.scales(a) {
		return false
	}
	c.emit(times(a.from.scaled.x, a.from.scaled.factor*b.number()))
	return true
}
