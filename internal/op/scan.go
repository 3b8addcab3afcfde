package op

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// SelectiveScan is the state-space layer of Mamba-2. Its operands are a state [slots, heads,
// stateSize, headSize]; x and the gates z [tokens, heads·headSize]; rows that hold B of each
// group and then C of each; the steps [tokens, heads]; A, which is at most 0, and D [heads];
// from and to. The heads of a group are adjacent. With Δ = softplus(step):
//
//	S ← exp(Δ·A)·S + B ⊗ Δ·x
//	y = (C·S + D·x)·SiLU(z)
//
// It gives y, in the shape of x, and the state's next version.
type SelectiveScan struct{}

// The operands of [SelectiveScan], before from and to.
const (
	ScanState = iota
	ScanX
	ScanGates
	ScanBC
	ScanSteps
	ScanA
	ScanD
)

// ScanSizes are the sizes of a [SelectiveScan].
type ScanSizes struct{ Heads, Groups, StateSize, HeadSize int }

// Sizes takes the operands.
func (SelectiveScan) Sizes(in []*Value) ScanSizes {
	return scanSizes(in[ScanState].Shape, in[ScanBC].Shape)
}

func scanSizes(state, bc tensor.Shape) ScanSizes {
	return ScanSizes{state[1], bc.RowLength() / (2 * state[2]), state[2], state[3]}
}

func (o SelectiveScan) infer(in []*Value) []*Value {
	state, x := needRecurrence(in, 4)
	width, s := needRows(in[ScanBC]), o.Sizes(in)
	need(s.Groups > 0 && s.Heads%s.Groups == 0, "rows of %d are not B and C of a number of groups that divides %d", width, s.Heads)
	for i, width := range []int{s.Heads * s.HeadSize, s.Heads * s.HeadSize, 2 * s.Groups * s.StateSize, s.Heads} {
		needShape(in[ScanX+i], tensor.F32, x.Dim, x.Shape[0], width)
	}
	needShape(in[ScanA], tensor.F32, nil, s.Heads)
	needShape(in[ScanD], tensor.F32, nil, s.Heads)
	return append(like(x), nextVersion(state)...)
}

// A device takes some heads of the only group, or else some groups, of which B and C are sections.
func (o SelectiveScan) sectionedSplits(n *Node) []Sectioned {
	s := o.Sizes(n.In)
	if s.Groups == 1 {
		return []Sectioned{{Split: Split{cutting(n, 1, 1, 1, Whole, 1, 0, 0), 1, s.Heads}}}
	}
	return []Sectioned{{Split{cutting(n, 1, 1, 1, 1, 1, 0, 0), 1, s.Groups}, []int{1, 1, 1, 2, 1, 1, 1, 1, 1, 1}}}
}

func (SelectiveScan) eval(in, out []Array) {
	s := scanSizes(in[ScanState].Shape, in[ScanBC].Shape)
	recur(in, out, func(t int, slot []float64) {
		for h := range s.Heads {
			group := h / (s.Heads / s.Groups)
			b, c := in[ScanBC].row(t)[group*s.StateSize:], in[ScanBC].row(t)[(s.Groups+group)*s.StateSize:]
			step := definitions[Softplus].apply(in[ScanSteps].row(t)[h], 0, 0)
			decay, state := math.Exp(step*in[ScanA].Data[h]), slot[h*s.StateSize*s.HeadSize:]
			for j := range s.HeadSize {
				x, z := in[ScanX].row(t)[h*s.HeadSize+j], in[ScanGates].row(t)[h*s.HeadSize+j]
				y := in[ScanD].Data[h] * x
				for i := range s.StateSize {
					element := &state[i*s.HeadSize+j]
					*element = decay**element + b[i]*step*x
					y += c[i] * *element
				}
				out[0].row(t)[h*s.HeadSize+j] = y * z * sigmoid(z)
			}
		}
	})
}
