package graph

import (
	"cmp"

	"github.com/heddle/heddle/internal/op"
)

// NewRecurrence describes the state of [Value.ShortConv], [Value.GatedDelta] or [Value.SelectiveScan]:
// a number of slots, each of the given shape, which only the device can read. Which
// sequence has which slot is up to the caller.
func NewRecurrence(slots int, shape ...int) *State {
	v := op.NewRecurrence(append([]int{slots}, shape...)...)
	return &State{v, v.Validate()}
}

// Slots places tokens in a recurrent state. Its values are I32 [tokens].
//
// A token continues the slot From, or starts afresh if that is -1, and leaves its
// state in the slot To. The tokens that write one slot must be adjacent, all but
// the first of them must continue it, and no other token of the run may read it.
// To keep a checkpoint, go on from its slot into another.
type Slots struct{ From, To Value }

// ShortConvOptions holds the variants of a short convolution. Nil options are the zero value.
type ShortConvOptions struct {
	SiLU bool // is applied to the result
}

// ShortConv convolves each channel of x [tokens, channels] over the last few tokens
// of its sequence. The weight is [channels, taps], with 2 to 10 taps of which the last
// meets the token itself. It updates the state, whose slots are [taps-1, channels].
func (x Value) ShortConv(weight, state Value, slots Slots, options *ShortConvOptions) Value {
	o := cmp.Or(options, &ShortConvOptions{})
	return x.g.apply(op.ShortConv{SiLU: o.SiLU}, []Value{state, x, weight, slots.From, slots.To})[0]
}

// GatedDelta is linear attention by the gated delta rule, and gives [tokens, heads,
// valueSize]. It updates the state, whose slots are [heads, keySize, valueSize].
//
// A row of x holds the queries and the keys of each key head, and then the values
// of each head. Head h uses key head h % keyHeads. decay, a logarithm that is at most
// 0, and rate are [tokens, heads]. With q and k divided by √(their squares + epsilon):
//
//	S ← exp(decay)·S
//	S ← S + k ⊗ rate·(v − k·S)
//	y = q·S / √keySize
func (x Value) GatedDelta(decay, rate, state Value, slots Slots, epsilon float32) Value {
	return x.g.apply(op.GatedDelta{Epsilon: epsilon}, []Value{state, x, decay, rate, slots.From, slots.To})[0]
}

// ScanInputs are the operands of [Value.SelectiveScan] besides x.
type ScanInputs struct {
	Gates Value // z, of the shape of x
	BC    Value // [tokens, 2·groups·stateSize]: B of each group of adjacent heads, and then C of each
	Steps Value // [tokens, heads]
	A, D  Value // [heads]; A is at most 0
}

// SelectiveScan is the state-space layer of Mamba-2, over x [tokens, heads·headSize]. It updates
// the state, whose slots are [heads, stateSize, headSize]. With Δ = softplus(step):
//
//	S ← exp(Δ·A)·S + B ⊗ Δ·x
//	y = (C·S + D·x)·SiLU(z)
func (x Value) SelectiveScan(in ScanInputs, state Value, slots Slots) Value {
	return x.g.apply(op.SelectiveScan{}, []Value{state, x, in.Gates, in.BC, in.Steps, in.A, in.D, slots.From, slots.To})[0]
}
