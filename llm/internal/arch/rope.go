package arch

import (
	"cmp"
	"fmt"
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// ropeDivisors names the tensor in which Llama 3 files keep their scaling.
const ropeDivisors = "rope_freqs.weight"

// rope is a rotary embedding with its scaling scheme applied.
type rope struct {
	frequencies tensor.Source
	magnitude   float32
}

func readRope(k *keys, m *Model) rope {
	pairs := k.count("rope.dimension_count", m.HeadSize, m.HeadSize) / 2
	base, magnitude := k.positive("rope.freq_base", 10000), 1.0
	factor := cmp.Or(read(k, "rope.scaling.factor", read(k, "rope.scale_linear", 0.0)), 1)
	if !(0 < factor && factor < math.MaxFloat32) {
		k.fail("rope.scaling.factor", "must be positive, but is %v", factor)
	}

	// slowed gives the share of a pair's frequency that is divided by factor.
	slowed := func(pair float64) float64 { return 1 }
	switch scheme := read(k, "rope.scaling.type", "linear"); scheme {
	case "linear":
	case "none":
		factor = 1
	case "yarn":
		// Pairs that turned many times over the original context keep their
		// frequency, those that turned less than once are slowed, and the rest blend.
		original := float64(k.count("rope.scaling.original_context_length", m.Context, 1<<30))
		pairThatTurns := func(times float64) float64 {
			return float64(pairs) * math.Log(original/(2*math.Pi*times)) / math.Log(base)
		}
		low := max(math.Floor(pairThatTurns(k.positive("rope.scaling.yarn_beta_fast", 32))), 0)
		high := min(math.Ceil(pairThatTurns(k.positive("rope.scaling.yarn_beta_slow", 1))), float64(2*pairs-1))
		slowed = func(pair float64) float64 { return min(max((pair-low)/max(high-low, 1e-3), 0), 1) }
		magnitude = k.positive("rope.scaling.yarn_attn_factor", 1+0.1*math.Log(max(factor, 1)))
	default:
		k.fail("rope.scaling.type", "is %q, which is not supported; these are: linear, none, yarn", scheme)
	}
	magnitude *= k.positive("rope.scaling.attn_factor", 1)

	frequencies, err := m.readDivisors(pairs)
	for i, divisor := range frequencies {
		share := slowed(float64(i))
		frequencies[i] = float32(math.Pow(base, -float64(i)/float64(pairs)) * (1 - share + share/factor) / float64(divisor))
	}
	k.err = cmp.Or(k.err, err)
	table, _ := tensor.New(frequencies, len(frequencies)) // a vector always fits its own length
	return rope{table, float32(magnitude)}
}

func (m *Model) readDivisors(pairs int) ([]float32, error) {
	divisors := make([]float32, pairs)
	src, ok := m.file.Tensor(ropeDivisors)
	if !ok {
		for i := range divisors {
			divisors[i] = 1
		}
		return divisors, nil
	}
	if src.Shape().Elements() != pairs {
		return nil, fmt.Errorf("tensor %q has the shape %v, but the model needs [%d]", ropeDivisors, src.Shape(), pairs)
	}
	t, err := tensor.Read(src)
	if err != nil {
		return nil, err
	}
	return divisors, quant.Dequantize(t.Type(), divisors, t.Bytes())
}

// A pairing says which two elements of a head turn together.
type pairing bool

const (
	neighbours pairing = false
	halves     pairing = true
)

// rotation returns the function that gives heads their positions.
func (b *builder) rotation(p pairing) func(heads graph.Value) graph.Value {
	b.used[ropeDivisors] = true
	frequencies := b.g.Weight(b.rope.frequencies)
	return func(heads graph.Value) graph.Value {
		return heads.RoPE(b.Positions, frequencies, &graph.RoPEOptions{Halves: p == halves, Scale: b.rope.magnitude})
	}
}
