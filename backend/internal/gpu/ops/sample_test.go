package ops_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
)

// Settings: temperature, top-k, top-p, min-p and the draw.
var samplers = []struct {
	name     string
	settings []float32
}{
	{"greedy", []float32{0, 0, 0, 0, 0.5, 0}},
	{"temperature", []float32{1, 0, 0, 0, 0.31, 0}},
	{"top-p", []float32{0.8, 0, 0.9, 0, 0.77, 0}},
	{"all", []float32{0.8, 40, 0.95, 0.05, 0.93, 0}},
}

// A real model's logits are peaked, and those of random weights are flat.
var spreads = []struct {
	name      string
	deviation float64
}{{"peaked", 4}, {"flat", 1}}

// TestSample uses vocabularies that several blocks share, the larger with segments of an odd length.
func TestSample(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		for i, vocabulary := range []int{151936, 20011} {
			t := newTrial(test)
			var settings []float32
			for _, s := range samplers {
				settings = append(settings, s.settings...)
			}
			logits := input(t, t.normal(spreads[i].deviation, len(samplers)*vocabulary), len(samplers), vocabulary)
			t.compare(d, 0, logits.Sample(input(t, settings, len(samplers), graph.SampleSettings)))
		}
	})
}

func BenchmarkSample(b *testing.B) {
	const vocabulary, repeats = 128256, 32
	d := openCard(b)
	for _, rows := range []int{1, 32} {
		for _, spread := range spreads {
			for _, s := range samplers {
				b.Run(fmt.Sprintf("rows=%d/%s/%s", rows, spread.name, s.name), func(b *testing.B) {
					t := newTrial(b)
					logits := graph.Const(t.Graph, t.normal(spread.deviation, rows*vocabulary), rows, vocabulary)
					settings := input(t, slices.Repeat(s.settings, rows), rows, graph.SampleSettings)
					var tokens []graph.Value
					for range repeats {
						tokens = append(tokens, logits.Sample(settings))
					}
					r := t.run(d, tokens)
					for b.Loop() {
						t.check(r.Run(b.Context()))
					}
					b.ReportMetric(float64(b.Elapsed())/1e3/float64(b.N*repeats), "µs/sample")
				})
			}
		}
	}
}
