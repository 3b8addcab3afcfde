package op

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// NewRecurrence returns the F32 state [slots, ...] of a recurrent op. A backend
// orders the elements of a slot as it likes, and a slot holds any bits until it
// is written.
//
// The last two operands of such an op are the I32 vectors from and to. Each token
// continues the slot from, or starts afresh if that is [Fresh], and leaves its
// state in the slot to. The tokens that write one slot are adjacent, all but the
// first of them continue it too, and no other token reads it: if not, the results
// are arbitrary. So a checkpoint is a slot that is read but no longer written.
func NewRecurrence(shape ...int) *Value {
	v := &Value{Type: tensor.F32, Shape: shape, Opaque: true}
	v.State = v
	return v
}

// Fresh stands for a slot of zeros.
const Fresh = -1

// needRecurrence checks the state, the rows x that follow it, and the slots.
func needRecurrence(in []*Value, rank int) (state, x *Value) {
	state, x = in[0], in[1]
	need(IsOpaque(state) && !IsCache(state), "%v is not a recurrent state", state)
	needRank(rank, state)
	needRank(2, x)
	needRows(x)
	for _, slots := range in[len(in)-2:] {
		needShape(slots, tensor.I32, x.Dim, x.Shape[0])
	}
	return state, x
}

// recur calls step with each token's slot, in the next version of the state.
func recur(in, out []Array, step func(token int, slot []float64)) {
	state, from, to := out[1], in[len(in)-2].Data, in[len(in)-1].Data
	copy(state.Data, in[0].Data)
	size := state.Shape[1:].Elements()
	slot := func(i float64) []float64 { return state.Data[checkIndex(i, state.Shape[0])*size:][:size] }
	for t := range from {
		if from[t] == Fresh {
			clear(slot(to[t]))
		} else {
			copy(slot(to[t]), slot(from[t]))
		}
		step(t, slot(to[t]))
	}
}

// ShortConv is a causal convolution of each channel over its last few tokens. Its
// operands are a state [slots, taps-1, channels] of earlier rows, x [tokens,
// channels], a weight [channels, taps] whose last tap meets the token itself,
// from and to. It gives [tokens, channels] and the state's next version.
type ShortConv struct {
	SiLU bool // is applied to the result
}

// MaxTaps is the most taps of a [ShortConv], so that kernels keep them in registers.
const MaxTaps = 10

func (ShortConv) infer(in []*Value) []*Value {
	state, x := needRecurrence(in, 3)
	taps, channels := state.Shape[1]+1, state.Shape[2]
	need(taps <= MaxTaps, "%d taps are more than %d", taps, MaxTaps)
	needShape(x, tensor.F32, x.Dim, x.Shape[0], channels)
	needShape(in[2], tensor.F32, nil, channels, taps)
	return append(like(x), nextVersion(state)...)
}

func (ShortConv) splits(n *Node) []Split { return []Split{{cutting(n, 2, 1, 0), 1, n.In[1].Shape[1]}} }

func (o ShortConv) eval(in, out []Array) {
	x, weight := in[1], in[2]
	channels := x.Shape[1]
	recur(in, out, func(t int, earlier []float64) {
		rows := append(earlier[:len(earlier):len(earlier)], x.row(t)...)
		for c := range channels {
			y := &out[0].row(t)[c]
			for tap, w := range weight.row(c) {
				*y += w * rows[tap*channels+c]
			}
			if o.SiLU {
				*y *= sigmoid(*y)
			}
		}
		copy(earlier, rows[channels:])
	})
}

// GatedDelta is linear attention by the gated delta rule. Its operands are a state
// [slots, heads, keySize, valueSize]; rows that hold the queries and the keys of
// each key head and then the values of each head; the logarithm of each head's
// decay, which is at most 0, and its rate [tokens, heads]; from and to. Head h uses
// key head h % keyHeads. With q and k divided by √(their squares + Epsilon):
//
//	S ← exp(decay)·S
//	S ← S + k ⊗ rate·(v − k·S)
//	y = q·S / √keySize
//
// It gives y [tokens, heads, valueSize] and the state's next version.
type GatedDelta struct{ Epsilon float32 }

// DeltaSizes are the sizes of a [GatedDelta].
type DeltaSizes struct{ Heads, KeyHeads, KeySize, ValueSize int }

// Sizes takes the shapes of the state and the rows.
func (GatedDelta) Sizes(state, rows tensor.Shape) DeltaSizes {
	heads, keySize, valueSize := state[1], state[2], state[3]
	return DeltaSizes{heads, (rows.RowLength() - heads*valueSize) / (2 * keySize), keySize, valueSize}
}

func (o GatedDelta) infer(in []*Value) []*Value {
	state, x := needRecurrence(in, 4)
	s := o.Sizes(state.Shape, x.Shape)
	need(s.KeyHeads > 0 && s.Heads%s.KeyHeads == 0 && 2*s.KeyHeads*s.KeySize+s.Heads*s.ValueSize == x.Shape[1],
		"rows of %d are not the queries, keys and values of a number of key heads that divides %d", x.Shape[1], s.Heads)
	needShape(in[2], tensor.F32, x.Dim, x.Shape[0], s.Heads)
	needShape(in[3], tensor.F32, x.Dim, x.Shape[0], s.Heads)
	return append(result(tensor.F32, x.Dim, x.Shape[0], s.Heads, s.ValueSize), nextVersion(state)...)
}

// A device takes some key heads with their value heads. The queries, the keys, and each round
// of the value heads through the key heads are a section, if all those heads have one size.
func (o GatedDelta) sectionedSplits(n *Node) []Sectioned {
	s := o.Sizes(n.In[0].Shape, n.In[1].Shape)
	if s.KeySize != s.ValueSize {
		return nil
	}
	rounds := s.Heads / s.KeyHeads
	return []Sectioned{{Split{cutting(n, 1, 1, 1, 1), 1, s.KeyHeads}, []int{rounds, 2 + rounds, rounds, rounds, 1, 1, rounds}}}
}

func (o GatedDelta) eval(in, out []Array) {
	s := o.Sizes(in[0].Shape, in[1].Shape)
	unit := func(x []float64) float64 { return 1 / math.Sqrt(dot(x, x)+float64(o.Epsilon)) }
	recur(in, out, func(t int, slot []float64) {
		row := in[1].row(t)
		for h := range s.Heads {
			q := row[h%s.KeyHeads*s.KeySize:][:s.KeySize]
			k := row[(s.KeyHeads+h%s.KeyHeads)*s.KeySize:][:s.KeySize]
			v := row[2*s.KeyHeads*s.KeySize+h*s.ValueSize:][:s.ValueSize]
			qScale, kScale := unit(q)/math.Sqrt(float64(s.KeySize)), unit(k)
			decay, rate := math.Exp(in[2].row(t)[h]), in[3].row(t)[h]
			state, y := slot[h*s.KeySize*s.ValueSize:], out[0].row(t*s.Heads+h)
			for j := range v {
				surprise := v[j]
				for i := range k {
					state[i*s.ValueSize+j] *= decay
					surprise -= kScale * k[i] * state[i*s.ValueSize+j]
				}
				for i := range k {
					state[i*s.ValueSize+j] += kScale * k[i] * rate * surprise
					y[j] += qScale * q[i] * state[i*s.ValueSize+j]
				}
			}
		}
	})
}
