package hf

import (
	"cmp"
	"math"
	"slices"
)

// RoPE is the settings of the rotary embedding: of the global layers, if layers differ.
type RoPE struct {
	Settings // those of its Type
	Type     string
	Base     float64
	Fraction float64 // of a head, that rotates
	Original int     // the context before it was extended

	// ExactRamp is for a family to set if its YaRN does not round the ramp to whole
	// pairs. GGUF has no key for that, so it follows from the architecture.
	ExactRamp bool
}

// RoPE gathers the settings from the places where versions of transformers put them.
func (c *Config) RoPE() RoPE {
	current, _ := c.Object("rope_parameters")
	if global, ok := current.Object(Global); ok {
		current = global
	}
	s, ok := c.Object("rope_scaling")
	if !ok {
		s = current
	}
	const base, fraction, original = "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"
	return RoPE{
		Settings: s,
		Type:     cmp.Or(s.String("rope_type"), s.String("type"), "default"),
		Base:     cmp.Or(s.Float(base), current.Float(base), c.Float(base), 10000),
		Fraction: cmp.Or(s.Float(fraction), c.Float(fraction), 1),
		Original: cmp.Or(c.Int(original), s.Int(original), c.Context),
	}
}

// Rotated returns the number of elements that rotate in a head of the given size.
func (r RoPE) Rotated(headSize int) int { return int(r.Fraction * float64(headSize)) }

func (r RoPE) RequireType(supported ...string) {
	if !slices.Contains(supported, r.Type) {
		r.Fail("%w", Unsupported("the RoPE type", r.Type, supported...))
	}
}

// Factor returns by how much the context was extended.
func (r RoPE) Factor() float64 {
	factor := r.Float("factor")
	if factor < 1 || r.Original < 1 || factor*float64(r.Original) > math.MaxInt32 {
		r.Fail("RoPE scales %d positions by a factor of %v", r.Original, factor)
		return 1
	}
	return factor
}

func (c *Config) convertRoPE(r RoPE, ownTypes []string) {
	// Dynamic scaling begins only past the context length.
	r.RequireType(append([]string{"default", "dynamic", "linear", "yarn"}, ownTypes...)...)
	rotated := r.Rotated(c.HeadSize)
	switch {
	case r.Fraction <= 0 || r.Fraction > 1:
		c.Fail("a partial_rotary_factor of %v is not supported", r.Fraction)
	case rotated%2 != 0 || rotated == 0:
		c.Fail("head_dim and partial_rotary_factor rotate %d elements, which are not whole pairs", rotated)
	case r.Base <= 1 || r.Base > math.MaxFloat32:
		c.Fail("rope_theta is %v", r.Base)
	}
	c.Set("rope.dimension_count", rotated)
	c.Set("rope.freq_base", r.Base)
	if r.Type == "linear" || r.Type == "yarn" {
		c.Set("rope.scaling.type", r.Type)
		c.Set("rope.scaling.factor", r.Factor())
	}
	if r.Type == "yarn" {
		c.convertYaRN(r)
	}
}

func (c *Config) convertYaRN(r RoPE) {
	r.defaults = map[string]any{"truncate": true}
	r.Require("truncate", !r.ExactRamp)
	r.Require("beta_fast", 32.0)
	r.Require("beta_slow", 1.0)
	c.Set("context_length", max(c.Context, int(r.Factor()*float64(r.Original))))
	c.Set("rope.scaling.original_context_length", r.Original)

	magnitude := func(scale float64) float64 { return 1 + 0.1*scale*math.Log(r.Factor()) }
	attention := r.Float("attention_factor")
	if scale, all := r.Float("mscale"), r.Float("mscale_all_dim"); attention == 0 && scale != 0 && all != 0 {
		attention = magnitude(scale) / magnitude(all)
	}
	if attention != 0 { // a reader multiplies this key by the usual magnitude
		c.Set("rope.scaling.attn_factor", attention/magnitude(1))
	}
}
