package backendtest

import (
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

func (s *suite) adjusting() {
	for _, vocabulary := range []int{1, 33, 1000, 9001} {
		s.add(label("Adjust", vocabulary), func(b *builder) { b.adjust(vocabulary, func([]float64) {}) })
	}
	for column, name := range []string{op.AdjustSource: "source", op.AdjustFirstEdit: "first edit", op.AdjustEdits: "edits", op.AdjustMask: "mask"} {
		s.add(label("Adjust", "out of range", name), func(b *builder) { b.adjust(70, func(entry []float64) { entry[column] = 71 }) })
	}
}

// adjust gives each row a random stretch of one list of edits, in which no token recurs.
func (b *builder) adjust(vocabulary int, spoil func(entry []float64)) {
	const sources = 3
	rows, edits, masks := b.dim(5), b.dim(vocabulary), b.dim(2)
	b.runs = [][]int{{5, vocabulary, 2}, {0, 0, 0}, {1, 0, 0}, {3, (vocabulary + 1) / 2, 1}}
	table := b.input(tensor.I32, func(run int, a op.Array) {
		edits, masks := b.runs[run][1], b.runs[run][2]
		for r := range a.Shape[0] {
			entry, first := a.Data[r*op.AdjustColumns:], b.IntN(edits/2+1)
			entry[op.AdjustSource], entry[op.AdjustMask] = float64(b.IntN(sources)), float64(r%(masks+1)-1)
			entry[op.AdjustFirstEdit], entry[op.AdjustEdits] = float64(first), float64((edits-first)/(1+r%3))
			spoil(entry)
		}
	}, rows, op.AdjustColumns)
	tokens := b.input(tensor.I32, func(_ int, a op.Array) {
		for i, token := range b.Perm(vocabulary)[:len(a.Data)] {
			a.Data[i] = float64(token)
		}
	}, edits)
	penalties := b.input(tensor.F32, each(b.among(1, 1.3, 0.5)), edits)
	biases := b.input(tensor.F32, each(b.among(0, -1.5, 4, math.Inf(-1))), edits)
	words := b.input(tensor.I32, each(func() float64 {
		return []float64{0, -1, float64(int32(b.Uint32()))}[min(b.IntN(6), 2)]
	}), masks, op.MaskWords(vocabulary))
	b.node(op.Adjust{}, b.floats(nil, sources, vocabulary), table, tokens, penalties, biases, words)
}
