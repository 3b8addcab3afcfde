package model

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

// RouterBias is the tensor that sways the choice of experts, but not their shares.
const RouterBias = "exp_probs_b.bias"

// Routing reads the settings of a router like DeepSeek's. gating is
// [hf.SoftmaxGating] or [hf.SigmoidGating], for a file that names neither.
func (k *Keys) Routing(gating int) graph.RouteOptions {
	const groupsKey, chosenKey = "expert_group_count", "expert_group_used_count"
	o := graph.RouteOptions{
		Sigmoid:   k.Between("expert_gating_func", gating, hf.SoftmaxGating, hf.SigmoidGating) == hf.SigmoidGating,
		Normalize: Get(k, "expert_weights_norm", false), Scale: k.Optional("expert_weights_scale"),
	}
	if groups := k.Between(groupsKey, 1, 0, max(k.Experts/2, 1)); groups > 1 {
		if o.Groups = groups; k.Experts%groups != 0 {
			k.Fail(groupsKey, "does not divide the %d experts", k.Experts)
		}
		size := k.Experts / groups
		o.ChosenGroups = k.Between(chosenKey, 0, (k.Chosen+size-1)/size, groups)
	}
	return o
}

// Router declares what [Builder.Route] uses, given the checkpoint's names of the matrix and the bias.
func (s Schema) Router(from, bias string) {
	s.Linear("ffn_gate_inp", from, s.Experts, s.Width)
	s.Optional(RouterBias, bias, s.Experts).Random(0, 0.1)
}

// Route gives what [Builder.ChosenExperts] takes.
func (b Builder) Route(x graph.Value, o graph.RouteOptions) (chosen, shares graph.Value) {
	if b.Has(RouterBias) {
		o.Bias = b.Weight(RouterBias)
	}
	shares, chosen = b.Linear("ffn_gate_inp", x).Route(b.Chosen, &o)
	return chosen, shares
}
