package networks

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/graph"
)

var (
	deviceName  = flag.String("device", "cpu", "the `device` to measure, such as cpu or cuda:0")
	threads     = flag.Int("threads", 0, "the CPU's `workers` (default: its physical cores)")
	showKernels = flag.Bool("kernels", false, "print the time of each kind of kernel")
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func openDevice(tb testing.TB) backend.Device {
	device, err := auto.Open(*deviceName, &auto.Options{Threads: *threads})
	check(tb, err)
	tb.Cleanup(func() { check(tb, device.Close()) })
	return device
}

// compile returns a runner that has its inputs and has run once, and its output.
func compile(tb testing.TB, device backend.Device, build func(*builder) graph.Value) (*graph.Runner, graph.Value) {
	b := &builder{Graph: graph.New(), tb: tb}
	y := build(b)
	program, err := b.Compile(tb.Context(), device, &b.options, y)
	check(tb, err)
	defer program.Close()
	r, err := program.NewRunner()
	check(tb, err)
	tb.Cleanup(func() { check(tb, r.Close()) })
	for _, fill := range b.fill {
		check(tb, fill(r))
	}
	check(tb, r.Run(tb.Context()))
	return r, y
}

func medianRun(b *testing.B, r *graph.Runner) time.Duration {
	return medianOf(b, func() time.Duration {
		start := time.Now()
		check(b, r.Run(b.Context()))
		return time.Since(start)
	})
}

func medianOf(b *testing.B, measure func() time.Duration) time.Duration {
	var times []time.Duration
	for b.Loop() {
		times = append(times, measure())
	}
	b.ReportMetric(0, "ns/op")
	slices.Sort(times)
	return times[len(times)/2]
}

// printKernels sums the calls of each kernel that do equal work, slowest first.
func printKernels(b *testing.B, r *graph.Runner) {
	if !*showKernels {
		return
	}
	timings, err := r.Profile(b.Context())
	check(b, err)
	type kernel struct {
		backend.Timing
		calls int
	}
	var kernels []kernel
	for _, t := range timings {
		i := slices.IndexFunc(kernels, func(k kernel) bool { return k.Name == t.Name && k.Bytes == t.Bytes && k.Operations == t.Operations })
		if i < 0 {
			kernels = append(kernels, kernel{t, 1})
			continue
		}
		kernels[i].Duration += t.Duration
		kernels[i].calls++
	}
	slices.SortStableFunc(kernels, func(x, y kernel) int { return cmp.Compare(y.Duration, x.Duration) })
	for _, k := range kernels {
		each := float64(k.Duration) / float64(k.calls) // nanoseconds
		fmt.Printf("    %-40s %3d × %8.1f µs %7.0f GB/s %8.0f Gop/s\n", k.Name, k.calls, each/1000, float64(k.Bytes)/each, float64(k.Operations)/each)
	}
}
