package llm_test

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

func TestModelsShareTheMemory(t *testing.T) {
	file, err := gguf.OpenFS(synthetic.FS(), "llama-tiny:q8_0")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	options := llm.Options{Parallel: 256} // for a cache that dwarfs the rest
	alone, err := llm.PlanFor(file, &options)
	if err != nil {
		t.Fatal(err)
	}
	// There is room for just one such cache, and guests share a third of that.
	const headroom = 128 << 20
	device, err := cpu.Open(&cpu.Options{Memory: alone.Memory[0].Total() + headroom + 1<<20})
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	options.Devices = []backend.Device{device}
	models, err := llm.LoadAll(t.Context(), []*gguf.File{file, file, file}, &options)
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range models {
		defer m.Close()
		if p := m.Plan(); p.Context != alone.Context || p.Cache < alone.Cache/12 || p.Cache > alone.Cache/9 {
			t.Errorf("a model has %+v, and alone %+v", p, alone)
		}
	}
}
