package step

import (
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
)

// A Batch is the input of one step: a flat list of tokens from several sequences.
// A sequence's tokens are adjacent and in order. Each list of numbers is the [Input]
// of the same name.
type Batch struct {
	// For each token.
	Tokens, Positions, Sequences, Long, From, To []int32

	// For each sequence.
	Ends, Pages, WindowPages []int32
	Prompts                  []Prompt
	Texts                    [][]int32 // all its tokens so far, with those of this step

	Kept, Scored []int32
	Sampling     []float32 // for each of Scored, a row of the Sample op's settings

	tableWidth int
	lists      map[Input]*[]int32
}

// NewBatch returns an empty batch with room for so many tokens and sequences.
func NewBatch(tokens, sequences, tableWidth int) *Batch {
	b := &Batch{Prompts: make([]Prompt, 0, sequences), Texts: make([][]int32, 0, sequences), Sampling: make([]float32, 0, tokens*op.SampleSettings), tableWidth: tableWidth}
	b.lists = map[Input]*[]int32{
		Tokens: &b.Tokens, Positions: &b.Positions, Sequences: &b.Sequences, Long: &b.Long, From: &b.From, To: &b.To,
		Ends: &b.Ends, Pages: &b.Pages, WindowPages: &b.WindowPages, Kept: &b.Kept, Scored: &b.Scored,
	}
	for _, list := range b.lists {
		*list = make([]int32, 0, tokens)
	}
	b.Pages, b.WindowPages = make([]int32, 0, sequences*tableWidth), make([]int32, 0, sequences*tableWidth)
	return b
}

// Reset empties the batch, and keeps its memory.
func (b *Batch) Reset() {
	b.Prompts, b.Sampling = slices.Delete(b.Prompts, 0, len(b.Prompts)), b.Sampling[:0]
	b.Texts = slices.Delete(b.Texts, 0, len(b.Texts))
	for _, list := range b.lists {
		*list = (*list)[:0]
	}
}

// AddToken adds a token to the sequence that is not yet ended, with its slots of recurrent state.
func (b *Batch) AddToken(token int32, position int, long bool, from, to int32) {
	b.Tokens, b.Positions = append(b.Tokens, token), append(b.Positions, int32(position))
	b.Sequences, b.Long = append(b.Sequences, int32(len(b.Ends))), append(b.Long, 0)
	if b.From, b.To = append(b.From, from), append(b.To, to); long {
		b.Long[len(b.Long)-1] = 1
	}
}

// Keep asks for the final hidden state of the latest token.
func (b *Batch) Keep() { b.Kept = append(b.Kept, int32(len(b.Tokens)-1)) }

// Score asks for the logits of the token that was last kept, and a draw from them.
func (b *Batch) Score(settings sampling.Settings) {
	b.Scored, b.Sampling = append(b.Scored, int32(len(b.Kept)-1)), append(b.Sampling, settings[:]...)
}

// EndSequence follows a sequence's tokens. A page table is empty if the model has no such table.
func (b *Batch) EndSequence(p Prompt, text, pages, windowPages []int32) {
	b.Texts = append(b.Texts, text)
	b.Ends, b.Prompts = append(b.Ends, int32(len(b.Tokens))), append(b.Prompts, p)
	b.Pages, b.WindowPages = b.appendTable(b.Pages, pages), b.appendTable(b.WindowPages, windowPages)
}

func (b *Batch) appendTable(rows, table []int32) []int32 {
	if len(table) == 0 {
		return rows
	}
	return append(rows, table...)[:len(rows)+b.tableWidth]
}

// Values returns an I32 input of the sequences, or of the tokens from start up to end.
// One that comes from spans is gathered into scratch.
func (b *Batch) Values(name Input, start, end int, scratch []int32) []int32 {
	if list := b.lists[name]; name == Ends || name == Pages || name == WindowPages {
		return *list
	} else if list != nil {
		return (*list)[start:end]
	}
	group := 1
	if own, ok := strings.CutSuffix(string(name), ofGroup); ok {
		name, group = Input(own), op.GroupSize
	}
	clear(scratch[:end-start])
	for i := start; i < end; {
		prompt, last := b.Prompts[b.Sequences[i]], min(int(b.Ends[b.Sequences[i]]), end)
		if name != Positions && !slices.ContainsFunc(prompt, func(s Span) bool { return s.Inputs[name] != nil }) {
			i = last
		}
		for ; i < last; i++ {
			scratch[i-start] = prompt.value(name, int(b.Positions[i])/group*group)
		}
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
