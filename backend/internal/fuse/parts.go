package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Patterns holds the optional parts that a backend's matrix kernels can do.
// Its methods are rules; list them in the order QKV, PostNorm, Gated, Projections, Dense, ConvBlock.
type Patterns struct {
	RMSNorm, LayerNorm bool      // before a product
	Activations        []op.Func // after a product
	AnyConv            bool      // see [ConvBlock]
}

// A Norm is an RMSNorm, or a LayerNorm if it has a Shift.
type Norm struct {
	Scale, Shift *op.Value
	Epsilon      float32
}

// A Product is a Linear, with an optional F32 vector that is added to each row.
type Product struct{ Weight, Bias *op.Value }

// takeNorm takes the norm that computes x, if only the group needs it, and
// returns what is left as the group's input.
func (p Patterns) takeNorm(m *Match, x *op.Value) (*op.Value, *Norm) {
	if n := m.producer[x]; n == nil || !m.Private(x) || slices.ContainsFunc(n.In, isState) {
		return x, nil
	}
	if n, o := Producer[op.RMSNorm](m, x); n != nil && p.RMSNorm {
		m.Take(n)
		return n.In[0], &Norm{Scale: n.In[1], Epsilon: o.Epsilon}
	}
	if n, o := Producer[op.LayerNorm](m, x); n != nil && p.LayerNorm {
		m.Take(n)
		return n.In[0], &Norm{Scale: n.In[1], Shift: n.In[2], Epsilon: o.Epsilon}
	}
	return x, nil
}

// takeProduct takes the Linear, and any bias, that compute y. It returns their
// input, or nil if y is something else.
func takeProduct(m *Match, y *op.Value) (x *op.Value, p Product) {
	if n, o := Producer[op.Map](m, y); n != nil && o.Func == op.Add && isBias(n.In[1], n.In[0]) {
		m.Take(n)
		y, p.Bias = n.In[0], n.In[1]
	}
	n, _ := Producer[op.Linear](m, y)
	if n == nil {
		return nil, p
	}
	m.Take(n)
	p.Weight = n.In[1]
	return n.In[0], p
}

// takeOperand takes the commutative function f that is the only use of *y, if
// its other operand fits. It advances *y to the result and returns that operand.
func takeOperand(m *Match, y **op.Value, f op.Func, fits func(operand, y *op.Value) bool) *op.Value {
	n, o := Consumer[op.Map](m, *y)
	if n == nil || o.Func != f {
		return nil
	}
	operand := n.In[1-slices.Index(n.In, *y)]
	if operand == *y || !fits(operand, *y) || !sameShape(n.Out[0], *y) {
		return nil
	}
	m.Take(n)
	*y = n.Out[0]
	return operand
}

// takeActivation takes the activation that is the only use of *y, and advances *y.
func (p Patterns) takeActivation(m *Match, y **op.Value) op.Func {
	n, o := Consumer[op.Map](m, *y)
	if n == nil || !slices.Contains(p.Activations, o.Func) {
		return op.Identity
	}
	m.Take(n)
	*y = n.Out[0]
	return o.Func
}

func sameShape(a, b *op.Value) bool { return a.Dim == b.Dim && slices.Equal(a.Shape, b.Shape) }

func isScalar(v, _ *op.Value) bool { return v.Source != nil && v.Shape.Elements() == 1 }

func isBias(b, y *op.Value) bool {
	return b.Source != nil && len(b.Shape) == 1 && len(y.Shape) > 0 && b.Shape[0] == y.Shape.RowLength()
}

// isState marks operands that a group had better not delay reading: they may be
// overwritten before its last node.
func isState(v *op.Value) bool { return v.State != nil }
