package graph_test

import (
	"context"
	"hash/crc32"
	"testing"

	"pgregory.net/rapid"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/tensor"
)

// A randomGraph has values that are all [rows, channels × side × side].
type randomGraph struct {
	*graph.Graph
	input   graph.Value
	outputs []graph.Value
	width   int
}

const maxRows = 9

func drawGraph(t *rapid.T) randomGraph {
	channels, side := rapid.SampledFrom([]int{1, 3, 16}).Draw(t, "channels"), rapid.IntRange(1, 3).Draw(t, "side")
	g := randomGraph{Graph: graph.New(), width: channels * side * side}
	g.input = g.Input(tensor.F32, g.Dim(maxRows), g.width)
	values, memory := []graph.Value{g.input}, graph.NewState(tensor.F32, g.width)

	type V = graph.Value
	pick := func() V { return values[len(values)-1-rapid.IntRange(0, len(values)-1).Draw(t, "age")] }
	weight := func(shape ...int) V {
		return g.Weight(random(uint64(len(values)), 1/float64(1+tensor.Shape(shape[1:]).Elements()/4), shape...))
	}
	linear := func(x V) V { return x.Linear(weight(g.width, g.width)) }
	images := func(x V) V { return x.Reshape(-1, channels, side, side) }
	flat := func(x V) V { return x.Reshape(-1, g.width) }
	conv := func(x V) V {
		return x.Conv2D(weight(channels, channels, 3, 3), &graph.ConvOptions{Padding: [2]int{1, 1}, Bias: weight(channels)})
	}
	steps := []func(x V) V{
		linear, V.ReLU, V.SiLU, V.GELU, V.Tanh, V.Softmax, V.Neg,
		func(x V) V { return x.Add(weight(g.width)) },
		func(x V) V { return x.Add(pick()) },
		func(x V) V { return x.Mul(pick().Sigmoid()) },
		func(x V) V { return x.Maximum(pick()).Clamp(-2, 2) },
		func(x V) V { return x.RMSNorm(weight(g.width), 0.1) },
		func(x V) V { return x.LayerNorm(weight(g.width), weight(g.width), 0.1) },
		func(x V) V { return linear(x).SiLU().Mul(linear(x)).Tanh() },
		func(x V) V { return x.Sub(pick().Mean(1).Unsqueeze(1)) },
		func(x V) V { return x.Concat(1, pick()).Slice(1, g.width/2, g.width/2+g.width) },
		func(x V) V { return flat(images(x).Transpose(0, 2, 3, 1)) },
		func(x V) V { return flat(conv(conv(images(x)).ReLU()).Add(images(pick()))) },
		func(x V) V {
			heads := func(x V) V { return x.Reshape(-1, channels, side*side) }
			return flat(heads(linear(x)).Attention(heads(pick()), heads(linear(x)), &graph.AttentionOptions{Causal: true}))
		},
		func(x V) V { return flat(images(x).CumSum(2).MaxPool(graph.PoolOptions{Size: [2]int{1, 1}})).Tanh() },
		func(x V) V { return x.Add(images(x).Mean(2).Unsqueeze(2).Pad(2, 0, side-1, 1).Reshape(-1, g.width)) },
		func(x V) V {
			return x.Add(weight(5, g.width).Gather(0, g.input.Mean(1).Abs().Scale(4).Clamp(0, 4).Cast(tensor.I32)))
		},
		func(x V) V { return x.Add(g.State(memory).Tanh()) },
		func(x V) V { return x.Add(linear(g.State(memory))) },
		func(x V) V { return x.Mul(g.State(memory).Store(pick().Sum(0).Tanh())) },
		func(x V) V {
			return g.Func(graph.Func{Run: func(_ context.Context, out *tensor.Tensor, in []*tensor.Tensor) error {
				copy(out.Bytes(), in[0].Bytes())
				return nil
			}}, x)
		},
	}
	for _, step := range rapid.SliceOfN(rapid.IntRange(0, len(steps)-1), 1, 24).Draw(t, "steps") {
		values = append(values, steps[step](pick()))
	}
	g.outputs = []V{values[len(values)-1], pick(), pick()}
	return g
}

// wantSameResults runs a random graph several times on two runners.
func (g randomGraph) wantSameResults(t *rapid.T, got, want *graph.Runner) {
	for _, rows := range rapid.SliceOfN(rapid.IntRange(0, maxRows), 2, 3).Draw(t, "rows") {
		data := random(uint64(rows), 1, rows, g.width)
		run(t, got, g.input, data)
		run(t, want, g.input, data)
		for _, y := range g.outputs {
			wantClose(t, must(got.Tensor(y)), must(want.Tensor(y)), 1e-4)
		}
	}
}

func TestFusionAndReuseChangeNoResult(t *testing.T) {
	device := openCPU(t)
	rapid.Check(t, func(t *rapid.T) {
		g := drawGraph(t)
		unfused := newRunner(t, g.Graph, device, &graph.Options{KeepAll: true}, g.outputs...)
		g.wantSameResults(t, newRunner(t, g.Graph, device, nil, g.outputs...), unfused)
	})
}

func TestSplittingChangesNoResult(t *testing.T) {
	cpus := []backend.Device{openCPU(t), openCPU(t), openCPU(t), openCPU(t)}
	rapid.Check(t, func(t *rapid.T) {
		g, teams := drawGraph(t), rapid.Bool().Draw(t, "teams")
		var devices []backend.Device
		var split graph.Split
		for _, cpu := range cpus[:rapid.IntRange(1, len(cpus)).Draw(t, "devices")] {
			if teams || rapid.Bool().Draw(t, "reference") {
				cpu = &refdevice.Device{Teams: teams}
			}
			devices, split.Shares = append(devices, cpu), append(split.Shares, rapid.SampledFrom([]float64{1, 3, 0.1}).Draw(t, "share"))
		}
		split.Peers = devices[1:]
		split.Stages = rapid.IntRange(1, len(devices)).Filter(func(n int) bool { return len(devices)%n == 0 }).Draw(t, "stages")
		spread := newRunner(t, g.Graph, devices[0], &graph.Options{Split: split}, g.outputs...)
		g.wantSameResults(t, spread, newRunner(t, g.Graph, cpus[0], nil, g.outputs...))
	})
}

func TestPlacementChangesNoResult(t *testing.T) {
	device := openCPU(t)
	rapid.Check(t, func(t *rapid.T) {
		g := drawGraph(t)
		// Each device refuses a different half of the kinds of node.
		refusing := func(mask uint64) *refdevice.Device {
			return &refdevice.Device{Refuses: func(n *backend.Node) bool { return mask>>(crc32.ChecksumIEEE([]byte(n.String()))%64)&1 == 1 }}
		}
		first, second := refusing(rapid.Uint64().Draw(t, "first")), refusing(rapid.Uint64().Draw(t, "second"))
		spread := newRunner(t, g.Graph, first, &graph.Options{Fallback: []backend.Device{second, device}}, g.outputs...)
		g.wantSameResults(t, spread, newRunner(t, g.Graph, &refdevice.Device{}, nil, g.outputs...))
	})
}
