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
