package checkpoint

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// A mapper moves tensors from their names in a checkpoint to their names in
// GGUF, checking each shape. It keeps its first error.
type mapper struct {
	left    map[string]tensor.Source // nil for a dtype that cannot be read
	dtypes  map[string]string
	ignored []string
	tensors []gguf.Tensor
	err     error
}

// newMapper strips a prefix from the names. Of a multimodal model it keeps the text model.
func newMapper(weights *safetensors.File, prefix string, wrapped bool) *mapper {
	m := &mapper{left: make(map[string]tensor.Source), dtypes: make(map[string]string)}
	oldNames := strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
	enter := func(name, dtype string, t tensor.Source) {
		// Text-only classes are often saved with their wrapper's names.
		if _, inner, ok := strings.Cut(name, "language_model."); ok {
			name = inner
		} else if wrapped && name != outputName {
			return
		}
		name = oldNames.Replace(strings.TrimPrefix(name, prefix))
		if m.has(name) {
			m.fail("tensor %.100q appears under two names", name)
		}
		m.left[name], m.dtypes[name] = t, dtype
	}
	for _, t := range weights.Tensors {
		enter(t.Name, t.Type().String(), t.Source)
	}
	for name, dtype := range weights.Unsupported {
		t, _ := weights.Unsigned(name)
		enter(name, dtype, t.Source)
	}
	return m
}

func (m *mapper) fail(format string, args ...any) {
	if m.err == nil {
		m.err = fmt.Errorf(format, args...)
	}
}

func (m *mapper) has(name string) bool {
	_, ok := m.left[name]
	return ok
}

// take claims a tensor of floats. It returns nil if it fails.
func (m *mapper) take(name string, shape ...int) tensor.Source {
	return m.takeOf([]string{"F32", "F16", "BF16"}, name, shape...)
}

func (m *mapper) takeOf(dtypes []string, name string, shape ...int) tensor.Source {
	t, ok := m.left[name]
	delete(m.left, name)
	switch {
	case !ok:
		m.fail("tensor %q is missing from the weights", name)
	case !slices.Contains(dtypes, m.dtypes[name]):
		m.fail("tensor %q has the dtype %.20s, not %s", name, m.dtypes[name], strings.Join(dtypes, " or "))
	case !slices.Equal(t.Shape(), shape):
		m.fail("tensor %q has shape %v, but config.json implies %v", name, t.Shape(), shape)
	default:
		return t
	}
	return nil
}

// add writes a tensor through the given changes.
func (m *mapper) add(name string, t tensor.Source, changes ...change) {
	if m.err != nil {
		return
	}
	for _, apply := range changes {
		t = apply(t)
	}
	m.tensors = append(m.tensors, gguf.Tensor{Name: name, Source: t})
}

// weight moves a layer that has only a weight.
func (m *mapper) weight(from, to string, shape ...int) {
	m.add(to+".weight", m.take(from+".weight", shape...))
}

// affine moves a layer's weight, and its bias if it has one.
func (m *mapper) affine(from, to string, shape ...int) { m.rearranged(unchanged, from, to, shape...) }

// rearranged is like affine, for a layer whose outputs are reordered.
func (m *mapper) rearranged(reorder change, from, to string, shape ...int) {
	m.add(to+".weight", m.take(from+".weight", shape...), reorder)
	if m.has(from + ".bias") {
		m.add(to+".bias", m.take(from+".bias", shape[0]), reorder)
	}
}

// offsetNorm moves the weight of a norm that multiplies by one more than it.
func (m *mapper) offsetNorm(from, to string, size int) {
	m.add(to+".weight", m.take(from+".weight", size), m.each(func(x float64) float64 { return x + 1 }))
}

// each returns the change that reads a vector now, and maps its elements to F32.
func (m *mapper) each(f func(float64) float64) change {
	return func(t tensor.Source) tensor.Source {
		wide, err := tensor.Read(derive.Widen(t))
		if err != nil {
			m.fail("%w", err)
			return t
		}
		var values []float32
		for _, x := range view.As[float32](wide.Bytes()) {
			values = append(values, float32(f(float64(x))))
		}
		return derive.Vector(values)
	}
}

const outputName = "lm_head.weight"

// output moves the matrix that gives the logits, unless the embedding serves.
func (m *mapper) output(c *config) {
	if !m.has(outputName) && (c.Tied || !c.hasHead("ForCausalLM", "LMHeadModel")) {
		return
	}
	head := m.take(outputName, c.Vocabulary, c.Width)
	if m.err != nil {
		return
	}
	// Some tied checkpoints store the matrix twice.
	if embedding := m.tensors[0]; !c.Tied || m.digest(head) != m.digest(embedding) {
		m.add("output.weight", head)
	}
}

func (m *mapper) digest(t tensor.Source) string {
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(t, 0, math.MaxInt64)); err != nil {
		m.fail("%w", err)
	}
	return string(hash.Sum(nil))
}

// ignore passes over the unclaimed tensors whose names have these prefixes.
func (m *mapper) ignore(prefixes ...string) { m.ignored = append(m.ignored, prefixes...) }

func (m *mapper) finish() ([]gguf.Tensor, error) {
	names := sortedKeys(m.left)
	for _, prefix := range m.ignored {
		for i, _ := slices.BinarySearch(names, prefix); i < len(names) && strings.HasPrefix(names[i], prefix); i++ {
			delete(m.left, names[i])
		}
	}
	if left := sortedKeys(m.left); len(left) > 0 {
		m.fail("tensor %.100q has no place in the model that config.json describes", left[0])
	}
	if m.err != nil {
		return nil, m.err
	}
	return m.tensors, nil
}
