package card

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
)

// TestImages holds a tiny model with each kind of projector against F32 arithmetic on the CPU.
func TestImages(t *testing.T) {
	share := func(i int) cuda.Options { return cuda.Options{Share: i, Shares: 2} }
	for _, name := range llmtest.SeeingModels() {
		t.Run(name, func(t *testing.T) {
			c := begin(t)
			whole, halves := []backend.Device{c.gpu(cuda.Options{})}, []backend.Device{c.gpu(share(1)), c.gpu(share(2))}
			for _, run := range []struct {
				what, mix string
				options   llm.Options
			}{
				{"F32", "f32", llm.Options{Devices: whole}},
				{"F16", "f16", llm.Options{Devices: whole}},
				{"pipeline", "q8_0", llm.Options{Devices: halves}},
				{"by tensor", "q8_0", llm.Options{Devices: halves, Split: llm.Split{Tensor: true}}},
			} {
				off, err := llmtest.CompareImages(t.Context(), name, run.mix, run.options)
				if c.note("%s %.4f", run.what, off); err != nil || off > llmtest.GPUTolerance {
					t.Errorf("%s: off by %.4f: %v", run.what, off, err)
				}
			}
		})
	}
}
