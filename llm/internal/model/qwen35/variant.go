package qwen35

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
)

// A Recurrence is another form of the recurrent layers, between their norm and "ssm_out".
type Recurrence interface {
	Tensors(model.Schema)
	Forward(l model.Builder, x graph.Value) graph.Value
}

// ReadVariant reads a model that differs only in the form of its recurrent layers.
func ReadVariant(k *model.Keys, form func(taps, keyHeads, valueHeads, keySize, valueSize int) Recurrence) model.Definition {
	m := read(k).(qwen35)
	m.variant = form(m.taps, m.keyHeads, m.valueHeads, m.keyHeadSize, m.valueHeadSize)
	return m
}
