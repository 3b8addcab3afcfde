package gpu_test

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func noise(n int) []float32 {
	values, random := make([]float32, n), rand.New(rand.NewPCG(uint64(n), 1))
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	return values
}

func randomWeight(t *testing.T, typ tensor.Type, shape ...int) tensor.Source {
	n := tensor.Shape(shape).Elements()
	data := make([]byte, n/typ.BlockSize()*typ.BlockBytes())
	if f := block.Of(typ); f != nil {
		f.Random(data, 0.1, rand.New(rand.NewPCG(2, 3)))
	} else if err := quant.Quantize(typ, data, noise(n)); err != nil {
		t.Fatal(err)
	}
	w, err := tensor.FromBytes(typ, data, shape...)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func oneThread(t *testing.T) backend.Device {
	d, err := cpu.Open(&cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

// A relay is a graph that begins on a card, and ends with a layer on another device.
type relay struct {
	*graph.Graph
	x, y   graph.Value
	runner *graph.Runner
}

type layer func(g *graph.Graph, x graph.Value) graph.Value

func linear(w tensor.Source) layer {
	return func(g *graph.Graph, x graph.Value) graph.Value { return x.Linear(g.Weight(w)) }
}

func newRelay(other backend.Device, rows, width int, l layer) *relay {
	r := &relay{Graph: graph.New()}
	r.x = r.Input(tensor.F32, r.Dim(rows), width)
	doubled := r.x.Add(r.x)
	r.Place(other)
	r.y = l(r.Graph, doubled)
	return r
}

func (r *relay) open(t *testing.T, card backend.Device, when graph.Streaming) error {
	p, err := r.Compile(t.Context(), card, &graph.Options{Streaming: when}, r.y)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	if r.runner, err = p.NewRunner(); err == nil {
		t.Cleanup(func() { r.runner.Close() })
	}
	return err
}

func (r *relay) run(t *testing.T, rows int) []float32 {
	err := errors.Join(graph.Set(r.runner, r.x, noise(rows*r.x.Size(1))), r.runner.Run(t.Context()))
	y, getErr := graph.Get[float32](r.runner, r.y, nil)
	if err := errors.Join(err, getErr); err != nil {
		t.Fatal(err)
	}
	return y
}

// checkStreamed holds a layer that streams against the same one with its weights on the card.
func checkStreamed(t *testing.T, width int, l layer) {
	card := standin.NewCard(t, standin.Options{SlotBytes: 12 << 10, Overlap: true})
	device := card.Open(t)
	streamed, resident := newRelay(oneThread(t), 2, width, l), newRelay(device, 2, width, l)
	if err := errors.Join(streamed.open(t, device, graph.StreamAlways), resident.open(t, device, graph.StreamAlways)); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(view.Bytes(streamed.run(t, 2)), view.Bytes(resident.run(t, 2))) {
		t.Error("the results differ")
	}
	if n := card.Counts(); n.Registered == 0 || n.Streamed < n.Registered {
		t.Errorf("%d bytes are pinned, and %d were streamed", n.Registered, n.Streamed)
	}
}

func TestAStreamedWeightGivesTheBitsOfAResidentOne(t *testing.T) {
	t.Setenv("HEDDLE_CPU", "avx512") // at most, since AMX would round the floats
	types := []tensor.Type{tensor.F32, tensor.F16, tensor.BF16}
	for _, f := range block.Formats {
		types = append(types, f.Type)
	}
	for _, typ := range types {
		if *full || !standin.Rare(typ.String()) {
			const width, bytes = 512, 66 << 10
			w := randomWeight(t, typ, bytes/(width/typ.BlockSize()*typ.BlockBytes())|1, width)
			t.Run(typ.String(), func(t *testing.T) { checkStreamed(t, width, linear(w)) })
		}
	}
	t.Run("experts that end within a panel", func(t *testing.T) {
		const experts, width, hidden = 6, 104, 56
		in, down := randomWeight(t, tensor.F16, experts, hidden, width), randomWeight(t, tensor.F16, experts, width, hidden)
		checkStreamed(t, width, func(g *graph.Graph, x graph.Value) graph.Value {
			shares, chosen := x.Slice(1, 0, experts).TopK(experts - 1)
			return x.Experts(chosen, shares, g.Weight(in), g.Weight(in), g.Weight(down), nil)
		})
	})
}

// A bus is a card whose bandwidth does not depend on the load of this machine.
type bus struct {
	*gpu.Device
	rate float64
}

func (b bus) Bandwidth() (float64, error) { return b.rate, nil }

func TestOnlyALargeRunStreams(t *testing.T) {
	// One thread takes 1.3 µs a row, and the bus 5.3 µs for the weight.
	const rows, few, many, width, rate = 8, 3, 6, 256, 14e9
	card := standin.NewCard(t, standin.Options{})
	device, host, w := bus{card.Open(t).(*gpu.Device), rate}, oneThread(t), randomWeight(t, tensor.Q4_K, 512, width)
	r, onHost, onCard := newRelay(host, rows, width, linear(w)), newRelay(host, rows, width, linear(w)), newRelay(device, rows, width, linear(w))
	plan, err := r.Plan(device, nil, r.y)
	if err := errors.Join(err, r.open(t, device, graph.StreamWhenFaster)); err != nil {
		t.Fatal(err)
	}
	bytes, _ := w.Type().Size(w.Shape())
	if held := card.Counts().DeviceBytes; plan[0].Weights != 0 || plan[1].Weights != bytes || held < 2*bytes || held > plan[0].Scratch {
		t.Errorf("the weight has %d bytes, the card holds %d, and the plan is %+v", bytes, held, plan)
	}
	if err := errors.Join(onHost.open(t, device, graph.StreamNever), onCard.open(t, device, graph.StreamNever)); err != nil {
		t.Fatal(err)
	}
	for turn := range int64(2) {
		if !slices.Equal(r.run(t, few), onHost.run(t, few)) || card.Counts().Streamed != turn*bytes {
			t.Error("a few rows were not left to the CPU")
		}
		if !slices.Equal(r.run(t, many), onCard.run(t, many)) || card.Counts().Streamed != (turn+1)*bytes {
			t.Error("many rows were not left to the card")
		}
	}

	r.runner.Close()
	if err := r.open(t, bus{device.Device, rate / 10}, graph.StreamWhenFaster); err != nil || card.Counts().Registered != 0 {
		t.Errorf("a bus that is too slow for any run pins %d bytes: %v", card.Counts().Registered, err)
	}
}

func TestTheCPUComputesIfItsWeightsCannotBePinned(t *testing.T) {
	var log strings.Builder
	card := standin.NewCard(t, standin.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	device, host := bus{card.Open(t).(*gpu.Device), 60e9}, oneThread(t)
	first, second := linear(randomWeight(t, tensor.Q4_K, 512, 256)), linear(randomWeight(t, tensor.Q4_K, 256, 512))
	both := func(g *graph.Graph, x graph.Value) graph.Value { return second(g, first(g, x)) }
	r, onHost := newRelay(host, 8, 256, both), newRelay(host, 8, 256, both)

	card.Plant("cuMemHostRegister_v2", 1, driver.OutOfMemory)
	card.Plant("cuMemHostRegister_v2", 3, driver.OutOfMemory) // NewRunner tries twice
	if _, ok := errors.AsType[*backend.MemoryError](r.open(t, device, graph.StreamAlways)); !ok {
		t.Error("a runner that must stream was made without its weights")
	}
	card.Plant("cuMemHostRegister_v2", 1, driver.OutOfMemory)
	if err := errors.Join(r.open(t, device, graph.StreamWhenFaster), onHost.open(t, device, graph.StreamNever)); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(r.run(t, 8), onHost.run(t, 8)) || card.Counts().Registered != 0 || !strings.Contains(log.String(), "cannot be pinned") {
		t.Errorf("%+v; the log has %q", card.Counts(), &log)
	}
}

func TestAnIntegratedCardDoesNotStream(t *testing.T) {
	card := standin.NewCard(t, standin.Options{Integrated: true})
	r := newRelay(oneThread(t), 2, 256, linear(randomWeight(t, tensor.Q4_K, 512, 256)))
	if err := r.open(t, card.Open(t), graph.StreamAlways); err != nil || card.Counts().Registered != 0 {
		t.Errorf("%+v: %v", card.Counts(), err)
	}
}

func TestFamiliesAgreeWithTheCPUWhenTheyStream(t *testing.T) {
	if !*families {
		t.Skip("needs -families")
	}
	for _, name := range []string{"llama", "qwen35moe", "deepseek2", "nemotron_h_moe"} {
		t.Run(name, func(t *testing.T) {
			card := standin.NewCard(t, standin.Options{})
			devices := []backend.Device{bus{card.Open(t).(*gpu.Device), 14e9}, oneThread(t)}
			options := llm.Options{Devices: devices, Split: llm.Split{GPULayers: 1, CPUExperts: true}, Batch: 32, Parallel: 2}
			off, err := llmtest.Workload{Texts: 1, Length: 72}.Compare(t.Context(), name, "f32", options)
			if t.Logf("off by %.4f deviations", off); err != nil || off > llmtest.GPUTolerance || card.Counts().Streamed == 0 {
				t.Errorf("%d bytes were streamed: %v", card.Counts().Streamed, err)
			}
		})
	}
}
