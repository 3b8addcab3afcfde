package arch

import "github.com/heddle/heddle/graph"

// mixture is the usual mixture of experts, whose router sees what they see.
func (l layer) mixture(x graph.Value, gating graph.Gating) graph.Value {
	return l.experts(x, l.linear("ffn_gate_inp", x, l.Experts), gating)
}

// experts sends each token to those with its best scores, and shares it among them
// by the softmax of those scores.
func (l layer) experts(x, scores graph.Value, gating graph.Gating) graph.Value {
	best, chosen := scores.TopK(l.chosen)
	shares := best.Softmax()

	name := func(role, suffix string) string { return l.prefix + "ffn_" + role + "_exps." + suffix }
	down := l.weight(name("down", "weight"), l.Experts, l.Width, anySize)
	hidden := down.Size(-1)
	input := func(role string, first int) graph.Value {
		if joint := name("gate_up", "weight"); l.has(joint) {
			return l.partOf(span(1, first, hidden), joint, l.Experts, 2*hidden, l.Width)
		}
		return l.weight(name(role, "weight"), l.Experts, hidden, l.Width)
	}
	gate, up := input("gate", 0), input("up", hidden)

	options := &graph.ExpertsOptions{Gating: gating}
	run := func(x, chosen, shares graph.Value) graph.Value {
		l.Enter(Site{Layer: l.index, Experts: true})
		defer l.Enter(Site{Layer: l.index})
		return x.Experts(chosen, shares, gate, up, down, options)
	}
	if gating == graph.GateClamped {
		options.GateBias, options.UpBias = l.weight(name("gate", "bias"), l.Experts, hidden), l.weight(name("up", "bias"), l.Experts, hidden)
		options.DownBias = l.weight(name("down", "bias"), l.Experts, l.Width)
		return run(x, chosen, shares)
	}

	// Each expert's matrices may have a scale. The result is linear in those of up and down.
	scaleOf := func(role string) graph.Value { return l.weight(name(role, "scale"), l.Experts).Gather(0, chosen) }
	for _, role := range []string{"up", "down"} {
		if l.has(name(role, "scale")) {
			shares = shares.Mul(scaleOf(role))
		}
	}
	if !l.has(name("gate", "scale")) {
		return run(x, chosen, shares)
	}
	// The gate's, which NVFP4 files have, must go into the input. So each choice runs apart.
	scales := scaleOf("gate")
	shares = shares.Div(scales)
	choice := func(k int) graph.Value {
		return run(x.Mul(scales.Slice(1, k, k+1)), chosen.Slice(1, k, k+1), shares.Slice(1, k, k+1))
	}
	sum := choice(0)
	for k := 1; k < l.chosen && l.err == nil; k++ {
		sum = sum.Add(choice(k))
	}
	return sum
}
