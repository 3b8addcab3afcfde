package checkpoint

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// A mapper moves tensors from their names in a checkpoint to their names in
// GGUF, checking each shape. It keeps its first error.
type mapper struct {
	left    map[string]tensor.Source // nil for an unsupported dtype
	dtypes  map[string]string
	ignored []string
	tensors []gguf.Tensor
	err     error
}

func newMapper(weights *safetensors.File, prefix string) *mapper {
	m := &mapper{left: make(map[string]tensor.Source), dtypes: make(map[string]string)}
	oldNames := strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
	enter := func(name, dtype string, t tensor.Source) {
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
		enter(name, dtype, nil)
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

// take claims a tensor. It returns nil if it fails.
func (m *mapper) take(name string, shape ...int) tensor.Source {
	t, ok := m.left[name]
	delete(m.left, name)
	switch {
	case !ok:
		m.fail("tensor %q is missing from the weights", name)
	case t == nil || !quant.Supported(t.Type()):
		m.fail("tensor %q has the dtype %.20s, not F32, F16 or BF16", name, m.dtypes[name])
	case !slices.Equal(t.Shape(), shape):
		m.fail("tensor %q has shape %v, but config.json implies %v", name, t.Shape(), shape)
	default:
		return t
	}
	return nil
}

func (m *mapper) add(name string, t tensor.Source) {
	m.tensors = append(m.tensors, gguf.Tensor{Name: name, Source: t})
}

// weight moves a layer that has only a weight.
func (m *mapper) weight(from, to string, shape ...int) {
	m.add(to+".weight", m.take(from+".weight", shape...))
}

// affine moves a layer's weight, and its bias if it has one.
func (m *mapper) affine(from, to string, shape ...int) { m.rearranged(nil, from, to, shape...) }

// A rearrangement reorders the outputs of a layer.
type rearrangement func(tensor.Source) tensor.Source

// rearranged is like affine, through a rearrangement that may be nil.
func (m *mapper) rearranged(r rearrangement, from, to string, shape ...int) {
	move := func(suffix string, shape ...int) {
		t := m.take(from+suffix, shape...)
		if r != nil {
			t = r(t)
		}
		m.add(to+suffix, t)
	}
	move(".weight", shape...)
	if m.has(from + ".bias") {
		move(".bias", shape[0])
	}
}

// output moves the matrix that gives the logits, unless the embedding serves.
func (m *mapper) output(c *config) {
	const name = "lm_head.weight"
	if !m.has(name) && (c.Tied || !c.hasHead("ForCausalLM", "LMHeadModel")) {
		return
	}
	head := m.take(name, c.Vocabulary, c.Width)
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
	for _, name := range sortedKeys(m.left) {
		if m.err == nil && !slices.ContainsFunc(m.ignored, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			m.fail("tensor %.100q has no place in the model that config.json describes", name)
		}
	}
	if m.err != nil {
		return nil, m.err
	}
	return m.tensors, nil
}
