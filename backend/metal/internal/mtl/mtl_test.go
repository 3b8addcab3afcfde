//go:build linux && (amd64 || arm64)

package mtl_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/backend/metal/internal/mtl"
	"github.com/heddle/heddle/backend/metal/internal/objc"
	"github.com/heddle/heddle/backend/metal/internal/standin"
	"github.com/heddle/heddle/internal/testenv"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// TestShim sends every message, and the mock fails it for a leak or a misuse.
func TestShim(t *testing.T) {
	mock := standin.Load(t)
	gpu := must(mtl.NewGPU())
	p := objc.Push()
	defer p.Pop()
	defer gpu.Release(p)
	if gpu.Name != "Mock GPU" || gpu.MaxBuffer != mock.MaxBuffer || gpu.WorkingSet != mock.WorkingSet {
		t.Errorf("got %+v", gpu)
	}

	shared, memory := gpu.NewBuffer(p, 16, true)
	defer p.Release(shared)
	private, _ := gpu.NewBuffer(p, 16, false)
	defer p.Release(private)
	copy(memory, "....heddle..")
	must(0, gpu.Copy(p, mtl.Region{Buffer: private, Offset: 8}, mtl.Region{Buffer: shared, Offset: 4}, 8))
	must(0, gpu.Copy(p, mtl.Region{Buffer: shared}, mtl.Region{Buffer: private, Offset: 8}, 4))
	if string(memory[:10]) != "heddheddle" || gpu.Allocated(p) != 32 {
		t.Errorf("the buffer holds %q, of %d bytes in all", memory, gpu.Allocated(p))
	}

	retired, _ := gpu.NewBuffer(p, 16, true)
	mtl.Purge(p, retired)

	if _, err := gpu.NewLibrary(p, "#error"); err == nil || !strings.Contains(err.Error(), "program_source:1:2") {
		t.Errorf("got %v, want the compiler's message", err)
	}
	library := must(gpu.NewLibrary(p, ""))
	defer p.Release(library)
	if _, err := gpu.NewPipeline(p, library, "wide", 2048, 32); err == nil {
		t.Error("too many threads were accepted")
	}
	pipeline := must(gpu.NewPipeline(p, library, "narrow", 64, 32))
	defer p.Release(pipeline)

	commands := must(gpu.Compute(p))
	commands.Dispatch(p, pipeline, memory, []mtl.Region{{Buffer: private, Offset: 4}}, [3]int{3, 1 << 33, 7}, 64)
	var elapsed time.Duration
	must(0, commands.Commit(p).Finish(p, &elapsed))
	if mock.Groups != (objc.Size{3, 1 << 33, 7}) || mock.Threads != (objc.Size{64, 1, 1}) || elapsed != time.Second/4 {
		t.Errorf("the mock saw %v groups of %v, and took %v", mock.Groups, mock.Threads, elapsed)
	}
	mock.FailingCommit = mock.Commits + 1
	if err := must(gpu.Compute(p)).Commit(p).Finish(p, nil); err == nil || !strings.Contains(err.Error(), "GPU Timeout") {
		t.Errorf("got %v, want Metal's message", err)
	}
}

func TestShimOnArm64(t *testing.T) {
	if runtime.GOARCH == "arm64" {
		t.Skip("TestShim has run on it")
	}
	qemu, mock := testenv.Tool(t, "qemu-aarch64"), standin.BuildMock(t, "aarch64-linux-gnu-gcc")
	test := exec.Command(testenv.Tool(t, "go"), "test", "-count=1", "-v", "-run=^TestShim$", "-exec="+qemu+" -L /usr/aarch64-linux-gnu", ".")
	test.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0", standin.LibraryVariable+"="+mock)
	if output, err := test.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: TestShim") {
		t.Errorf("%v\n%s", err, output)
	}
}

// The mock shares its author's misspellings, and Apple's headers do not.
func TestNamesAgreeWithMetalCpp(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(os.Getenv("HEDDLE_TEST_METAL_CPP"), "*", "*.hpp"))
	if len(paths) == 0 {
		testenv.Missing(t, "$HEDDLE_TEST_METAL_CPP does not name a copy of Apple's metal-cpp")
	}
	var all strings.Builder
	for _, path := range paths {
		all.Write(must(os.ReadFile(path)))
	}
	headers := all.String()

	for _, s := range objc.Selectors {
		if !strings.Contains(headers, strconv.Quote(s.Name)+");") {
			t.Errorf("there is no selector %s", s.Name)
		}
	}
	for name, want := range map[string]int64{
		"ResourceStorageModeShared": mtl.ResourceStorageModeShared, "ResourceStorageModePrivate": mtl.ResourceStorageModePrivate,
		"GPUFamilyApple7": mtl.GPUFamilyApple7, "CommandBufferStatusCompleted": mtl.CommandBufferStatusCompleted,
		"PurgeableStateEmpty": mtl.PurgeableStateEmpty, "LanguageVersion2_4": mtl.LanguageVersion2_4, "UTF8StringEncoding": objc.UTF8StringEncoding,
	} {
		m := regexp.MustCompile(`\s` + name + ` = (\d+)(?: << (\d+))?,`).FindStringSubmatch(headers)
		if m == nil || must(strconv.ParseInt(m[1], 10, 64))<<must(strconv.Atoi("0"+m[2])) != want {
			t.Errorf("%s is %d here, and in the headers %q", name, want, m)
		}
	}
}
