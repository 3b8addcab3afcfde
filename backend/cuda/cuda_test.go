package cuda

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cuda/internal/code"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
)

func TestEachCardGetsItsCode(t *testing.T) {
	for _, c := range []struct {
		arch     int
		version  driver.Version
		forcePTX bool
		want     string
	}{
		{70, 13000, false, "compute capability is 7.0"},
		{75, 12080, false, "compute_75"},
		{75, 12040, false, "supports CUDA 12.4, and 12.8"},
		{80, 12000, false, "sm_80"},
		{86, 12000, false, "sm_80"},
		{89, 12000, false, "sm_89"},
		{90, 12000, false, "sm_90a"},
		{90, 13000, true, "compute_75"},
		{100, 13000, false, "compute_75"},
		{120, 13000, false, "compute_75"},
	} {
		target, err := chooseTarget(driver.Card{Arch: c.arch}, c.version, c.forcePTX)
		got := target.Name
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

// childVariable has a copy of the test binary open the card with that index. The
// dynamic linker reads its search path only when a process starts.
const childVariable = "HEDDLE_TEST_OPEN_CARD"

func TestOpenThroughTheSystemsLoader(t *testing.T) {
	if index, err := strconv.Atoi(os.Getenv(childVariable)); err == nil {
		openAndRun(t, index)
		return
	}
	kernels := "HEDDLE_CUDA_KERNELS=" + standinKernels(t, "runtime/run", "ops/norm")
	for _, c := range []struct {
		cards, index int
		setting      string
		want         string
	}{
		{2, 1, "", "cuda:1 [sm_80 cuda-12.8] 8589934592 <nil>"},
		{1, 0, "CUDA_FORCE_PTX_JIT=1", "cuda:0 [compute_75 cuda-12.8]"},
		{1, 0, "STANDIN_MEMORY=10000000", " 10000000 <nil>"},
		{1, 1, "", "cuda:1: there is no such card: the process sees 1"},
		{0, 0, "", "cuda:0: no NVIDIA card is visible"},
		{1, 0, "STANDIN_VERSION=11080", "cuda:0: the NVIDIA driver is too old: it supports CUDA 11.8"},
	} {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(standin.Environment(t, c.cards), kernels, c.setting, fmt.Sprint(childVariable, "=", c.index))
		if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), c.want) {
			t.Errorf("%+v: %v\n%s", c, err, out)
		}
	}
}

func openAndRun(t *testing.T, index int) {
	device, err := Open(&Options{Index: index})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer device.Close()
	err = backendtest.TestDevice(t.Context(), device, &backendtest.Options{
		Quick: true, Match: func(name string) bool { return strings.HasPrefix(name, "RMSNorm") },
	})
	info := device.Info()
	fmt.Println(info.Name, info.Features, info.Memory, err)
}

// standinKernels returns a folder with the stand-in's modules in the place of sm_80's.
func standinKernels(t *testing.T, modules ...string) string {
	standin.Environment(t, 0) // skips where there is no stand-in
	folder := t.TempDir()
	for _, module := range modules {
		image, err := standin.Image(module)
		if err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(folder, code.For(80).File(module))
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, code.Pack(image, ""), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func TestNoDriverIsSaidPlainly(t *testing.T) {
	_, err := driver.Load(filepath.Join(t.TempDir(), driver.CUDALibrary))
	if err == nil || !strings.HasPrefix(err.Error(), "no NVIDIA driver is installed") {
		t.Errorf("got %v", err)
	}
}
