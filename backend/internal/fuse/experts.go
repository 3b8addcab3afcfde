package fuse

import (
	"github.com/heddle/heddle/internal/op"
)

// Mixture computes Output = Experts(Norm(Input), Chosen, Shares) + Residual.
type Mixture struct {
	Input *op.Value
	Norm  *Norm // optional, and only with a Router

	// With a Router, Chosen and Shares are results: the TopK of its product with
	// Norm(Input), and their Softmax. Both are nil if nothing else needs them.
	Router         *Product
	K              int
	Chosen, Shares *op.Value

	Gate, Up, Down Product // a bias has a row for each expert
	Gating         op.Gating
	Residual       *op.Value // optional, of Output's shape
	Output         *op.Value
}

// BareMixture returns the Mixture that is an Experts node and no more.
func BareMixture(n *op.Node) Mixture {
	o := n.Op.(op.Experts)
	x := Mixture{
		Input: n.In[op.ExpertsInput], K: n.In[op.ExpertsChosen].Shape.RowLength(), Chosen: n.In[op.ExpertsChosen], Shares: n.In[op.ExpertsShares],
		Gate: Product{Weight: n.In[op.ExpertsGate]}, Up: Product{Weight: n.In[op.ExpertsUp]}, Down: Product{Weight: n.In[op.ExpertsDown]},
		Gating: o.Gating, Output: n.Out[0],
	}
	if o.Biased {
		x.Gate.Bias, x.Up.Bias = n.In[op.ExpertsGateBias], n.In[op.ExpertsUpBias]
	}
	return x
}

// Mixture is the rule for a [Mixture] without a router.
func (p Patterns) Mixture(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if _, ok := n.Op.(op.Experts); !ok || isState(n.In[op.ExpertsInput]) || isState(n.In[op.ExpertsChosen]) || isState(n.In[op.ExpertsShares]) {
		return nil, nil
	}
	m.Take(n)
	x := BareMixture(n)
	x.Residual = takeOperand(m, &x.Output, op.Add, sameShape)
	return x, []*op.Value{x.Output}
}

// RoutedMixture is the rule for a [Mixture] with a router.
func (p Patterns) RoutedMixture(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if _, ok := n.Op.(op.Experts); !ok {
		return nil, nil
	}
	x := BareMixture(n)
	best, _ := Producer[op.TopK](m, x.Chosen)
	softmax, _ := Producer[op.Softmax](m, x.Shares)
	if best == nil || softmax == nil || softmax.In[0] != best.Out[0] || isState(x.Input) {
		return nil, nil
	}
	m.Take(n, best, softmax)
	input, router := takeProduct(m, best.In[0])
	if input != x.Input {
		return nil, nil
	}
	x.Router = &router
	x.Input, x.Norm = p.takeNorm(m, x.Input)
	if !m.Private(x.Chosen) || !m.Private(x.Shares) {
		// What is added may well come from them.
		return x, []*op.Value{x.Output, x.Chosen, x.Shares}
	}
	x.Chosen, x.Shares = nil, nil
	x.Residual = takeOperand(m, &x.Output, op.Add, sameShape)
	return x, []*op.Value{x.Output}
}
