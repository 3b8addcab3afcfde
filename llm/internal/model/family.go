// Package model holds what a family of models is declared with: its settings, the
// schema of its tensors, and the parts of its forward pass. Loading, conversion and
// the models that tests use all follow from that declaration.
//
// Each family is a package below this one, and package families lists them.
package model

import "github.com/heddle/heddle/llm/internal/model/hf"

// A Family is the declaration of one or more architectures.
type Family struct {
	Architectures []string // values of general.architecture
	Encoder       bool     // every token sees the whole text, so there is no KV cache
	Listens       bool     // it transcribes, so Read sets the model's Audio
	RoPE          RoPEStyle
	LayerNorm     bool // its norms are not RMSNorm, although it has RoPE

	// Read takes the keys that not every family has, and returns the family's own settings.
	Read func(*Keys) Definition

	Formats []hf.Format // of the checkpoints that convert to it

	// Tiny models are for tests, and have the real head sizes so that they meet the
	// same kernels. Synthetic ones are for benchmarks.
	Tiny, Synthetic []Example
}

// A Definition is a family's model, with given settings.
type Definition interface {
	// Tensors declares every weight.
	Tensors(Schema)
	// Forward writes one step as a graph. It names no device, weight type or page.
	Forward(Builder) Outputs
}

// An Example is the settings of a model that package modeltest fills with random weights.
type Example struct {
	Name         string
	Architecture string // by default the family's first
	Sizes

	Keys      map[string]any             // beyond those of the sizes, and without the architecture's name
	SizedKeys func(Sizes) map[string]any // and those that depend on the sizes
	With      string                     // the optional tensors that it has, such as "attn_q.bias", with spaces between
	Control   []string                   // its last tokens, if they are not those of a chat
}

// Sizes are those that every example has. In a tiny one, a zero stands for a default.
type Sizes struct {
	Layers, Width            int
	Heads, KVHeads, HeadSize int
	FeedForward              int // of each expert too
	Experts, Chosen          int // in a layer and for a token; no experts make a dense model
	Vocabulary               int // at least 260, for the bytes and the control tokens
	Context                  int
	Tied                     bool // the embedding also gives the logits
}

// Tiny models have this sliding window if they have one, and this context before RoPE scaling.
const TinyWindow, TinyOriginalContext = 40, 64
