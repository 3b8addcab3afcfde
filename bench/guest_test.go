package bench_test

import (
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/gguf"
)

// BenchmarkGuest measures what prefill does to its host: how late a goroutine is
// that sleeps for a millisecond, how long a garbage collection stops the world,
// and how long the whole of one takes.
func BenchmarkGuest(b *testing.B) {
	eachModel(b, func(b *testing.B, file *gguf.File) {
		timer := newTimer(b, file, openDevice(b), bench.Work{Prefill: 512})
		during := func(host func() time.Duration) func(*testing.B) {
			return func(b *testing.B) {
				delays := sample(host, func() {
					for b.Loop() {
						must(timer.Prefill(b.Context()))(b)
					}
				})
				slices.Sort(delays)
				b.ReportMetric(delays[len(delays)/2].Seconds()*1e3, "median-ms")
				b.ReportMetric(delays[len(delays)*99/100].Seconds()*1e3, "p99-ms")
			}
		}
		b.Run("host=lateness", during(oversleep))
		b.Run("host=pause", during(pause))
		b.Run("host=collection", during(collect))
	})
}

// sample calls host again and again for as long as work takes.
func sample(host func() time.Duration, work func()) []time.Duration {
	done, results := make(chan struct{}), make(chan []time.Duration, 1)
	go func() {
		var delays []time.Duration
		for {
			delays = append(delays, host())
			select {
			case <-done:
				results <- delays
				return
			default:
			}
		}
	}()
	func() {
		defer close(done)
		work()
	}()
	return <-results
}

func oversleep() time.Duration {
	start := time.Now()
	time.Sleep(time.Millisecond)
	return time.Since(start) - time.Millisecond
}

// collect rests first, so that the workers are busy again when it begins.
func collect() time.Duration {
	time.Sleep(10 * time.Millisecond)
	start := time.Now()
	runtime.GC()
	return time.Since(start)
}

func pause() time.Duration {
	collect()
	var stats debug.GCStats
	debug.ReadGCStats(&stats)
	return stats.Pause[0]
}

// BenchmarkCrowd alternates decoding on a thread for each core with decoding on
// four, and reports the second's speed as a share of the first's.
func BenchmarkCrowd(b *testing.B) {
	eachModel(b, func(b *testing.B, file *gguf.File) {
		defer runtime.SetDefaultGOMAXPROCS()
		rate := func(threads int) func() float64 {
			device := must(cpu.Open(&cpu.Options{Threads: threads}))(b)
			closeLater(b, device)
			timer := newTimer(b, file, device, bench.Work{Decode: 8})
			return func() float64 {
				runtime.GOMAXPROCS(threads)
				return must(timer.Decode(b.Context()))(b)
			}
		}
		cores := openCPU(b).Info().Processors
		alone, crowded := rate(cores), rate(4*cores)
		var shares []float64
		for b.Loop() {
			shares = append(shares, crowded()/alone())
		}
		b.ReportMetric(bench.Median(shares), "of-best-speed")
	})
}
