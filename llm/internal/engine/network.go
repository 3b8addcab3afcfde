package engine

import "context"

// A Network runs batches through a model. The engine calls it from one goroutine.
type Network interface {
	// Start begins a step and Wait ends it. The batch does not change in between.
	Start(context.Context, *Batch) error
	Wait() error

	// Sampled returns the token that was drawn for each scored row.
	Sampled() []int32
	// Logits returns a scored row and Hidden a kept one, until the next call.
	Logits(row int) ([]float32, error)
	Hidden(row int) ([]float32, error)
}

// A Batch is the input of one step: a flat list of tokens from several
// sequences. A sequence's tokens are adjacent and in order.
type Batch struct {
	Tokens    []int32
	Sequences []int32 // of each token, counted from 0 in each batch
	Positions []int32
	Segments  []int32 // 1 in the second text of a pair

	Ends  []int32 // of each sequence, in Tokens
	Pages []int32 // a row for each sequence; entries past its end are stale

	WindowPages []int32 // like Pages, for the layers with a sliding window
	From, To    []int32 // of each token: the slots of recurrent state that it continues and writes

	Kept     []int32    // the tokens whose final hidden state is needed
	Scored   []int32    // the entries of Kept that go on through the output matrix
	Sampling []Sampling // for each of Scored
}

// Sampling tells the network how to draw a token: it is a row of the settings of
// graph's Sample. The zero value is greedy.
type Sampling struct {
	Temperature, TopK, TopP, MinP float32
	Draw                          float32 // uniform in [0, 1)
}

func newBatch(c Config) Batch {
	list := func(n int) []int32 { return make([]int32, 0, n) }
	return Batch{
		Tokens: list(c.Batch), Sequences: list(c.Batch), Positions: list(c.Batch), Segments: list(c.Batch),
		Ends: list(c.Parallel), Pages: list(c.Parallel * c.TableWidth()),
		WindowPages: list(c.Parallel * c.TableWidth()), From: list(c.Batch), To: list(c.Batch),
		Kept: list(c.Batch), Scored: list(c.Scored), Sampling: make([]Sampling, 0, c.Scored),
	}
}

func (b *Batch) reset() {
	b.Tokens, b.Sequences, b.Positions, b.Segments = b.Tokens[:0], b.Sequences[:0], b.Positions[:0], b.Segments[:0]
	b.Ends, b.Pages = b.Ends[:0], b.Pages[:0]
	b.WindowPages, b.From, b.To = b.WindowPages[:0], b.From[:0], b.To[:0]
	b.Kept, b.Scored, b.Sampling = b.Kept[:0], b.Scored[:0], b.Sampling[:0]
}
