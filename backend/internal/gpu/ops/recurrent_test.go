package ops_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
)

const deltaSize, deltaEpsilon = 128, 1e-6

// slots returns the inputs that give stretch i its number of tokens and slot i, from
// which it also starts unless it is fresh.
func (t *trial) slots(fresh bool, stretches ...int) (graph.Slots, int) {
	var from, to []int32
	for slot, tokens := range stretches {
		to = append(to, slices.Repeat([]int32{int32(slot)}, tokens)...)
		from = append(from, to[len(from):]...)
		if fresh {
			from[len(from)-tokens] = -1
		}
	}
	return graph.Slots{From: input(t, from, len(from)), To: input(t, to, len(to))}, len(to)
}

// TestChunks gives the chunked delta rule what could cost it its precision, in a batch
// with short stretches, and then continues every slot to see the state.
func TestChunks(t *testing.T) {
	type token struct {
		qk, v       []float32
		decay, rate *float32
	}
	scale := func(x []float32, factor float32) {
		for i := range x {
			x[i] *= factor
		}
	}
	cases := map[string]func(i int, t token){
		"one key again and again": func(_ int, t token) {
			for j := range t.qk {
				t.qk[j] = t.qk[j]/100 + float32(j%7)
			}
			*t.decay, *t.rate = 0, 1
		},
		"a state wiped out": func(i int, t token) {
			if i%13 == 5 {
				*t.decay = float32(math.Inf(-1))
			}
		},
		"tiny rates":  func(_ int, t token) { *t.rate *= 1e-9 },
		"tiny values": func(_ int, t token) { scale(t.v, 1e-15) },
	}
	onEachDevice(t, func(t *testing.T, d backend.Device) {
		for name, change := range cases {
			t.Run(name, func(test *testing.T) {
				t := newTrial(test)
				state := graph.NewRecurrence(5, 1, deltaSize, deltaSize)
				var outputs []graph.Value
				for i, stretches := range [][]int{{1, 65, 15, 16, 1}, {1, 1, 1, 1, 1}} {
					slots, tokens := t.slots(i == 0, stretches...)
					rows, decays, rates := t.normal(1, tokens*3*deltaSize), make([]float32, tokens), make([]float32, tokens)
					for j := range tokens {
						row := rows[j*3*deltaSize:][:3*deltaSize]
						decays[j], rates[j] = -t.random.Float32()/20, t.random.Float32()
						change(j, token{row[:2*deltaSize], row[2*deltaSize:], &decays[j], &rates[j]})
					}
					x := input(t, rows, tokens, 3*deltaSize)
					outputs = append(outputs, x.GatedDelta(input(t, decays, tokens, 1), input(t, rates, tokens, 1), t.State(state), slots, deltaEpsilon))
				}
				t.compare(d, 1e-2, outputs...)
			})
		}
	})
}

// BenchmarkRecurrence times a chain of layers of Qwen 3.5's sizes, each with a state of
// its own so that many streams come from memory.
func BenchmarkRecurrence(b *testing.B) {
	const layers, keyHeads, taps = 24, 16, 4
	d := openCard(b)
	for _, c := range []struct{ heads, streams, tokens int }{
		{32, 1, 1}, {32, 8, 1}, {32, 32, 1}, {32, 64, 1}, {32, 1, 32}, {32, 1, 64}, {32, 1, 512}, {32, 1, 4096}, {32, 32, 15}, {32, 32, 16},
		{16, 1, 1}, {16, 1, 512}, {64, 1, 1}, {64, 1, 512},
	} {
		channels := (2*keyHeads + c.heads) * deltaSize
		run := func(name string, stateShape []int, layer func(t *trial, x, state graph.Value, slots graph.Slots) graph.Value) {
			b.Run(fmt.Sprintf("%s/heads=%d/streams=%d/tokens=%d", name, c.heads, c.streams, c.tokens), func(b *testing.B) {
				t := newTrial(b)
				slots, tokens := t.slots(false, slices.Repeat([]int{c.tokens}, c.streams)...)
				x := t.randomRows(tokens, 1, channels).Reshape(tokens, channels)
				var y graph.Value
				for range layers {
					y = layer(t, x, t.State(graph.NewRecurrence(c.streams, stateShape...)), slots)
				}
				r := t.run(d, []graph.Value{y.Slice(0, 0, 1)})
				for b.Loop() {
					t.check(r.Run(b.Context()))
				}
				nanoseconds, slot := float64(b.Elapsed())/float64(b.N*layers), 4.0
				for _, size := range stateShape {
					slot *= float64(size)
				}
				b.ReportMetric(nanoseconds/1e3, "µs/layer")
				b.ReportMetric(2*slot*float64(c.streams)/nanoseconds, "state-GB/s")
			})
		}
		run("ShortConv", []int{taps - 1, channels}, func(t *trial, x, state graph.Value, slots graph.Slots) graph.Value {
			return x.ShortConv(graph.Const(t.Graph, t.normal(0.5, channels*taps), channels, taps), state, slots, &graph.ShortConvOptions{SiLU: true})
		})
		run("GatedDelta", []int{c.heads, deltaSize, deltaSize}, func(t *trial, x, state graph.Value, slots graph.Slots) graph.Value {
			tokens := c.streams * c.tokens
			constant := func(x float32) graph.Value {
				return graph.Const(t.Graph, slices.Repeat([]float32{x}, tokens*c.heads), tokens, c.heads)
			}
			return x.GatedDelta(constant(-0.1), constant(0.5), state, slots, deltaEpsilon)
		})
	}
}
