package families_test

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/llmtest"
)

// The texts outgrow the window in their prompts, and the original context after them.
var workload = llmtest.Workload{Texts: 2, Length: 75}

func eachDecoder(t *testing.T, test func(t *testing.T, name string)) {
	each(t, modeltest.Decoders(), test)
}

func each(t *testing.T, names []string, test func(t *testing.T, name string)) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// Qwen 3.5's tiny models end in a block for multi-token prediction, which no device may be left with.
func TestBatchesAndPipelinesChangeNoBit(t *testing.T) {
	eachDecoder(t, func(t *testing.T, name string) {
		f := must(modeltest.Open(name, "q8_0"))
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

func TestATensorSplitKeepsOneCopyOfRecurrentStates(t *testing.T) {
	for _, name := range []string{"qwen35", "qwen3next", "lfm2moe", "nemotron_h_moe"} {
		f := must(modeltest.OpenSized(name, "q4_k_m", modeltest.Sizes{Heads: 8, KVHeads: 4, Width: 512}))
		whole := must(llm.PlanFor(f, &llm.Options{Devices: cpus(t, 1), Context: 64, Parallel: 4})).Memory[0].Cache
		for _, m := range must(llm.PlanFor(f, &llm.Options{Devices: cpus(t, 2), Context: 64, Parallel: 4, Split: llm.Split{Tensor: true}})).Memory {
			if m.Cache != whole/2 {
				t.Errorf("%s: a device has %d bytes of the %d", name, m.Cache, whole)
			}
		}
	}
}

// A split adds in another order. That can tip the rounding of a quantized product's activations.
func TestATensorSplitAgreesWithOneDevice(t *testing.T) {
	eachDecoder(t, func(t *testing.T, name string) {
		for _, c := range []struct {
			devices, stages int
			mix             string
			tolerance       float64
		}{{3, 0, "f32", 0.01}, {4, 2, "q8_0", 0.15}} {
			f := must(modeltest.Open(name, c.mix))
			want := must(workload.Run(t.Context(), f, llm.Options{Devices: cpus(t, 1)}))
			got := must(workload.Run(t.Context(), f, llm.Options{Devices: cpus(t, c.devices), Split: llm.Split{Tensor: true, Stages: c.stages}}))
			e := llmtest.Distance(f, got, want)
			if t.Logf("%+v: off by %.4f deviations", c, e); e > c.tolerance {
				t.Fail()
			}
		}
	})
}

func TestEncodersAgreeInAnyBatchAndSplit(t *testing.T) {
	for _, name := range modeltest.Encoders() {
		f := must(modeltest.Open(name, "q8_0"))
		want := must(llmtest.Encode(t.Context(), f, llm.Options{Devices: cpus(t, 1), Parallel: 1}))
		for _, devices := range []int{1, 2} {
			if got, err := llmtest.Encode(t.Context(), f, llm.Options{Devices: cpus(t, devices)}); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
				t.Errorf("%s: in shared batches on a pipeline of %d, the results differ: %v", name, devices, err)
			}
		}
		if off, err := llmtest.CompareEncoder(t.Context(), name, "f32", llm.Options{Devices: cpus(t, 2), Split: llm.Split{Tensor: true}}); err != nil || off > 1e-3 {
			t.Errorf("%s: a tensor split is off by %.4f deviations: %v", name, off, err)
		}
	}
}
