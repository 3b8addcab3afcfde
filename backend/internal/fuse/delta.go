package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Delta is a GatedDelta with the gates that models give it. Its rate is the sigmoid
// of Rates, and the logarithm of its decay is Softplus(Steps + Bias) × Scale.
type Delta struct {
	op.GatedDelta
	State, Rows, Steps, Rates, From, To *op.Value
	Bias, Scale                         *op.Value // weights, [heads]
	Output                              *op.Value
}

// Deltas is the rule for [Delta]. List it before Projections and Dense, which would take parts of the gates.
func Deltas(m *Match, n *op.Node) (op.Op, []*op.Value) {
	o, ok := n.Op.(op.GatedDelta)
	if !ok {
		return nil, nil
	}
	m.Take(n)
	d := Delta{GatedDelta: o, State: n.In[0], Rows: n.In[1], Steps: n.In[2], Rates: n.In[3], From: n.In[4], To: n.In[5], Output: n.Out[0]}

	// undo takes the function f that computes *y, with a vector if it needs one, and moves *y back to its operand.
	undo := func(y **op.Value, f op.Func, vector **op.Value) bool {
		n, o := Producer[op.Map](m, *y)
		if n == nil || o.Func != f || vector != nil && !isBias(n.In[1], n.In[0]) || !sameShape(n.In[0], *y) {
			return false
		}
		m.Take(n)
		if *y = n.In[0]; vector != nil {
			*vector = n.In[1]
		}
		return true
	}
	if undo(&d.Rates, op.Sigmoid, nil) && undo(&d.Steps, op.Mul, &d.Scale) && undo(&d.Steps, op.Softplus, nil) && undo(&d.Steps, op.Add, &d.Bias) {
		return d, n.Out
	}
	return nil, nil
}

// DeltaLayer is a [Delta] between its convolution and its gated norm. The values that pass between
// the three are among its node's results, as room for a backend that runs them in turn.
type DeltaLayer struct {
	Conv  *op.Node // a ShortConv over the same slots
	Delta Delta
	Norm  PostNorm // with only a Gate
}

// DeltaLayer is the rule for [DeltaLayer]. List it before Deltas and PostNorm.
func (p Patterns) DeltaLayer(m *Match, n *op.Node) (op.Op, []*op.Value) {
	delta, _ := Deltas(m, n)
	if delta == nil {
		return nil, nil
	}
	f := DeltaLayer{Delta: delta.(Delta)}
	f.Conv, _ = Producer[op.ShortConv](m, f.Delta.Rows)
	norm, _ := Consumer[op.RMSNorm](m, f.Delta.Output)
	if f.Conv == nil || norm == nil || !m.Private(f.Delta.Rows) || f.Conv.In[3] != f.Delta.From || f.Conv.In[4] != f.Delta.To {
		return nil, nil
	}
	m.Take(f.Conv)
	gated, results := p.PostNorm(m, norm)
	if f.Norm, _ = gated.(PostNorm); f.Norm.Input != f.Delta.Output || f.Norm.Gate == nil || f.Norm.Residual != nil || f.Norm.Factor != nil {
		return nil, nil
	}
	return f, slices.Concat(results, n.Out, f.Conv.Out)
}
