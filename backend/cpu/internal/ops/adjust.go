package ops

import (
	"math/bits"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

func (b builder) adjust() {
	logits, table, masks, out := b.floats(b.In[0]), b.ints(b.In[1]), b.ints(b.In[5]), b.floats(b.Out[0])
	tokens, penalties, biases := b.ints(b.In[2]), b.floats(b.In[3]), b.floats(b.In[4])
	vocabulary := b.In[0].Shape[1]
	var sources, edits, maskRows int
	rows := func(counts []int) int {
		sources, edits, maskRows = b.In[0].Rows(counts), b.In[2].Elements(counts), b.In[5].Rows(counts)
		return b.Out[0].Rows(counts)
	}
	b.eachRow(rows, vocabulary, func(_, r int) {
		entry, row := rowOf(table, r, op.AdjustColumns), rowOf(out, r, vocabulary)
		source := rowOf(logits, step.Index(entry[op.AdjustSource], sources), vocabulary)
		copy(row, source)
		first := step.Index(entry[op.AdjustFirstEdit], edits+1)
		for e, end := first, first+step.Index(entry[op.AdjustEdits], edits-first+1); e < end; e++ {
			if t := step.Index(tokens[e], vocabulary); source[t] > 0 {
				row[t] = source[t]/penalties[e] + biases[e]
			} else {
				row[t] = source[t]*penalties[e] + biases[e]
			}
		}
		if entry[op.AdjustMask] >= 0 {
			forbid(row, rowOf(masks, step.Index(entry[op.AdjustMask], maskRows), op.MaskWords(vocabulary)))
		}
	})
}

// forbid sets the logits outside a mask to -Inf.
func forbid(logits []float32, mask []int32) {
	for i, word := range mask {
		block := logits[i*op.MaskBits : min((i+1)*op.MaskBits, len(logits))]
		if word == 0 {
			for t := range block {
				block[t] = -inf
			}
			continue
		}
		for out := ^uint32(word) & (1<<len(block) - 1); out != 0; out &= out - 1 {
			block[bits.TrailingZeros32(out)] = -inf
		}
	}
}
