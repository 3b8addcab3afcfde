package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/tensor"
)

// A rope is the settings of rotary positions.
type rope struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Fraction float64 `json:"partial_rotary_factor"`
	Factor   float64 `json:"factor"`
	Original int     `json:"original_max_position_embeddings"`

	// Llama 3 stretches the pairs that turn fewer than Low times in the original
	// context, and leaves those that turn more than High times.
	Low  float64 `json:"low_freq_factor"`
	High float64 `json:"high_freq_factor"`

	// YaRN.
	Attention   float64 `json:"attention_factor"`
	BetaFast    float64 `json:"beta_fast"`
	BetaSlow    float64 `json:"beta_slow"`
	MScale      float64 `json:"mscale"`
	MScaleAll   float64 `json:"mscale_all_dim"`
	Truncate    *bool   `json:"truncate"`
	Temperature float32 `json:"llama_4_scaling_beta"`

	// LongRoPE divides each pair's frequency by a number of its own.
	Long  []float32 `json:"long_factor"`
	Short []float32 `json:"short_factor"`

	// Gemma has settings for each type of layer.
	Global *rope `json:"full_attention"`
	Local  *rope `json:"sliding_attention"`
}

// rope gathers the settings from the places where versions of transformers put them.
func (c *config) rope() rope {
	current := cmp.Or(c.Rope, new(rope))
	current = cmp.Or(current.Global, current)
	r := *cmp.Or(c.Scaling, current)
	r.Type = cmp.Or(r.Type, r.OldType, "default")
	r.Theta = cmp.Or(r.Theta, current.Theta, c.Theta)
	r.Fraction = cmp.Or(r.Fraction, c.RotaryFraction, 1)
	r.Original = cmp.Or(c.Original, r.Original, c.Context)
	if c.ModelType == "phi3" && (r.Type == "su" || r.Type == "yarn") { // its earlier names
		r.Type = "longrope"
	}
	return r
}

// turning returns the number of elements that turn in a head of the given size.
func (r rope) turning(headSize int) int { return int(r.Fraction * float64(headSize)) }

// describeRope accepts the common schemes, and the given ones of the family's own.
func (m *Model) describeRope(own ...string) error {
	c, r := m.config, m.config.rope()
	types := append([]string{"default", "dynamic", "linear", "yarn"}, own...)
	switch {
	case !slices.Contains(types, r.Type):
		return unsupported("the RoPE type", r.Type, types...)
	case r.Fraction <= 0 || r.Fraction > 1 || r.Fraction < 1 && c.architecture == "llama":
		return fmt.Errorf("a partial_rotary_factor of %v is not supported", r.Fraction)
	case r.turning(c.HeadSize)%2 != 0 || r.turning(c.HeadSize) == 0:
		return fmt.Errorf("head_dim and partial_rotary_factor turn %d elements, which are not whole pairs", r.turning(c.HeadSize))
	case r.Theta <= 1 || r.Theta > math.MaxFloat32:
		return fmt.Errorf("rope_theta is %v", r.Theta)
	}
	m.set("rope.dimension_count", uint32(r.turning(c.HeadSize)))
	m.set("rope.freq_base", float32(r.Theta))

	switch r.Type {
	case "default", "dynamic": // dynamic scaling begins only past the context length
		return nil
	case "llama3":
		if r.Low <= 0 || r.High < r.Low {
			return fmt.Errorf("low_freq_factor and high_freq_factor are %v and %v", r.Low, r.High)
		}
	case "longrope":
		return m.describeLongRope(r)
	case "proportional":
		if cmp.Or(r.Factor, 1) != 1 {
			return errors.New("proportional RoPE is not supported with a factor")
		}
		return nil
	case "linear", "yarn":
		m.set("rope.scaling.type", r.Type)
		m.set("rope.scaling.factor", float32(r.Factor))
	}
	if r.Factor < 1 || r.Original < 1 || r.Factor*float64(r.Original) > math.MaxInt32 {
		return fmt.Errorf("RoPE scales %d positions by a factor of %v", r.Original, r.Factor)
	}
	if r.Type == "yarn" {
		return m.describeYaRN(r)
	}
	return nil
}

func (m *Model) describeYaRN(r rope) error {
	// GGUF has no key for truncate, so it follows from the architecture.
	truncate := m.config.ModelType != "gpt_oss"
	if cmp.Or(r.BetaFast, 32) != 32 || cmp.Or(r.BetaSlow, 1) != 1 || (r.Truncate == nil || *r.Truncate) != truncate {
		return fmt.Errorf("YaRN is supported only with beta_fast 32, beta_slow 1 and truncate %v", truncate)
	}
	m.set("context_length", uint32(max(m.config.Context, int(r.Factor*float64(r.Original)))))
	m.set("rope.scaling.original_context_length", uint32(r.Original))

	magnitude := func(scale float64) float64 { return 1 + 0.1*scale*math.Log(r.Factor) }
	if r.Attention == 0 && r.MScale != 0 && r.MScaleAll != 0 {
		r.Attention = magnitude(r.MScale) / magnitude(r.MScaleAll)
	}
	if r.Attention != 0 { // a reader multiplies this key by the usual magnitude
		m.set("rope.scaling.attn_factor", float32(r.Attention/magnitude(1)))
	}
	return nil
}

// llama3Divisors returns the amount by which each pair's frequency is divided.
func (r rope) llama3Divisors(headSize int) tensor.Source {
	divisors := make([]float32, headSize/2)
	for pair := range divisors {
		turns := float64(r.Original) * math.Pow(r.Theta, -2*float64(pair)/float64(headSize)) / (2 * math.Pi)
		kept := 1.0
		if turns < r.High {
			kept = max(turns-r.Low, 0) / max(r.High-r.Low, math.SmallestNonzeroFloat64)
		}
		divisors[pair] = float32(1 / (kept + (1-kept)/r.Factor))
	}
	return derive.Vector(divisors)
}
