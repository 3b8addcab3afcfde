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

	"github.com/klauspost/compress/zstd"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cuda/internal/code"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
)

func TestEachCardGetsItsCode(t *testing.T) {
	card := func(name string, capability, sharedKiB int) driver.Card {
		return driver.Card{Name: name, Arch: capability, SharedBytes: sharedKiB << 10}
	}
	t4, rtx4090, h100 := card("Tesla T4", 75, 64), card("NVIDIA GeForce RTX 4090", 89, 99), card("NVIDIA H100", 90, 227)
	for _, c := range []struct {
		card     driver.Card
		version  driver.Version
		forcePTX bool
		as, want string
	}{
		{card("Tesla V100", 70, 96), 13000, false, "", "compute capability is 7.0"},
		{t4, 12000, false, "", "sm_75 64 KiB"},
		{t4, 12000, true, "", "sm_75 64 KiB"},
		{card("NVIDIA A100", 80, 163), 12000, false, "", "sm_80 163 KiB"},
		{card("NVIDIA GeForce RTX 3090", 86, 99), 12000, false, "", "sm_86 99 KiB, F16 sums"},
		{card("Orin", 87, 163), 12020, false, "", "sm_87 163 KiB"},
		{rtx4090, 12000, false, "", "sm_86 99 KiB, F16 sums"},
		{card("NVIDIA L40S", 89, 99), 12000, false, "", "sm_86 99 KiB"},
		{h100, 12000, false, "", "sm_90a 227 KiB, overlap"},
		{h100, 13000, true, "", "compute_80 227 KiB"},
		{h100, 12040, true, "", "it supports CUDA 12.4, and 12.8 (driver 570) is needed"},
		{card("NVIDIA B200", 100, 227), 12080, false, "", "sm_100 227 KiB, overlap"},
		{card("NVIDIA Thor", 110, 227), 13000, false, "", "compute_80 227 KiB"},
		{card("NVIDIA GeForce RTX 5090", 120, 99), 12080, false, "", "sm_120 99 KiB, F16 sums, overlap"},

		{h100, 13000, false, "sm_89", "compute_80 99 KiB, F16 sums"},
		{h100, 13000, false, "sm_80", "compute_80 163 KiB"},
		{h100, 13000, false, "sm_120", "compute_90 99 KiB, F16 sums, overlap"},
		{rtx4090, 13000, false, "sm_75", "compute_75 64 KiB, F16 sums"},
		{rtx4090, 13000, false, "sm_80", "as sm_80, which has more instructions or more shared memory"},
		{rtx4090, 13000, false, "sm_120", "as sm_120, which has more instructions or more shared memory"},
		{h100, 13000, false, "89", `cannot run as "89": the generations are sm_100, sm_120, sm_75, sm_80, sm_86, sm_87, sm_89`},
	} {
		chosen, err := choose(c.card, c.version, c.forcePTX, c.as)
		got := fmt.Sprint(chosen.Name, " ", chosen.sharedBytes>>10, " KiB")
		if chosen.halfSums {
			got += ", F16 sums"
		}
		if chosen.Overlap {
			got += ", overlap"
		}
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, c.want) && (err == nil || !strings.Contains(got, c.want)) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAnUntestedCardChecksItsKernels(t *testing.T) {
	config, err := standin.NewCard(t, standin.Options{HalfSums: true}).Config(driver.Share{})
	if err != nil {
		t.Fatal(err)
	}
	device, err := openChecked(config)
	if err != nil {
		t.Fatal(err)
	}
	device.Close()

	config.Image = func(module string) ([]byte, error) {
		return standin.Image(strings.Replace(module, "matrix/gemm", "matrix/join", 1))
	}
	if _, err := openChecked(config); err == nil || !strings.Contains(err.Error(), "the kernel gemm fails its check") {
		t.Errorf("without gemm: got %v", err)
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
		{1, "CUDA_FORCE_PTX_JIT=1", `{}`, "[compute_80 cuda-12.8]"},
		{1, "HEDDLE_CUDA_AS=sm_89", `{}`, "[compute_80 cuda-12.8 f16-sums as-sm_89]"},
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
	encoder, _ := zstd.NewWriter(nil) // there is no option to refuse
	for _, module := range modules {
		image, err := standin.Image(module)
		if err != nil {
			t.Fatal(err)
		}
		file := encoder.EncodeAll(code.Encode(code.Image{Target: code.For(80).Name, Code: image}), nil)
		if err := os.WriteFile(filepath.Join(folder, code.File(module)), file, 0o666); err != nil {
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
