package card

import (
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

func (c *check) shares(n int) (devices []backend.Device) {
	for i := range n {
		devices = append(devices, c.gpu(cuda.Options{Share: i + 1, Shares: n}))
	}
	return devices
}

func TestCoherentMemory(t *testing.T) {
	const elements = 1 << 20
	c, g := beginParallel(t), graph.New()
	x := g.Input(tensor.F32, elements)
	y, device := x.Neg(), c.gpu(cuda.Options{})
	runner := c.runner(g, device, &graph.Options{Memory: backend.Coherent}, y)
	input, inErr := graph.View[float32](runner, x)
	output, outErr := graph.View[float32](runner, y)
	c.must(inErr, outErr, graph.Set(runner, x, input))
	copy(input, normal(elements)) // after Set, so only the memory itself can carry it
	timings, err := runner.Profile(t.Context())
	c.must(err)
	if !slices.EqualFunc(input, output, func(x, y float32) bool { return y == -x }) || len(timings) != 1 {
		t.Errorf("the result is wrong, or a step copied: %+v", timings)
	}
	c.note("in %v memory; one kernel reads and writes 4 MiB in place in %v", device.Info().Coherence, timings[0].Duration)
}

func TestTelemetry(t *testing.T) {
	c := beginParallel(t)
	device := c.gpu(cuda.Options{})
	telemetry, err := device.(backend.Monitor).Telemetry()
	c.must(err)
	byUUID := c.gpu(cuda.Options{UUID: device.Info().ID}).Info().Name
	if c.note("%.0f W, %.0f MB in use; its UUID opens %s", telemetry.Watts, telemetry.UsedMemory/megabyte, byUUID); !(telemetry.UsedMemory > 0) {
		t.Fail()
	}
}

func TestSplitGraph(t *testing.T) {
	const rows, width = 700, 4096
	c, g := begin(t), graph.New()
	x := g.Input(tensor.F32, g.Dim(rows), width)
	up, down := graph.Const(g, normal(384*width), 384, width), graph.Const(g, normal(384*width), width, 384)
	y := x
	for range 3 {
		y = y.Add(y.Linear(up).Scale(0.02).Tanh().Linear(down).Scale(0.05))
	}
	whole := c.runner(g, c.gpu(cuda.Options{NoBLAS: true}), nil, y)
	for _, devices := range [][]backend.Device{c.shares(2), c.shares(3), {c.gpu(cuda.Options{}), c.cpu()}} {
		split := c.runner(g, devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:]}}, y)
		worst := 0.0
		for _, n := range []int{1, rows, 5, 1} {
			input := normal(n * width)
			worst = max(worst, relativeError(c.result(split, x, input, y), c.result(whole, x, input, y)))
		}
		if c.note("%s: %.1e", describe(devices), worst); !(worst <= maxF32Error) {
			t.Fail()
		}
	}
}

func TestSplitModel(t *testing.T) {
	c := begin(t)
	text, err := os.ReadFile(testenv.Data(t, "text/war-and-peace-book1.txt"))
	c.must(err)
	whole, halves, thirds := []backend.Device{c.gpu(cuda.Options{})}, c.shares(2), c.shares(3)
	for name, file := range map[string]*gguf.File{"stories260K": c.stories(""), "llama-tiny": c.synthetic("llama-tiny:q4_k_m")} {
		measure := func(devices []backend.Device, split llm.Split, batch int) float64 {
			m, err := llm.Load(t.Context(), file, &llm.Options{Devices: devices, Split: split, Context: chunkTokens, Parallel: 1, Batch: batch, AllLogits: true})
			c.must(err)
			defer m.Close()
			perplexity, err := bench.Perplexity(t.Context(), m, string(text), 2, nil)
			c.must(err)
			return perplexity
		}
		want, worst := measure(whole, llm.Split{}, chunkTokens), 0.0
		for _, mode := range []struct {
			devices []backend.Device
			split   llm.Split
		}{
			{halves, llm.Split{Tensor: true}},
			{thirds, llm.Split{Tensor: true}},
			{halves, llm.Split{}},
			{append(whole, c.cpu()), llm.Split{GPULayers: 1}},
		} {
			for _, batch := range []int{1, chunkTokens} {
				off := math.Abs(measure(mode.devices, mode.split, batch)/want - 1)
				if worst = max(worst, off); !(off <= 0.002) {
					t.Errorf("%s on %s with %+v at batch %d: the perplexity is off by %.3f%%", name, describe(mode.devices), mode.split, batch, 100*off)
				}
			}
		}
		c.note("%s: perplexity within %.4f%% of the whole card's", name, 100*worst)
	}
}

// NCCL refuses two ranks on one card, so all that one card can show is that the
// library loads, and that its sum can be captured and replayed.
func TestTeamOfOne(t *testing.T) {
	const elements = 1 << 20
	c := beginParallel(t)
	var log strings.Builder
	device := c.gpu(cuda.Options{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	x, y := &backend.Value{Shape: tensor.Shape{elements}}, &backend.Value{Shape: tensor.Shape{elements}}
	program := &backend.Program{Inputs: []*backend.Value{x}, Outputs: []*backend.Value{y}}
	program.Nodes = []*backend.Node{{Op: backend.AllReduce{}, In: program.Inputs, Out: program.Outputs}}
	in, inErr := device.Alloc(x.Bytes(), backend.Coherent)
	out, outErr := device.Alloc(y.Bytes(), backend.Coherent)
	c.must(inErr, outErr)
	defer in.Close()
	defer out.Close()
	team, err := device.(backend.Teamer).CompileTeam([]backend.Member{
		{Device: device, Program: program, Buffers: map[*backend.Value]backend.Buffer{x: in, y: out}},
	})
	c.must(err)
	defer team[0].Close()
	copy(in.Bytes(), view.Bytes(normal(elements)))
	c.must(team[0].Start(t.Context(), nil), team[0].Wait())
	_, library, _ := strings.Cut(strings.TrimSpace(log.String()), "library=")
	if c.note("%s", library); !slices.Equal(in.Bytes(), out.Bytes()) {
		t.Error("the sum of one term is not that term")
	}
}

func describe(devices []backend.Device) string {
	var names []string
	for _, d := range devices {
		names = append(names, d.Info().Name)
	}
	return strings.Join(names, ",")
}
