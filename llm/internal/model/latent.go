package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

// DeepSeekYaRN moves YaRN's magnitude from the rotated elements to all of each query
// and key, if the file has a multiplier for it. It returns the factor of the scores.
func (k *Keys) DeepSeekYaRN() float64 {
	// Unlike Mistral's files, these have the multiplier times 0.1.
	multiplier := float64(k.Optional("rope.scaling.yarn_log_multiplier"))
	if multiplier == 0 || Get(k, "rope.scaling.type", "") != "yarn" {
		return 1
	}
	k.Attentions[0].RoPE.magnitude = float32(k.Positive("rope.scaling.attn_factor", 1))
	magnitude := 1 + multiplier*math.Log(max(Get(k, "rope.scaling.factor", 1.0), 1))
	return magnitude * magnitude
}

// AttendToLatents writes the latents and their keys to the layer's cache, and
// attends as [graph.Value.LatentAttention] does.
func (b Builder) AttendToLatents(q, rest, latents, keys graph.Value, scale float32) graph.Value {
	if b.QuantizedCache {
		b.err = cmp.Or(b.err, fmt.Errorf("the cache type q8_0 is not supported for %s, whose cache holds compressed latents; use f16", b.Architecture))
	}
	cache := b.state("latents", func() *graph.State { return graph.NewLatentCache(b.Memory.Pages, latents.Size(-1)+keys.Size(-1)) })
	batch := graph.Batch{Sequences: b.sequences, Positions: b.positions, Pages: b.Input(step.Pages)}
	return q.LatentAttention(rest, cache.WriteLatents(latents, keys, batch), batch, scale)
}
