package llm_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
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
		if strings.HasSuffix(w.Name, "_exps.weight") { // the MTP block's too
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

func TestExpertsMoveToTheHostBeforeLayersAndOnlyAsManyAsMust(t *testing.T) {
	image := must(modeltest.Image("qwen3-30b-a3b:q4_k_m"))(t) // 18.6 GB, of which each of 48 layers' experts take at most 0.4
	file, cpus := must(gguf.NewFile(image, image.Size()))(t), openCPUs(t, 2)
	const headroom, layerExperts = 1 << 30, 400e6
	plan := func(free int64) (host, gpu llm.Memory) {
		p := must(llm.PlanFor(file, &llm.Options{Devices: []backend.Device{card{cpus[0], free}, pooled{cpus[1], "cpu", 64e9, 64e9}}, Context: 4096}))(t)
		if p.Err() != nil || len(p.Memory) != 2 {
			t.Fatalf("%+v: %v", p, p.Err())
		}
		return p.Memory[0], p.Memory[1]
	}
	for _, free := range []int64{8e9, 16e9} {
		host, gpu := plan(free)
		if unused := free - headroom - gpu.Total(); host.Layers != 0 || host.Cache != 0 || unused < 0 || unused > layerExperts {
			t.Errorf("%d bytes of the card are unused: %+v and %+v", unused, host, gpu)
		}
	}
	if host, gpu := plan(2.4e9); host.Layers == 0 || gpu.Layers == 0 || host.Weights < 17.5e9 {
		t.Errorf("a card that cannot hold the layers without their experts: %+v and %+v", host, gpu)
	}
}

// A streamingCard says that it can stream, which is all that placement asks.
type streamingCard struct{ card }

func (c streamingCard) Info() backend.Info {
	info := c.card.Info()
	info.Streams = true
	return info
}

func TestACardThatStreamsKeepsTheWholeCacheIfItHasRoom(t *testing.T) {
	image := must(modeltest.Image("llama-1b:q4_k_m"))(t) // 32 KiB of cache for a token
	file, cpus := must(gguf.NewFile(image, image.Size()))(t), openCPUs(t, 2)
	for _, c := range []struct {
		free    int64
		context int
		split   llm.Split
		streams bool
	}{
		{4e9, 4096, llm.Split{GPULayers: 4}, true},
		{4e9, 4096, llm.Split{GPULayers: 4, NoStreaming: true}, false},
		{2e9, 65536, llm.Split{GPULayers: 4}, false},
		{1.2e9, 4096, llm.Split{}, true},
		{2e9, 32768, llm.Split{}, false},
	} {
		devices := []backend.Device{streamingCard{card{cpus[0], c.free}}, pooled{cpus[1], "cpu", 64e9, 64e9}}
		p := must(llm.PlanFor(file, &llm.Options{Devices: devices, Split: c.split, Context: c.context}))(t)
		if p.Err() != nil || len(p.Memory) != 2 || (p.Memory[0].Cache == 0) != c.streams || (p.Batch > 512) != c.streams {
			t.Errorf("%+v: %+v", c, p)
		}
	}
}
