package model

import (
	"cmp"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

// Mixture declares a router and its experts, under their usual names in a checkpoint.
func (s Schema) Mixture() {
	s.Linear("ffn_gate_inp", "mlp.gate", s.Experts, s.Width)
	s.RoutedExperts("mlp.experts")
}

// ExpertWidth returns the inner size of an expert.
func (s Schema) ExpertWidth() int {
	return s.Size("ffn_down_exps.weight", -1, cmp.Or(s.expertWidth, s.FeedForwardWidth()))
}

// RoutedExperts declares experts without biases. A file may join their gate and up matrices.
func (s Schema) RoutedExperts(from string) {
	width := s.ExpertWidth()
	if s.Has("ffn_gate_up_exps.weight") {
		s.Tensor("ffn_gate_up_exps.weight", "", s.Experts, 2*width, s.Width)
	} else {
		s.Tensor("ffn_gate_exps.weight", from+".gate_proj", s.Experts, width, s.Width).Via(hf.Experts)
		s.Tensor("ffn_up_exps.weight", from+".up_proj", s.Experts, width, s.Width).Via(hf.Experts)
	}
	s.Tensor("ffn_down_exps.weight", from+".down_proj", s.Experts, s.Width, width).Via(hf.Experts)
	for _, role := range []string{"gate", "up", "down"} {
		s.Optional(expertsName(role, "scale"), "", s.Experts).Random(1, 0.2)
	}
}

// ExpertBytes returns the most that one layer's routed experts take in the file.
func (m *Model) ExpertBytes() (most int64) {
	layers := map[string]int64{}
	for name, w := range m.weights {
		if layer, _, ok := strings.Cut(name, ".ffn_"); ok && strings.Contains(name, "_exps.") {
			size, _ := w.Type().Size(w.Shape()) // the file was checked
			layers[layer] += size
			most = max(most, layers[layer])
		}
	}
	return most
}

func expertsName(role, suffix string) string { return "ffn_" + role + "_exps." + suffix }

// Mixture is the usual mixture of experts, in which the router and the experts have the same input.
func (b Builder) Mixture(x graph.Value, gating graph.Gating) graph.Value {
	return b.RoutedExperts(x, b.Linear("ffn_gate_inp", x), gating)
}

// RoutedExperts sends each token to those with its best scores, and weighs their
// results by the softmax of those scores.
func (b Builder) RoutedExperts(x, scores graph.Value, gating graph.Gating) graph.Value {
	best, chosen := scores.TopK(b.Chosen)
	return b.ChosenExperts(x, chosen, best.Softmax(), gating)
}

// ChosenExperts is like RoutedExperts for a family that routes in its own way.
// Experts without a gate have their up matrix in its place.
func (b Builder) ChosenExperts(x, chosen, shares graph.Value, gating graph.Gating) graph.Value {
	down := b.Weight(expertsName("down", "weight"))
	width := down.Size(-1)
	input := func(role string, first int) graph.Value {
		if joint := expertsName("gate_up", "weight"); b.Has(joint) {
			return b.PartOf(joint, Span(1, first, width))
		}
		return b.Weight(expertsName(role, "weight"))
	}
	up := input("up", width)
	gate, gated := up, b.Has(expertsName("gate", "weight")) || b.Has(expertsName("gate_up", "weight"))
	if gated {
		gate = input("gate", 0)
	}

	options := &graph.ExpertsOptions{Gating: gating}
	if bias := func(role string) graph.Value { return b.Weight(expertsName(role, "bias")) }; b.Has(expertsName("down", "bias")) {
		options.GateBias, options.UpBias, options.DownBias = bias("gate"), bias("up"), bias("down")
	}
	run := func(x, chosen, shares graph.Value) graph.Value {
		b.Enter(Site{Layer: b.Index, Experts: true})
		defer b.Enter(Site{Layer: b.Index})
		return x.Experts(chosen, shares, gate, up, down, options)
	}

	// Each expert's matrices may have a scale. The result is linear in those of up and down.
	scaleOf := func(role string) graph.Value { return b.Weight(expertsName(role, "scale")).Gather(0, chosen) }
	for _, role := range []string{"up", "down"} {
		if b.Has(expertsName(role, "scale")) {
			shares = shares.Mul(scaleOf(role))
		}
	}
	if !gated && b.Has(expertsName("up", "scale")) { // a squared ReLU has it twice
		shares = shares.Mul(scaleOf("up"))
	}
	if !b.Has(expertsName("gate", "scale")) {
		return run(x, chosen, shares)
	}
	// NVFP4 files scale the gate too, which is not linear. That scale goes into the input,
	// so each of a token's experts runs separately.
	scales := scaleOf("gate")
	shares = shares.Div(scales)
	choice := func(k int) graph.Value {
		return run(x.Mul(scales.Slice(1, k, k+1)), chosen.Slice(1, k, k+1), shares.Slice(1, k, k+1))
	}
	sum := choice(0)
	for k := 1; k < b.Chosen; k++ {
		sum = sum.Add(choice(k))
	}
	return sum
}
