package amd_test

import (
	"cmp"
	_ "embed"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/gpu/amd"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

var nvcc = flag.String("nvcc", "", "NVIDIA's `compiler`, to run the portable kernels on a card of theirs")

//go:embed testdata/nvidia.cuh
var nvidiaPort []byte

// TestOnAnNVIDIACard shows what the stand-in cannot: races, and the ordering of real memory.
// It needs Hopper or later and nvcc 13, which allow over 48 KiB of static shared memory.
func TestOnAnNVIDIACard(t *testing.T) {
	if *nvcc == "" {
		t.Skip("needs -nvcc")
	}
	cuda, err := driver.Load(driver.CUDALibrary)
	if err != nil {
		t.Skip(err)
	}
	card, err := cuda.Card(0)
	check(t, err)
	card.Wavefront, card.SharedBytes, card.AMD.Target = 32, 64<<10, "gfx1030"
	target, err := amd.TargetOf(card, cuda.Version)
	check(t, err)

	folder := t.TempDir()
	compiled := t.Run("compile", func(t *testing.T) {
		for _, module := range kernels.Sources().AMDModules() {
			t.Run(module, func(t *testing.T) {
				t.Parallel()
				compileForNVIDIA(t, target, card.Arch, module, filepath.Join(folder, module))
			})
		}
	})
	if !compiled {
		return
	}
	d, err := amd.Open(gpu.Config{Name: "hip-nvidia:0", Driver: cuda, Card: card}, true, func(_ amd.Target, module string) ([]byte, error) {
		return os.ReadFile(filepath.Join(folder, module, "cubin"))
	})
	check(t, err)
	defer d.Close()
	cases := 0
	check(t, backendtest.TestDevice(t.Context(), d, &backendtest.Options{Quick: !*full, Report: func(backendtest.Result) { cases++ }}))
	t.Logf("%d cases on the %s", cases, card.Name)
	tellStory(t, d)
}

func compileForNVIDIA(t *testing.T, target amd.Target, arch int, module, folder string) {
	unit, err := kernels.Sources().Unit(module+".cu", "hip")
	check(t, err)
	port, err := kernels.Sources().Unit("port/cuda.cuh", "cuda")
	unit["port/cuda.cuh"], unit["nvidia.cuh"] = port["port/cuda.cuh"], nvidiaPort
	check(t, cmp.Or(err, unit.Write(folder)))
	command := exec.Command(*nvcc, append(target.Macros(), "-std=c++20", "-cubin", fmt.Sprintf("-gencode=arch=compute_%[1]da,code=sm_%[1]da", arch), "-I.", "-include=nvidia.cuh", "-o", "cubin", module+".cu")...)
	command.Dir = folder
	if messages, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, messages)
	}
}
