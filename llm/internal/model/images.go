package model

import "github.com/heddle/heddle/graph"

// Images describes the projector that a decoder takes embeddings from.
type Images struct {
	// Width is that of a row of embeddings. Any part beyond the model's own width is
	// added to the outputs of its first layers.
	Width int

	// Whole is the most tokens that must share a step because they see each other, or 0.
	Whole int

	// The projector's graph, whose memory is planned with the model's.
	Graph  *graph.Graph
	Output graph.Value
}

// InputWidth returns the width of a row of step.Embeddings.
func (m *Model) InputWidth() int {
	if m.Images == nil {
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
