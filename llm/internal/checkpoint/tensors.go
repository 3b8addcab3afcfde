package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"io"
	"math"
	"slices"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// Tensors returns the weights under their GGUF names and in GGUF's layout. They
// keep their types, and read from the file on demand.
func (m *Model) Tensors(file *safetensors.File) ([]gguf.Tensor, error) {
	weights := m.config.NewWeights()
	for _, t := range file.Tensors {
		weights.Add(t.Name, t.Type().String(), t.Source)
	}
	for name, dtype := range file.Unsupported {
		weights.Add(name, dtype, nil)
	}
	if err := m.addDense(weights); err != nil {
		return nil, err
	}
	declared, err := m.declare(weights)
	if err != nil {
		return nil, err
	}
	return m.convert(declared, weights)
}

// declare reads the converted keys as the loader will, so that what is converted opens.
func (m *Model) declare(weights *hf.Weights) (*model.Model, error) {
	c := m.config
	if c.ConvertConstants != nil {
		if c.ConvertConstants(c, weights); c.Failed() || weights.Err() != nil {
			return nil, cmp.Or(c.Err(), weights.Err())
		}
	}
	c.Expected[model.OutputName] = weights.Has(hf.Head+".weight") || !c.Tied && c.HasHead("ForCausalLM", "LMHeadModel")
	switch p := m.sentences; {
	case p.reranker != nil:
		c.Computed[hf.Classifier], c.Expected[model.OutputName] = p.reranker.classifier(c, weights), false
	case p.pooling != 0 && !c.Tied && !weights.Has(hf.Head+".weight") && !families.Named[c.Architecture].Encoder:
		c.Expected[model.OutputName] = false // an embedder needs none
		c.Set("headless", true)
	}
	return families.Named[c.Architecture].Declare(m.Metadata, c.Vocabulary, c.Width, func(name, from string) bool {
		return c.Expected[name] || c.Computed[name] != nil || from != "" && weights.Has(from)
	})
}

func (m *Model) convert(declared *model.Model, weights *hf.Weights) (tensors []gguf.Tensor, err error) {
	for _, t := range declared.Tensors {
		source := m.config.Computed[t.Name]
		if source == nil {
			source = weights.Read(t.From, t.Shape, t.Transforms...)
		}
		tensors = append(tensors, t.Written(source))
	}
	// Some tied checkpoints store the embedding twice.
	i := slices.IndexFunc(tensors, func(t gguf.Tensor) bool { return t.Name == model.OutputName })
	if err := weights.Finish(declared.Unconverted); err != nil || !m.config.Tied || i < 0 || weights.Has(hf.Head+".bias") {
		return tensors, err
	}
	embedding, errEmbedding := digest(tensors[0])
	output, errOutput := digest(tensors[i])
	if embedding == output {
		tensors = slices.Delete(tensors, i, i+1)
	}
	return tensors, cmp.Or(errEmbedding, errOutput)
}

func digest(t tensor.Source) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, io.NewSectionReader(t, 0, math.MaxInt64))
	return string(hash.Sum(nil)), err
}
