package op

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// RoPE rotates pairs of elements in each head. Its operands are the heads
// [tokens, heads, size], the I32 positions [tokens] and the frequencies [pairs].
// Pair i turns by position × frequency[i] and is multiplied by Scale; elements
// past the first 2 × pairs are copied.
type RoPE struct {
	Halves bool // pair i is (i, i + pairs) rather than (2i, 2i + 1)
	Scale  float32
}

func (RoPE) infer(in []*Value) []*Value {
	x, positions, frequencies := in[0], in[1], in[2]
	needType(tensor.F32, x)
	needRank(3, x)
	needShape(positions, tensor.I32, x.Dim, x.Shape[0])
	needRank(1, frequencies)
	pairs := needRows(frequencies)
	need(2*pairs <= x.Shape[2], "%d pairs do not fit a head of %d", pairs, x.Shape[2])
	return like(x)
}

func (RoPE) splits(n *Node) []Split { return []Split{{cutting(n, 1), 1, n.In[0].Shape[1]}} }

func (o RoPE) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	heads, frequencies, scale := in[0].Shape[1], in[2].Data, float64(o.Scale)
	for r := range out[0].rows() {
		head := out[0].row(r)
		for i, frequency := range frequencies {
			a, b := &head[2*i], &head[2*i+1]
			if o.Halves {
				a, b = &head[i], &head[i+len(frequencies)]
			}
			sin, cos := math.Sincos(in[1].Data[r/heads] * frequency)
			*a, *b = (*a*cos-*b*sin)*scale, (*a*sin+*b*cos)*scale
		}
	}
}
