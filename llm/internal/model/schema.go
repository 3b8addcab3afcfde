package model

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/tensor"
)

// A Tensor is one entry of a schema.
type Tensor struct {
	Name  string // in GGUF
	Shape tensor.Shape

	From       string         // its name in a checkpoint, if it has one
	Transforms []hf.Transform // from the checkpoint's layout to GGUF's
	Vector     bool           // a matrix of one row is written without that axis

	// Random weights are spread around Mean. With no Deviation they keep the variance
	// of their inputs, as a matrix should.
	Mean, Deviation float64

	joint    *Tensor // the matrix that holds it in the file, if it has none of its own
	firstRow int     // there
}

// Written returns the tensor with the given weights as a file holds it.
func (t *Tensor) Written(weights tensor.Source) gguf.Tensor {
	if t.Vector {
		weights = derive.Reshape(weights, t.Shape[1:])
	}
	return gguf.Tensor{Name: t.Name, Source: weights}
}

func (t *Tensor) Via(transforms ...hf.Transform) *Tensor {
	t.Transforms = append(t.Transforms, transforms...)
	return t
}

func (t *Tensor) Random(mean, deviation float64) *Tensor {
	t.Mean, t.Deviation = mean, deviation
	return t
}

// A Schema declares the tensors of one block, or those outside the blocks. Its methods
// take a name in GGUF and one in a checkpoint, both relative to the block. Those that
// declare a whole layer take them without ".weight".
type Schema struct {
	*Model
	Attention
	Index      int // of the block
	name, from string
}

// Blocks yields the schema of each layer, given what precedes its number in a checkpoint.
func (s Schema) Blocks(from string) iter.Seq[Schema] {
	return func(yield func(Schema) bool) {
		for i := 0; i < s.Layers && yield(s.Block(from, i)); i++ {
		}
	}
}

// Block returns the schema of one block. An MTP block has the last layer's attention.
func (s Schema) Block(from string, i int) Schema {
	block := Schema{s.Model, s.Attentions[min(i, s.Layers-1)], i, blockPrefix(i), fmt.Sprintf("%s.%d.", from, i)}
	block.Skip("self_attn.rotary_emb.")
	return block
}

func blockPrefix(i int) string { return fmt.Sprintf("blk.%d.", i) }

func (s Schema) entry(name, from string, shape ...int) *Tensor {
	t := &Tensor{Name: s.name + name, Shape: shape}
	if from != "" && from[0] != '.' { // more than a suffix
		t.From = s.from + from
	}
	return t
}

// Tensor declares a tensor that the model must have.
func (s Schema) Tensor(name, from string, shape ...int) *Tensor {
	t := s.entry(name, from, shape...)
	if _, declared := s.weights[t.Name]; !declared {
		s.Tensors, s.weights[t.Name] = append(s.Tensors, t), nil
	}
	return t
}

// Optional declares a tensor if the model has it.
func (s Schema) Optional(name, from string, shape ...int) *Tensor {
	if t := s.entry(name, from); !s.has(t.Name, t.From) {
		return t
	}
	return s.Tensor(name, from, shape...)
}

// Has reports whether the model has a tensor that tells its forms apart.
func (s Schema) Has(name string) bool { return s.has(s.name+name, "") }

// Size returns the size of a tensor's axis, counted from the last as -1, or the
// fallback if there is no such thing. It is for sizes that a file need not have a key for.
func (s Schema) Size(name string, axis, fallback int) int {
	if s.file != nil {
		if t, ok := s.file.Tensor(s.name + name); ok && len(t.Shape()) >= -axis {
			return t.Shape()[len(t.Shape())+axis]
		}
	}
	return fallback
}

// Ignore allows a file to have tensors that are never used.
func (s Schema) Ignore(names ...string) {
	for _, name := range names {
		s.ignored[s.name+name] = true
	}
}

// Skip allows a checkpoint to have tensors that are not converted, by the starts of their names.
func (s Schema) Skip(prefixes ...string) {
	for _, prefix := range prefixes {
		s.Unconverted = append(s.Unconverted, s.from+prefix)
	}
}

// Embedding declares the table of tokens, which must come first.
func (s Schema) Embedding(from string) {
	s.Tensor(embeddingName, from+".weight", s.Vocabulary, s.Width)
}

// OutputName is the matrix that gives a decoder's logits, unless the embedding does.
const OutputName = "output.weight"

// Output declares what [Builder.Predict] uses.
func (s Schema) Output() {
	if s.Has(OutputName) {
		s.Linear("output", hf.Head, s.Vocabulary, s.Width)
	}
}

// Linear declares a matrix, with the bias and the scale that it may have, and returns
// the matrix. The transforms reorder its outputs.
func (s Schema) Linear(name, from string, out, in int, outputs ...hf.Transform) *Tensor {
	matrix := s.Tensor(name+".weight", from+".weight", out, in).Via(outputs...)
	s.Optional(name+".bias", from+".bias", out).Via(outputs...).Random(0, 0.2)
	s.Optional(name+".scale", "", 1).Random(1, 0.2)
	return matrix
}

// MayJoin allows a file to have one matrix with the rows of two.
func (s Schema) MayJoin(name string, first, second *Tensor) {
	if name += ".weight"; s.file != nil && s.Has(name) {
		joint := s.entry(name, "", first.Shape[0]+second.Shape[0], first.Shape[1])
		first.joint, second.joint, second.firstRow = joint, joint, first.Shape[0]
		s.Ignore(name)
	}
}

func (s Schema) RMSNorm(name, from string, size int, transforms ...hf.Transform) *Tensor {
	return s.Tensor(name+".weight", from+".weight", size).Via(transforms...).Random(1, 0.1)
}

// LayerNorm declares the weight and the bias of a norm over the model's width.
func (s Schema) LayerNorm(name, from string) {
	s.RMSNorm(name, from, s.Width)
	s.Tensor(name+".bias", from+".bias", s.Width).Random(0, 0.2)
}

// FeedForwardWidth returns the inner size of the block's dense network.
func (s Schema) FeedForwardWidth() int {
	return s.Size("ffn_down.weight", -1, s.feedForward[min(s.Index, s.Layers-1)])
}

// GatedFeedForward declares a gated network, whose names in GGUF end in the suffix.
// A width of 0 is the block's usual one.
func (s Schema) GatedFeedForward(suffix, from string, width int) {
	width = s.Size("ffn_down"+suffix+".weight", -1, cmp.Or(width, s.FeedForwardWidth()))
	s.Linear("ffn_gate"+suffix, from+".gate_proj", width, s.Width)
	s.Linear("ffn_up"+suffix, from+".up_proj", width, s.Width)
	s.Linear("ffn_down"+suffix, from+".down_proj", s.Width, width)
}
