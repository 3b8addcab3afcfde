package fuse

import (
	"math"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
)

// A trail takes the nodes that compute values, for as long as they are the expected ones.
type trail struct {
	*Match
	lost bool
}

// operands takes the node that computes v with the op o, and returns its two operands.
func (t *trail) operands(v *op.Value, o op.Op) (first, second *op.Value) {
	n := t.producer[v]
	if t.lost = t.lost || n == nil || op.Name(n.Op) != op.Name(o); t.lost {
		return nil, nil
	}
	t.Take(n)
	return n.In[0], n.In[len(n.In)-1]
}

func (t *trail) operand(v *op.Value, o op.Op) *op.Value {
	first, _ := t.operands(v, o)
	return first
}

// scaled takes a multiplication by a positive number.
func (t *trail) scaled(v *op.Value) (x *op.Value, scale float32) {
	x, factor := t.operands(v, op.Map{Func: op.Mul})
	if !t.lost {
		bits, _ := factor.Source.(derive.Scalar)
		scale = math.Float32frombits(uint32(bits))
		t.lost = !(0x1p-10 <= scale && scale <= 0x1p10)
	}
	return x, scale
}

// try reports whether an optional part is there, and takes nothing if it is not.
func (t *trail) try(part func() bool) bool {
	taken := len(t.taken)
	if part() && !t.lost {
		return true
	}
	t.taken, t.lost = t.taken[:taken], false
	return false
}
