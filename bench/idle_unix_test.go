//go:build unix

package bench_test

import (
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/gguf"
)

// BenchmarkIdle reports the CPU time that the whole process uses in each second
// after a model's last token.
func BenchmarkIdle(b *testing.B) {
	used := func() time.Duration {
		var usage syscall.Rusage
		check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	eachModel(b, func(b *testing.B, file *gguf.File) {
		timer := newTimer(b, file, openDevice(b), bench.Work{Decode: 4})
		debug.FreeOSMemory() // or the runtime would be tidying up after the load
		must(timer.Decode(b.Context()))(b)
		before := used()
		for b.Loop() {
			time.Sleep(time.Second)
		}
		b.ReportMetric((used()-before).Seconds()*1e3/float64(b.N), "CPU-ms/s")
	})
}
