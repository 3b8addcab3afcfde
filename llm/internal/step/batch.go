package step

import "github.com/heddle/heddle/internal/op"

// A Batch is the input of one step: a flat list of tokens from several sequences.
// A sequence's tokens are adjacent and in order. Each list of numbers is the [Input]
// of the same name.
type Batch struct {
	// For each token.
	Tokens, Positions, Sequences, Long, From, To []int32

	// For each sequence.
	Ends, Pages, WindowPages []int32
	Prompts                  []Prompt

	Kept, Scored []int32
	Sampling     []float32 // for each of Scored, a row of the Sample op's settings
}

// NewBatch returns an empty batch with room for so many tokens and sequences.
func NewBatch(tokens, sequences, tableWidth int) Batch {
	list := func(n int) []int32 { return make([]int32, 0, n) }
	return Batch{
		Tokens: list(tokens), Positions: list(tokens), Sequences: list(tokens), Long: list(tokens), From: list(tokens), To: list(tokens),
		Ends: list(sequences), Pages: list(sequences * tableWidth), WindowPages: list(sequences * tableWidth), Prompts: make([]Prompt, 0, sequences),
		Kept: list(tokens), Scored: list(tokens), Sampling: make([]float32, 0, tokens*op.SampleSettings),
	}
}

// Reset empties the batch, and keeps its memory.
func (b *Batch) Reset() {
	clear(b.Prompts)
	*b = Batch{
		Tokens: b.Tokens[:0], Positions: b.Positions[:0], Sequences: b.Sequences[:0], Long: b.Long[:0], From: b.From[:0], To: b.To[:0],
		Ends: b.Ends[:0], Pages: b.Pages[:0], WindowPages: b.WindowPages[:0], Prompts: b.Prompts[:0],
		Kept: b.Kept[:0], Scored: b.Scored[:0], Sampling: b.Sampling[:0],
	}
}

// PerToken returns an I32 input of the tokens from start up to end. One that comes
// from spans is gathered into scratch.
func (b *Batch) PerToken(name Input, start, end int, scratch []int32) []int32 {
	switch name {
	case Tokens:
		return b.Tokens[start:end]
	case Positions:
		return b.Positions[start:end]
	case Sequences:
		return b.Sequences[start:end]
	case Long:
		return b.Long[start:end]
	case From:
		return b.From[start:end]
	case To:
		return b.To[start:end]
	}
	for i := start; i < end; i++ {
		scratch[i-start] = b.Prompts[b.Sequences[i]].value(name, int(b.Positions[i]))
	}
	return scratch[:end-start]
}

// HasEmbeddings reports whether any token is replaced by an embedding.
func (b *Batch) HasEmbeddings() bool {
	for i := range b.Tokens {
		if len(b.Embedding(i)) > 0 {
			return true
		}
	}
	return false
}

// Embedding returns the row that replaces token i, which is empty if none does.
func (b *Batch) Embedding(i int) []float32 {
	s, at := b.Prompts[b.Sequences[i]].find(int(b.Positions[i]))
	return s.rows(at, at+1)
}
