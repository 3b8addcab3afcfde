package card

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
)

// TestFamilies holds a tiny model of each family against F32 arithmetic on the CPU.
func TestFamilies(t *testing.T) {
	share := func(i int) cuda.Options { return cuda.Options{Share: i, Shares: 2} }
	for _, name := range llmtest.Models() {
		t.Run(name, func(t *testing.T) {
			c := begin(t)
			whole, halves := []backend.Device{c.gpu(cuda.Options{})}, []backend.Device{c.gpu(share(1)), c.gpu(share(2))}
			for _, run := range []struct {
				what, mix string
				texts     int
				options   llm.Options
			}{
				{"F32", "f32", 1, llm.Options{Devices: whole}},
				{"Q4_K_M", "q4_k_m", 1, llm.Options{Devices: whole}},
				{"batched", "q4_k_m", 5, llm.Options{Devices: whole, Batch: 300}},
				{"pipeline", "q8_0", 2, llm.Options{Devices: halves}},
				{"by tensor", "q8_0", 2, llm.Options{Devices: halves, Split: llm.Split{Tensor: true}}},
				{"layers on the CPU", "f32", 2, llm.Options{Devices: append(whole, c.cpu()), Split: llm.Split{GPULayers: 1}}},
				{"experts on the CPU", "f32", 2, llm.Options{Devices: append(whole, c.cpu()), Split: llm.Split{CPUExperts: true}}},
			} {
				off, err := llmtest.Workload{Texts: run.texts, Length: 210}.Compare(t.Context(), name, run.mix, run.options)
				if c.note("%s %.4f", run.what, off); err != nil || off > llmtest.GPUTolerance {
					t.Errorf("%s: off by %.4f deviations: %v", run.what, off, err)
				}
			}
		})
	}
}

// TestEncoders does the same for each family of encoders.
func TestEncoders(t *testing.T) {
	for _, name := range llmtest.Encoders() {
		t.Run(name, func(t *testing.T) {
			c := begin(t)
			options := llm.Options{Devices: []backend.Device{c.gpu(cuda.Options{})}}
			for _, mix := range []string{"f32", "f16", "q8_0"} {
				off, err := llmtest.CompareEncoder(t.Context(), name, mix, options)
				if c.note("%s %.4f", mix, off); err != nil || off > llmtest.GPUTolerance {
					t.Errorf("%s: off by %.4f deviations: %v", mix, off, err)
				}
			}
		})
	}
}
