package cpu_test

import (
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/testenv"
)

func usePrefill(t *testing.T) {
	if !slices.Contains(isa.Available(), isa.AMX) {
		t.Skip("needs AMX")
	}
	t.Setenv("HEDDLE_CPU", "amx-prefill")
}

func TestAMXPrefillConforms(t *testing.T) {
	usePrefill(t)
	device := open(t, cpu.Options{Threads: 3})
	if features := device.Info().Features; features[0] != "amx-prefill" {
		t.Fatalf("the device uses %v", features)
	}
	if err := backendtest.TestDevice(t.Context(), device, &backendtest.Options{Quick: true}); err != nil {
		t.Fatal(err)
	}
}

func TestAMXPrefillKeepsThePromiseButForLargeBatches(t *testing.T) {
	usePrefill(t)
	x := normal(maxTokens * width)
	run := func(threads, tokens int) []float32 {
		return must(newNetwork(t, open(t, cpu.Options{Threads: threads})).run(t.Context(), x[:tokens*width], nil))
	}
	few, many := run(2, 8), run(1, maxTokens)
	for _, threads := range []int{2, 7} {
		if !slices.Equal(run(threads, maxTokens), many) {
			t.Errorf("%d threads differ from one", threads)
		}
	}
	t.Setenv("HEDDLE_CPU", "amx")
	want := run(1, maxTokens)
	if !slices.Equal(few, want[:len(few)]) {
		t.Error("8 tokens differ from amx")
	}
	var shares []float64
	for first := 0; first < len(want); first += classes {
		var errors, squares float64
		for i, y := range want[first:][:classes] {
			errors, squares = errors+math.Pow(float64(many[first+i]-y), 2), squares+math.Pow(float64(y), 2)
		}
		shares = append(shares, math.Sqrt(errors/squares))
	}
	// Five products in a row each leave up to 0.7%. The few tokens that get another expert differ more.
	if slices.Sort(shares); !(shares[0] > 0 && shares[len(shares)*9/10] < 0.035) {
		t.Errorf("many tokens differ from amx by %.3f", shares)
	}
}

func TestAMXPrefillAllocatesNothing(t *testing.T) {
	usePrefill(t)
	TestRunAllocatesNothing(t)
}

// A signal's frame holds the tiles, which its handler must have room for and give back.
func TestTilesOutlastSignals(t *testing.T) {
	usePrefill(t)
	n, x := newNetwork(t, open(t, cpu.Options{Threads: 3})), normal(maxTokens*width)
	want := must(n.run(t.Context(), x, nil))
	if pprof.StartCPUProfile(io.Discard) == nil { // or the whole test is being profiled
		defer pprof.StopCPUProfile()
	}
	var done atomic.Bool
	var host sync.WaitGroup
	host.Go(func() {
		for !done.Load() {
			for range 100 {
				for _, thread := range must(os.ReadDir("/proc/self/task")) {
					_ = unix.Tgkill(os.Getpid(), must(strconv.Atoi(thread.Name())), unix.SIGURG) // the runtime's preemption; the thread may have ended
				}
			}
			runtime.GC()
		}
	})
	defer host.Wait()
	defer done.Store(true)
	for range 100 {
		if !slices.Equal(must(n.run(t.Context(), x, nil)), want) {
			t.Fatal("a result differs")
		}
	}
}

func TestTilesInAHostWithCThreads(t *testing.T) {
	usePrefill(t)
	testenv.Tool(t, "gcc")
	program := filepath.Join(t.TempDir(), "host")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./testdata/host")
	build.Env = append(os.Environ(), "CGO_ENABLED=1")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, c := range []struct{ stack, want string }{
		{"0", "amx-prefill"},     // Go lends the thread a signal stack
		{"8192", "avx512"},       // C's old SIGSTKSZ, for which Linux refuses the tiles
		{"12288", "amx-prefill"}, // holds the frame, but not Go's handler too
		{"32768", "amx-prefill"},
	} {
		if output, err := exec.CommandContext(t.Context(), program, c.stack).CombinedOutput(); err != nil || string(output) != c.want {
			t.Errorf("with a signal stack of %s bytes: got %.300q, %v; want %s", c.stack, output, err, c.want)
		}
	}
}
