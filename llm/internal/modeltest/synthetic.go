package modeltest

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm/internal/mix"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/tensor"
)

var synthetic = examples(func(f *model.Family) []model.Example { return f.Synthetic })

// Image returns the synthetic model with a name such as "llama-1b:q4_k_m". It is a
// GGUF file that exists only as it is read: each byte is a function of its position,
// so nothing is stored and any part can be read at any time.
func Image(name string) (*io.SectionReader, error) {
	shape, mixName, _ := strings.Cut(name, ":")
	e, ok := synthetic[shape]
	if !ok || mixName == "" {
		return nil, fmt.Errorf("want SHAPE:TYPE, with one of the shapes %s", strings.Join(slices.Sorted(maps.Keys(synthetic)), ", "))
	}
	m, err := mix.ParseReadable(mixName)
	if err != nil {
		return nil, err
	}
	const base = 500000 // Llama 3's
	patterns := patternCache{}
	return e.image(m, base, func(index int, t *model.Tensor, typ tensor.Type) (tensor.Source, error) {
		p := normPattern
		if t.Mean == 0 {
			p = patterns.get(typ, cmp.Or(t.Deviation, e.gain(t.Name)/math.Sqrt(float64(t.Shape.RowLength()))))
		} else if t.Mean != 1 { // a few short vectors, which cost little to store
			return uniform(index, t, typ)
		}
		return tensor.NewSource(p.typ, t.Shape, noise{p, hash(uint64(index) << 40)}, 0)
	})
}

// gain returns the deviation of a matrix's outputs, for inputs of unit variance.
func (e example) gain(name string) float64 {
	switch {
	case name == "token_embd.weight" || name == model.OutputName:
		return 2.5
	case strings.HasSuffix(name, ".attn_output.weight"):
		// Attention averages over positions, which would make them all alike, layer
		// by layer, if it weighed as much as the feed-forward block.
		return 0.25
	case strings.HasSuffix(name, ".ffn_down_exps.weight"):
		// The mean of the chosen experts then weighs as much as a dense block. That keeps
		// tokens unlike each other, and so spreads them over the experts of every layer.
		return math.Sqrt(float64(e.Chosen))
	}
	return 1
}
