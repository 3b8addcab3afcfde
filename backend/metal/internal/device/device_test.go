//go:build linux && amd64

package device_test

import (
	"bytes"
	"errors"
	"flag"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/metal/internal/device"
	"github.com/heddle/heddle/backend/metal/internal/mtl"
	"github.com/heddle/heddle/backend/metal/internal/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

var (
	large = flag.Bool("large", false, "run the conformance suite's large cases too, which takes minutes")
	cases = flag.String("cases", "", "run only the conformance cases that match this regular expression")
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, matrixCores bool) (backend.Device, *standin.Mock) {
	mock := standin.Emulate(t, nil)
	d := must(device.Open(matrixCores))
	t.Cleanup(func() { d.Close() })
	return d, mock
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

// Types differ only in load_piece, so without -large the rarer ones get one product and their lookups.
func TestConformance(t *testing.T) {
	repeated := regexp.MustCompile(`^(Experts|Linear|HeadLinear)/(Q[23]_K|Q[12]_0|[IT]Q\w+|\w+FP4)($|/(1x|range|large-block))`)
	chosen := regexp.MustCompile(*cases)
	d, _ := open(t, true)
	options := &backendtest.Options{Quick: !*large, Match: func(name string) bool {
		return chosen.MatchString(name) && (*large || !repeated.MatchString(name))
	}}
	if err := backendtest.TestDevice(t.Context(), d, options); err != nil {
		t.Error(err)
	}
}

func TestPortableTiles(t *testing.T) {
	d, _ := open(t, false)
	options := &backendtest.Options{Match: regexp.MustCompile(`^(MatMul|Conv/|Linear/(Q4_K|F16)/37x)`).MatchString}
	if err := backendtest.TestDevice(t.Context(), d, options); err != nil {
		t.Error(err)
	}
}

// plant has the start-up check open a device whose source has a fault.
func plant(t *testing.T, right, wrong string, lanes int64) (backend.Device, string, error) {
	// Only Q8_0's library and the general one are edited, which spares compiling the rest.
	mock := standin.Emulate(t, func(source string) string {
		if strings.Contains(source, "multiply_vector") != strings.Contains(source, "#define LOW_BITS 8") {
			return source
		}
		return strings.Replace(source, right, wrong, 1)
	})
	mock.Lanes = lanes
	var log bytes.Buffer
	d, err := device.OpenChecked(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})))
	if err == nil {
		t.Cleanup(func() { d.Close() })
	}
	return d, log.String(), err
}

func TestStartupCheck(t *testing.T) {
	t.Run("sound", func(t *testing.T) {
		if d, log, err := plant(t, "", "", 32); err != nil || log != "" || len(d.Info().Features) != 1 {
			t.Errorf("got %v, and the log %q", err, log)
		}
	})
	t.Run("matrix cores", func(t *testing.T) {
		d, log, err := plant(t, "left[i], right[j], t.sums", "right[j], left[i], t.sums", 32)
		if err != nil || !strings.Contains(log, "multiply_tiles") || len(d.Info().Features) != 0 {
			t.Errorf("got %v, and the log %q", err, log)
		}
	})
	for name, c := range map[string]struct {
		right, wrong string
		lanes        int64
		want         string
	}{
		"kernel":     {"return simd_sum(sums);", "return sums;", 32, "the kernel multiply_vector fails"},
		"binding":    {"float* out [[buffer(5)]], POSITION", "float* out [[buffer(6)]], POSITION", 32, "multiply_vector: buffer 6 is not both declared and bound"},
		"syntax":     {"struct Piece {", "struct Piece {{", 32, "weights.metal:"},
		"SIMD width": {"", "", 64, "SIMD-groups of 32"},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, err := plant(t, c.right, c.wrong, c.lanes)
			wantError(t, err, "metal (Mock GPU)", c.want)
		})
	}
}

func TestAKernelIsCheckedBeforeItsFirstUse(t *testing.T) {
	mock := standin.Emulate(t, nil)
	d := must(device.OpenChecked(nil))
	defer d.Close()
	commits := func() int64 {
		before := mock.Commits
		must(0, backendtest.TestDevice(t.Context(), d, &backendtest.Options{Match: func(name string) bool { return name == "ShortConv/1x2" }}))
		return mock.Commits - before
	}
	if first, second := commits(), commits(); first <= second {
		t.Errorf("the first use took %d command buffers, and the second %d", first, second)
	}
}

func TestMemoryLimits(t *testing.T) {
	mock := standin.Emulate(t, nil)
	mock.MaxBuffer, mock.WorkingSet = 6<<20, 12<<20
	d := must(device.Open(true))
	defer d.Close()
	_, err := d.Alloc(7<<20, backend.Local)
	wantError(t, err, "maxBufferLength")

	private := must(d.Alloc(6<<20-1, backend.Local))
	want, got := bytes.Repeat([]byte("heddle"), 1<<20)[:5<<20], make([]byte, 5<<20+2)
	must(private.WriteAt(want, 3))
	if must(private.ReadAt(got, 2)); !bytes.Equal(got[1:len(got)-1], want) || got[0] != 0 || got[len(got)-1] != 0 || private.Bytes() != nil {
		t.Error("a private buffer did not keep what was written")
	}
	shared := must(d.Alloc(5<<20, backend.Coherent))
	defer shared.Close()
	_, err = d.Alloc(2<<20, backend.Coherent)
	if short, ok := errors.AsType[*backend.MemoryError](err); !ok || short.Free != 1<<20 {
		t.Errorf("past the working set, got %v", err)
	}

	memory := shared.Bytes()
	d.Close()
	if memory[len(memory)-1] = 7; len(shared.Bytes()) != len(memory) {
		t.Error("a shared buffer went with its device")
	}
}

func TestRuns(t *testing.T) {
	d, mock := open(t, true)
	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(4), 2)
	y := x.Linear(graph.Const(g, []float32{1, 2, 3, 4}, 2, 2)).Softmax()
	p := must(g.Compile(t.Context(), d, nil, y))
	defer p.Close()
	r := must(p.NewRunner())
	defer r.Close()
	ctx, in := t.Context(), []float32{1, 0}
	run := func() error { return errors.Join(graph.Set(r, x, in), r.Run(ctx)) }

	commits := mock.Commits
	if allocations := testing.AllocsPerRun(9, func() { must(0, run()) }); allocations != 0 || mock.Commits != commits+10 {
		t.Errorf("10 runs took %d command buffers, and %v allocations each", mock.Commits-commits, allocations)
	}
	if timings := must(r.Profile(ctx)); len(timings) != 2 || timings[0].Name != "multiply_vector" || timings[0].Duration != time.Second/4 {
		t.Errorf("the profile is %v", timings)
	}
	mock.FailingCommit = mock.Commits + 1
	wantError(t, run(), "GPU Timeout Error")
	must(0, run())

	must(0, errors.Join(r.Start(ctx), d.Close()))
	if first, later := r.Wait(), run(); !errors.Is(first, backend.ErrClosed) || !errors.Is(later, backend.ErrClosed) {
		t.Errorf("after Close, got %v and %v", first, later)
	}
}

// idle compiles a function of a square matrix for the mock alone, which runs no kernels, and returns a function that runs it.
func idle(t *testing.T, size int, build func(x graph.Value) graph.Value) func() error {
	d := must(device.Open(true))
	t.Cleanup(func() { d.Close() })
	g := graph.New()
	x := g.Input(tensor.F32, size, size)
	p := must(g.Compile(t.Context(), d, nil, build(x)))
	t.Cleanup(func() { p.Close() })
	r := must(p.NewRunner())
	t.Cleanup(func() { r.Close() })
	must(0, graph.Set(r, x, make([]float32, size*size)))
	return func() error { return r.Run(t.Context()) }
}

func TestLongRunsTakeSeveralCommandBuffers(t *testing.T) {
	mock := standin.Load(t)
	// A product of this size is half of what a command buffer may have.
	for _, c := range []struct{ size, products, want int }{{4096, 2, 1}, {4096, 5, 3}, {8, 64, 1}, {8, 200, 2}} {
		run := idle(t, c.size, func(x graph.Value) graph.Value {
			for range c.products {
				x = x.MatMul(x)
			}
			return x
		})
		before := mock.Commits
		if must(0, run()); mock.Commits-before != int64(c.want) {
			t.Errorf("%+v: got %d command buffers", c, mock.Commits-before)
		}
		mock.FailingCommit = mock.Commits + 1
		wantError(t, run(), "GPU Timeout Error")
	}
}

func TestBuffersStayResidentForAWhile(t *testing.T) {
	defer func(interval, keep time.Duration) { mtl.RequestInterval, mtl.KeepResident = interval, keep }(mtl.RequestInterval, mtl.KeepResident)
	mtl.RequestInterval = time.Millisecond
	mock := standin.Load(t)
	await := func(what string, holds func() bool) {
		for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
			if time.Since(began) > time.Minute {
				t.Fatal("never saw " + what)
			}
		}
	}
	run, before := idle(t, 9, graph.Value.Softmax), mock.Requests
	must(0, run())
	await("repeated requests for every buffer", func() bool {
		return atomic.LoadInt64(&mock.Requests) > before+3 && atomic.LoadInt64(&mock.ResidentBytes) == mock.Bytes
	})
	mtl.KeepResident = 0
	must(0, run())
	await("the end of residency", func() bool { return atomic.LoadInt64(&mock.ResidentBytes) == 0 })

	mock.ResidencySets = 0 // the mock fails the test if one is made
	must(0, idle(t, 9, graph.Value.Softmax)())
}
