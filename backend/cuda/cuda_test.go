package cuda

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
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
		{87, 13000, false, "compute_75"},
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

// childVariable has a copy of the test binary open a card with those options, in
// JSON. The dynamic linker reads its search path only when a process starts.
const childVariable = "HEDDLE_TEST_OPEN_CARD"

func TestOpenThroughTheSystemsLoader(t *testing.T) {
	if options := os.Getenv(childVariable); options != "" {
		openAndRun(t, options)
		return
	}
	kernels := "HEDDLE_CUDA_KERNELS=" + standinKernels(t, "runtime/run", "ops/norm")
	const oneInstance = "STANDIN_INSTANCES=7 STANDIN_MEMORY=70000000 CUDA_VISIBLE_DEVICES=MIG-0103,MIG-0104"
	for _, c := range []struct {
		cards                   int
		settings, options, want string
	}{
		{2, "", `{"Index":1}`, "cuda:1 GPU-01000000-0000-0000-0000-000000000000 [sm_80 cuda-12.8] 14 8589934592 <nil>"},
		{1, "", `{}`, "Utilization:0.25 Watts:70.5 Joules:1.0"},
		{1, "CUDA_FORCE_PTX_JIT=1", `{}`, "[compute_75 cuda-12.8]"},
		{1, "", `{"Index":1}`, "cuda:1: there is no such card: the process sees 1"},
		{0, "", `{}`, "cuda:0: no NVIDIA card is visible"},
		{1, "CUDA_VISIBLE_DEVICES=", `{}`, "cuda:0: no NVIDIA card is visible"},
		{1, "STANDIN_VERSION=11080", `{}`, "cuda:0: the NVIDIA driver is too old: it supports CUDA 11.8"},

		{3, "CUDA_VISIBLE_DEVICES=2,GPU-01", `{}`, "cuda:0 GPU-02"},
		{3, "CUDA_VISIBLE_DEVICES=2,GPU-01", `{"UUID":"gpu-01"}`, "cuda:1 GPU-01"},
		{3, "CUDA_VISIBLE_DEVICES=2,GPU-01", `{"UUID":"GPU-00"}`, "cuda:GPU-00: there is no such card"},
		{2, "", `{"UUID":"GPU-0"}`, "the UUIDs of 2 cards begin so"},

		{1, "", `{"Share":2,"Shares":3}`, "cuda:0/2of3 GPU-00000000-0000-0000-0000-000000000000 [sm_80 cuda-12.8] 4 8589934592 <nil>"},
		{1, "STANDIN_VERSION=12040", `{"Share":1,"Shares":2}`, "cuda:0/1of2 GPU-"},
		{1, "", `{"Share":4,"Shares":3}`, "cuda:0/4of3: shares are numbered from 1"},

		{2, oneInstance + " STANDIN_NVML_DENIED=1", `{}`, "MIG-01030000-0000-0000-0000-000000000000 [sm_80 cuda-12.8] 2 10000000 <nil>"},
		{2, oneInstance + " STANDIN_NVML_DENIED=1", `{}`, "NVML is unavailable: nvmlInit_v2: Insufficient Permissions"},
		{2, oneInstance, `{"UUID":"MIG-0103"}`, "Utilization:NaN Watts:NaN Joules:NaN} <nil>"},
		{2, oneInstance, `{"UUID":"MIG-0104"}`, "start a process for each"},
		{2, oneInstance, `{"Index":1}`, "--mpi"},
	} {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = slices.Concat(standin.Environment(t, c.cards), strings.Fields(c.settings), []string{kernels, childVariable + "=" + c.options})
		if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), c.want) {
			t.Errorf("%+v: %v\n%s", c, err, out)
		}
	}
}

func openAndRun(t *testing.T, optionsJSON string) {
	var options Options
	if err := json.Unmarshal([]byte(optionsJSON), &options); err != nil {
		t.Fatal(err)
	}
	device, err := Open(&options)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer device.Close()
	err = backendtest.TestDevice(t.Context(), device, &backendtest.Options{Match: func(name string) bool { return name == "RMSNorm/4x7" }})
	info := device.Info()
	fmt.Println(info.Name, info.ID, info.Features, info.Processors, info.Memory, err)
	telemetry, err := device.(backend.Monitor).Telemetry()
	fmt.Printf("%+v %v\n", telemetry, err)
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
