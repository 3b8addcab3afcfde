package llm_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

func TestATurnThatEditsTheLastResumesWithTheLogitsOfAFreshRun(t *testing.T) {
	first := randomTokens(1, 150)
	second := slices.Concat(first[:145], randomTokens(2, 40))
	for _, name := range []string{"qwen35", "gemma3"} {
		file := must(modeltest.Open(name, "q8_0"))(t)
		want, _ := observe(t, load(t, file, nil), second)
		m := load(t, file, nil)
		observe(t, m, first)
		if got, reused := observe(t, m, second); reused != 128 || !got.equal(want) {
			t.Errorf("%s: with %d tokens reused, the result is the same: %v", name, reused, got.equal(want))
		}
	}
}

func TestWindowedLayersDoNotGrowWithTheContext(t *testing.T) {
	file := must(modeltest.Open("gpt-oss", "q8_0"))(t) // every other layer slides
	cache := func(context int) float64 {
		return float64(must(llm.PlanFor(file, &llm.Options{Context: context, Parallel: 1, Batch: 64}))(t).Memory[0].Cache)
	}
	// Six pages hold the window and a batch, and are all the pages of this context.
	const small, large = 6 * 32, 64 * 6 * 32
	if got, want := cache(large)/cache(small), (64+1)/2.0; got != want {
		t.Errorf("a context 64 times as long takes %v times the cache, want %v", got, want)
	}
}

func TestExpertsCanStayOnTheCPU(t *testing.T) {
	file := must(modeltest.Open("qwen35moe", "q8_0"))(t)
	var experts int64
	for _, w := range file.Tensors {
		if strings.HasSuffix(w.Name, "_exps.weight") && !strings.HasPrefix(w.Name, "blk.4.") { // that block predicts further tokens, and is ignored
			experts += must(w.Type().Size(w.Shape()))(t)
		}
	}
	cpus := openCPUs(t, 2)
	gpu := card{cpus[0], 1 << 30}
	m := load(t, file, &llm.Options{Devices: []backend.Device{gpu, cpus[1]}, Split: llm.Split{CPUExperts: true}})
	host, device := m.Plan().Memory[0], m.Plan().Memory[1]
	if host.Device != "cpu" || host.Layers != 0 || host.Weights != experts || host.Cache != 0 || device.Cache == 0 {
		t.Errorf("the experts take %d bytes, and the plan is %+v", experts, m.Plan().Memory)
	}
	prompt := randomTokens(1, 70)
	want, _ := observe(t, load(t, file, nil), prompt)
	if got, _ := observe(t, m, prompt); !got.equal(want) {
		t.Error("the results differ from one device's")
	}

	_, err := llm.PlanFor(file, &llm.Options{Devices: []backend.Device{gpu}, Split: llm.Split{CPUExperts: true}})
	if err == nil || !strings.Contains(err.Error(), "needs the CPU") {
		t.Errorf("without a CPU: %v", err)
	}
}
