package graph

import "github.com/heddle/heddle/internal/op"

// The columns of the settings of [Value.Sample]. Zero turns each filter off.
const (
	SampleTemperature = op.SampleTemperature // 0 picks the greatest logit
	SampleTopK        = op.SampleTopK
	SampleTopP        = op.SampleTopP
	SampleMinP        = op.SampleMinP
	SampleDraw        = op.SampleDraw     // a uniform random number in [0, 1)
	SampleFinite      = op.SampleFinite   // unless it is 0, a logit of -Inf is a fault too
	SampleSettings    = op.SampleSettings // the number of columns
)

// Sample draws an I32 index from each row of the logits x [rows, n], on the
// device. settings is F32 [rows, SampleSettings]. The temperature applies first,
// then top-k, top-p and min-p, each of which keeps or drops equal logits together.
// A row that holds NaN or +Inf, or no finite logit, gives -1.
func (x Value) Sample(settings Value) Value { return x.apply(op.Sample{}, settings) }

// The columns of [Adjustments.Table].
const (
	AdjustSource    = op.AdjustSource    // the row of logits
	AdjustFirstEdit = op.AdjustFirstEdit // where the row's edits begin
	AdjustEdits     = op.AdjustEdits     // how many it has
	AdjustMask      = op.AdjustMask      // its row of Masks, or -1
	AdjustColumns   = op.AdjustColumns   // the number of columns
)

// Adjustments are the operands of [Value.Adjust].
type Adjustments struct {
	Table Value // I32 [rows, AdjustColumns]

	// The edits are three lists of one shape, read in row-major order; Tokens is I32. An
	// edit divides its token's logit by the penalty if it is positive, multiplies it
	// otherwise, and then adds the bias. A row's edits must name different tokens.
	Tokens, Penalties, Biases Value

	// Masks is I32 [m, (n+31)/32]. Bit t%32 of word t/32 allows token t, and others get -Inf.
	Masks Value
}

// Adjust prepares logits x [any, n] for [Value.Sample]. For each row of the table it
// gives a row of x, with penalties, a bias and a mask applied.
func (x Value) Adjust(a Adjustments) Value {
	return x.apply(op.Adjust{}, a.Table, a.Tokens, a.Penalties, a.Biases, a.Masks)
}
