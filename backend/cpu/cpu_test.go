package cpu_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// must returns v, and ends the test binary on an error in setting up.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func closeLater[C io.Closer](t testing.TB, c C) C {
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func open(t testing.TB, opts cpu.Options) backend.Device { return closeLater(t, must(cpu.Open(&opts))) }

func eachLevel(t *testing.T, test func(*testing.T)) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			t.Setenv("HEDDLE_CPU", level.String())
			test(t)
		})
	}
}

func TestConformance(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		device := open(t, cpu.Options{Threads: 3})
		features := device.Info().Features
		if !strings.HasSuffix(t.Name(), "/"+features[0]) {
			t.Fatalf("the device uses %v", features)
		}
		// The large shapes are for the kernels that this machine would use.
		quick := testing.Short() || features[0] != slices.Max(isa.Available()).String()
		if err := backendtest.TestDevice(t.Context(), device, &backendtest.Options{Quick: quick}); err != nil {
			t.Fatal(err)
		}
	})
}

func normal(n int) []float32 {
	random, values := rand.New(rand.NewPCG(1, uint64(n))), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64()) / 8
	}
	return values
}

func weight(t tensor.Type, shape ...int) tensor.Source {
	data := make([]byte, must(t.Size(shape)))
	if err := quant.Quantize(t, data, normal(tensor.Shape(shape).Elements())); err != nil {
		panic(err)
	}
	return must(tensor.FromBytes(t, data, shape...))
}

// The classes fill neither whole streams nor whole panels, nor an expert whole streams.
const (
	width, hidden, classes, maxTokens = 256, 768, 621, 140
	experts, chosen, expertHidden     = 12, 3, 96
)

// A network is a gated feed-forward layer, a mixture of experts and a head, in several types.
type network struct {
	*graph.Runner
	x, y graph.Value
}

var networkWeights = sync.OnceValue(func() []tensor.Source {
	return []tensor.Source{
		weight(tensor.Q4_K, hidden, width), weight(tensor.F16, hidden, width),
		weight(tensor.Q6_K, width, hidden), weight(tensor.Q8_0, classes, width),
		weight(tensor.F32, experts, width), weight(tensor.Q4_K, experts, expertHidden, width),
		weight(tensor.Q5_0, experts, expertHidden, width), weight(tensor.Q8_0, experts, width, expertHidden),
	}
})

func newNetwork(t testing.TB, device backend.Device) network {
	g, w := graph.New(), networkWeights()
	x := g.Input(tensor.F32, g.Dim(maxTokens), width)
	n := x.RMSNorm(graph.Const(g, normal(width), width), 1e-5)
	y := n.Linear(g.Weight(w[0])).SiLU().Mul(n.Linear(g.Weight(w[1]))).Linear(g.Weight(w[2])).Add(x)
	scores, choices := y.Linear(g.Weight(w[4])).TopK(chosen)
	y = y.Experts(choices, scores.Softmax(), g.Weight(w[5]), g.Weight(w[6]), g.Weight(w[7]), nil)
	y = y.Linear(g.Weight(w[3])).Add(graph.Const(g, normal(classes), classes))
	program := closeLater(t, must(g.Compile(t.Context(), device, nil, y)))
	return network{closeLater(t, must(program.NewRunner())), x, y}
}

func (n network) run(ctx context.Context, x, y []float32) ([]float32, error) {
	if err := graph.Set(n.Runner, n.x, x); err != nil {
		return nil, err
	}
	if err := n.Run(ctx); err != nil {
		return nil, err
	}
	return graph.Get(n.Runner, n.y, y)
}

func TestBitsDependOnNeitherBatchNorThreads(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		x, alone := normal(maxTokens*width), newNetwork(t, open(t, cpu.Options{Threads: 1}))
		var want []float32
		for token := range slices.Chunk(x, width) {
			want = append(want, must(alone.run(t.Context(), token, nil))...)
		}
		for _, threads := range []int{1, 2, 7} {
			n := newNetwork(t, open(t, cpu.Options{Threads: threads}))
			for _, tokens := range []int{1, 3, 8, 21, maxTokens} {
				if got := must(n.run(t.Context(), x[:tokens*width], nil)); len(got) == 0 || !slices.Equal(got, want[:len(got)]) {
					t.Errorf("%d tokens on %d threads differ from each alone on one", tokens, threads)
				}
			}
		}
	})
}

func TestProgramsShareTheWorkers(t *testing.T) {
	device, x := open(t, cpu.Options{Threads: 2}), normal(9*width)
	want := must(newNetwork(t, device).run(t.Context(), x, nil))
	var users sync.WaitGroup
	for range 4 {
		n := newNetwork(t, device)
		users.Go(func() {
			for range 20 {
				if got, err := n.run(t.Context(), x, nil); err != nil || !slices.Equal(got, want) {
					t.Errorf("a concurrent run differs, with error %v", err)
				}
			}
		})
	}
	users.Wait()
}

func TestRunAllocatesNothing(t *testing.T) {
	n, x := newNetwork(t, open(t, cpu.Options{Threads: 2})), normal(9*width)
	y := must(n.run(t.Context(), x, nil))
	if allocations := testing.AllocsPerRun(20, func() { must(n.run(t.Context(), x, y)) }); allocations != 0 {
		t.Errorf("%v allocations a run", allocations)
	}
}

// A fuse is a context that is cancelled once it has been consulted a number of times.
type fuse struct {
	context.Context
	left int
}

func (f *fuse) Err() error {
	if f.left--; f.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancellationEndsARunMidway(t *testing.T) {
	n, x := newNetwork(t, open(t, cpu.Options{Threads: 2})), normal(maxTokens*width)
	want := must(n.run(t.Context(), x, nil))
	if _, err := n.run(&fuse{t.Context(), 3}, x, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want cancellation", err)
	}
	if got := must(n.run(t.Context(), x, nil)); !slices.Equal(got, want) {
		t.Error("the next run differs")
	}
}

func TestProfileNamesTheFusedSteps(t *testing.T) {
	n := newNetwork(t, open(t, cpu.Options{}))
	must(n.run(t.Context(), normal(2*width), nil))
	var got []string
	for _, step := range must(n.Profile(t.Context())) {
		got = append(got, fmt.Sprint(step.Name, " ", step.Operations/(2*2*width)))
	}
	want := []string{
		"Prepare 0", "Gated Q4_K+F16 1536", "Prepare 0", "Dense Q6_K 768", "Prepare 0", "Dense F32 12", "TopK 0", "Softmax 0",
		"Prepare 0", "Experts gated Q4_K+Q5_0 576", "Prepare 0", "Experts down Q8_0 288", "Experts sum 0", "Prepare 0", "Dense Q8_0 621",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMemoryBudget(t *testing.T) {
	const budget = 8 << 20
	device := open(t, cpu.Options{Memory: budget})
	first := must(device.Alloc(5<<20, backend.Local))
	_, err := device.Alloc(5<<20, backend.Local)
	if e, ok := errors.AsType[*backend.MemoryError](err); !ok || e.Needed != 5<<20 || e.Free != 3<<20 {
		t.Errorf("got %v, want a MemoryError for 5 MiB with 3 free", err)
	}
	if err := errors.Join(first.Close(), first.Close()); err != nil {
		t.Fatal(err)
	}
	if info := device.Info(); info.Memory != budget || info.FreeMemory != budget {
		t.Errorf("%d of %d bytes are free, want all of %d", info.FreeMemory, info.Memory, budget)
	}
}

func TestLargeBuffersAreOffTheHeap(t *testing.T) {
	var before, after runtime.MemStats
	device := open(t, cpu.Options{})
	runtime.ReadMemStats(&before)
	closeLater(t, must(device.Alloc(256<<20, backend.Local)))
	runtime.ReadMemStats(&after)
	if grown := after.TotalAlloc - before.TotalAlloc; grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}

func TestLoadOfATruncatedWeightFreesItsMemory(t *testing.T) {
	const budget = 64 << 20
	device, whole := open(t, cpu.Options{Threads: 2, Memory: budget}), weight(tensor.Q8_0, 100, 64)
	g := graph.New()
	y := g.Input(tensor.F32, 1, 64).Linear(g.Weight(must(tensor.NewSource(tensor.Q8_0, tensor.Shape{100_000, 64}, whole, 0))))
	if _, err := g.Compile(t.Context(), device, nil, y); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v, want an unexpected end", err)
	}
	if free := device.Info().FreeMemory; free != budget {
		t.Errorf("%d bytes are still reserved", budget-free)
	}
}

func TestCloseDuringRuns(t *testing.T) {
	device := open(t, cpu.Options{Threads: 3})
	n, x := newNetwork(t, device), normal(maxTokens*width)
	must(n.run(t.Context(), x, nil))
	go device.Close()
	var err error
	for err == nil {
		_, err = n.run(t.Context(), x, nil)
	}
	if !errors.Is(err, backend.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
}

func TestOpenRefusesBadOptions(t *testing.T) {
	for name, opts := range map[string]cpu.Options{"Threads is -1": {Threads: -1}, "Threads is 1000000": {Threads: 1e6}, "Memory is -1": {Memory: -1}} {
		if _, err := cpu.Open(&opts); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want %q", err, name)
		}
	}
}
