package card

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/examples/resnet/network"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// normal returns seeded random numbers.
func normal(count int) []float32 {
	random, data := rand.New(rand.NewPCG(uint64(count), 0)), make([]float32, count)
	for i := range data {
		data[i] = float32(random.NormFloat64())
	}
	return data
}

func (c *check) runner(g *graph.Graph, device backend.Device, options *graph.Options, y graph.Value) *graph.Runner {
	c.Helper()
	program, err := g.Compile(c.Context(), device, options, y)
	c.must(err)
	c.Cleanup(func() { program.Close() })
	runner, err := program.NewRunner()
	c.must(err)
	c.Cleanup(func() { runner.Close() })
	return runner
}

func (c *check) result(runner *graph.Runner, x graph.Value, input []float32, y graph.Value) []float32 {
	c.Helper()
	c.must(graph.Set(runner, x, input), runner.Run(c.Context()))
	result, err := graph.Get[float32](runner, y, nil)
	c.must(err)
	return result
}

// run returns a runner that has computed y once, and the result.
func (c *check) run(g *graph.Graph, device backend.Device, x graph.Value, input []float32, y graph.Value) (*graph.Runner, []float32) {
	c.Helper()
	runner := c.runner(g, device, nil, y)
	return runner, c.result(runner, x, input, y)
}

// maxF32Error allows for sums that are added in another order.
const maxF32Error = 1e-4

func TestResNet18(t *testing.T) {
	c, g, side := beginParallel(t), graph.New(), 224
	if testing.Short() {
		side = 32
	}
	x := g.Input(tensor.F32, 2, 3, side, side)
	y, pixels := network.ResNet18(x, network.Random(g, 1)), normal(x.Shape().Elements())
	_, want := c.run(g, c.cpu(), x, pixels, y)
	_, got := c.run(g, c.gpu(cuda.Options{}), x, pixels, y)
	off := relativeError(got, want)
	if c.note("random weights: relative error %.1e from the CPU", off); !(off <= maxF32Error) {
		t.Fail()
	}
}

func TestBLAS(t *testing.T) {
	c, g, rows, inner, columns := begin(t), graph.New(), 1000, 1536, 2048
	if testing.Short() {
		rows, inner, columns = 10, 15, 20
	}
	x := g.Input(tensor.F32, g.Dim(rows), inner)
	w := graph.Const(g, normal(inner*columns), inner, columns)
	y, input := x.MatMul(w).Linear(w), normal(rows*inner)
	_, want := c.run(g, c.cpu(), x, input, y)
	for _, options := range []cuda.Options{{}, {NoBLAS: true}} {
		runner, got := c.run(g, c.gpu(options), x, input, y)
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
	c, g := begin(t), graph.New()
	x := g.Input(tensor.F32, g.Dim(8))
	runner, _ := c.run(g, c.gpu(cuda.Options{}), x, []float32{1}, x.Neg())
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
