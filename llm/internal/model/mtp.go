package model

import (
	"fmt"
	"maps"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A Predictor is a [Definition] that can run its block for multi-token prediction (MTP).
// Given a token and the model's final hidden state at the token before, the block predicts
// the token after.
type Predictor interface {
	// MTP writes the block, given the tokens' embeddings and the [Outputs.Carried] of those before them.
	MTP(l Builder, embeddings, carried graph.Value) Outputs
}

// CarriedWidth returns the length of a row of [Outputs.Carried].
func (m *Model) CarriedWidth() int { return max(m.Streams, 1) * m.Width }

// AroundMTP writes what [Schema.MTPTensors] declares, around the block's layer.
func (b Builder) AroundMTP(embeddings, carried graph.Value, layer func(graph.Value) graph.Value) Outputs {
	x := b.RMSNorm("nextn.enorm", embeddings).Concat(1, b.RMSNorm("nextn.hnorm", carried))
	return b.Predict(b.RMSNorm("nextn.shared_head_norm", layer(b.Linear("nextn.eh_proj", x))))
}

// MTPBlock returns the schema of an MTP block. A checkpoint counts them from 0.
func (s Schema) MTPBlock(from string, i int) Schema {
	block := s.Block(from, s.Layers+i)
	block.from = fmt.Sprintf("%s.%d.", from, i)
	return block
}

// Outside returns the block's schema for tensors that a checkpoint keeps outside it.
func (s Schema) Outside() Schema {
	s.from = ""
	return s
}

// MTPTensors declares what an MTP block has beside its layer, given the names in a checkpoint.
func (s Schema) MTPTensors(projection, embeddingNorm, hiddenNorm, outputNorm string) (norms []*Tensor) {
	s = s.Outside()
	s.Linear("nextn.eh_proj", projection, s.Width, 2*s.Width)
	return []*Tensor{
		s.RMSNorm("nextn.enorm", embeddingNorm, s.Width), s.RMSNorm("nextn.hnorm", hiddenNorm, s.Width),
		s.RMSNorm("nextn.shared_head_norm", outputNorm, s.Width),
	}
}

// HoldsOnlyMTP reports whether a file has an MTP block without the model's layers.
func HoldsOnlyMTP(file *gguf.File) bool {
	var block bool
	for _, t := range file.Tensors {
		if strings.HasPrefix(t.Name, blockPrefix(0)) {
			return false
		}
		block = block || strings.Contains(t.Name, ".nextn.")
	}
	return block
}

// HasMTP reports whether the model's family can run an MTP block.
func (m *Model) HasMTP() bool {
	_, ok := m.definition.(Predictor)
	return ok
}

// OpenMTP describes the model's first MTP block, from its own file or from one that holds
// only that block. It returns nil if the file has none that its family can run.
//
// The result is a decoder that takes the hidden states as [step.Embeddings]. It shares the
// model's embedding and output matrix, and lies where the model's last layer does.
func (m *Model) OpenMTP(file *gguf.File) (*Model, error) {
	if name, _ := gguf.Get[string](file.Metadata, "general.architecture"); name != m.Architecture {
		return nil, fmt.Errorf("it is for the architecture %q, not %q", name, m.Architecture)
	}
	d := &Model{Vocabulary: m.Vocabulary, Width: m.Width, file: file}
	d.has = func(name, _ string) bool {
		_, ok := file.Tensor(name)
		return ok
	}
	if err := m.family.declare(d, file.Metadata); err != nil {
		return nil, err
	}
	prefix := blockPrefix(d.Layers)
	predictor, ok := d.definition.(Predictor)
	if !ok || d.MTPBlocks == 0 || !d.has(prefix+"nextn.eh_proj.weight", "") {
		return nil, nil
	} else if d.Layers != m.Layers {
		return nil, fmt.Errorf("it follows %d layers, not %d", d.Layers, m.Layers)
	} else if d.Streams != m.Streams {
		return nil, fmt.Errorf("it has %d residual streams, not %d", d.Streams, m.Streams)
	}
	declared := d.Tensors
	d.Tensors, d.weights = nil, map[string]tensor.Source{}
	for _, t := range m.Tensors {
		if sharedWithMTP(t.Name) {
			d.Tensors, d.weights[t.Name] = append(d.Tensors, t), m.weights[t.Name]
		}
	}
	for _, t := range declared {
		if !strings.HasPrefix(t.Name, prefix) {
			continue
		}
		if err := d.findWeight(t); err != nil {
			return nil, err
		} else if typ := d.weights[t.Name].Type(); !quant.Supported(typ) {
			return nil, fmt.Errorf("tensor %q has the type %v, which is not supported", t.Name, typ)
		}
		d.Tensors = append(d.Tensors, t)
	}
	d.definition, d.MTP, d.Recurrent, d.Table = mtp{predictor}, true, d.Indexed, nil
	return d, nil
}

func sharedWithMTP(name string) bool {
	return name == embeddingName || strings.HasPrefix(name, "output.")
}

// Shared returns the part of an MTP block that the model has loaded already.
func (m *Model) Shared() *Model {
	shared := *m
	shared.definition, shared.weights = mtp{}, maps.Clone(m.weights)
	maps.DeleteFunc(shared.weights, func(name string, _ tensor.Source) bool { return !sharedWithMTP(name) })
	return &shared
}

// mtp is the definition of an MTP block, or without a Predictor of its shared part.
type mtp struct{ Predictor }

func (mtp) Tensors(Schema) {}

func (d mtp) Forward(b Builder) Outputs {
	x, last := b.Lookup("token_embd", step.Tokens), b.Layers-1
	if b.Enter(Site{Layer: last}); d.Predictor == nil {
		return b.Predict(Pick(x, b.Input(step.Kept)))
	}
	l := Builder{b.pass, b.Attentions[last], last, blockPrefix(b.Layers)}
	return d.MTP(l, x, b.Input(step.Embeddings).Gather(0, b.Input(step.Embedded)))
}
