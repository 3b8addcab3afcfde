package fuse

import "github.com/heddle/heddle/internal/op"

// Dense computes Output = Activation(Norm(Input)·Weightᵀ + Bias) + Residual.
// Every part but the product is optional.
type Dense struct {
	Input *op.Value
	Norm  *Norm
	Product
	Activation op.Func
	Residual   *op.Value // of Output's shape
	Output     *op.Value
}

// Dense is the rule for [Dense]. It leaves no Linear unmatched.
func (p Patterns) Dense(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if _, ok := n.Op.(op.Linear); !ok {
		return nil, nil
	}
	m.Take(n)
	d := Dense{Product: Product{Weight: n.In[1]}, Output: n.Out[0]}
	if isState(n.In[0]) {
		d.Input = n.In[0]
		return d, n.Out
	}
	d.Input, d.Norm = p.takeNorm(m, n.In[0])
	d.Bias = takeOperand(m, &d.Output, op.Add, isBias)
	d.Activation = p.takeActivation(m, &d.Output)
	d.Residual = takeOperand(m, &d.Output, op.Add, sameShape)
	return d, []*op.Value{d.Output}
}

// Gated computes Output = Activation(Gate(x)) × Up(x), where x = Norm(Input).
// The two weights have one shape, but may have different types.
type Gated struct {
	Input      *op.Value
	Norm       *Norm // optional
	Gate, Up   Product
	Activation op.Func
	Output     *op.Value
}

// Gated is the rule for [Gated].
func (p Patterns) Gated(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if n, o := as[op.Map](n); n == nil || o.Func != op.Mul || !sameShape(n.In[0], n.In[1]) {
		return nil, nil
	}
	for i, activated := range n.In {
		activation, _ := Producer[op.Map](m, activated)
		if activation == nil {
			continue
		}
		m.taken = append(m.taken[:0], n)
		gate := activation.In[0]
		x, gateProduct := takeProduct(m, gate)
		upInput, upProduct := takeProduct(m, n.In[1-i])
		g := Gated{Gate: gateProduct, Up: upProduct, Activation: p.takeActivation(m, &gate), Output: n.Out[0]}
		if x != nil && x == upInput && gate == activated {
			g.Input, g.Norm = p.takeNorm(m, x)
			return g, n.Out
		}
	}
	return nil, nil
}
