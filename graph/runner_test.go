package graph_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/tensor"
)

func TestMisuseIsAnError(t *testing.T) {
	g := graph.New()
	rows := g.Dim(3)
	a, b := g.Input(tensor.F32, rows, 2), g.Input(tensor.I32, rows)
	hidden := a.Gather(0, b)
	y := hidden.Neg()
	r := newRunner(t, g, openCPU(t), nil, y)
	get := func(x graph.Value) error { _, err := graph.Get[float32](r, x, nil); return err }

	wantError(t, r.Run(t.Context()), "input 0, F32[≤3 2], has not been set")
	wantError(t, r.Wait(), "no run was started")
	wantError(t, get(y), "no run has finished")
	wantError(t, get(hidden), "is not kept")
	wantError(t, get(graph.New().Scalar(1)), "not from the runner's graph")
	wantError(t, graph.Set(r, a, make([]float32, 3)), "up to 3 rows of 2 elements, not 3")
	wantError(t, graph.Set(r, a, make([]float32, 8)), "not 8")
	wantError(t, graph.Set(r, a, []int32{1, 2}), "the data is I32")
	wantError(t, graph.Set(r, y, []float32{1, 2}), "neither an input nor a state")

	check(t, graph.Set(r, a, []float32{1, 2, 3, 4}))
	check(t, graph.Set(r, b, []int32{1}))
	wantError(t, r.Run(t.Context()), "has 2 rows, but another input with its Dim has 1")
	check(t, graph.Set(r, b, []int32{1, 2}))
	if err := r.Run(t.Context()); !errors.Is(err, backend.ErrIndex) {
		t.Errorf("an index past the rows gave %v", err)
	}
	wantError(t, get(y), "no run has finished")

	run(t, r, b, []int32{1, 0})
	wantValues[float32](t, r, y, -3, -4, -1, -2)
	part := make([]float32, 2)
	if err := graph.GetAt(r, y, 1, part); err != nil || part[0] != -4 || part[1] != -1 {
		t.Errorf("GetAt gave %v, %v", part, err)
	}
	wantError(t, graph.GetAt(r, y, 3, part), "holds 4")

	check(t, r.Start(t.Context()))
	wantError(t, get(y), "call Wait first")
	check(t, r.Wait())
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, r.Run(cancelled), "canceled")
	check(t, r.Close())
	wantError(t, r.Run(t.Context()), "closed")
	wantError(t, get(y), "closed")
}

func TestClosedDeviceIsAnError(t *testing.T) {
	device := openCPU(t)
	g := graph.New()
	x := g.Input(tensor.F32, 4)
	y := x.Linear(g.Weight(random(1, 1, 4, 4)))
	r := newRunner(t, g, device, nil, y)
	run(t, r, x, make([]float32, 4))
	check(t, device.Close())
	_, err := graph.Get[float32](r, y, nil)
	for _, err := range []error{err, graph.Set(r, x, make([]float32, 4)), r.Run(t.Context())} {
		if !errors.Is(err, backend.ErrClosed) {
			t.Errorf("got %v, want ErrClosed", err)
		}
	}
}

type countingSource struct {
	tensor.Source
	bytes atomic.Int64
	fail  error
}

func (s *countingSource) ReadAt(p []byte, offset int64) (int, error) {
	if s.fail != nil {
		return 0, s.fail
	}
	s.bytes.Add(int64(len(p)))
	return s.Source.ReadAt(p, offset)
}

func TestProgramsShareWeights(t *testing.T) {
	device := &refdevice.Device{}
	w, broken := &countingSource{Source: random(1, 1, 5, 4)}, &countingSource{Source: random(1, 1, 5, 5), fail: io.ErrClosedPipe}
	compile := func(rows int, second tensor.Source) (*graph.Program, error) {
		g := graph.New()
		return g.Compile(t.Context(), device, nil, g.Input(tensor.F32, rows, 4).Linear(g.Weight(w)).Linear(g.Weight(second)))
	}
	second := random(2, 1, 5, 5)
	small, large := must(compile(1, second)), must(compile(9, second))
	if _, err := compile(1, broken); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a failed read gave %v", err)
	}
	if read, open := w.bytes.Load(), device.Buffers.Load(); read != 80 || open != 2 {
		t.Errorf("read %d bytes into %d buffers, want 80 and 2", read, open)
	}

	r := must(small.NewRunner())
	check(t, errors.Join(small.Close(), small.Close(), large.Close()))
	if open := device.Buffers.Load(); open != 4 {
		t.Errorf("a runner holds %d buffers, want its input, its output and both weights", open)
	}
	_, err := small.NewRunner()
	wantError(t, err, "closed")
	check(t, r.Close())
	if open := device.Buffers.Load(); open != 0 {
		t.Errorf("%d buffers leaked", open)
	}
}

func TestStates(t *testing.T) {
	device, total := openCPU(t), graph.NewState(tensor.F32, 2)
	adder := graph.New()
	x := adder.Input(tensor.F32, 2)
	sum := adder.State(total).Store(adder.State(total).Add(x))
	p := must(adder.Compile(t.Context(), device, nil))
	defer p.Close()
	first, second := must(p.NewRunner()), must(p.NewRunner())
	defer second.Close()

	run(t, first, x, []float32{1, 2})
	run(t, first)
	run(t, second, x, []float32{5, 5})
	wantValues[float32](t, first, sum, 2, 4)
	wantValues[float32](t, second, sum, 5, 5)

	reader := graph.New()
	doubled := reader.State(total).Scale(2)
	q := must(reader.Compile(t.Context(), device, nil, doubled))
	defer q.Close()
	shared := must(q.NewRunner(first))
	defer shared.Close()
	check(t, first.Close())
	run(t, shared)
	wantValues[float32](t, shared, doubled, 4, 8)

	check(t, second.Reset())
	run(t, second)
	wantValues[float32](t, second, sum, 5, 5)
	run(t, second, sum, []float32{10, 20})
	wantValues[float32](t, second, sum, 15, 25)

	elsewhere := must(reader.Compile(t.Context(), &refdevice.Device{Name: "other"}, nil, doubled))
	defer elsewhere.Close()
	_, err := elsewhere.NewRunner(second)
	wantError(t, err, "it is F32[2] on cpu, not F32[2] on other")
}

func TestFuncBetweenDeviceSegments(t *testing.T) {
	failure := errors.New("a negative element")
	positives := graph.Func{Name: "Positives", Run: func(_ context.Context, out *tensor.Tensor, in []*tensor.Tensor) error {
		for i, x := range must(tensor.Data[float32](in[0])) {
			if x < 0 {
				return failure
			}
			must(tensor.Data[float32](out))[i] = x + must(tensor.Data[float32](in[1]))[0]
		}
		return nil
	}}
	for _, device := range []backend.Device{&refdevice.Device{}, openCPU(t)} {
		g := graph.New()
		x, runs := g.Input(tensor.F32, g.Dim(4)), g.State(graph.NewState(tensor.F32, 1))
		runs = runs.Store(runs.Add(g.Scalar(1)))
		y := g.Func(positives, g.Func(positives, x.Scale(10), runs), g.Scalar(100)).Sub(x)
		r := newRunner(t, g, device, nil, y)
		run(t, r, x, []float32{1, 2, 3})
		wantValues[float32](t, r, y, 110, 119, 128)
		run(t, r, x, []float32{1})
		wantValues[float32](t, r, y, 111)

		if timings := must(r.Profile(t.Context())); len(timings) < 4 || timings[len(timings)-2].Name != "Positives" {
			t.Errorf("the profile is %v", timings)
		}
		check(t, graph.Set(r, x, []float32{-1}))
		if err := r.Run(t.Context()); !errors.Is(err, failure) {
			t.Errorf("got %v, want the function's error", err)
		}
	}
}

func TestAFuncThatPanicsFailsItsRun(t *testing.T) {
	second := graph.Func{Name: "Second", Shape: tensor.Shape{1}, Run: func(_ context.Context, out *tensor.Tensor, in []*tensor.Tensor) error {
		must(tensor.Data[float32](out))[0] = must(tensor.Data[float32](in[0]))[1]
		return nil
	}}
	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(4))
	y := g.Func(second, x.Neg())
	r := newRunner(t, g, &refdevice.Device{}, nil, y)
	check(t, graph.Set(r, x, []float32{1}))
	check(t, r.Start(t.Context()))
	wantError(t, r.Wait(), "Second panicked", "index out of range", "runner_test.go")
	run(t, r, x, []float32{1, 2})
	wantValues[float32](t, r, y, -2)
}

func TestConcurrentRunners(t *testing.T) {
	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(40), 256)
	y := x.Linear(g.Weight(quantized(tensor.Q4_K, random(1, 0.1, 512, 256)))).GELU().Softmax()
	p := must(g.Compile(t.Context(), openCPU(t), nil, y))
	defer p.Close()
	compute := func(rows int) (*tensor.Tensor, error) {
		r := must(p.NewRunner())
		defer r.Close()
		if err := errors.Join(graph.Set(r, x, must(tensor.Data[float32](random(uint64(rows), 1, rows, 256)))), r.Run(t.Context())); err != nil {
			return nil, err
		}
		return r.Tensor(y)
	}
	var results [40]*tensor.Tensor
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i] = must(compute(i + 1)) })
	}
	group.Wait()
	for i, got := range results {
		wantClose(t, got, must(compute(i+1)), 0)
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(64), 256)
	h := x.Linear(g.Weight(random(1, 0.1, 256, 256))).ReLU().Softmax()
	y := g.Func(graph.Func{Run: func(context.Context, *tensor.Tensor, []*tensor.Tensor) error { return nil }}, h).Sum(0)
	r := newRunner(t, g, openCPU(t), nil, y)
	in, out, ctx := make([]float32, 64*256), make([]float32, 256), t.Context()
	allocations := testing.AllocsPerRun(20, func() {
		check(t, graph.Set(r, x, in))
		check(t, r.Run(ctx))
		must(graph.Get(r, y, out))
	})
	if allocations != 0 {
		t.Errorf("a run made %v allocations", allocations)
	}
}
