package arch_test

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/internal/specimen"
	"github.com/heddle/heddle/llm"
)

// The texts outgrow the window in their prompts, and the original context after them.
var workload = specimen.Workload{Texts: 2, Length: 75}

func eachSpecimen(t *testing.T, test func(t *testing.T, name string)) {
	for _, name := range specimen.Names() {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// Qwen 3.5's specimens end in a block for multi-token prediction, which no device may be left with.
func TestBatchesAndPipelinesChangeNoBit(t *testing.T) {
	eachSpecimen(t, func(t *testing.T, name string) {
		f := must(specimen.Open(name, "q8_0"))
		want := must(workload.Run(t.Context(), f, llm.Options{Devices: cpus(t, 1), Parallel: 1}))
		for what, options := range map[string]llm.Options{
			"in shared batches":  {Devices: cpus(t, 1), Batch: 19},
			"on a pipeline of 2": {Devices: cpus(t, 2)},
			"on a pipeline of 3": {Devices: cpus(t, 3)},
		} {
			if got, err := workload.Run(t.Context(), f, options); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
				t.Errorf("%s, the logits differ: %v", what, err)
			}
		}
	})
}

// A split adds in another order. That can tip the rounding of a quantized product's activations.
func TestATensorSplitAgreesWithOneDevice(t *testing.T) {
	eachSpecimen(t, func(t *testing.T, name string) {
		for _, c := range []struct {
			devices, stages int
			mix             string
			tolerance       float64
		}{{3, 0, "f32", 0.01}, {4, 2, "q8_0", 0.15}} {
			f := must(specimen.Open(name, c.mix))
			want := must(workload.Run(t.Context(), f, llm.Options{Devices: cpus(t, 1)}))
			got := must(workload.Run(t.Context(), f, llm.Options{Devices: cpus(t, c.devices), Split: llm.Split{Tensor: true, Stages: c.stages}}))
			e := specimen.Distance(f, got, want)
			if t.Logf("%+v: off by %.4f deviations", c, e); e > c.tolerance {
				t.Fail()
			}
		}
	})
}
