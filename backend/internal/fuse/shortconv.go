package fuse

import "github.com/heddle/heddle/internal/op"

// BiasedShortConv computes Output = SiLU(Conv + Bias), where Conv is a ShortConv and Bias a weight.
type BiasedShortConv struct {
	Conv         *op.Node
	Bias, Output *op.Value
}

// BiasedShortConvs is the rule for [BiasedShortConv].
func BiasedShortConvs(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if o, ok := n.Op.(op.ShortConv); !ok || o.SiLU {
		return nil, nil
	}
	m.Take(n)
	f := BiasedShortConv{Conv: n, Output: n.Out[0]}
	if f.Bias = takeOperand(m, &f.Output, op.Add, isBias); f.Bias == nil || (Patterns{Activations: []op.Func{op.SiLU}}).takeActivation(m, &f.Output) != op.SiLU {
		return nil, nil
	}
	return f, []*op.Value{f.Output, n.Out[1]}
}
