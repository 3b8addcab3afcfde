package bench_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// BenchmarkExperts runs a layer of qwen3-30b-a3b with new random choices each time.
// GB/s counts the weights of the experts that were chosen.
func BenchmarkExperts(b *testing.B) {
	const experts, chosen = 128, 8
	file := syntheticFile(b, "qwen3-30b-a3b:q4_k_m")
	for _, tokens := range []int{1, 8, 128, 512} {
		b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) {
			g := graph.New()
			var weights []graph.Value
			var expertBytes, expertElements int
			for _, name := range []string{"gate", "up", "down"} {
				w, _ := file.Tensor("blk.0.ffn_" + name + "_exps.weight")
				weights = append(weights, g.Weight(w))
				expertBytes += int(must(w.Type().Size(w.Shape()))(b)) / experts
				expertElements += w.Shape().Elements() / experts
			}
			x, shares := graph.Const(g, normal(tokens*width), tokens, width), graph.Const(g, normal(tokens*chosen), tokens, chosen)
			choices := g.Input(tensor.I32, tokens, chosen)
			r := newRunner(b, g, x.Experts(choices, shares, weights[0], weights[1], weights[2], nil))
			picks, read := make([]int32, tokens*chosen), 0
			check(b, graph.Set(r, choices, picks))
			check(b, r.Run(b.Context()))
			for b.Loop() {
				var seen [experts]bool
				for i := range picks {
					if picks[i] = rand.Int32N(experts/chosen)*chosen + int32(i%chosen); !seen[picks[i]] {
						seen[picks[i]], read = true, read+expertBytes
					}
				}
				check(b, graph.Set(r, choices, picks))
				check(b, r.Run(b.Context()))
			}
			report(b, read/b.N, "GB/s")
			report(b, 2*len(picks)*expertElements, "Gop/s")
		})
	}
}

// BenchmarkRecurrent runs the short convolutions and delta rules of a hybrid model
// on one sequence. GB/s counts their states, once read and once written.
func BenchmarkRecurrent(b *testing.B) {
	const layers, keyHeads, heads, size, taps = 24, 16, 32, 128, 4
	const channels = (2*keyHeads + heads) * size
	for _, tokens := range []int{1, 512} {
		b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) {
			g := graph.New()
			slots := graph.Slots{From: g.Input(tensor.I32, tokens), To: graph.Const(g, make([]int32, tokens), tokens)}
			x := graph.Const(g, normal(tokens*channels), tokens, channels)
			decay := graph.Const(g, slices.Repeat([]float32{-0.1}, tokens*heads), tokens, heads)
			rate := graph.Const(g, slices.Repeat([]float32{0.5}, tokens*heads), tokens, heads)
			var results []graph.Value
			for range layers {
				filters, earlier := graph.Const(g, normal(channels*taps), channels, taps), g.State(graph.NewRecurrence(1, taps-1, channels))
				y := x.ShortConv(filters, earlier, slots, &graph.ShortConvOptions{SiLU: true})
				results = append(results, y.GatedDelta(decay, rate, g.State(graph.NewRecurrence(1, heads, size, size)), slots, 1e-6).Slice(0, 0, 1))
			}
			r, from := newRunner(b, g, results...), make([]int32, tokens)
			from[0] = -1
			check(b, graph.Set(r, slots.From, from))
			check(b, r.Run(b.Context()))
			clear(from)
			check(b, graph.Set(r, slots.From, from))
			measure(b, r, layers*2*4*(heads*size*size+(taps-1)*channels), layers*tokens*(7*heads*size*size+2*taps*channels))
		})
	}
}
