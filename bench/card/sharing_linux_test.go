package card

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/graph"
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

func describe(devices []backend.Device) string {
	var names []string
	for _, d := range devices {
		names = append(names, d.Info().Name)
	}
	return strings.Join(names, ",")
}
