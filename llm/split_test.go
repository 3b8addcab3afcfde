package llm_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/tensor"
)

func openCPUs(t testing.TB, n int) (devices []backend.Device) {
	for range n {
		devices = append(devices, openCPU(t, &cpu.Options{Threads: 1})...)
	}
	return devices
}

// A card is a CPU that passes for a GPU with so many bytes free.
type card struct {
	backend.Device
	free int64
}

func (c card) Info() backend.Info {
	return backend.Info{Name: "card", Memory: c.free, FreeMemory: c.free}
}

func layersOf(p llm.Plan) string {
	var parts []string
	for _, m := range p.Memory {
		parts = append(parts, fmt.Sprint(m.Device, ":", m.Layers))
	}
	return strings.Join(parts, " ")
}

func TestAPipelineIsBitIdenticalToOneDevice(t *testing.T) {
	file := newFixture("qwen3").file(t, tensor.Q4_K)
	whole := load(t, file, nil)
	for _, options := range []llm.Options{{Devices: openCPUs(t, 2)}, {Devices: openCPUs(t, 3), Batch: 150, AllLogits: true}} {
		m := load(t, file, &options)
		if got := layersOf(m.Plan()); got != "cpu:1 cpu:1" {
			t.Errorf("the layers are on %s", got)
		}
		// The requests arrive together, so that they straddle the chunks in flight.
		resume := pause(m)
		var callers sync.WaitGroup
		for i := range 5 {
			prompt := randomTokens(uint64(i), 30+50*i)
			want, _ := observe(t, whole, prompt)
			callers.Go(func() {
				if got, _ := observe(t, m, prompt); !got.equal(want) {
					t.Errorf("prompt %d differs", i)
				}
			})
			waitForRequests(m, i+1)
		}
		resume()
		callers.Wait()

		texts, mean := []string{strings.Repeat("long", 60), "short"}, &llm.EmbedOptions{Pooling: llm.PoolMean}
		want, _, wantErr := whole.Embed(t.Context(), texts, mean)
		got, _, err := m.Embed(t.Context(), texts, mean)
		if err := errors.Join(wantErr, err); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("the embeddings differ: %v", err)
		}
	}
}

func TestATensorSplitAgreesWithOneDevice(t *testing.T) {
	file := must(modeltest.OpenSized("llama", "f32", modeltest.Sizes{Layers: 4, Heads: 8, KVHeads: 4, HeadSize: 32, FeedForward: 768}))(t)
	whole := load(t, file, nil)
	for devices, split := range map[int]llm.Split{2: {Shares: []float64{3, 1}}, 3: {}, 4: {Stages: 2}, 5: {}} {
		split.Tensor = true
		m := load(t, file, &llm.Options{Devices: openCPUs(t, devices), Split: split})
		var cache int64
		for _, part := range m.Plan().Memory {
			cache += part.Cache
		}
		if want := whole.Plan().Memory[0].Cache; cache != want {
			t.Errorf("%d devices hold %d bytes of cache, and one holds %d", devices, cache, want)
		}
		for request := range uint64(2) {
			tokens := randomTokens(request, 100)
			tokens = append(tokens, tokensOf(t, m.GenerateTokens(t.Context(), tokens, &llm.GenerateOptions{MaxTokens: 30, IgnoreEnd: true}))...)
			// The last rows are computed from the pages that decoding wrote.
			for _, from := range []int{128, 0} {
				if e := worstError(t, must(m.Logits(t.Context(), tokens, from))(t), must(whole.Logits(t.Context(), tokens, from))(t)); e > 0.01 {
					t.Errorf("on %d devices, request %d is off by %.2g standard deviations", devices, request, e)
				}
			}
		}
	}
}

func TestWhereLayersGo(t *testing.T) {
	const megabyte = 1_000_000
	image := must(modeltest.Image("llama-1b:q4_k_m"))(t) // 16 layers of 37 MB, and a tied embedding of 215
	file := must(gguf.NewFile(image, image.Size()))(t)
	for _, c := range []struct {
		cards []int64 // megabytes free, or 0 for the CPU
		split llm.Split
		want  string
	}{
		{[]int64{9000, 0}, llm.Split{}, "card:16"},
		{[]int64{9000, 9000, 0}, llm.Split{}, "card:8 card:8"},
		{[]int64{9000, 9000}, llm.Split{Shares: []float64{3, 1}}, "card:12 card:4"},
		{[]int64{9000, 9000}, llm.Split{Shares: []float64{0, 1}}, "card:16"},
		{[]int64{9000, 0}, llm.Split{Shares: []float64{1, 1}}, "card:8 cpu:8"},
		{[]int64{9000, 0}, llm.Split{Tensor: true}, "card:16 cpu:16"},
		{[]int64{9000, 0}, llm.Split{GPULayers: 5}, "cpu:11 card:5"},
		{[]int64{9000, 0}, llm.Split{GPULayers: 999}, "card:16"},
		{[]int64{9000, 9000, 0}, llm.Split{GPULayers: 10, Tensor: true}, "cpu:6 card:10 card:10"},
		{[]int64{100, 0}, llm.Split{}, "cpu:16"},
		{[]int64{700}, llm.Split{}, "are missing"},
		{[]int64{700, 0}, llm.Split{GPULayers: 16}, "are missing"},
		{[]int64{9000}, llm.Split{GPULayers: 5}, "needs both a GPU and the CPU"},
		{[]int64{9000}, llm.Split{GPULayers: 5, UseCPU: true}, "cpu:11 card:5"},
		{[]int64{100}, llm.Split{UseCPU: true}, "cpu:16"},
		{[]int64{9000, 9000}, llm.Split{Tensor: true, UseCPU: true}, "card:16 card:16"},
		{[]int64{0}, llm.Split{GPULayers: 5, UseCPU: true}, "cpu:16"},
		{[]int64{0, 0}, llm.Split{Stages: 2}, "needs a tensor split"},
		{[]int64{0, 0, 0}, llm.Split{Tensor: true, Stages: 2}, "do not divide"},
		{[]int64{0, 0}, llm.Split{Shares: []float64{1}}, "must be 2 finite"},
		{[]int64{0, 0}, llm.Split{Shares: []float64{1, math.NaN()}}, "must be 2 finite"},
	} {
		devices := openCPUs(t, len(c.cards))
		for i, free := range c.cards {
			if free > 0 {
				devices[i] = card{devices[i], free * megabyte}
			}
		}
		plan, err := llm.PlanFor(file, &llm.Options{Devices: devices, Split: c.split, Context: 512})
		if err = errors.Join(err, plan.Err()); err == nil && layersOf(plan) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v MB with %+v: %s, %v; want %s", c.cards, c.split, layersOf(plan), err, c.want)
		}
	}
}

func TestAModelIsFittedToUnequalMemory(t *testing.T) {
	image := must(modeltest.Image("llama-1b:q4_k_m"))(t)
	file, cpus := must(gguf.NewFile(image, image.Size()))(t), openCPUs(t, 3)
	small, large := card{cpus[0], 600e6}, card{cpus[1], 3000e6}
	for _, c := range []struct {
		devices []backend.Device
		tensor  bool
		warning string
	}{{[]backend.Device{small, cpus[2]}, false, "on the CPU"}, {[]backend.Device{small, large}, false, ""}, {[]backend.Device{small, large}, true, ""}} {
		var log strings.Builder
		plan := must(llm.PlanFor(file, &llm.Options{
			Devices: c.devices, Split: llm.Split{Tensor: c.tensor}, Context: 4096, Parallel: 1, Batch: 256, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		}))(t)
		i := slices.IndexFunc(plan.Memory, func(m llm.Memory) bool { return m.Free == small.free })
		if plan.Err() != nil || len(plan.Memory) != 2 || plan.Memory[i].Total() < small.free/4 || !strings.Contains(log.String(), c.warning) || (c.warning == "") != (log.Len() == 0) {
			t.Errorf("%+v: %v; the log has %q", plan, plan.Err(), &log)
		}
	}
}

// A pooled device has a limit of its own, within memory that it shares.
type pooled struct {
	backend.Device
	name        string
	limit, pool int64
}

func (p pooled) Info() backend.Info {
	return backend.Info{Name: p.name, Host: p.name == "cpu", FreeMemory: min(p.limit, p.pool), Pool: backend.HostPool, PoolFree: p.pool}
}

func TestSharedMemoryIsCountedOnce(t *testing.T) {
	image := must(modeltest.Image("llama-8b:q4_k_m"))(t) // 4.9 GB, and 1.1 of cache at an ordinary context
	file, cpus := must(gguf.NewFile(image, image.Size()))(t), openCPUs(t, 2)
	for _, c := range []struct {
		second      string
		limit, pool int64 // the first device's limit
		tensor      bool
		want        string
	}{
		{"cpu", 3000e6, 4500e6, false, "refused"},
		{"cpu", 3600e6, 5400e6, false, "reduced"},
		{"cpu", 4300e6, 6500e6, false, "whole"},
		{"share", 4500e6, 4500e6, false, "refused"},
		{"share", 4500e6, 4500e6, true, "refused"},
		{"share", 6100e6, 6100e6, true, "reduced"},
		{"share", 9000e6, 9000e6, false, "whole"},
	} {
		devices := []backend.Device{pooled{cpus[0], "gpu", c.limit, c.pool}, pooled{cpus[1], c.second, c.pool, c.pool}}
		plan := must(llm.PlanFor(file, &llm.Options{Devices: devices, Split: llm.Split{Tensor: c.tensor}, Parallel: 1, Batch: 64}))(t)
		var total int64
		for _, m := range plan.Memory {
			total += m.Total()
		}
		got := "whole"
		if plan.Err() != nil {
			got = "refused"
		} else if plan.Context < 8192 {
			got = "reduced"
		}
		if got != c.want || got != "refused" && total > c.pool {
			t.Errorf("%+v: %s take %d bytes with a context of %d: %v", c, layersOf(plan), total, plan.Context, plan.Err())
		}
	}
}
