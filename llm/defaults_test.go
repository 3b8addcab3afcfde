package llm_test

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

// A described device is a CPU that claims to be another device.
type described struct {
	backend.Device
	info backend.Info
}

func describe(t *testing.T, bytes int64, pool string, host bool) []backend.Device {
	d := openCPUs(t, 1)[0]
	return []backend.Device{&described{Device: d, info: backend.Info{Name: "device", Memory: bytes, FreeMemory: bytes, Pool: pool, Host: host}}}
}

func (d *described) Info() backend.Info { return d.info }

func (d *described) Alloc(size int64, kind backend.MemoryKind) (backend.Buffer, error) {
	d.info.FreeMemory -= size
	return d.Device.Alloc(size, kind)
}

func syntheticFile(t *testing.T, name string) *gguf.File {
	image := must(modeltest.Image(name))(t)
	return must(gguf.NewFile(image, image.Size()))(t)
}

func TestDefaultsUseTheMachine(t *testing.T) {
	const trained = 131072
	file := syntheticFile(t, "llama-8b:q4_k_m") // 4.9 GB, and 131 kB for each token
	type between [2]int
	for name, c := range map[string]struct {
		gigabytes         int64
		pool              string
		options           llm.Options
		context, parallel between
		cache             between // in gigabytes
	}{
		"a server on a large card":   {80, "card", llm.Options{Dedicated: true}, between{trained, trained}, between{256, 256}, between{62, 70}},
		"a server on a desktop's":    {24, "card", llm.Options{Dedicated: true}, between{100e3, trained}, between{96, 96}, between{14, 17}},
		"a server on a small one":    {8, "card", llm.Options{Dedicated: true}, between{8192, 12e3}, between{32, 32}, between{1, 2}},
		"no more than it can use":    {80, "card", llm.Options{Dedicated: true, Parallel: 1}, between{trained, trained}, between{1, 1}, between{17, 18}},
		"nor with a short context":   {80, "card", llm.Options{Dedicated: true, Context: 512}, between{512, 512}, between{256, 256}, between{17, 18}},
		"streams for a given cache":  {80, "card", llm.Options{Dedicated: true, Cache: 70000}, between{70000, 70000}, between{64, 64}, between{9, 10}},
		"a library on a large card":  {80, "card", llm.Options{}, between{trained, trained}, between{32, 32}, between{17, 18}},
		"a library on a desktop's":   {24, "card", llm.Options{}, between{38e3, 46e3}, between{32, 32}, between{5, 6}},
		"a library on a small one":   {8, "card", llm.Options{}, between{8192, 8192}, between{32, 32}, between{1, 2}},
		"a server on unified memory": {24, backend.HostPool, llm.Options{Dedicated: true}, between{40e3, 49e3}, between{32, 32}, between{5, 7}},
		"a server on the CPU":        {32, "", llm.Options{Dedicated: true}, between{64e3, 70e3}, between{8, 8}, between{8, 9}},
	} {
		c.options.Devices = describe(t, c.gigabytes*1e9, c.pool, c.pool == "")
		p := must(llm.PlanFor(file, &c.options))(t)
		outside := func(x float64, b between) bool { return x < float64(b[0]) || x > float64(b[1]) }
		m := p.Memory[0]
		if outside(float64(p.Context), c.context) || outside(float64(p.Parallel), c.parallel) || outside(float64(m.Cache)/1e9, c.cache) || m.Free-m.Total() < 1e9 {
			t.Errorf("%s: %+v", name, p)
		}
	}
}

func TestCostlyStreamsGiveWayToTheContext(t *testing.T) {
	file := must(modeltest.OpenSized("gemma3", "q8_0", modeltest.Sizes{Context: 1 << 17}))(t)
	file.Metadata.Set("gemma3.attention.sliding_window", uint32(4096))
	plan := func(memory int64) llm.Plan {
		return must(llm.PlanFor(file, &llm.Options{Devices: describe(t, memory, "card", false), Dedicated: true}))(t)
	}
	roomy, short := plan(80e9), plan(530e6)
	if roomy.Parallel != 256 || roomy.Context != 1<<17 || short.Parallel != 8 || short.Context < 1<<16 {
		t.Errorf("with memory to spare %+v, and without %+v", roomy, short)
	}
}

// The small model takes all that it can use, and the other two have equal parts of the rest.
func TestAServerDividesItsCard(t *testing.T) {
	const memory = 3e9
	large, small := syntheticFile(t, "llama-tiny:q8_0"), must(modeltest.OpenSized("mistral", "q8_0", modeltest.Sizes{Context: 64}))(t)
	devices := describe(t, memory, "card", false)
	models := must(llm.LoadAll(t.Context(), []*gguf.File{large, small, large}, &llm.Options{Devices: devices, Dedicated: true}))(t)
	var plans []llm.Plan
	for _, m := range models {
		defer m.Close()
		plans = append(plans, m.Plan())
	}
	ratio, left := float64(plans[0].Cache)/float64(plans[2].Cache), devices[0].Info().FreeMemory
	if ratio < 0.9 || ratio > 1.1 || plans[1].Cache != 256*64 || left < memory/4 || left > memory*0.4 {
		t.Errorf("%d bytes are left by %+v", left, plans)
	}
}
