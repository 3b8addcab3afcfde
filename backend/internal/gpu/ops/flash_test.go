package ops_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
)

type headShape struct{ heads, kvHeads, size int }

// A span is the tokens of a sequence from one position up to another.
type span struct{ sequence, from, to int }

// A layout scatters sequences over the pages of a cache.
type layout struct {
	table []int32
	width int
}

func (t *trial) layout(sequences, length int) layout {
	l := layout{width: length/graph.PageSize + 1}
	for _, page := range t.random.Perm(sequences * l.width) {
		l.table = append(l.table, int32(page))
	}
	return l
}

// batch returns the inputs that place the spans, and their number of tokens.
func (t *trial) batch(l layout, spans ...span) (graph.Batch, int) {
	var sequences, positions []int32
	for _, s := range spans {
		for p := s.from; p < s.to; p++ {
			sequences, positions = append(sequences, int32(s.sequence)), append(positions, int32(p))
		}
	}
	n := len(positions)
	return graph.Batch{Sequences: input(t, sequences, n), Positions: input(t, positions, n), Pages: input(t, l.table, len(l.table)/l.width, l.width)}, n
}

// TestPagedAttention attends with a few tokens over long contexts. Every slot
// that they do not see holds NaN, and every page that they do not see is freed. Every other
// case has a soft cap and sinks.
func TestPagedAttention(t *testing.T) {
	cases := []struct {
		name string
		headShape
		window int
		spans  []span // one for each sequence
	}{
		{"more pieces than one merge takes", headShape{4, 1, 128}, 0, []span{{0, 2900, 2901}}},
		{"uneven streams", headShape{4, 2, 64}, 0, []span{{0, 1500, 1501}, {1, 0, 1}, {2, 384, 385}, {3, 700, 702}}},
		{"wide pieces", headShape{2, 1, 256}, 0, []span{{0, 600, 601}}},
		{"narrow pieces", headShape{2, 1, 200}, 0, []span{{0, 600, 601}}},
		{"two squads", headShape{9, 1, 96}, 0, []span{{0, 500, 501}, {1, 130, 171}}},
		{"pieces of a window", headShape{2, 1, 64}, 601, []span{{0, 1000, 1001}, {1, 1100, 1101}}},
		{"tiles in a window", headShape{4, 1, 128}, 333, []span{{0, 701, 768}, {1, 900, 901}}},
		{"a tile with a tail", headShape{8, 1, 256}, 0, []span{{0, 411, 445}}},
		{"the widest heads", headShape{8, 1, 512}, 0, []span{{0, 1060, 1061}, {1, 60, 95}}},
		{"drafts in teams", headShape{4, 1, 128}, 0, []span{{0, 1020, 1028}}},
		{"drafts on one wave", headShape{2, 2, 64}, 0, []span{{0, 700, 707}, {1, 500, 501}}},
		{"drafts with an idle member", headShape{3, 1, 64}, 555, []span{{0, 1400, 1407}}},
		{"drafts in a narrow window", headShape{8, 1, 128}, 3, []span{{0, 60, 68}, {1, 90, 130}}},
		{"drafts past the most that a block takes", headShape{8, 1, 256}, 0, []span{{0, 510, 517}}},
		{"drafts of the widest heads", headShape{4, 1, 512}, 0, []span{{0, 1087, 1090}}},
		{"the second half of a head cut short", headShape{2, 1, 288}, 50, []span{{0, 100, 135}, {1, 70, 71}}},
		{"heads past the tensor cores", headShape{2, 1, 264}, 50, []span{{0, 100, 103}}},
	}
	onEachDevice(t, func(t *testing.T, d backend.Device) {
		for i, c := range slices.Repeat(cases, len(op.CacheTypes)) {
			cacheType := op.CacheTypes[i/len(cases)]
			t.Run(c.name+"/"+cacheType.String(), func(test *testing.T) {
				t := newTrial(test)
				all := t.layout(len(c.spans), slices.MaxFunc(c.spans, func(a, b span) int { return a.to - b.to }).to)
				seen := layout{slices.Repeat([]int32{-1}, len(all.table)), all.width}
				length, row := all.width*graph.PageSize, c.kvHeads*c.size
				keys := slices.Repeat([]float32{float32(math.NaN())}, len(c.spans)*length*row)
				values := slices.Clone(keys)
				var whole []span
				for _, s := range c.spans {
					whole = append(whole, span{s.sequence, 0, length})
					for p := range s.to {
						if slot := s.sequence*length + p; c.window == 0 || p > s.from-c.window {
							copy(keys[slot*row:], t.normal(1, row))
							copy(values[slot*row:], t.normal(1, row))
							seen.table[slot/graph.PageSize] = all.table[slot/graph.PageSize]
						}
					}
				}
				written, slots := t.batch(all, whole...)
				cache := t.State(graph.NewCacheOf(cacheType, len(all.table), c.kvHeads, c.size)).
					WriteCache(input(t, keys, slots, c.kvHeads, c.size), input(t, values, slots, c.kvHeads, c.size), written)
				batch, tokens := t.batch(seen, c.spans...)
				queries := input(t, t.normal(1, tokens*c.heads*c.size), tokens, c.heads, c.size)
				options := graph.PagedOptions{Window: c.window}
				if i%2 == 1 {
					options.Softcap, options.Sinks = 3, input(t, t.normal(6, c.heads), c.heads)
				}
				t.compare(d, 5e-3, queries.PagedAttention(cache, batch, &options))
			})
		}
	})
}

// BenchmarkPagedAttention times a chain of layers, each with a cache of its own
// so that long contexts come from memory.
func BenchmarkPagedAttention(b *testing.B) {
	const layers, repeats = 16, 4
	small, large, wide := headShape{32, 8, 64}, headShape{32, 8, 128}, headShape{16, 4, 256}
	odd, widest := headShape{32, 32, 96}, headShape{16, 2, 512}
	d := openCard(b)
	cases := []struct {
		headShape
		streams, cached, tokens int
	}{
		{small, 1, 64, 1}, {small, 1, 8192, 1}, {small, 32, 320, 1}, {small, 1, 0, 4096},
		{large, 1, 64, 1}, {large, 1, 380, 1}, {large, 1, 400, 1}, {large, 1, 2048, 1}, {large, 1, 8192, 1},
		{large, 8, 320, 1}, {large, 32, 320, 1}, {large, 64, 320, 1}, {large, 8, 4096, 1},
		{large, 1, 0, 512}, {large, 1, 3584, 512}, {large, 1, 0, 4096}, {large, 1, 8000, 32}, {large, 1, 8000, 64},
		{wide, 1, 380, 1}, {wide, 1, 2048, 1}, {wide, 1, 8192, 1}, {wide, 1, 0, 4096},
		{odd, 1, 4000, 1}, {odd, 1, 0, 4096}, {widest, 1, 300, 1}, {widest, 1, 8192, 1}, {widest, 1, 0, 4096},
		{large, 1, 100000, 1}, {large, 32, 4096, 1}, {large, 1, 16384, 2048},
		{large, 1, 256, 1}, {large, 1, 256, 8}, {large, 1, 1024, 8}, {large, 1, 8192, 2}, {large, 1, 8192, 4}, {large, 1, 8192, 8}, {large, 1, 8192, 16},
		{large, 8, 4096, 8}, {small, 1, 8192, 8}, {wide, 1, 8192, 8},
	}
	for i, c := range slices.Repeat(cases, len(op.CacheTypes)) {
		cacheType := op.CacheTypes[i/len(cases)]
		b.Run(fmt.Sprintf("%v/size=%d/streams=%d/cached=%d/tokens=%d", cacheType, c.size, c.streams, c.cached, c.tokens), func(b *testing.B) {
			filling, t := newTrial(b), newTrial(b)
			pages := t.layout(c.streams, c.cached+c.tokens)
			var whole, fresh []span
			for s := range c.streams {
				whole, fresh = append(whole, span{s, 0, c.cached + c.tokens}), append(fresh, span{s, c.cached, c.cached + c.tokens})
			}
			written, slots := filling.batch(pages, whole...)
			rows := filling.randomRows(slots, c.kvHeads, c.size)
			caches := make([]*graph.State, layers)
			for i := range caches {
				caches[i] = graph.NewCacheOf(cacheType, len(pages.table), c.kvHeads, c.size)
				filling.State(caches[i]).WriteCache(rows, rows, written)
			}
			batch, tokens := t.batch(pages, fresh...)
			x := t.randomRows(tokens, c.heads, c.size)
			for i := range layers * repeats {
				x = x.PagedAttention(t.State(caches[i%layers]), batch, nil)
			}
			r := t.run(d, []graph.Value{x.Slice(0, 0, 1)}, filling.run(d, nil))
			for b.Loop() {
				t.check(r.Run(b.Context()))
			}
			nanoseconds := float64(b.Elapsed()) / float64(b.N*layers*repeats)
			pairs := float64(tokens) * (float64(c.cached) + float64(c.tokens+1)/2)
			b.ReportMetric(nanoseconds/1e3, "µs/layer")
			b.ReportMetric(float64(slots*c.kvHeads*c.size*2*cacheType.BlockBytes()/cacheType.BlockSize())/nanoseconds, "GB/s")
			b.ReportMetric(4*pairs*float64(c.heads*c.size)/nanoseconds/1e3, "TFLOP/s")
		})
	}
}

// randomRows draws rows on the device from a few hundred random ones.
func (t *trial) randomRows(n, heads, size int) graph.Value {
	const distinct = 257
	picks := make([]int32, n)
	for i := range picks {
		picks[i] = t.random.Int32N(distinct)
	}
	return graph.Const(t.Graph, t.normal(1, distinct*heads*size), distinct, heads, size).Gather(0, graph.Const(t.Graph, picks, n))
}
