// Package step describes what a model is given in one step: a batch of tokens or
// embeddings from several sequences, as named inputs.
//
// A model asks for the inputs that it reads, by name, and the network binds those
// alone. So a new per-token input needs no change here: the code that makes a prompt
// puts its values in [Span.Inputs], and the model asks for the same name.
package step

// An Input names a value that a model may read. Unless its comment says otherwise,
// it is I32 [tokens].
type Input string

// The inputs that the engine fills.
const (
	Tokens    Input = "tokens"
	Positions Input = "positions"
	Sequences Input = "sequences" // counted from 0 in each batch
	Long      Input = "long"      // 1 where the sequence takes LongRoPE's long factors

	Ends        Input = "ends"         // [sequences]: where each ends among the tokens
	Pages       Input = "pages"        // [sequences, pages]: page tables, stale past a sequence's end
	WindowPages Input = "window pages" // the same for layers with a sliding window

	From Input = "from" // the slot of recurrent state that a token continues, or -1
	To   Input = "to"   // and the slot that it writes

	TableRows Input = "table rows" // F32 [tokens, width]: what the host has read of the model's table

	Kept   Input = "kept"   // [kept]: the tokens whose final hidden state is needed
	Scored Input = "scored" // [scored]: the entries of Kept that get logits
)

// The inputs that come from a prompt's spans.
const (
	Embeddings Input = "embeddings" // F32 [rows, width]: a row of zeros, and one for each token that has its own
	Embedded   Input = "embedded"   // the row of Embeddings that replaces the token, or 0
	Segments   Input = "segments"   // 1 in the second text of a pair
	Unpooled   Input = "unpooled"   // 1 where a token is left out of its text's mean

	Ahead Input = "ahead" // how many of the positions after its own a token sees

	// With multi-axis RoPE, a token's time is its position less Lag, and its height and
	// width are its time plus Row and Column. A reply keeps the Lag of its prompt's end.
	Lag    Input = "lag"
	Row    Input = "row"
	Column Input = "column"
)

const ofGroup = " of the group"

// OfGroup names the value that an input has at the first position of each token's group, in
// sparse attention. It is for Positions, and for the inputs that come from spans.
func (i Input) OfGroup() Input { return i + ofGroup }
