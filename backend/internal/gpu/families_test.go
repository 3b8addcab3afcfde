package gpu_test

import (
	"flag"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
)

var families = flag.Bool("families", false, "run a tiny model of every family on the stand-in")

func TestFamiliesAgreeWithTheCPU(t *testing.T) {
	if !*families {
		t.Skip("needs -families")
	}
	for _, name := range llmtest.Models() {
		for _, mix := range []string{"f32", "q4_k_m"} {
			t.Run(name+"/"+mix, func(t *testing.T) {
				options := llm.Options{Devices: []backend.Device{standin.Open(t)}, Batch: 32, Parallel: 2}
				off, err := llmtest.Workload{Texts: 1, Length: 72}.Compare(t.Context(), name, mix, options)
				if t.Logf("off by %.4f deviations", off); err != nil || off > llmtest.GPUTolerance {
					t.Error(err)
				}
			})
		}
	}
}

func TestFamiliesOfEncodersAgreeWithTheCPU(t *testing.T) {
	if !*families {
		t.Skip("needs -families")
	}
	for _, name := range llmtest.Encoders() {
		for _, mix := range []string{"f32", "q8_0"} {
			t.Run(name+"/"+mix, func(t *testing.T) {
				off, err := llmtest.CompareEncoder(t.Context(), name, mix, llm.Options{Devices: []backend.Device{standin.Open(t)}, Batch: 256, Parallel: 8})
				if t.Logf("off by %.4f deviations", off); err != nil || off > llmtest.GPUTolerance {
					t.Error(err)
				}
			})
		}
	}
}

func TestFamiliesSeeAsOnTheCPU(t *testing.T) {
	if !*families {
		t.Skip("needs -families")
	}
	for _, name := range llmtest.SeeingModels() {
		t.Run(name, func(t *testing.T) {
			options := llm.Options{Devices: []backend.Device{standin.Open(t)}, Batch: 64, Parallel: 2, Context: 512}
			off, err := llmtest.CompareImages(t.Context(), name, "f32", options)
			if t.Logf("off by %.4f", off); err != nil || off > llmtest.GPUTolerance {
				t.Error(err)
			}
		})
	}
}

func TestFamiliesHearAsOnTheCPU(t *testing.T) {
	if !*families {
		t.Skip("needs -families")
	}
	for _, mix := range []string{"f32", "q8_0"} {
		off, err := llmtest.CompareSpeech(t.Context(), mix, llm.Options{Devices: []backend.Device{standin.Open(t)}, Batch: 32, Parallel: 3})
		if t.Logf("%s is off by %.4f", mix, off); err != nil || off > llmtest.GPUTolerance {
			t.Error(err)
		}
	}
}
