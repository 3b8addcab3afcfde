package fuse

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Routing chooses experts: Chosen is the TopK of Router(Norm(Input)), and Shares
// is the Softmax of the values that go with it. Or both are the results of a Route.
type Routing struct {
	Input          *op.Value
	Norm           *Norm // optional
	Router         Product
	K              int
	Route          *op.Route // optional
	ScoreBias      *op.Value // of the Route, if it has one
	Chosen, Shares *op.Value
}

// Routing is the rule for [Routing]. List it after RoutedMixture.
func (p Patterns) Routing(m *Match, n *op.Node) (op.Op, []*op.Value) {
	r, ok := takeRouting(m, n)
	if !ok {
		return nil, nil
	}
	r.Input, r.Norm = p.takeNorm(m, r.Input)
	return r, []*op.Value{r.Chosen, r.Shares}
}

// BareRouting returns the Routing that is a Route node. It has no Router, and its Input is the logits.
func BareRouting(n *op.Node) Routing {
	o := n.Op.(op.Route)
	r := Routing{Input: n.In[0], K: o.K, Route: &o, Shares: n.Out[0], Chosen: n.Out[1]}
	if o.Biased {
		r.ScoreBias = n.In[1]
	}
	return r
}

// takeRouting takes all of a routing but its norm, given its last node.
func takeRouting(m *Match, last *op.Node) (r Routing, ok bool) {
	if route, _ := as[op.Route](last); route != nil {
		m.Take(route)
		r = BareRouting(route)
		r.Input, r.Router = takeProduct(m, r.Input)
		return r, r.Input != nil && !isState(r.Input) && (r.ScoreBias == nil || r.ScoreBias.Source != nil)
	}
	if softmax, _ := as[op.Softmax](last); softmax == nil {
		return r, false
	}
	best, o := Producer[op.TopK](m, last.In[0])
	if best == nil {
		return r, false
	}
	m.Take(last, best)
	r = Routing{K: o.K, Chosen: best.Out[1], Shares: last.Out[0]}
	r.Input, r.Router = takeProduct(m, best.In[0])
	return r, r.Input != nil && !isState(r.Input)
}

// Mixture computes Output = Experts(Norm(Input), Chosen, Shares) + Shared(Norm(Input)) + Residual.
//
// Without a Router it has no Norm, and Chosen and Shares are operands. With one they
// are results, or both nil if nothing else needs them.
type Mixture struct {
	Routing
	Gate, Up, Down Product // a bias has a row for each expert
	Gating         op.Gating
	Shared         *SharedExpert // optional
	Residual       *op.Value     // optional, of Output's shape
	Output         *op.Value
}

// A SharedExpert computes Down(SiLU(Gate(x)) × Up(x)) × sigmoid(x·Shareᵀ) for every token, without biases.
type SharedExpert struct {
	Gate, Up, Down Product
	Share          *op.Value // optional, with a Router: a weight of one row
}

// BareMixture returns the Mixture that is an Experts node and no more.
func BareMixture(n *op.Node) Mixture {
	o, chosen := n.Op.(op.Experts), n.In[op.ExpertsChosen]
	x := Mixture{
		Routing: Routing{Input: n.In[op.ExpertsInput], K: chosen.Shape.RowLength(), Chosen: chosen, Shares: n.In[op.ExpertsShares]},
		Gate:    Product{Weight: n.In[op.ExpertsGate]}, Up: Product{Weight: n.In[op.ExpertsUp]}, Down: Product{Weight: n.In[op.ExpertsDown]},
		Gating: o.Gating, Output: n.Out[0],
	}
	if o.Biased {
		x.Gate.Bias, x.Up.Bias = n.In[op.ExpertsGateBias], n.In[op.ExpertsUpBias]
	}
	return x
}

// Mixtures is the rule for a [Mixture] without a router.
func Mixtures(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if _, ok := n.Op.(op.Experts); !ok || slices.ContainsFunc(n.In, isState) {
		return nil, nil
	}
	m.Take(n)
	x := BareMixture(n)
	x.Residual = takeOperand(m, &x.Output, op.Add, sameShape)
	return x, []*op.Value{x.Output}
}

// RoutedMixture is the rule for a [Mixture] whose router sees what its experts do.
func (p Patterns) RoutedMixture(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if _, ok := n.Op.(op.Experts); !ok {
		return nil, nil
	}
	m.Take(n)
	x := BareMixture(n)
	r, ok := takeRouting(m, m.producer[x.Shares])
	if !ok || r.Input != x.Input || r.Chosen != x.Chosen {
		return nil, nil
	}
	x.Router, x.Route, x.ScoreBias = r.Router, r.Route, r.ScoreBias
	x.Input, x.Norm = p.takeNorm(m, x.Input)
	if !m.Private(x.Chosen) || !m.Private(x.Shares) {
		// What is added next may well come from them, so it stays outside.
		return x, []*op.Value{x.Output, x.Chosen, x.Shares}
	}
	x.Chosen, x.Shares = nil, nil
	x.Residual = takeOperand(m, &x.Output, op.Add, sameShape)
	return x, []*op.Value{x.Output}
}

// SharedExperts is the rule that gives a [Mixture] its shared expert. List it after those for Gated and Dense.
func SharedExperts(m *Match, n *op.Node) (op.Op, []*op.Value) {
	down, ok := n.Op.(Dense)
	if !ok {
		return nil, nil
	}
	// Either of the two may have taken their sum.
	mixture, x := Producer[Mixture](m, down.Residual)
	if mixture != nil {
		x.Output = down.Output
	} else if mixture, x = Consumer[Mixture](m, down.Output); mixture != nil && x.Residual == down.Output {
		x.Residual = down.Residual
	} else {
		return nil, nil
	}
	return takeShared(m, mixture, x, n, nil)
}

// WeighedSharedExperts is like [SharedExperts], for one with a Share.
func WeighedSharedExperts(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if _, o := as[op.Map](n); o.Func != op.Mul {
		return nil, nil
	}
	m.Take(n)
	t, term := &trail{Match: m}, n.Out[0]
	input, share := t.operands(t.operand(n.In[1], op.Map{Func: op.Sigmoid}), op.Linear{})
	mixture, x := Consumer[Mixture](m, term)
	if mixture != nil && x.Residual == term {
		x.Residual = nil
	} else if mixture, x = Producer[Mixture](m, takeOperand(m, &term, op.Add, sameShape)); mixture != nil {
		x.Output = term
	}
	down, d := Producer[Dense](m, n.In[0])
	if t.lost || mixture == nil || down == nil || d.Residual != nil || !sameShape(n.In[0], n.Out[0]) ||
		input != x.Input || x.Norm != nil || x.Router.Weight == nil || share.Source == nil || share.Shape[0] != 1 {
		return nil, nil
	}
	return takeShared(m, mixture, x, down, share)
}

// takeShared takes the node of x and the expert that ends in a Dense node, and then any norm that is left to them.
func takeShared(m *Match, mixture *op.Node, x Mixture, dense *op.Node, share *op.Value) (op.Op, []*op.Value) {
	down := dense.Op.(Dense)
	gated, g := Producer[Gated](m, down.Input)
	plain := gated != nil && g.Activation == op.SiLU && cmp.Or(g.Gate.Bias, g.Up.Bias, down.Bias) == nil && down.Norm == nil && down.Activation == op.Identity
	if !plain || x.Shared != nil || len(mixture.Out) != 1 || g.Input != x.Input || !sameNorm(g.Norm, x.Norm) {
		return nil, nil
	}
	m.Take(mixture, gated, dense)
	if x.Shared = (&SharedExpert{g.Gate, g.Up, down.Product, share}); x.Norm == nil && x.Router.Weight != nil && x.Residual != x.Input {
		x.Input, x.Norm = Patterns{RMSNorm: true}.takeNorm(m, x.Input)
	}
	return x, []*op.Value{x.Output}
}

func sameNorm(a, b *Norm) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Scale.Source != nil && a.Scale.Source == b.Scale.Source && a.Shift == b.Shift && a.Epsilon == b.Epsilon
}
