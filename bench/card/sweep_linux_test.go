package card

import (
	"fmt"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
)

// Both sweeps step across each size at which the kernels or their buckets change.
var sweptStreams = []int{1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 32, 33, 40, 48, 49, 63, 64}

// A product is cut anew at every eighth token. That matters most to short prompts, and
// where a band of 128 or 136 tokens is full.
func sweptPrompts() []int {
	sizes := []int{100, 777, 3001, 8192}
	for size := 16; size <= 288; size += 8 {
		sizes = append(sizes, size, size+1)
	}
	for _, size := range []int{384, 408, 512, 544, 1024, 1088, 1536, 2048, 4096} {
		sizes = append(sizes, size, size+1)
	}
	slices.Sort(sizes)
	return sizes
}

// streamWork is what each of many streams does in the sweep and in the serving check.
var streamWork = bench.Work{Decode: 128, Depth: 256}

// openFor opens the 8B with room for a work.
func (c *check) openFor(w bench.Work) *llm.Model {
	c.Helper()
	options := w.Options()
	options.Devices = append(options.Devices, c.gpu(cuda.Options{}))
	m, err := llm.OpenFS(c.Context(), synthetic.FS(), modelName("llama-8b"), &options)
	c.must(err)
	c.Cleanup(func() { m.Close() })
	return m
}

// rate returns the median of some runs of a work's prefill, or of its decode if it has none.
func (c *check) rate(m *llm.Model, w bench.Work) float64 {
	c.Helper()
	timer, err := bench.NewTimer(c.Context(), m, w)
	c.must(err)
	run, repeats := timer.Prefill, 3
	if w.Prefill == 0 {
		run = timer.Decode
	} else if w.Prefill < 1000 {
		repeats = 9 // three would take so little time that one pause of the host could spoil two
	}
	rate, err := bench.Repeat(c.Context(), repeats, run)
	c.must(err)
	return rate
}

// sweep fails where one step to a larger size loses more than a tenth of the rate.
func sweep(t *testing.T, sizes []int, work func(size int) bench.Work) {
	c := begin(t)
	m := c.openFor(work(sizes[len(sizes)-1]))
	var last float64
	for _, size := range sizes {
		rate := c.rate(m, work(size))
		c.note("%d: %.0f", size, rate)
		if rate < 0.9*last {
			c.Errorf("the rate falls by %s at %d", percent(1-rate/last), size)
		}
		last = rate
	}
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func TestSweepOfStreams(t *testing.T) {
	sweep(t, sweptStreams, func(n int) bench.Work { return bench.Work{Decode: 24, Depth: streamWork.Depth, Streams: n} })
}

func TestSweepOfPrompts(t *testing.T) {
	sweep(t, sweptPrompts(), func(n int) bench.Work { return bench.Work{Prefill: n} })
}
