package model

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

// Images describes the projector that a decoder takes embeddings from.
type Images struct {
	// Width is that of a row of embeddings. Any part beyond the model's own width is
	// added to the outputs of its first layers.
	Width int

	// Whole is the most tokens that must share a step because they see each other, or 0.
	Whole         int
	OnlyInWindows bool // and they do so only in the layers with a sliding window

	// MultiAxis says that RoPE turns an image's tokens by their rows and columns.
	MultiAxis bool

	// The projector's graph, whose memory is planned with the model's.
	Graph  *graph.Graph
	Output graph.Value
}

// InputWidth returns the width of a row of step.Embeddings.
func (m *Model) InputWidth() int {
	if m.MTP {
		return m.CarriedWidth()
	} else if m.Images == nil {
		return m.Width
	}
	return m.Images.Width
}

// Whole is [Images.Whole], or 0 without a projector.
func (m *Model) Whole() int {
	if m.Images == nil {
		return 0
	}
	return m.Images.Whole
}

// HasTensor reports whether a model that was opened has a tensor.
func (m *Model) HasTensor(name string) bool { return m.weights[name] != nil }

// imageInputs have a value for each token that goes through the present layer. Those
// that the model or the program does not need are the zero Value.
type imageInputs struct {
	times, row, column graph.Value // of multi-axis RoPE
	ahead              graph.Value
}

// readImageInputs asks for them. A program that takes no embeddings still follows images.
func (b Builder) readImageInputs() {
	if b.Images == nil {
		return
	}
	inImage := b.Input(step.Embeddings) != graph.Value{}
	if b.Images.MultiAxis {
		if b.times = b.positions.Sub(b.Input(step.Lag)); inImage {
			b.row, b.column = b.Input(step.Row), b.Input(step.Column)
		}
	}
	if b.Images.Whole > 0 && inImage {
		b.ahead = b.Input(step.Ahead)
	}
}

// keepImageInputs drops all but the kept tokens'.
func (b Builder) keepImageInputs() {
	for _, list := range []*graph.Value{&b.times, &b.row, &b.column, &b.ahead} {
		*list = Pick(*list, b.Input(step.Kept))
	}
}

// seenAhead returns how many later positions each token sees in this layer, or the zero Value.
func (b Builder) seenAhead() graph.Value {
	if b.Images != nil && b.Images.OnlyInWindows && b.SlidingWindow == 0 {
		return graph.Value{}
	}
	return b.ahead
}

// imageRows returns one of the model's widths of the embeddings of some tokens, which
// is zeros for plain ones.
func (b Builder) imageRows(index int, tokens graph.Value) graph.Value {
	rows := b.Input(step.Embeddings)
	if b.InputWidth() > b.Width {
		rows = rows.Slice(1, index*b.Width, (index+1)*b.Width)
	}
	return rows.Gather(0, tokens)
}

// AddImageRows adds to a layer's output what the projector gives for it, if anything.
func (b Builder) AddImageRows(x graph.Value) graph.Value {
	if (b.Index+2)*b.Width > b.InputWidth() || b.Input(step.Embedded) == (graph.Value{}) {
		return x
	}
	return x.Add(b.imageRows(b.Index+1, b.Keep(b.Input(step.Embedded))))
}
