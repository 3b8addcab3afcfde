package op

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// Adjust copies rows of logits [n, vocabulary], and applies penalties, a bias and a
// mask to each. The result is [rows, vocabulary]. Its other operands are:
//
//   - a table, I32 [rows, AdjustColumns];
//   - the edits: I32 tokens, F32 penalties and F32 biases of one shape, each read as a flat list;
//   - masks, I32 [m, MaskWords(vocabulary)], in which bit t%32 of word t/32 allows token t.
//
// An edit divides its token's logit by the penalty if it is positive, multiplies it
// otherwise, and then adds the bias. A row's edits name different tokens. A token that
// the row's mask does not allow gets -Inf.
type Adjust struct{}

// The columns of an [Adjust]'s table.
const (
	AdjustSource    = iota // the row of logits
	AdjustFirstEdit        // in the lists
	AdjustEdits            // how many
	AdjustMask             // the row of masks, or a negative number for none
	AdjustColumns
)

// MaskBits is the number of tokens in a word of a mask.
const MaskBits = 32

// MaskWords returns the length of a mask.
func MaskWords(vocabulary int) int { return (vocabulary + MaskBits - 1) / MaskBits }

func (Adjust) infer(in []*Value) []*Value {
	logits, table, tokens, masks := in[0], in[1], in[2], in[5]
	needType(tensor.F32, logits)
	needType(tensor.I32, tokens)
	needRank(2, logits, table, masks)
	needShape(table, tensor.I32, table.Dim, table.Shape[0], AdjustColumns)
	needShape(in[3], tensor.F32, tokens.Dim, tokens.Shape...)
	needShape(in[4], tensor.F32, tokens.Dim, tokens.Shape...)
	needShape(masks, tensor.I32, masks.Dim, masks.Shape[0], MaskWords(logits.Shape[1]))
	return result(tensor.F32, table.Dim, table.Shape[0], logits.Shape[1])
}

func (Adjust) eval(in, out []Array) {
	logits, tokens, penalties, biases, masks := in[0], in[2].Data, in[3].Data, in[4].Data, in[5]
	for r := range out[0].Shape[0] {
		entry, row := in[1].row(r), out[0].row(r)
		source := logits.row(checkIndex(entry[AdjustSource], logits.Shape[0]))
		copy(row, source)
		first := checkIndex(entry[AdjustFirstEdit], len(tokens)+1)
		for e := first; e < first+checkIndex(entry[AdjustEdits], len(tokens)-first+1); e++ {
			t := checkIndex(tokens[e], len(row))
			row[t] = choose(source[t] > 0, source[t]/penalties[e], source[t]*penalties[e]) + biases[e]
		}
		if entry[AdjustMask] < 0 {
			continue
		}
		mask := masks.row(checkIndex(entry[AdjustMask], masks.Shape[0]))
		for t := range row {
			row[t] = choose(int32(mask[t/MaskBits])>>(t%MaskBits)&1 != 0, row[t], math.Inf(-1))
		}
	}
}
