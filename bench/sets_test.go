package bench_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/gguf"
)

var (
	sets  = flag.String("sets", "avx512,amx,amx-prefill", "the `values` of HEDDLE_CPU that BenchmarkSets compares, with commas between")
	depth = flag.Int("depth", 256, "the `tokens` in each stream's cache, where BenchmarkSets has several")
)

// BenchmarkSets runs the CPU's instruction sets in turns, each with its own copy of a
// model. It reports each set's median rate, and the median of its ratios to the first.
func BenchmarkSets(b *testing.B) {
	works := []struct {
		name string
		bench.Work
	}{
		{"prefill=512", bench.Work{Prefill: 512}},
		{"prefill=4096", bench.Work{Prefill: 4096}},
		{"streams=1", bench.Work{Decode: 16}},
		{"streams=16", bench.Work{Decode: 16, Streams: 16, Depth: *depth}},
		{"streams=32", bench.Work{Decode: 16, Streams: 32, Depth: *depth}},
	}
	eachModel(b, func(b *testing.B, file *gguf.File) {
		for _, work := range works {
			b.Run(work.name, func(b *testing.B) { compareSets(b, file, work.Work) })
		}
	})
}

func compareSets(b *testing.B, file *gguf.File, work bench.Work) {
	names, part := strings.Split(*sets, ","), (*bench.Timer).Prefill
	if work.Decode > 0 {
		part = (*bench.Timer).Decode
	}
	var timers []*bench.Timer
	for _, name := range names {
		b.Setenv("HEDDLE_CPU", name)
		device := openCPU(b)
		if device.Info().Features[0] != name {
			b.Skip("this machine lacks", name)
		}
		timers = append(timers, newTimer(b, file, device, work))
	}
	rates, ratios := make([][]float64, len(names)), make([][]float64, len(names))
	for round := 0; b.Loop(); round++ {
		for i, timer := range timers {
			rates[i] = append(rates[i], must(part(timer, b.Context()))(b))
			ratios[i] = append(ratios[i], rates[i][round]/rates[0][round])
		}
	}
	for i, name := range names {
		b.Logf("%s: %.1f", name, rates[i])
		if b.ReportMetric(bench.Median(rates[i]), name+"-tokens/s"); i > 0 {
			b.ReportMetric(bench.Median(ratios[i]), fmt.Sprint(name, "/", names[0]))
		}
	}
}
