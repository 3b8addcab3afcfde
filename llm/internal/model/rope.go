package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/tensor"
)

// A RoPEStyle says which two elements of a head rotate together.
type RoPEStyle uint8

const (
	NoRoPE      RoPEStyle = iota // positions are a learned table
	Interleaved                  // 2i and 2i+1, which is ggml's NORM
	Halves                       // i and i+n/2, which is ggml's NEOX
)

// DefaultBase is RoPE's base in a file that names none.
const DefaultBase = 10000

// The tensors that hold a divisor for each pair's frequency: Llama 3's and Gemma 4's,
// and LongRoPE's for sequences up to the original length and beyond it.
const (
	Divisors      = "rope_freqs.weight"
	ShortDivisors = "rope_factors_short.weight"
	LongDivisors  = "rope_factors_long.weight"
)

// RoPE is a rotary embedding with its scaling scheme.
type RoPE struct {
	Original int // the context before it was extended

	base      float64
	factors   []float64 // of each pair's usual frequency
	magnitude float32
	divisors  []string         // the tensors that divide the factors: none, one, or LongRoPE's two
	tables    [2]tensor.Source // of frequencies, once they are needed

	sections []int            // with several axes: the pairs for time, height and width
	byAxis   [2]tensor.Source // the frequencies of the pairs for height and for width, with 0 for the others
}

// PlainRoPE has no scaling.
func PlainRoPE(pairs int, base float64) *RoPE {
	return &RoPE{base: base, factors: slices.Repeat([]float64{1}, pairs), magnitude: 1}
}

// RoPE reads the file's scaling scheme. With exactRamp, YaRN's blend of frequencies
// begins and ends anywhere, rather than at whole pairs.
func (k *Keys) RoPE(headSize int, base float64, exactRamp bool) *RoPE {
	pairs := k.Between("rope.dimension_count", headSize, 2, headSize) / 2
	factor := cmp.Or(Get(k, "rope.scaling.factor", Get(k, "rope.scale_linear", 0.0)), 1)
	if !(0 < factor && factor < math.MaxFloat32) {
		k.Fail("rope.scaling.factor", "must be positive, but is %v", factor)
	}
	r, magnitude := PlainRoPE(pairs, base), 1.0
	r.Original = k.Count("rope.scaling.original_context_length", k.Context, limit.Context)

	// slowed gives the share of a pair's frequency that is divided by factor.
	slowed := func(pair float64) float64 { return 1 }
	scheme := Get(k, "rope.scaling.type", "linear")
	switch scheme {
	case "linear", "longrope":
	case "none":
		factor = 1
	case "yarn":
		// Pairs that turned many times over the original context keep their
		// frequency, those that turned less than once are slowed, and the rest blend.
		pairThatTurns := func(times float64) float64 {
			return float64(pairs) * math.Log(float64(r.Original)/(2*math.Pi*times)) / math.Log(base)
		}
		low, high := pairThatTurns(k.Positive("rope.scaling.yarn_beta_fast", 32)), pairThatTurns(k.Positive("rope.scaling.yarn_beta_slow", 1))
		if !exactRamp {
			low, high = math.Floor(low), math.Ceil(high)
		}
		low, high = max(low, 0), min(high, float64(2*pairs-1))
		slowed = func(pair float64) float64 { return min(max((pair-low)/max(high-low, 1e-3), 0), 1) }
		growth := 0.1 * math.Log(max(factor, 1))
		magnitude = k.Positive("rope.scaling.yarn_attn_factor", (1+growth)/(1+growth*float64(k.Optional("rope.scaling.yarn_log_multiplier"))))
	default:
		k.Fail("rope.scaling.type", "is %q, which is not supported; these are: linear, longrope, none, yarn", scheme)
	}
	for i := range r.factors {
		share := slowed(float64(i))
		r.factors[i] = 1 - share + share/factor
	}
	r.magnitude = float32(magnitude * k.Positive("rope.scaling.attn_factor", 1))
	r.sections = Get[[]int](k, "rope.dimension_sections", nil)
	if scheme == "longrope" || k.Has(LongDivisors) {
		r.divisors, k.LongRoPE = []string{ShortDivisors, LongDivisors}, r.Original
	} else if k.Has(Divisors) {
		r.divisors = []string{Divisors}
	}
	return r
}

// divisorTensors declares those that the layers' RoPE needs.
func (s Schema) divisorTensors() {
	for _, a := range s.Attentions {
		for i := 0; a.RoPE != nil && i < len(a.RoPE.divisors); i++ {
			s.Tensor(a.RoPE.divisors[i], "", len(a.RoPE.factors)).Random(4, 1.5)
		}
	}
}

// frequencies returns the usual table (0) or LongRoPE's long one (1). All graphs share them.
func (b Builder) frequencies(which int) graph.Value {
	r, name := b.RoPE, ""
	if which < len(r.divisors) {
		name = r.divisors[which]
		delete(b.unused, name)
	}
	if r.tables[which] == nil {
		table := slices.Repeat([]float32{1}, len(r.factors))
		if name != "" {
			b.err = cmp.Or(b.err, readat.Full(derive.Widen(b.weights[name]), view.Bytes(table), 0))
		}
		for i, divisor := range table {
			if !(divisor > 0) {
				b.err = cmp.Or(b.err, fmt.Errorf("tensor %q holds %v, but divisors must be positive", name, divisor))
			}
			table[i] = float32(r.factors[i] / float64(divisor) * math.Pow(r.base, -float64(i)/float64(len(table))))
		}
		r.tables[which] = derive.Vector(table)
	}
	return b.Graph.Weight(r.tables[which])
}

// Rotate applies RoPE to [tokens, heads, HeadSize].
func (b Builder) Rotate(heads graph.Value) graph.Value {
	rotate := func(x, positions graph.Value, table int, magnitude float32) graph.Value {
		return x.RoPE(positions, b.frequencies(table), &graph.RoPEOptions{Halves: b.style == Halves, Scale: magnitude})
	}
	if b.times != (graph.Value{}) {
		return rotate(b.rotateInImage(heads), b.times, 0, b.RoPE.magnitude)
	}
	if len(b.RoPE.divisors) < 2 || b.longPositions == (graph.Value{}) {
		delete(b.unused, LongDivisors)
		return rotate(heads, b.positions, 0, b.RoPE.magnitude)
	}
	// With LongRoPE, the table depends on the length of each token's sequence. Every token is
	// rotated with both tables, at position 0 in the one that does not apply, which changes nothing.
	return rotate(rotate(heads, b.longPositions, 1, b.RoPE.magnitude), b.shortPositions, 0, 1)
}

// rotateInImage turns the pairs for height and for width by a token's row and column.
// Angles add, so the rotation by time that follows completes theirs, and leaves text as
// with one axis. The axes take the pairs in turn, until each has its section.
func (b Builder) rotateInImage(heads graph.Value) graph.Value {
	r := b.RoPE
	if len(r.sections) < 3 {
		b.err = cmp.Or(b.err, fmt.Errorf("images need %s.rope.dimension_sections, for three axes", b.Architecture))
	}
	if b.frequencies(0); b.row == (graph.Value{}) || b.err != nil {
		return heads
	}
	for i, offsets := range []graph.Value{b.row, b.column} {
		if axis := i + 1; r.byAxis[i] == nil {
			table := make([]float32, len(r.factors))
			b.err = cmp.Or(b.err, readat.Full(r.tables[0], view.Bytes(table), 0))
			for pair := range table {
				if pair%3 != axis || pair/3 >= r.sections[axis] {
					table[pair] = 0
				}
			}
			r.byAxis[i] = derive.Vector(table)
		}
		heads = heads.RoPE(offsets, b.Graph.Weight(r.byAxis[i]), &graph.RoPEOptions{Halves: b.style == Halves})
	}
	return heads
}
