package ops

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// recurrence adds a state whose slots hold NaN.
func (r *rig) recurrence(shape ...int) *op.Value {
	v := op.NewRecurrence(shape...)
	r.States, r.arrays[v] = append(r.States, v), op.Array{Type: v.Type, Shape: shape, Data: slices.Repeat([]float64{math.NaN()}, v.Shape.Elements())}
	return v
}

// rows adds an input that holds some rows of another.
func (r *rig) rows(v *op.Value, rows interval) *op.Value {
	n := v.Shape[1]
	return r.input(tensor.F32, r.arrays[v].Data[rows.lo*n:rows.hi*n], []int{rows.len(), n})
}

// A layer gives a recurrent op's operands between the state and the slots.
type layer func(tokens interval) []*op.Value

// feed makes the program take a sequence in batches that end at the given tokens.
// Each goes on from the slot of the one before into the other of two.
func (r *rig) feed(o op.Op, state *op.Value, operands layer, ends ...int) {
	var results []*op.Value
	r.Nodes = nil
	for i, end := range ends {
		tokens, before := interval{0, end}, op.Fresh
		if i > 0 {
			tokens.lo, before = ends[i-1], (i-1)/2%2
		}
		to := slices.Repeat([]int{i / 2 % 2}, tokens.len())
		from := append([]int{before}, to[1:]...)
		r.apply(o, slices.Concat([]*op.Value{state}, operands(tokens), []*op.Value{r.ints(from), r.ints(to)})...)
		results, state = append(results, r.Outputs[0]), r.Outputs[1]
	}
	r.Outputs = results
}

const recurrentTokens = 41

// checkRecurrence compares a whole sequence with the reference and with its pieces.
func (r *rig) checkRecurrence(o op.Op, state *op.Value, operands layer) {
	r.feed(o, state, operands, recurrentTokens)
	r.check(2e-6)
	for _, level := range levels() {
		r.feed(o, state, operands, recurrentTokens)
		whole := r.run(level, 2)
		r.feed(o, state, operands, 1, 2, 4, 23, 24, recurrentTokens)
		if !sameBits(r.run(level, 3), whole) {
			r.Errorf("%v: a sequence in pieces gives other bits", level)
		}
		r.checkAllocations(level)
	}
}

func (r *rig) checkAllocations(level isa.Level) {
	steps, _ := r.compile(level, 1)
	if allocations := testing.AllocsPerRun(1, func() {
		for _, s := range steps {
			for item := range s.Begin(r.counts).Items {
				s.Task(0, item)
			}
		}
	}); allocations != 0 {
		r.Errorf("%v: a run makes %v allocations", level, allocations)
	}
}

func TestShortConv(t *testing.T) {
	for _, s := range []struct{ channels, taps int }{{1, 2}, {convChannels + 44, 4}, {67, op.MaxTaps}} {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			r := newRig(t)
			x, weight := r.normal(recurrentTokens, s.channels), r.normal(s.channels, s.taps)
			r.checkRecurrence(op.ShortConv{SiLU: s.taps == 4}, r.recurrence(2, s.taps-1, s.channels), func(tokens interval) []*op.Value {
				use := r.rows(weight, interval{0, s.channels})
				if tokens.len()%2 == 1 { // the others are packed in each run
					use.Source = new(tensor.Tensor)
				}
				return []*op.Value{r.rows(x, tokens), use}
			})
		})
	}
}

// deltaLayer returns a state and random operands for some tokens.
func (r *rig) deltaLayer(s op.DeltaSizes, tokens int) (*op.Value, layer) {
	x := r.normal(tokens, 2*s.KeyHeads*s.KeySize+s.Heads*s.ValueSize)
	decays, rates := r.normal(tokens, s.Heads), r.normal(tokens, s.Heads)
	for i := range tokens * s.Heads {
		r.arrays[decays].Data[i], r.arrays[rates].Data[i] = float64(-r.random.Float32()/4), float64(r.random.Float32())
	}
	return r.recurrence(2, s.Heads, s.KeySize, s.ValueSize), func(tokens interval) []*op.Value {
		return []*op.Value{r.rows(x, tokens), r.rows(decays, tokens), r.rows(rates, tokens)}
	}
}

func TestGatedDelta(t *testing.T) {
	for _, s := range []op.DeltaSizes{
		{Heads: 2, KeyHeads: 1, KeySize: 128, ValueSize: 128}, {Heads: 6, KeyHeads: 2, KeySize: 5, ValueSize: 75}, {Heads: 1, KeyHeads: 1, KeySize: 1, ValueSize: 1},
	} {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			r := newRig(t)
			state, operands := r.deltaLayer(s, recurrentTokens)
			r.checkRecurrence(op.GatedDelta{Epsilon: 1e-6}, state, operands)
		})
	}
}

func BenchmarkGatedDelta(b *testing.B) {
	const tokens = 512
	r := newRig(b)
	state, operands := r.deltaLayer(op.DeltaSizes{Heads: 32, KeyHeads: 16, KeySize: 128, ValueSize: 128}, tokens)
	r.feed(op.GatedDelta{Epsilon: 1e-6}, state, operands, tokens)
	benchmark(b, r, 2)
}
