// Package specimen makes a tiny seeded model of each family, for tests. Each has
// the tensors and keys that llama.cpp's converter writes, and the head sizes of
// the real models, so that it meets the same kernels.
package specimen

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/mix"
	"github.com/heddle/heddle/internal/synthetic"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// The sizes that all specimens share, unless Sizes say otherwise.
const (
	Vocabulary = 320
	Context    = 1024
	Window     = 40 // of those that slide
)

// Names lists the specimens.
func Names() []string { return slices.Sorted(maps.Keys(specimens)) }

// AllNames adds the families that real models test, so that none is left out.
func AllNames() []string { return append(Names(), slices.Sorted(maps.Keys(classics))...) }

// Sizes change a specimen's shape. A zero stands for its own.
type Sizes struct {
	Width, Hidden            int
	Heads, KVHeads, HeadSize int
	Experts, Chosen          int
	Vocabulary               int // at least 260
	Layers                   int // of the families that are like llama
}

// Open returns a specimen in a mix of types, such as "f32" or "q4_k_m". Every mix
// is a rounding of the same weights.
func Open(name, mixName string) (*gguf.File, error) { return OpenSized(name, mixName, Sizes{}) }

// OpenSized is like Open with other sizes, which need not make sense together.
func OpenSized(name, mixName string, s Sizes) (*gguf.File, error) {
	describe := specimens[name]
	if describe == nil {
		describe = classics[name]
	}
	if describe == nil {
		return nil, fmt.Errorf("there is no specimen %q", name)
	}
	s.Hidden, s.Heads, s.KVHeads = cmp.Or(s.Hidden, 512), cmp.Or(s.Heads, 4), cmp.Or(s.KVHeads, 2)
	s.Experts, s.Chosen, s.Vocabulary = cmp.Or(s.Experts, 4), cmp.Or(s.Chosen, 2), cmp.Or(s.Vocabulary, Vocabulary)
	m := &model{Sizes: s, random: rand.New(rand.NewPCG(1, 2))}
	var err error
	if m.mix, err = mix.Parse(mixName); err != nil {
		return nil, err
	}
	if describe(m); m.err != nil {
		return nil, m.err
	}
	synthetic.AddTokenizer(&m.metadata, m.Vocabulary)
	return assemble(&m.metadata, m.tensors)
}

func assemble(metadata *gguf.Metadata, tensors []gguf.Tensor) (*gguf.File, error) {
	image, err := gguf.Image(metadata, tensors)
	if err != nil {
		return nil, err
	}
	return gguf.NewFile(image, image.Size())
}

// A model is a specimen in the making. It keeps its first error.
type model struct {
	Sizes
	architecture string
	prefix       string // of the tensors being added

	metadata gguf.Metadata
	tensors  []gguf.Tensor
	mix      mix.Mix
	random   *rand.Rand
	err      error
}

type keys map[string]any

// set stores keys that are named after the architecture, with numbers in 32 bits.
func (m *model) set(settings keys) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value := settings[key]
		switch v := value.(type) {
		case int:
			value = uint32(v)
		case float64:
			value = float32(v)
		}
		m.metadata.Set(m.architecture+"."+key, value)
	}
}

// usually fills in the sizes that differ among families, and returns that of a head.
func (m *model) usually(width, headSize int) int {
	m.Width = cmp.Or(m.Width, width)
	return cmp.Or(m.HeadSize, headSize)
}

// embedding adds what every model has.
func (m *model) embedding(architecture string, layers int) {
	m.architecture, m.Layers = architecture, layers
	m.metadata.Set("general.architecture", architecture)
	m.set(keys{"block_count": layers, "context_length": Context, "embedding_length": m.Width, "feed_forward_length": m.Hidden})
	m.matrix("token_embd", m.Vocabulary, m.Width)
}

// begin adds what every decoder with rotary positions has, and its blocks.
func (m *model) begin(architecture string, layers int, block func(layer int)) {
	m.embedding(architecture, layers)
	m.set(keys{"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 5000.0})
	m.matrix("output", m.Vocabulary, m.Width)
	m.norms(m.Width, "output_norm")
	m.blocks(block)
}

func (m *model) blocks(block func(layer int)) {
	for layer := range m.Layers {
		m.prefix = fmt.Sprintf("blk.%d.", layer)
		block(layer)
	}
	m.prefix = ""
}

// add makes a tensor that is spread evenly around a mean.
func (m *model) add(name string, mean, deviation float64, shape ...int) {
	values := make([]float32, tensor.Shape(shape).Elements())
	for i := range values {
		values[i] = float32(mean + deviation*math.Sqrt(12)*(m.random.Float64()-0.5))
	}
	name = m.prefix + name
	t := m.mix.TypeOf(mix.Model{Layers: m.Layers}, name, shape)
	data := make([]byte, len(values)/t.BlockSize()*t.BlockBytes())
	err := quant.Quantize(t, data, values)
	if err == nil {
		var source tensor.Source
		source, err = tensor.FromBytes(t, data, shape...)
		m.tensors = append(m.tensors, gguf.Tensor{Name: name, Source: source})
	}
	if m.err == nil {
		m.err = err
	}
}

// matrix keeps the variance of its inputs.
func (m *model) matrix(name string, shape ...int) {
	m.add(name+".weight", 0, 1/math.Sqrt(float64(shape[len(shape)-1])), shape...)
}

func (m *model) bias(name string, shape ...int) { m.add(name+".bias", 0, 0.2, shape...) }

// norms adds one for each of the names, which spaces separate.
func (m *model) norms(size int, names string) {
	for name := range strings.FieldsSeq(names) {
		m.add(name+".weight", 1, 0.1, size)
	}
}
