package ops

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/pool"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A context is two sequences of one length in a cache, on shuffled pages.
type context struct {
	*rig
	length, heads, size   int
	cache, table, queries *op.Value
	values, sinks         *op.Value // sinks are optional
	softcap               float32
}

func newContext(t testing.TB, cacheType tensor.Type, length, heads, kvHeads, size int) *context {
	c := &context{rig: newRig(t), length: length, heads: heads, size: size}
	pages := length/op.PageSize + 1
	c.table, c.queries, c.values = c.ints(c.random.Perm(2*pages), 2, pages), c.normal(2*length, heads, size), c.halves(2*length, kvHeads, size)
	sequences, positions := c.places(count(0, 2*length))
	c.cache = c.apply(op.CacheWrite{}, c.rig.cache(cacheType, 2*pages, kvHeads, size), c.halves(2*length, kvHeads, size), c.values, sequences, positions, c.table)
	return c
}

// halves adds an input of random numbers that an F16 cache holds exactly.
func (r *rig) halves(shape ...int) *op.Value {
	v := r.normal(shape...)
	for i, x := range r.arrays[v].Data {
		r.arrays[v].Data[i] = math.Round(x*256) / 256
	}
	return v
}

func count(lo, hi int) (numbers []int) {
	for i := lo; i < hi; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

func (c *context) places(tokens []int) (sequences, positions *op.Value) {
	var s, p []int
	for _, token := range tokens {
		s, p = append(s, token/c.length), append(p, token%c.length)
	}
	return c.ints(s), c.ints(p)
}

// attend makes the program's result the attention of the given tokens.
func (c *context) attend(window int, tokens ...int) {
	var queries []float64
	for _, token := range tokens {
		queries = append(queries, rowOf(c.arrays[c.queries].Data, token, c.heads*c.size)...)
	}
	sequences, positions := c.places(tokens)
	c.Nodes = c.Nodes[:1]
	operands := []*op.Value{c.input(tensor.F32, queries, []int{len(tokens), c.heads, c.size}), c.cache, sequences, positions, c.visible(window, tokens)}
	if c.sinks != nil {
		operands = append(operands, c.sinks)
	}
	c.apply(op.PagedAttention{Scale: float32(1 / math.Sqrt(float64(c.size))), Window: window, Softcap: c.softcap, Sinks: c.sinks != nil}, operands...)
}

// visible returns the table without the pages that none of the tokens sees.
func (c *context) visible(window int, tokens []int) *op.Value {
	pages := c.table.Shape[1]
	table := slices.Repeat([]int{-1}, 2*pages)
	for _, token := range tokens {
		last := token % c.length
		for position := max(last+1-cmp.Or(window, c.length), 0); position <= last; position++ {
			entry := token/c.length*pages + position/op.PageSize
			table[entry] = int(c.arrays[c.table].Data[entry])
		}
	}
	return c.ints(table, 2, pages)
}

func eachCache(t *testing.T, test func(*testing.T, tensor.Type, op.Precision, float64)) {
	for _, cacheType := range op.CacheTypes {
		t.Run(cacheType.String(), func(t *testing.T) {
			eachPrecision(t, 2e-6, func(t *testing.T, precision op.Precision, tolerance float64) {
				test(t, cacheType, precision, tolerance)
			})
		})
	}
}

func TestPagedAttention(t *testing.T) { eachCache(t, testPagedAttention) }

func testPagedAttention(t *testing.T, cacheType tensor.Type, precision op.Precision, tolerance float64) {
	for _, s := range []struct {
		heads, kvHeads, size, window int
		capped                       bool // and has sinks
	}{
		{8, 2, 64, 0, false}, {3, 1, 80, 0, true}, {2, 2, 7, 0, false}, {30, 1, 16, 0, false}, {4, 2, 32, 1, true},
		{2, 2, 33, 10, false}, {4, 1, 16, 300, true}, {2, 1, 512, 40, false},
	} {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			const length = 530
			c := newContext(t, cacheType, length, s.heads, s.kvHeads, s.size)
			if c.Precision = precision; s.capped {
				c.softcap, c.sinks = 1.5, c.normal(s.heads)
			}
			batch := append(count(240, 275), count(length-20, length+9)...)
			batch = append(batch, 2*length-1, 77, 76)
			c.attend(s.window, batch...)
			c.check(tolerance)

			for _, level := range levels() {
				if precision == op.PrecisionHalf && level != isa.AMX { // only prompts round
					continue
				}
				c.attend(s.window, batch...)
				together := c.run(level, 2)
				for _, i := range []int{0, 16, 50, len(batch) - 3} {
					c.attend(s.window, batch[i])
					if !sameBits(c.run(level, 3), rowOf(together, i, s.heads*s.size)) {
						t.Errorf("%v: token %d alone differs from itself in a batch", level, batch[i])
					}
				}
			}
		})
	}
}

func TestUnseenValuesHaveNoEffect(t *testing.T) {
	eachCache(t, func(t *testing.T, cacheType tensor.Type, precision op.Precision, tolerance float64) {
		c := newContext(t, cacheType, 90, 2, 1, 16)
		c.Precision, c.arrays[c.values].Data[30*16] = precision, math.NaN()
		c.attend(8, count(0, 90)...)
		c.check(tolerance)
	})
}

func TestAttention(t *testing.T) { eachPrecision(t, 2e-6, testAttention) }

func testAttention(t *testing.T, precision op.Precision, tolerance float64) {
	for name, build := range map[string]func(r *rig){
		"across": func(r *rig) {
			q, k, v := r.normal(37, 6, 24), r.normal(300, 2, 24), r.normal(300, 2, 24)
			r.vary(3, k, v)
			r.apply(op.Attention{Scale: 0.2}, q, k, v)
		},
		"causal batch": func(r *rig) {
			q, k, v := r.normal(2, 270, 2, 9), r.normal(2, 270, 1, 9), r.normal(2, 270, 1, 9)
			r.vary(1, q, k, v)
			r.apply(op.Attention{Scale: -0.3, Causal: true}, q, k, v)
		},
		"ragged": func(r *rig) {
			r.apply(op.Attention{Scale: 0.2, Ragged: true},
				r.normal(330, 2, 32), r.normal(330, 2, 32), r.normal(330, 2, 32), r.ints([]int{0, 1, 15, 15, 300, 330}))
		},
		"masked": func(r *rig) {
			mask := r.normal(2, 1, 5, 300)
			for i := range 300 + 290 { // all of one query's keys, and a block of another's
				r.arrays[mask].Data[i] = math.Inf(-1)
			}
			r.apply(op.Attention{Scale: 0.2, Masked: true}, r.normal(2, 5, 4, 8), r.normal(2, 300, 2, 8), r.normal(2, 300, 2, 8), mask)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Precision = precision
			build(r)
			r.check(tolerance)
		})
	}
}

func TestRaggedSequenceIgnoresItsNeighbours(t *testing.T) {
	const before, length, width = 45, 280, 2 * 16
	both, alone := newRig(t), newRig(t)
	var all, own []*op.Value
	for range 3 {
		v := both.normal(before+length, 2, 16)
		all, own = append(all, v), append(own, alone.input(tensor.F32, both.arrays[v].Data[before*width:], []int{length, 2, 16}))
	}
	o := op.Attention{Scale: 0.25, Ragged: true}
	both.apply(o, append(all, both.ints([]int{before, before + length}))...)
	alone.apply(o, append(own, alone.ints([]int{length}))...)
	eachPrecision(t, 0, func(t *testing.T, precision op.Precision, _ float64) {
		both.Precision, alone.Precision = precision, precision
		for _, level := range levels() {
			if !sameBits(both.run(level, 2)[before*width:], alone.run(level, 2)) {
				t.Errorf("%v: the results differ", level)
			}
		}
	})
}

// benchmark times a rig's last steps on two workers, after running the others once.
func benchmark(b *testing.B, r *rig, last int) {
	levels, workers := isa.Available(), pool.New(2)
	defer workers.Close()
	steps, _ := r.compile(levels[len(levels)-1], workers.Workers())
	var operations, bytes int64
	run := func(first int) {
		operations, bytes = 0, 0
		for _, s := range steps[first:] {
			work := s.Begin(r.counts)
			operations, bytes = operations+work.Operations, bytes+work.Bytes
			if err := workers.Do(work.Items, s.Task); err != nil {
				b.Fatal(err)
			}
		}
	}
	run(0)
	for b.Loop() {
		run(len(steps) - last)
	}
	b.SetBytes(bytes)
	b.ReportMetric(float64(operations)*float64(b.N)/float64(b.Elapsed()), "Gop/s")
}

func BenchmarkAttention(b *testing.B) {
	for _, precision := range []op.Precision{op.PrecisionFull, op.PrecisionHalf} {
		name := map[op.Precision]string{op.PrecisionFull: "F32", op.PrecisionHalf: "BF16"}[precision]
		for _, size := range []int{64, 128} {
			for _, tokens := range []int{1, 512} {
				b.Run(fmt.Sprintf("%s/paged/size=%d/tokens=%d", name, size, tokens), func(b *testing.B) {
					c := newContext(b, tensor.F16, 4096, 8, 2, size)
					c.Precision = precision
					c.attend(0, count(4096-tokens, 4096)...)
					benchmark(b, c.rig, 1)
				})
			}
		}
		for _, shape := range [][]int{{8, 128, 12, 32}, {1, 197, 12, 64}} {
			b.Run(fmt.Sprint(name, "/encoder/", shape), func(b *testing.B) {
				r := newRig(b)
				r.Precision = precision
				r.apply(op.Attention{Scale: 0.2}, r.normal(shape...), r.normal(shape...), r.normal(shape...))
				benchmark(b, r, 2)
			})
		}
	}
}
