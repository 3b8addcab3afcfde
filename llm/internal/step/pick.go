package step

import "github.com/heddle/heddle/internal/sampling"

// A Pick asks more of a scored row than [Batch.Sampling] can: a token that is drawn after
// penalties, a bias or a mask, or log-probabilities.
type Pick struct {
	Row      int // among the batch's Scored
	Settings sampling.Settings

	Editor Editor // may be nil
	Ahead  int    // for the Editor

	// Mask has bit t%64 of word t/64 for each token that is allowed. Nil allows all.
	Mask []uint64

	// LogProbs, unless it is empty, is filled with the token that was drawn, and then the
	// likeliest ones in descending order. They come from the logits as the model gave them.
	LogProbs []LogProb
	// Given says that LogProbs[0] already names the token, in place of the one drawn.
	Given bool
}

// What a row has in place of a token.
const (
	NotFinite  = -1 // the model's logits are damaged
	Impossible = -2 // a Pick left no token
)

// An Editor knows a sequence's penalties and bias.
type Editor interface {
	// AppendEdits adds those for the token that is so far ahead. No two name the same token.
	AppendEdits(e *Edits, ahead int)
}

// Edits are changes to logits, as the Adjust op takes them. The lists are equally long.
type Edits struct {
	Tokens            []int32
	Penalties, Biases []float32
}

// Add appends an edit.
func (e *Edits) Add(token int32, penalty, bias float32) {
	e.Tokens, e.Penalties, e.Biases = append(e.Tokens, token), append(e.Penalties, penalty), append(e.Biases, bias)
}

// Resize sets the number of edits, within the lists' capacity.
func (e *Edits) Resize(n int) {
	e.Tokens, e.Penalties, e.Biases = e.Tokens[:n], e.Penalties[:n], e.Biases[:n]
}

// A LogProb is a token with the logarithm of its probability.
type LogProb struct {
	Token int32
	Value float32
}

// LogProbBytes is the size of a LogProb.
const LogProbBytes = 8
