package backendtest

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A stretch is some tokens that continue one slot and write another, or the same.
type stretch struct{ from, to, tokens int }

// A history lists the stretches of each run.
type history [][]stretch

var (
	// Slot 1 becomes a checkpoint, which two sequences continue at once.
	shortHistory = history{
		{{op.Fresh, 0, 1}}, {{op.Fresh, 1, 33}, {0, 0, 2}}, {}, {{1, 1, 1}}, {{0, 0, 1}, {1, 3, 70}, {1, 2, 1}},
		{{2, 2, 1}, {0, 4, 1}, {3, 3, 1}}, {{op.Fresh, 3, 2}, {1, 0, 3}, {4, 4, 5}}, {{3, 3, 1}, {0, 0, 1}},
	}
	longHistory = history{{{op.Fresh, 1, 300}}, {{1, 1, 128}, {op.Fresh, 0, 65}}, {{1, 1, 1}, {0, 0, 1}}, {{0, 0, 64}, {1, 2, 63}}, {{2, 2, 1}}}

	spoiledHistory = history{{{5, 0, 3}}, {{-2, 0, 1}}, {{op.Fresh, -1, 2}}, {{math.MaxInt32, 0, 70}}, {{op.Fresh, 0, 3}}}
)

// manyHistories prefills 40 sequences of different lengths and then decodes them.
func manyHistories() history {
	runs := make(history, 3)
	for i := range 40 {
		runs[0], runs[1] = append(runs[0], stretch{op.Fresh, i, 1 + i*i%7}), append(runs[1], stretch{39 - i, 39 - i, 1})
	}
	runs[2] = runs[1][:8]
	return runs
}

// slots returns the inputs from and to that play a history, and a state for it.
func (b *builder) slots(runs history, shape ...int) (state, from, to *op.Value) {
	froms, tos, count := make([][]float64, len(runs)), make([][]float64, len(runs)), 0
	for run, stretches := range runs {
		for _, s := range stretches {
			written := slices.Repeat([]float64{float64(s.to)}, s.tokens)
			froms[run] = slices.Concat(froms[run], []float64{float64(s.from)}, written[1:])
			tos[run], count = append(tos[run], written...), max(count, s.to+1)
		}
		b.counts(len(tos[run]))
	}
	tokens := b.dim(slices.MaxFunc(b.runs, slices.Compare)[0])
	return b.state(op.NewRecurrence(append([]int{count}, shape...)...)),
		b.input(tensor.I32, func(run int, a op.Array) { copy(a.Data, froms[run]) }, tokens),
		b.input(tensor.I32, func(run int, a op.Array) { copy(a.Data, tos[run]) }, tokens)
}

func (b *builder) shortConv(runs history, o op.ShortConv, channels, taps int) *op.Node {
	state, from, to := b.slots(runs, taps-1, channels)
	return b.node(o, state, b.floats(to.Dim, channels), b.weight(0, 0.5, channels, taps), from, to)
}

// gatedDelta has heads that range from forgetting nothing to forgetting all at once.
func (b *builder) gatedDelta(runs history, s op.DeltaSizes) *op.Node {
	b.tolerance, b.typical = halfTolerance, 0
	state, from, to := b.slots(runs, s.Heads, s.KeySize, s.ValueSize)
	decay := b.input(tensor.F32, func(_ int, a op.Array) {
		for i := range a.Data {
			a.Data[i] = -b.Float64() * []float64{0.05, 0, 1, 40}[i%s.Heads%4]
		}
	}, to.Dim, s.Heads)
	// Queries and keys lean one way, as those that follow a SiLU do.
	rows := b.input(tensor.F32, each(func() float64 { return 0.5 + b.NormFloat64() }), to.Dim, 2*s.KeyHeads*s.KeySize+s.Heads*s.ValueSize)
	return b.node(op.GatedDelta{Epsilon: 1e-6}, state, rows, decay, b.input(tensor.F32, each(b.Float64), to.Dim, s.Heads), from, to)
}

func (s *suite) recurrences() {
	for _, c := range [][2]int{{1, 2}, {21, 4}, {64, 3}, {600, 4}, {40, op.MaxTaps}} {
		s.add(label("ShortConv", c), func(b *builder) { b.shortConv(shortHistory, op.ShortConv{SiLU: c[1] == 4}, c[0], c[1]) })
	}
	s.add("ShortConv/long", func(b *builder) { b.shortConv(longHistory, op.ShortConv{SiLU: true}, 48, 4) })
	s.add("ShortConv/streams", func(b *builder) { b.shortConv(manyHistories(), op.ShortConv{SiLU: true}, 48, 4) })

	sizes := func(heads, keyHeads, keySize, valueSize int) op.DeltaSizes {
		return op.DeltaSizes{Heads: heads, KeyHeads: keyHeads, KeySize: keySize, ValueSize: valueSize}
	}
	for _, z := range []op.DeltaSizes{sizes(4, 2, 16, 16), sizes(3, 1, 9, 21), sizes(2, 2, 32, 64), sizes(1, 1, 200, 5), sizes(2, 1, 128, 128)} {
		s.add(label("GatedDelta", "short", []int{z.Heads, z.KeyHeads, z.KeySize, z.ValueSize}), func(b *builder) { b.gatedDelta(shortHistory, z) })
	}
	s.addIf(true, "GatedDelta/long", func(b *builder) { b.gatedDelta(longHistory, sizes(4, 2, 128, 128)) })
	s.addIf(true, "GatedDelta/streams", func(b *builder) { b.gatedDelta(manyHistories(), sizes(1, 1, 128, 128)) })
	s.add("GatedDelta/range", func(b *builder) {
		n := b.gatedDelta(history{{{op.Fresh, 0, 70}}, {{0, 0, 1}}}, sizes(1, 1, 128, 128))
		b.fills[n.In[1]] = each(func() float64 { return 1e6 * (0.5 + b.NormFloat64()) })
	})

	s.add("ShortConv/out-of-range", func(b *builder) { b.shortConv(spoiledHistory, op.ShortConv{}, 32, 4) })
	s.add("GatedDelta/out-of-range", func(b *builder) { b.gatedDelta(spoiledHistory, sizes(2, 1, 16, 16)) })
}

func (s *suite) rnns() {
	for _, o := range []op.RNN{{Cell: op.LSTM}, {Cell: op.LSTM, Reverse: true}, {Cell: op.GRU}, {Cell: op.GRU, Reverse: true}} {
		for _, c := range [][2]int{{1, 1}, {15, 7}, {2, 64}, {1, 270}} {
			s.add(label(o, o.Reverse, c), func(b *builder) {
				b.tolerance = productTolerance
				batch, size, width := c[0], c[1], o.Cell.Gates()*c[1]
				in := []*op.Value{b.varying(9, batch, width), b.weight(0, 1/math.Sqrt(float64(size)), size, width), b.weight(0, 1, width), b.floats(nil, batch, size)}
				if o.Cell == op.LSTM {
					in = append(in, b.floats(nil, batch, size))
				}
				b.node(o, in...)
			})
		}
	}
}

// scan has heads that range from forgetting nothing to forgetting all at once.
func (b *builder) scan(runs history, s op.ScanSizes) {
	b.tolerance, b.typical = productTolerance, 0
	state, from, to := b.slots(runs, s.Heads, s.StateSize, s.HeadSize)
	a := b.source(tensor.F32, func(i int) float64 { return -[]float64{0.05, 0, 1, 40}[i%4] }, s.Heads)
	b.node(op.SelectiveScan{}, state, b.floats(to.Dim, s.Heads*s.HeadSize), b.floats(to.Dim, s.Heads*s.HeadSize),
		b.floats(to.Dim, 2*s.Groups*s.StateSize), b.floats(to.Dim, s.Heads), b.use(a), b.weight(1, 0.5, s.Heads), from, to)
}

func (s *suite) scans() {
	add := func(large bool, name string, runs history, heads, groups, stateSize, headSize int) {
		s.addIf(large, label("SelectiveScan", name, []int{heads, groups, stateSize, headSize}), func(b *builder) {
			b.scan(runs, op.ScanSizes{Heads: heads, Groups: groups, StateSize: stateSize, HeadSize: headSize})
		})
	}
	add(false, "short", shortHistory, 4, 2, 128, 64)
	add(false, "short", shortHistory, 3, 1, 12, 21)
	add(false, "short", shortHistory, 2, 2, 256, 80)
	add(true, "long", longHistory, 4, 1, 128, 64)
	add(true, "streams", manyHistories(), 2, 1, 128, 32)
	add(false, "out-of-range", spoiledHistory, 2, 1, 16, 16)
	s.add("ShortConv/biased", func(b *builder) {
		y := b.shortConv(shortHistory, op.ShortConv{}, 72, 4).Out[0]
		b.apply(op.SiLU, b.apply(op.Add, y, b.weight(0, 1, 72)))
	})
}
