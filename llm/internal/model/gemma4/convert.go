package gemma4

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/gemma3"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var formats = []hf.Format{format("gemma4", 512, 256), format("gemma4_unified", 1024, 0)}

func format(wrapper string, window, inputWidth int) hf.Format {
	return hf.Format{
		ModelType: wrapper + "_text", Wrapper: wrapper, Architecture: "gemma4", Convert: convert, RankedMerges: true,
		Defaults: gemma3.Defaults(map[string]any{
			"num_hidden_layers": 30, "vocab_size": 262144, "sliding_window": window, "global_head_dim": 512, "hidden_size_per_layer_input": inputWidth,
			"rope_parameters": map[string]any{"rope_type": "proportional", "partial_rotary_factor": 0.25},
		}),
		Aliases: map[string]string{"top_k_experts": "num_experts_per_tok", "expert_intermediate_size": "moe_intermediate_size"},
	}
}

func convert(c *hf.Config) {
	gemma3.Convert(c, "proportional")
	r, shared, mixture := c.RoPE(), c.Int("num_kv_shared_layers"), c.Bool("enable_moe_block")
	r.RequireType("proportional")
	r.Require("factor", 1.0)
	if shared < 0 || shared >= c.Layers {
		c.Fail("num_kv_shared_layers is %d of %d", shared, c.Layers)
	}
	types := c.LayerTypes(hf.Sliding, "sliding_window_pattern")
	types[c.Layers-1] = hf.Global // as transformers does

	var slides []bool
	var kvHeads, widths []int32
	heads := keyHeads(c, types)
	sizes := map[string]int{hf.Sliding: c.HeadSize, hf.Global: heads[c.Layers-1].Size}
	keysAreValues, doubleWide := c.Bool("attention_k_eq_v"), c.Bool("use_double_wide_mlp")
	for i, t := range types {
		if heads[i].Size != sizes[t] {
			c.Fail("per_layer_config is supported only with one head_dim for each type of layer")
		}
		slides, kvHeads, widths = append(slides, t == hf.Sliding), append(kvHeads, int32(heads[i].Count)), append(widths, int32(c.FeedForward))
		if doubleWide && i >= c.Layers-shared {
			widths[i] *= 2
		}
		c.Expected[fmt.Sprintf("blk.%d.attn_v.weight", i)] = t == hf.Sliding || !keysAreValues
		c.Expected[fmt.Sprintf("blk.%d.ffn_gate_inp.weight", i)] = mixture
	}
	c.Set("attention.sliding_window_pattern", slides)
	c.Set("attention.head_count_kv", kvHeads)
	c.Set("feed_forward_length", widths)
	for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
		c.Set(key, sizes[hf.Global])
		c.Set(key+"_swa", sizes[hf.Sliding])
	}
	c.Set("attention.shared_kv_layers", shared)
	c.Set("embedding_length_per_layer_input", c.OptionalSize("hidden_size_per_layer_input", limit.HeadSize))
	if mixture {
		c.Experts()
	}

	// Only the first pairs of a global head rotate. The rest get a divisor that stops them.
	const stopped = 1e30
	divisors := slices.Repeat([]float32{stopped}, sizes[hf.Global]/2)
	for pair := range min(r.Rotated(sizes[hf.Global])/2, len(divisors)) {
		divisors[pair] = 1
	}
	c.Computed[model.Divisors] = derive.Vector(divisors)
}

type layerHeads struct {
	Size  int `json:"head_dim"`
	Count int `json:"num_key_value_heads"`
}

// keyHeads returns those of each layer. Transformers now saves the global layers' in per_layer_config.
func keyHeads(c *hf.Config, types []string) (heads []layerHeads) {
	perLayer, global := hf.Get[map[int]layerHeads](c.Settings, "per_layer_config"), layerHeads{Size: c.Int("global_head_dim")}
	if c.Bool("attention_k_eq_v") {
		global.Count = c.Int("num_global_key_value_heads")
	}
	for i, t := range types {
		h := perLayer[i]
		if perLayer == nil && t == hf.Global {
			h = global
		}
		heads = append(heads, layerHeads{
			c.Within("global_head_dim", cmp.Or(h.Size, c.HeadSize), limit.HeadSize),
			c.Within("num_global_key_value_heads", cmp.Or(h.Count, c.KVHeads), c.Heads),
		})
	}
	return heads
}
