package bench_test

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench/internal/ceiling"
)

// openCPU is openDevice for the benchmarks that concern no other.
func openCPU(b *testing.B) backend.Device {
	device := openDevice(b)
	if !device.Info().Host {
		b.Skip("this measures the CPU")
	}
	return device
}

// BenchmarkCeiling measures what bounds the CPU: memory for decode, and 8-bit or
// F32 arithmetic for prefill.
func BenchmarkCeiling(b *testing.B) {
	device := openCPU(b)
	info := device.Info()
	b.Run("of=memory", func(b *testing.B) {
		const size = 1 << 30
		buffer := must(device.Alloc(size, backend.Coherent))(b)
		closeLater(b, buffer)
		clear(buffer.Bytes()) // pages that were never written would all be the same one
		for b.Loop() {
			ceiling.Read(buffer.Bytes(), info.Processors)
		}
		report(b, size, "GB/s")
	})
	arithmetic := func(loops map[string]ceiling.Loop) func(*testing.B) {
		return func(b *testing.B) {
			const operations = 1 << 34
			loop, ok := loops[info.Features[0]]
			if !ok {
				b.Skip("there is no loop for", info.Features[0])
			}
			for b.Loop() {
				loop.Do(operations, info.Processors)
			}
			report(b, operations, "Gop/s")
		}
	}
	b.Run("of=int8", arithmetic(ceiling.Bytes))
	b.Run("of=f32", arithmetic(ceiling.Floats))
}
