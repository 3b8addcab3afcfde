package ops

import "math"

// Exporters write LayerNorm, GELU and attention as many small nodes. The last node
// of such a pattern looks back through its operands and emits the whole; compilation
// then drops the parts that nothing else reads.

// inputsOf returns the inputs of the node that made v, if it is the named operator.
func (v *Value) inputsOf(op string) []*Value {
	if v == nil || v.from == nil || v.from.Op.Name != op {
		return nil
	}
	return v.from.in
}

// scales reports whether v is one known number, which does not change other's shape.
func (v *Value) scales(other *Value) bool { return v.rank() <= other.rank() && !math.IsNaN(v.number()) }

// withNumber matches an operator between a value and one known number. Otherwise it
// returns nil and NaN.
func (v *Value) withNumber(op string) (*Value, float64) {
	switch in := v.inputsOf(op); {
	case len(in) != 2:
	case in[1].scales(in[0]):
		return in[0], in[1].number()
	case in[0].scales(in[1]) && (op == "Add" || op == "Mul"):
		return in[1], in[0].number()
	}
	return nil, math.NaN()
}

// beside matches a commutative operator with x as one operand, and returns the other.
func (v *Value) beside(op string, x *Value) *Value {
	switch in := v.inputsOf(op); {
	case len(in) != 2:
	case in[0] == x:
		return in[1]
	case in[1] == x:
		return in[0]
	}
	return nil
}

// maxLookBack bounds the chains that a pattern follows, so that translation stays linear.
const maxLookBack = 4

// unscaled sees through products and quotients by known numbers: v = base × factor.
func (v *Value) unscaled() (base *Value, factor float64) {
	base, factor = v, 1
	for range maxLookBack {
		if x, by := base.withNumber("Mul"); x != nil {
			base, factor = x, factor*by
		} else if x, by := base.withNumber("Div"); x != nil {
			base, factor = x, factor/by
		}
	}
	return base, factor
}

func (v *Value) isMultiple(x *Value, factor float64) bool {
	base, own := v.unscaled()
	return base == x && roughly(own, factor)
}

// roughly allows for a constant that an exporter rounded to F16.
func roughly(a, b float64) bool { return math.Abs(a-b) <= 5e-4*math.Abs(b) }

// isPower matches xⁿ, as a Pow or as products.
func (v *Value) isPower(x *Value, n float64) bool {
	if base, exponent := v.withNumber("Pow"); base == x {
		return exponent == n
	}
	if n == 1 {
		return v == x
	}
	return v != nil && v.beside("Mul", x).isPower(x, n-1)
}

// lastAxisMean matches a mean along the last axis that keeps it, and returns its operand.
func (v *Value) lastAxisMean() *Value {
	in := v.inputsOf("ReduceMean")
	if in == nil || v.rank() != in[0].rank() || v.rank() == 0 {
		return nil
	}
	if v.Shape.RowLength() != 1 || v.Shape.Elements()*in[0].Shape.RowLength() != in[0].Shape.Elements() {
		return nil
	}
	return in[0]
}
