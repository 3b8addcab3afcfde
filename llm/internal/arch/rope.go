package arch

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// A pairing says which two elements of a head turn together.
type pairing uint8

const (
	unturned pairing = iota // positions are a learned table
	neighbours
	halves
)

const defaultBase = 10000

// The tensors that hold a divisor for each pair's frequency: Llama 3's and Gemma 4's,
// and LongRoPE's for contexts up to the original length and beyond it.
const (
	ropeDivisors  = "rope_freqs.weight"
	shortDivisors = "rope_factors_short.weight"
	longDivisors  = "rope_factors_long.weight"
)

// rope is a rotary embedding with its scaling scheme applied.
type rope struct {
	frequencies tensor.Source
	magnitude   float32

	original int           // the context before it was stretched
	long     tensor.Source // the frequencies for a longer one, or nil if they are the same
}

// plainRope has no scaling.
func plainRope(pairs int, base float64) *rope {
	return &rope{frequencies: frequencies(base, slices.Repeat([]float64{1}, pairs)), magnitude: 1}
}

// frequencies multiplies each pair's usual frequency by its factor.
func frequencies(base float64, factors []float64) tensor.Source {
	table := make([]float32, len(factors))
	for i, factor := range factors {
		table[i] = float32(factor * math.Pow(base, -float64(i)/float64(len(factors))))
	}
	return derive.Vector(table)
}

// A ramp says where YaRN's blend of frequencies may begin and end.
type ramp bool

const wholePairs, anywhere ramp = true, false

func readRope(k *keys, m *Model, headSize int, base float64, r ramp) *rope {
	pairs := k.between("rope.dimension_count", headSize, 2, headSize) / 2
	factor := cmp.Or(read(k, "rope.scaling.factor", read(k, "rope.scale_linear", 0.0)), 1)
	if !(0 < factor && factor < math.MaxFloat32) {
		k.fail("rope.scaling.factor", "must be positive, but is %v", factor)
	}
	original, magnitude := k.count("rope.scaling.original_context_length", m.Context, maxContext), 1.0

	// slowed gives the share of a pair's frequency that is divided by factor.
	slowed := func(pair float64) float64 { return 1 }
	scheme := read(k, "rope.scaling.type", "linear")
	switch scheme {
	case "linear", "longrope":
	case "none":
		factor = 1
	case "yarn":
		// Pairs that turned many times over the original context keep their
		// frequency, those that turned less than once are slowed, and the rest blend.
		pairThatTurns := func(times float64) float64 {
			return float64(pairs) * math.Log(float64(original)/(2*math.Pi*times)) / math.Log(base)
		}
		low, high := pairThatTurns(k.positive("rope.scaling.yarn_beta_fast", 32)), pairThatTurns(k.positive("rope.scaling.yarn_beta_slow", 1))
		if r == wholePairs {
			low, high = math.Floor(low), math.Ceil(high)
		}
		low, high = max(low, 0), min(high, float64(2*pairs-1))
		slowed = func(pair float64) float64 { return min(max((pair-low)/max(high-low, 1e-3), 0), 1) }
		growth := 0.1 * math.Log(max(factor, 1))
		magnitude = k.positive("rope.scaling.yarn_attn_factor", (1+growth)/(1+growth*float64(k.optional("rope.scaling.yarn_log_multiplier"))))
	default:
		k.fail("rope.scaling.type", "is %q, which is not supported; these are: linear, longrope, none, yarn", scheme)
	}

	dividedBy := func(name string) tensor.Source {
		factors, err := m.readDivisors(name, pairs)
		k.err = cmp.Or(k.err, err)
		for i, divisor := range factors {
			share := slowed(float64(i))
			factors[i] = (1 - share + share/factor) / divisor
		}
		return frequencies(base, factors)
	}
	result := &rope{magnitude: float32(magnitude * k.positive("rope.scaling.attn_factor", 1)), original: original}
	if _, ok := m.file.Tensor(longDivisors); ok || scheme == "longrope" {
		result.frequencies, result.long = dividedBy(shortDivisors), dividedBy(longDivisors)
		m.LongRoPE = original
	} else {
		result.frequencies = dividedBy(ropeDivisors)
	}
	return result
}

func (m *Model) readDivisors(name string, pairs int) ([]float64, error) {
	divisors := slices.Repeat([]float64{1}, pairs)
	src, ok := m.file.Tensor(name)
	switch {
	case !ok && name == ropeDivisors:
		return divisors, nil
	case !ok:
		return nil, fmt.Errorf("tensor %q is missing", name)
	case src.Shape().Elements() != pairs:
		return nil, fmt.Errorf("tensor %q has the shape %v, but the model needs [%d]", name, src.Shape(), pairs)
	}
	t, err := tensor.Read(derive.Widen(src))
	if err != nil {
		return nil, err
	}
	for i, divisor := range view.As[float32](t.Bytes()) {
		if divisors[i] = float64(divisor); !(divisor > 0) {
			return nil, fmt.Errorf("tensor %q holds %v, but divisors must be positive", name, divisor)
		}
	}
	m.consumed[name] = true
	return divisors, nil
}

// rotate gives heads their positions. LongRoPE goes by the length of each token's sequence.
func (l layer) rotate(heads graph.Value) graph.Value {
	with := func(table tensor.Source) graph.Value {
		return heads.RoPE(l.Input(step.Positions), l.g.Weight(table), &graph.RoPEOptions{Halves: l.family.pairing == halves, Scale: l.rope.magnitude})
	}
	if l.rope.long == nil || l.Longest <= l.rope.original {
		return with(l.rope.frequencies)
	}
	return l.Input(step.Long).Reshape(-1, 1, 1).Where(with(l.rope.long), with(l.rope.frequencies))
}
