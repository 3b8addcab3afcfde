package graph_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/tensor"
)

type torchTensor struct {
	Integer bool
	Shape   []int
	Data    []byte
}

func (x torchTensor) tensor() *tensor.Tensor {
	typ := tensor.F32
	if x.Integer {
		typ = tensor.I32
	}
	return must(tensor.FromBytes(typ, x.Data, x.Shape...))
}

type torchCase struct {
	Name    string
	Args    []int
	In, Out []torchTensor
}

// build makes the case's op. Most are the method of that name, applied to the
// case's integers and then its other operands.
func (c torchCase) build(g *graph.Graph, in []graph.Value) []graph.Value {
	x, a := in[0], c.Args
	pair := func(i int) [2]int { return [2]int{a[i], a[i]} }
	var arguments []any
	name := c.Name
	switch c.Name {
	case "LeakyReLU":
		arguments = []any{float32(0.25)}
	case "Clamp":
		arguments = []any{float32(-1), float32(2)}
	case "Scale":
		arguments = []any{float32(1.5)}
	case "Cast":
		arguments = []any{c.Out[0].tensor().Type()}
	case "Pad":
		arguments = []any{a[0], a[1], a[2], float32(-1.5)}
	case "PadI32":
		name, arguments = "Pad", []any{a[0], a[1], a[2], float32(-7)}
	case "PadWith":
		arguments = []any{a[0], a[1], a[2], graph.PadMode(a[3])}
	case "Sort":
		arguments = []any{a[0], a[1] == 1}
	case "Split":
		return x.Split(a[0], a[1:]...)
	case "ScatterElements":
		arguments = []any{a[0], in[1], in[2], graph.ScatterMode(a[1])}
	case "ScatterND":
		arguments = []any{in[1], in[2], graph.ScatterMode(a[0])}
	case "GatherND", "STFT":
		arguments = []any{in[1], a[0]}
	case "LSTM", "GRU":
		weights, options := graph.RNNWeights{Input: in[1], Hidden: in[2]}, &graph.RNNOptions{Reverse: a[0] == 1}
		if len(in) > 3 {
			weights.InputBias, weights.HiddenBias, options.Hidden = in[3], in[4], in[5]
		}
		if len(in) > 6 {
			options.Cell = in[6]
		}
		arguments = []any{weights, options}
	case "PlainLayerNorm":
		name, arguments = "LayerNorm", []any{in[1], graph.Value{}, float32(1e-3)}
	case "UnevenConv", "UnevenConvTranspose":
		name = map[string]string{"UnevenConv": "Conv2D", "UnevenConvTranspose": "ConvTranspose"}[name]
		arguments = []any{in[1], &graph.ConvOptions{Stride: [2]int{2, 1}, Padding: [2]int(a), EndPadding: [2]int(a[2:])}}
	case "UnevenMaxPool", "UnevenAvgPool":
		options := graph.PoolOptions{Size: [2]int{3, 3}, Stride: [2]int{2, 1}, Padding: [2]int(a), EndPadding: [2]int(a[2:]), SkipPadding: true}
		name, arguments = strings.TrimPrefix(name, "Uneven"), []any{options}
	case "Concat":
		arguments = []any{a[0], in[1], x}
	case "RMSNorm", "LayerNorm", "GroupNorm", "BatchNorm":
		arguments = slices.Concat(anys(a), anys(in[1:]), []any{float32(1e-3)})
	case "Conv1D", "Conv2D", "ConvTranspose":
		options := &graph.ConvOptions{Stride: pair(0), Padding: pair(1), Dilation: pair(2), Groups: a[3], Bias: in[2]}
		options.OutputPadding = [2]int{a[0] - 1, a[0] - 1}
		arguments = []any{in[1], options}
	case "MaxPool", "AvgPool":
		arguments = []any{graph.PoolOptions{Size: pair(0), Stride: pair(1), Padding: pair(2)}}
	case "Nearest":
		name, arguments = "Interpolate", append([]any{graph.Nearest}, anys(a)...)
	case "Bilinear":
		name, arguments = "Interpolate", append([]any{graph.Bilinear}, anys(a)...)
	case "Resize":
		options := &graph.ResizeOptions{Mode: graph.Interpolation(a[0]), AlignCorners: a[1] == 1, Antialias: a[2] == 1, SkipOutside: a[2] == 1}
		if options.Antialias {
			options.Sharpness = 0.5
		}
		return []graph.Value{x.Resize(2, a[3], options).Resize(-1, a[4], options)}
	case "GridSample":
		arguments = []any{in[1], &graph.GridOptions{Nearest: a[0] == 1, AlignCorners: a[1] == 1, Outside: graph.Outside(a[2])}}
	case "Attention", "Causal":
		name, arguments = "Attention", []any{in[1], in[2], &graph.AttentionOptions{Causal: c.Name == "Causal"}}
	case "Masked":
		name, arguments = "Attention", []any{in[1], in[2], &graph.AttentionOptions{Mask: in[3]}}
	case "Ragged":
		name, arguments = "Attention", []any{in[1], in[2], &graph.AttentionOptions{Ends: in[3]}}
	case "Local":
		name, arguments = "LocalAttention", []any{in[1], in[2], in[3], in[4].Size(1) / 2, &graph.LocalOptions{Bias: in[4]}}
	case "RoPE":
		arguments = []any{in[1], in[2], &graph.RoPEOptions{Halves: a[0] == 1}}
	case "Paged":
		positions := make([]int32, x.Size(0))
		for i := range positions {
			positions[i] = int32(i)
		}
		batch := graph.Batch{
			Sequences: graph.Const(g, make([]int32, len(positions)), len(positions)),
			Positions: graph.Const(g, positions, len(positions)),
			Pages:     graph.Const(g, []int32{2, 0}, 1, 2),
		}
		cache := g.State(graph.NewCache(3, in[1].Size(1), x.Size(2))).WriteCache(in[1], in[2], batch)
		options := &graph.PagedOptions{}
		if len(in) > 3 {
			options = &graph.PagedOptions{Window: a[0], Softcap: float32(a[1]), Sinks: in[3]}
		}
		return []graph.Value{x.PagedAttention(cache, batch, options)}
	case "Experts":
		options := &graph.ExpertsOptions{Gating: graph.Gating(a[0]), GateBias: in[6], UpBias: in[7], DownBias: in[8]}
		arguments = append(anys(in[1:6]), options)
	case "ShortConv", "GatedDelta":
		from := append([]int32{-1}, make([]int32, x.Size(0)-1)...)
		slots := graph.Slots{From: graph.Const(g, from, len(from)), To: graph.Const(g, make([]int32, len(from)), len(from))}
		arguments = append(anys(in[1:]), g.State(graph.NewRecurrence(1, a...)), slots, &graph.ShortConvOptions{SiLU: true})
		if name == "GatedDelta" {
			arguments[len(arguments)-1] = float32(1e-6)
		}
	default:
		arguments = slices.Concat(anys(a), anys(in[1:]))
	}

	var reflected []reflect.Value
	for _, argument := range arguments {
		reflected = append(reflected, reflect.ValueOf(argument))
	}
	var out []graph.Value
	for _, result := range reflect.ValueOf(x).MethodByName(name).Call(reflected) {
		out = append(out, result.Interface().(graph.Value))
	}
	return out
}

func anys[T any](values []T) (out []any) {
	for _, v := range values {
		out = append(out, v)
	}
	return out
}

// run gives so many operands as inputs, and the others as weights. With no inputs, the op folds.
// An empty batch is a varying axis with a count of zero.
func (c torchCase) run(t *testing.T, device backend.Device, inputs int) {
	g := graph.New()
	var in []graph.Value
	var data []any
	batch := g.Dim(3)
	for i, x := range c.In {
		shape := slices.Clone(x.Shape)
		if shape[0] == 0 {
			shape[0] = batch
		} else if i >= inputs || c.Name == "Experts" && i >= 3 {
			in = append(in, g.Weight(x.tensor()))
			continue
		}
		in = append(in, g.Input(x.tensor().Type(), shape...))
		data = append(data, in[i], x.tensor())
	}
	out := c.build(g, in)
	r := newRunner(t, g, device, nil, out...)
	run(t, r, data...)
	for i, y := range out {
		wantClose(t, must(r.Tensor(y)), c.Out[i].tensor(), 2e-5)
	}
}

func TestAgreesWithPyTorch(t *testing.T) {
	output, err := exec.Command(testenv.Python(t), "testdata/torch_cases.py").Output()
	if exit, ok := err.(*exec.ExitError); ok {
		t.Fatalf("%v\n%s", err, exit.Stderr)
	}
	var cases []torchCase
	if err := json.Unmarshal(output, &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	for _, device := range []backend.Device{&refdevice.Device{Name: "reference"}, openCPU(t)} {
		for _, c := range cases {
			t.Run(fmt.Sprint(device.Info().Name, "/", c.Name, c.In[0].Shape, c.Args), func(t *testing.T) {
				for _, inputs := range []int{len(c.In), 1, 0} {
					c.run(t, device, inputs)
				}
			})
		}
	}
}
