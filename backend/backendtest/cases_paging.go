package backendtest

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A chunk is some more tokens of a sequence.
type chunk struct{ sequence, tokens int }

// A schedule lists the chunks of each run.
type schedule [][]chunk

var (
	shortSchedule = schedule{
		{{0, 1}}, {{1, 33}, {0, 2}}, {}, {{1, 1}}, {{0, 1}, {2, 70}, {1, 1}}, {{2, 1}, {0, 1}, {1, 1}},
		{{0, 3}, {1, 2}, {0, 4}, {1, 27}},
	}
	longSchedule = schedule{{{0, 300}}, {{0, 257}, {1, 1}}, {{0, 1}}, {{1, 1}, {0, 1}}, {{0, 9}}}

	// Tokens with their drafts: alone, beside each other, and beside a prompt.
	draftSchedule = schedule{
		{{0, 410}}, {{0, 8}}, {{0, 2}}, {{1, 5}, {0, 5}}, {{0, 16}}, {{0, 3}, {1, 1}}, {{1, 40}, {0, 7}}, {{0, 31}},
	}
)

// manyStreams prefills 40 sequences of different lengths and then decodes them.
func manyStreams() schedule {
	runs := make(schedule, 3)
	for i := range 40 {
		runs[0], runs[1] = append(runs[0], chunk{i, 1 + i*i%37}), append(runs[1], chunk{39 - i, 1})
	}
	runs[2] = runs[1][:8]
	return runs
}

// A paging is the inputs that play a schedule.
type paging struct {
	tokens *op.Dim
	pages  int
	inputs []*op.Value // sequences, positions and the table
	ahead  *op.Value   // optional
}

// paging scatters the sequences over the pages. The table has -1 wherever a
// sequence has not yet reached.
func (b *builder) paging(runs schedule) paging { return b.slidingPaging(runs, 0) }

// slidingPaging is like paging, with -1 also for the pages that a window has left.
func (b *builder) slidingPaging(runs schedule, window int) paging {
	var lengths []int
	var sequences, positions [][]float64
	var reached [][]int
	for _, chunks := range runs {
		var s, p []float64
		for _, c := range chunks {
			lengths = append(lengths, make([]int, max(c.sequence+1-len(lengths), 0))...)
			for range c.tokens {
				s, p = append(s, float64(c.sequence)), append(p, float64(lengths[c.sequence]))
				lengths[c.sequence]++
			}
		}
		sequences, positions, reached = append(sequences, s), append(positions, p), append(reached, slices.Clone(lengths))
		b.runs = append(b.runs, []int{len(s), len(lengths)})
	}

	width := slices.Max(lengths)/op.PageSize + 1
	order := b.Perm(width * len(lengths))
	tokens := b.dim(slices.MaxFunc(b.runs, slices.Compare)[0])
	return paging{tokens: tokens, pages: len(order), inputs: []*op.Value{
		b.input(tensor.I32, func(run int, a op.Array) { copy(a.Data, sequences[run]) }, tokens),
		b.input(tensor.I32, func(run int, a op.Array) { copy(a.Data, positions[run]) }, tokens),
		b.input(tensor.I32, func(run int, a op.Array) {
			for i := range a.Data {
				sequence, start := i/width, i%width*op.PageSize
				left := window > 0 && run > 0 && sequence < len(reached[run-1]) && start+op.PageSize <= reached[run-1][sequence]+1-window
				if a.Data[i] = -1; start < reached[run][sequence] && !left {
					a.Data[i] = float64(order[i])
				}
			}
		}, b.dim(len(lengths)), width),
	}}
}

// attend writes keys and values to a new cache, and attends over it.
func (b *builder) attend(p paging, o op.PagedAttention, q, k, v *op.Value) *op.Value {
	cache := b.state(op.NewCache(b.cacheType, p.pages, k.Shape[1], k.Shape[2]))
	cache = b.do(op.CacheWrite{}, append([]*op.Value{cache, k, v}, p.inputs...)...)
	operands := append([]*op.Value{q, cache}, p.inputs...)
	if o.Sinks {
		operands = append(operands, b.weight(1, 2, q.Shape[1]))
	}
	if p.ahead != nil {
		return b.do(op.LookaheadAttention{PagedAttention: o}, append(operands, p.ahead)...)
	}
	return b.do(o, operands...)
}

func (b *builder) attendRandomly(runs schedule, h headShape, window int) paging {
	return b.attendAs(op.PagedAttention{Scale: h.scale(), Window: window}, runs, h)
}

func (b *builder) attendAs(o op.PagedAttention, runs schedule, h headShape) paging {
	b.tolerance, b.typical = halfTolerance, 0
	p := b.slidingPaging(runs, o.Window)
	k, v := b.floats(p.tokens, h.kvHeads, h.size), b.floats(p.tokens, h.kvHeads, h.size)
	b.attend(p, o, b.floats(p.tokens, h.heads, h.size), k, v)
	return p
}

func (s *suite) paging() {
	s.pagingOf(tensor.F16, "PagedAttention")
	s.pagingOf(tensor.Q8_0, "PagedAttention/Q8_0")
	s.lookahead()
}

func (s *suite) lookahead() {
	// The middle of each chunk is like an image, whose tokens all see its last.
	runs := schedule{{{0, 7}}, {{1, 90}, {0, 1}}, {{0, 20}, {1, 5}}, {{1, 150}}, {{1, 12}}}
	add := func(name string, t tensor.Type, h headShape, window int, spoiler float64) {
		s.add(label("LookaheadAttention", name), func(b *builder) {
			b.cacheType, b.tolerance, b.typical = t, halfTolerance, 0
			p := b.slidingPaging(runs, window)
			p.ahead = b.input(tensor.I32, func(run int, a op.Array) {
				ahead := a.Data
				for _, c := range runs[run] {
					for i, last := c.tokens/8, c.tokens*7/8; i < last; i++ {
						ahead[i] = float64(last - i)
					}
					ahead = ahead[c.tokens:]
				}
				if run == len(runs)-1 {
					a.Data[0] = spoiler
				}
			}, p.tokens)
			k, v := b.floats(p.tokens, h.kvHeads, h.size), b.floats(p.tokens, h.kvHeads, h.size)
			b.attend(p, op.PagedAttention{Scale: h.scale(), Window: window, Sinks: window > 0}, b.floats(p.tokens, h.heads, h.size), k, v)
		})
	}
	for _, c := range []struct {
		t      tensor.Type
		h      headShape
		window int
	}{
		{tensor.F16, headShape{4, 2, 64}, 0}, {tensor.F16, headShape{2, 1, 256}, 40},
		{tensor.F16, headShape{1, 1, 21}, 9}, {tensor.Q8_0, headShape{4, 1, 128}, 9},
	} {
		add(label(c.t, c.h, c.window), c.t, c.h, c.window, 0)
	}
	for _, spoiler := range []int{-1, 1<<31 - 1} {
		add(label("out-of-range", spoiler), tensor.F16, headShape{1, 1, 64}, 0, float64(spoiler))
	}
}

// pagingOf adds the cases for one type of cache. Their inputs go straight into it, so
// a device rounds them as the reference does, and both types have the same tolerance.
func (s *suite) pagingOf(t tensor.Type, prefix string) {
	add := func(large bool, name string, build func(*builder)) {
		s.addIf(large, label(prefix, name), func(b *builder) {
			b.cacheType = t
			build(b)
		})
	}
	for _, h := range []headShape{{8, 4, 8}, {3, 3, 21}, {9, 3, 64}, {7, 1, 64}, {2, 2, 80}, {8, 2, 128}, {2, 1, 256}, {20, 1, 32}, {2, 2, 96}, {4, 1, 512}} {
		add(false, label("short", h), func(b *builder) { b.attendRandomly(shortSchedule, h, 0) })
	}
	for _, h := range []headShape{{8, 2, 64}, {4, 1, 128}, {1, 1, 256}} {
		add(true, label("long", h), func(b *builder) { b.attendRandomly(longSchedule, h, 0) })
	}
	for _, h := range []headShape{{4, 1, 128}, {3, 1, 64}, {2, 2, 64}, {6, 1, 256}} {
		add(true, label("drafts", h), func(b *builder) { b.attendRandomly(draftSchedule, h, 0) })
	}
	add(true, "drafts/window", func(b *builder) {
		b.attendAs(op.PagedAttention{Scale: 0.125, Window: 390, Softcap: 2, Sinks: true}, draftSchedule, headShape{8, 1, 64})
	})
	add(true, "streams", func(b *builder) { b.attendRandomly(manyStreams(), headShape{8, 2, 64}, 0) })
	for _, window := range []int{1, 5, 32, 45} {
		add(false, label("window", window), func(b *builder) { b.attendRandomly(shortSchedule, headShape{4, 2, 64}, window) })
	}
	add(true, "window/200", func(b *builder) { b.attendRandomly(longSchedule, headShape{2, 1, 64}, 200) })

	for _, h := range []headShape{{8, 1, 64}, {3, 3, 21}, {2, 1, 256}} {
		add(false, label("softcap", h), func(b *builder) {
			b.attendAs(op.PagedAttention{Scale: h.scale(), Softcap: 1.5}, shortSchedule, h)
		})
		add(false, label("sinks", h), func(b *builder) {
			b.attendAs(op.PagedAttention{Scale: h.scale(), Window: 40, Sinks: true}, shortSchedule, h)
		})
	}
	add(true, "sinks/long", func(b *builder) {
		b.attendAs(op.PagedAttention{Scale: 0.125, Softcap: 2, Sinks: true}, longSchedule, headShape{8, 2, 64})
	})

	constant := func(b *builder, p paging, x float64) *op.Value {
		return b.input(tensor.F32, each(b.among(x)), p.tokens, 1, 16)
	}
	add(true, "equal-scores", func(b *builder) {
		b.tolerance = halfTolerance
		p := b.paging(schedule{{{0, 4095}}, {{0, 1}}})
		b.attend(p, op.PagedAttention{Scale: 1}, constant(b, p, 1), constant(b, p, 1), constant(b, p, 100))
	})
	add(false, "range", func(b *builder) {
		// Queries pass the range of F16, and values saturate in the cache.
		b.tolerance, b.typical = halfTolerance, op.MaxHalf
		p := b.paging(shortSchedule)
		q := b.input(tensor.F32, each(func() float64 { return 1e6 * b.NormFloat64() }), p.tokens, 2, 64)
		v := b.input(tensor.F32, each(b.among(1e9, -1e9, 70000, 5)), p.tokens, 1, 64)
		b.attend(p, op.PagedAttention{Scale: 1e-7}, q, b.floats(p.tokens, 1, 64), v)
	})

	add(false, "outliers", func(b *builder) {
		// One channel of each key and value is far above the others, as in real models.
		b.tolerance, b.typical = halfTolerance, 1
		p := b.paging(shortSchedule)
		entries := func() *op.Value {
			return b.input(tensor.F32, func(_ int, a op.Array) {
				for i := range a.Data {
					if a.Data[i] = b.NormFloat64(); i%64 == 40 {
						a.Data[i] += 30
					}
				}
			}, p.tokens, 1, 64)
		}
		b.attend(p, op.PagedAttention{Scale: 0.02}, b.floats(p.tokens, 2, 64), entries(), entries())
	})

	for i, name := range []string{"sequence", "position", "page"} {
		add(false, label("out-of-range", name), func(b *builder) {
			b.spoil(b.attendRandomly(schedule{{{0, 3}}}, headShape{2, 1, 64}, 0), i)
		})
	}
}

// spoil repeats the only run with one of the inputs out of range. The last run writes their slots afresh.
func (b *builder) spoil(p paging, input int) {
	spoilers := []float64{-1, 1 << 20, 1<<31 - 1}
	b.runs = slices.Repeat(b.runs, len(spoilers)+1)
	for _, v := range p.inputs {
		right := b.fills[v]
		b.fills[v] = func(run int, a op.Array) {
			if right(0, a); v == p.inputs[input] && run < len(spoilers) {
				a.Data[0] = spoilers[run]
			}
		}
	}
}
