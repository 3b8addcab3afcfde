// Package limit bounds a model's settings, in a GGUF file and a checkpoint alike.
package limit

// These are far above any real model's sizes.
const (
	Layers     = 1024
	HeadSize   = 4096
	Experts    = 1 << 14
	Chosen     = 64 // experts, by one token
	Labels     = 1 << 20
	Vocabulary = 1 << 22
	Window     = 1 << 24
	Context    = 1 << 30
	Size       = 1 << 26 // of any other setting; it keeps products of two from overflowing
)
