package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// PostNorm is an RMSNorm that follows a layer instead of opening one:
// Output = (Norm(Input) × Activation(Gate) + Residual) × Factor.
type PostNorm struct {
	Input *op.Value
	Norm
	Gate, Residual *op.Value // of Output's shape; there is at least one of them
	Activation     op.Func
	Factor         *op.Value // optional, of one element
	Output         *op.Value // which may be the norm's result in another shape
}

// PostNorm is the rule for [PostNorm]. List it before Projections and Dense,
// which would take the gate's activation.
func (p Patterns) PostNorm(m *Match, n *op.Node) (op.Op, []*op.Value) {
	o, ok := n.Op.(op.RMSNorm)
	if !ok || slices.ContainsFunc(n.In, isState) {
		return nil, nil
	}
	m.Take(n)
	f := PostNorm{Input: n.In[0], Norm: Norm{Scale: n.In[1], Epsilon: o.Epsilon}, Output: n.Out[0]}
	if reshape, _ := Consumer[op.Reshape](m, f.Output); reshape != nil {
		m.Take(reshape)
		f.Output = reshape.Out[0]
	}
	f.Gate = takeOperand(m, &f.Output, op.Mul, sameShape)
	if n, o := Producer[op.Map](m, f.Gate); n != nil && slices.Contains(p.Activations, o.Func) && m.Private(f.Gate) {
		m.Take(n)
		f.Gate, f.Activation = n.In[0], o.Func
	}
	f.Residual = takeOperand(m, &f.Output, op.Add, sameShape)
	f.Factor = takeOperand(m, &f.Output, op.Mul, isScalar)
	if f.Gate == nil && f.Residual == nil {
		return nil, nil
	}
	return f, []*op.Value{f.Output}
}
