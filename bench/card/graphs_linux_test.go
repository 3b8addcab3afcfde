package card

import (
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// A network is a graph under construction, with seeded random weights.
type network struct {
	*graph.Graph
	random *rand.Rand
}

func newNetwork() network { return network{graph.New(), rand.New(rand.NewPCG(3, 4))} }

func (n network) normal(count int, mean, deviation float64) []float32 {
	data := make([]float32, count)
	for i := range data {
		data[i] = float32(mean + deviation*n.random.NormFloat64())
	}
	return data
}

// weight keeps the variance of what it multiplies.
func (n network) weight(shape ...int) graph.Value {
	inputs := tensor.Shape(shape[1:]).Elements()
	return graph.Const(n.Graph, n.normal(shape[0]*inputs, 0, math.Sqrt(1/float64(inputs))), shape...)
}

func (n network) convolve(x graph.Value, channels, size, stride int) graph.Value {
	vector := func(mean float64) graph.Value { return graph.Const(n.Graph, n.normal(channels, mean, 0.1), channels) }
	options := &graph.ConvOptions{Stride: [2]int{stride, stride}, Padding: [2]int{size / 2, size / 2}}
	return x.Conv2D(n.weight(channels, x.Size(1), size, size), options).BatchNorm(vector(0), vector(1), vector(1), vector(0), 1e-5)
}

func (n network) resNet18(x graph.Value) graph.Value {
	x = n.convolve(x, 64, 7, 2).ReLU().MaxPool(graph.PoolOptions{Size: [2]int{3, 3}, Stride: [2]int{2, 2}, Padding: [2]int{1, 1}})
	for block := range 8 {
		channels := 64 << (block / 2)
		stride, shortcut := channels/x.Size(1), x
		if stride > 1 {
			shortcut = n.convolve(x, channels, 1, stride)
		}
		x = n.convolve(n.convolve(x, channels, 3, stride).ReLU(), channels, 3, 1).Add(shortcut).ReLU()
	}
	return x.Mean(3).Mean(2).Linear(n.weight(1000, 512))
}

// run returns a runner that has computed y once, and the result.
func (c *check) run(n network, device backend.Device, x graph.Value, input []float32, y graph.Value) (*graph.Runner, []float32) {
	c.Helper()
	program, err := n.Compile(c.Context(), device, nil, y)
	c.must(err)
	c.Cleanup(func() { program.Close() })
	runner, err := program.NewRunner()
	c.must(err)
	c.Cleanup(func() { runner.Close() })
	c.must(graph.Set(runner, x, input), runner.Run(c.Context()))
	result, err := graph.Get[float32](runner, y, nil)
	c.must(err)
	return runner, result
}

// maxF32Error allows for sums that are added in another order.
const maxF32Error = 1e-4

func TestResNet18(t *testing.T) {
	c, n, side := beginParallel(t), newNetwork(), 224
	if testing.Short() {
		side = 32
	}
	x := n.Input(tensor.F32, 2, 3, side, side)
	y, pixels := n.resNet18(x), n.normal(x.Shape().Elements(), 0, 1)
	_, want := c.run(n, c.cpu(), x, pixels, y)
	_, got := c.run(n, c.gpu(cuda.Options{}), x, pixels, y)
	off := relativeError(got, want)
	if c.note("random weights: relative error %.1e from the CPU", off); !(off <= maxF32Error) {
		t.Fail()
	}
}

func TestBLAS(t *testing.T) {
	c, n, rows, inner, columns := begin(t), newNetwork(), 1000, 1536, 2048
	if testing.Short() {
		rows, inner, columns = 10, 15, 20
	}
	x := n.Input(tensor.F32, n.Dim(rows), inner)
	y, input := x.MatMul(n.weight(inner, columns)).Linear(n.weight(inner, columns)), n.normal(rows*inner, 0, 1)
	_, want := c.run(n, c.cpu(), x, input, y)
	for _, options := range []cuda.Options{{}, {NoBLAS: true}} {
		runner, got := c.run(n, c.gpu(options), x, input, y)
		if off := relativeError(got, want); !(off <= maxF32Error) {
			t.Errorf("with %+v the relative error is %v", options, off)
		}
		timings, err := runner.Profile(t.Context())
		c.must(err)
		for _, timing := range timings[1:] {
			c.note("%s %v", timing.Name, timing.Duration.Round(time.Microsecond))
		}
	}
}

func TestSmallestRun(t *testing.T) {
	c, n := begin(t), newNetwork()
	x := n.Input(tensor.F32, n.Dim(8))
	runner, _ := c.run(n, c.gpu(cuda.Options{}), x, []float32{1}, x.Neg())
	run := func() {
		if err := runner.Run(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	times := make([]time.Duration, 1001)
	for i := range times {
		start := time.Now()
		run()
		times[i] = time.Since(start)
	}
	allocations := testing.AllocsPerRun(20, run)
	slices.Sort(times)
	c.note("two kernels: median %v, 99th percentile %v, %v allocations", times[500], times[990], allocations)
	if allocations != 0 {
		t.Fail()
	}

	const idle = 200 * time.Millisecond
	before := processorTime()
	time.Sleep(idle)
	c.note("%v of CPU in the next %v", processorTime()-before, idle)
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // the arguments are valid
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
