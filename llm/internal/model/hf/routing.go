package hf

import (
	"cmp"

	"github.com/heddle/heddle/llm/internal/model/limit"
)

// The values of expert_gating_func.
const SoftmaxGating, SigmoidGating = 1, 2

// Routing writes the sizes of a mixture whose router is like DeepSeek's, and how that chooses.
func (c *Config) Routing(gating int, grouped bool) {
	c.Experts()
	c.Set("expert_gating_func", gating)
	c.Set("expert_weights_norm", c.Bool("norm_topk_prob"))
	c.Set("expert_weights_scale", cmp.Or(c.Float("routed_scaling_factor"), 1))
	if groups := c.OptionalSize("n_group", limit.Experts); grouped && groups > 1 {
		if chosen := c.Size("topk_group", groups); chosen < groups {
			c.Set("expert_group_count", groups)
			c.Set("expert_group_used_count", chosen)
		}
	}
}
