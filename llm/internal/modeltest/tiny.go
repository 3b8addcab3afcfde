package modeltest

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/mix"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// The sizes that all tiny models share, unless they are asked for with others.
const Vocabulary, Context = 320, 1024

// Sizes are those of a model.
type Sizes = model.Sizes

var tiny = examples(func(f *model.Family) []model.Example { return f.Tiny })

// Names lists the tiny models.
func Names() []string { return slices.Sorted(maps.Keys(tiny)) }

// Decoders lists those that generate text.
func Decoders() []string {
	return slices.DeleteFunc(Names(), func(name string) bool { return tiny[name].family.Encoder || tiny[name].family.Listens })
}

// Encoders lists those that embed or rerank.
func Encoders() []string {
	return slices.DeleteFunc(Names(), func(name string) bool { return !tiny[name].family.Encoder })
}

// Open returns a tiny model in a mix of types, such as "f32" or "q4_k_m". Every mix
// is a rounding of the same weights.
func Open(name, mixName string) (*gguf.File, error) { return OpenSized(name, mixName, Sizes{}) }

// OpenSized is like Open, but each size that is not zero replaces the model's own. A
// dense model gets no experts.
func OpenSized(name, mixName string, s Sizes) (*gguf.File, error) {
	e, ok := tiny[name]
	if !ok {
		return nil, fmt.Errorf("there is no tiny model %q", name)
	}
	if e.Experts > 0 {
		e.Experts, e.Chosen = cmp.Or(s.Experts, e.Experts), cmp.Or(s.Chosen, e.Chosen, 2)
	}
	e.Layers, e.Width, e.FeedForward = cmp.Or(s.Layers, e.Layers, 2), cmp.Or(s.Width, e.Width, 256), cmp.Or(s.FeedForward, e.FeedForward, 512)
	e.Heads, e.KVHeads, e.HeadSize = cmp.Or(s.Heads, e.Heads, 4), cmp.Or(s.KVHeads, e.KVHeads, 2), cmp.Or(s.HeadSize, e.HeadSize, 128)
	e.Vocabulary, e.Context, e.Tied = cmp.Or(s.Vocabulary, Vocabulary), cmp.Or(s.Context, Context), s.Tied || e.Tied
	m, err := mix.Parse(mixName)
	if err != nil {
		return nil, err
	}
	const base = 5000 // low enough that every pair rotates within a short text
	image, err := e.image(m, base, uniform)
	if err != nil {
		return nil, err
	}
	return gguf.NewFile(image, image.Size())
}

// uniform spreads the weights evenly. They depend on the tensor's name, and not on its place.
func uniform(_ int, t *model.Tensor, typ tensor.Type) (tensor.Source, error) {
	random := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(t.Name))), 2))
	deviation := cmp.Or(t.Deviation, 1/math.Sqrt(float64(t.Shape.RowLength())))
	values := make([]float32, t.Shape.Elements())
	for i := range values {
		values[i] = float32(t.Mean + deviation*math.Sqrt(12)*(random.Float64()-0.5))
	}
	data := make([]byte, len(values)/typ.BlockSize()*typ.BlockBytes())
	if err := quant.Quantize(typ, data, values); err != nil {
		return nil, err
	}
	return tensor.FromBytes(typ, data, t.Shape...)
}
