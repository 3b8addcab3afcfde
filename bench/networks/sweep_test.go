package networks

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench/internal/ceiling"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

var ceilings = flag.String("ceilings", "", "the device's GB/s, and its Gop/s in F32 and F16, as a `list` (default: measured, on the CPU)")

// rates are in billions a second.
type rates struct{ bytes, f32, f16 float64 }

func measureRates(b *testing.B, info backend.Info) (r rates) {
	loop, known := ceiling.Floats[info.Features[0]]
	if *ceilings != "" {
		_, err := fmt.Sscanf(*ceilings, "%g,%g,%g", &r.bytes, &r.f32, &r.f16)
		check(b, err)
		return r
	} else if !info.Host || !known {
		b.Skip("this device's ceilings must be given with -ceilings")
	}
	best := func(amount int, do func()) (rate float64) {
		for range 5 {
			start := time.Now()
			do()
			rate = max(rate, float64(amount)/float64(time.Since(start)))
		}
		return rate
	}
	memory := slices.Repeat([]byte{1}, 1<<29)
	r.bytes = best(len(memory), func() { ceiling.Read(memory, info.Processors) })
	r.f32 = best(1<<31, func() { loop.Do(1<<31, info.Processors) })
	r.f16 = r.f32
	b.Logf("ceilings: %.1f GB/s and %.0f Gop/s", r.bytes, r.f32)
	return r
}

// A trial builds one op, and counts the least that it must move and compute.
type trial struct {
	*builder
	n                 int // elements of a large operand, which outgrows the caches
	bytes, operations int
	noise             []float32
}

// floats returns an input that the op reads once.
func (t *trial) floats(shape ...int) graph.Value {
	t.bytes += 4 * tensor.Shape(shape).Elements()
	return t.table(shape...)
}

// table returns an input of which the op reads only what the caller counts.
func (t *trial) table(shape ...int) graph.Value {
	x, size := t.Input(tensor.F32, shape...), tensor.Shape(shape).Elements()
	start := rand.IntN(len(t.noise) - size)
	t.fill = append(t.fill, func(r *graph.Runner) error { return graph.Set(r, x, t.noise[start:start+size]) })
	return x
}

// rows returns a large input whose entries have the given shape.
func (t *trial) rows(entry ...int) graph.Value {
	return t.floats(append([]int{max(t.n/tensor.Shape(entry).Elements(), 1)}, entry...)...)
}

func (t *trial) integers(element func(i int) int, shape ...int) graph.Value {
	t.bytes += 4 * tensor.Shape(shape).Elements()
	return input(t.builder, tensor.I32, shape, func(i int) int32 { return int32(element(i)) })
}

func (t *trial) below(limit int, shape ...int) graph.Value {
	return t.integers(func(int) int { return rand.IntN(limit) }, shape...)
}

// weights returns a matrix that the op reads once: F16 in a half trial, and else F32.
func (t *trial) weights(shape ...int) graph.Value {
	size := tensor.Shape(shape).Elements()
	if t.bytes += 2 * size; t.options.Precision == backend.PrecisionHalf {
		return t.matrix(1, shape...)
	}
	t.bytes += 2 * size
	return graph.Const(t.Graph, t.noise[:size], shape...)
}

// A sweepCase is an op at one shape. If its name begins with "F16" it may use 16-bit operands.
type sweepCase struct {
	name  string
	build func(*trial) graph.Value
}

// BenchmarkSweep times the kernels of each op beside its floor: the longer of the times
// that its bytes and its arithmetic take at the device's ceilings.
func BenchmarkSweep(b *testing.B) {
	device, n := openDevice(b), 16<<20
	if device.Info().Host {
		n /= 4
	}
	ceiling, noise := measureRates(b, device.Info()), make([]float32, 32<<20)
	for i := range noise {
		noise[i] = float32(rand.NormFloat64())
	}
	for _, c := range sweepCases() {
		b.Run(c.name, func(b *testing.B) {
			t, arithmetic := &trial{n: n, noise: noise}, ceiling.f32
			r, y := compile(b, device, func(builder *builder) graph.Value {
				if t.builder = builder; strings.HasPrefix(c.name, "F16") {
					t.options.Precision, arithmetic = backend.PrecisionHalf, ceiling.f16
				}
				return c.build(t)
			})
			spent := medianOf(b, func() (sum time.Duration) {
				timings, err := r.Profile(b.Context())
				check(b, err)
				for _, timing := range timings {
					if !strings.HasPrefix(timing.Name, "Fetch") {
						sum += timing.Duration
					}
				}
				return sum
			})
			floor := max(float64(t.bytes+4*y.Shape().Elements())/ceiling.bytes, float64(t.operations)/arithmetic)
			b.ReportMetric(float64(spent)/1000, "µs")
			b.ReportMetric(float64(spent)/floor, "×floor")
			printKernels(b, r)
		})
	}
}
