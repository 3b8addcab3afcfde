package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// here returns the caller's place, as an error gives it.
func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d: ", file, line)
}

type uncomparable struct {
	*tensor.Tensor
	notes []string
}

func TestMistakesNameTheirCauseAndLine(t *testing.T) {
	type (
		G = *graph.Graph
		V = graph.Value
	)
	f32, i32 := tensor.F32, tensor.I32
	image := func(g G) V { return g.Input(f32, 1, 1, 4, 4) }
	for _, c := range []struct {
		line  string
		build func(g G, x V) V // x is F32[≤8 6]
		want  string
	}{
		{here(), func(g G, x V) V { return x.Add(g.Input(f32, 5)) }, "Add(F32[≤8 6], F32[5]): sizes 6 and 5"},
		{here(), func(g G, x V) V { return x.Add(g.Input(i32, 6)) }, "Add(F32[≤8 6], I32[6])"},
		{here(), func(g G, x V) V { return x.Add(g.Input(f32, 8, 6)) }, "same dimension"},
		{here(), func(g G, x V) V { return x.Add(g.Input(f32, g.Dim(8), 6)) }, "same dimension"},
		{here(), func(g G, x V) V { return x.Add(g.Input(f32, 2, 1, 1)) }, "must stay the leading one"},
		{here(), func(g G, x V) V { return x.Linear(g.Weight(random(1, 1, 6, 4))) }, "Linear(F32[≤8 6], F32[6 4])"},
		{here(), func(g G, x V) V { return x.MatMul(g.Weight(random(1, 1, 4, 6))) }, "MatMul(F32[≤8 6], F32[4 6])"},
		{here(), func(g G, x V) V { return x.Sum(2) }, "F32[≤8 6] has no axis 2"},
		{here(), func(g G, x V) V { return x.Sum(-3) }, "has no axis -3"},
		{here(), func(g G, x V) V { return x.Reshape(-1, 5) }, "cannot be reshaped to [9 5]"},
		{here(), func(g G, x V) V { return x.Reshape(-1, 3) }, "does not keep the varying axis"},
		{here(), func(g G, x V) V { return x.Reshape(-1, -1) }, "cannot be reshaped"},
		{here(), func(g G, x V) V { return x.Transpose() }, "moves the varying axis"},
		{here(), func(g G, x V) V { return x.Transpose(0, 0) }, "repeats axis 0"},
		{here(), func(g G, x V) V { return x.Slice(1, 2, 7) }, "[2:7] is empty or outside"},
		{here(), func(g G, x V) V { return x.Concat(0, x) }, "must be fixed"},
		{here(), func(g G, x V) V { return x.Pad(1, math.MaxInt, 2, 0) }, "padding is"},
		{here(), func(g G, x V) V { return x.Gather(0, x) }, "must be I32"},
		{here(), func(g G, x V) V { return x.Cast(tensor.F16) }, "not F16"},
		{here(), func(g G, x V) V { return x.Unsqueeze(4) }, "no place for axis 4"},
		{here(), func(g G, x V) V { return x.Conv2D(x, nil) }, "4 axes"},
		{here(), func(g G, x V) V { return x.Unsqueeze(1).MaxPool(graph.PoolOptions{}) }, "MaxPool: a window needs a Size"},
		{here(), func(g G, x V) V { return x.BatchNorm(x, x, x, x, 0) }, "each channel"},
		{here(), func(g G, x V) V { return x.Attention(x, x, nil) }, "3 or 4 axes"},
		{here(), func(g G, x V) V { return x.Store(x) }, "not a state"},
		{here(), func(g G, x V) V { return x.Add(V{}) }, "zero Value"},
		{here(), func(g G, x V) V { return x.Add(graph.New().Scalar(1)) }, "another graph"},
		{here(), func(g G, x V) V { return g.Input(f32, 3, g.Dim(4)) }, "only be the first size"},
		{here(), func(g G, x V) V { return g.Input(f32, g.Dim(4)+1) }, "only be the first size"},
		{here(), func(g G, x V) V { return g.Input(f32, 0, 3) }, "only a varying axis may be empty"},
		{here(), func(g G, x V) V { return g.Input(tensor.Q4_K, 256) }, "not Q4_K"},
		{here(), func(g G, x V) V { return g.Weight(nil) }, "missing"},
		{here(), func(g G, x V) V { return g.Weight((*tensor.Tensor)(nil)) }, "missing"},
		{here(), func(g G, x V) V { return g.Weight(uncomparable{random(1, 1, 2), []string{""}}) }, "not comparable"},
		{here(), func(g G, x V) V { return g.Weight(must(tensor.FromBytes(tensor.Q8_1, make([]byte, 36), 32))) }, "compute with Q8_1"},
		{here(), func(g G, x V) V { return graph.Const(g, []float32{1}, 2) }, "takes 8 bytes"},
		{here(), func(g G, x V) V { return g.Input(f32, graph.New().Dim(8), 6) }, "in the graph that made it"},
		{here(), func(g G, x V) V { return x.Reshape(graph.New().Dim(8), 6) }, "cannot be reshaped to [Dim 6]"},
		{here(), func(g G, x V) V { return x.Slice(1, 0, g.Dim(4)) }, "[0:Dim] is empty"},
		{here(), func(g G, x V) V { return g.Range(g.Dim(4)) }, "Range: no input has the Dim"},
		{here(), func(g G, x V) V { return x.Named("ids").Greater(g.Input(i32).Named("n")) }, "Greater: Less(n I32[], ids F32[≤8 6])"},
		{here(), func(g G, x V) V { return x.Linear(g.Weight(gguf.Tensor{Name: "fc", Source: random(1, 1, 6, 4)})) }, "fc F32[6 4])"},
		{here(), func(g G, x V) V { return image(g).Conv2D(image(g), &graph.ConvOptions{Stride: [2]int{2}}) }, "Stride is [2 0]: give both"},
		{here(), func(g G, x V) V { return image(g).Conv2D(image(g), &graph.ConvOptions{Dilation: [2]int{0, 2}}) }, "Dilation is [0 2]"},
		{here(), func(g G, x V) V { return image(g).AvgPool(graph.PoolOptions{Size: [2]int{2, 2}, Stride: [2]int{1}}) }, "Stride is [1 0]"},
		{here(), func(g G, x V) V { return x.Unsqueeze(1).MaxPool(graph.PoolOptions{Size: [2]int{1, 3}}) }, "only one axis"},
		{here(), func(g G, x V) V { return x.Flip(0) }, "Flip: SliceStep"},
		{here(), func(g G, x V) V { return x.Expand(4) }, "Expand: "},
		{here(), func(g G, x V) V { return x.Split(1, 2, 3)[0] }, "do not add up"},
		{here(), func(g G, x V) V { return x.Cast(i32).Pad(1, 1, 1, 0.5) }, "I32 cannot hold 0.5"},
		{here(), func(g G, x V) V { return g.State(graph.NewMatrix(tensor.Q4_K, 4, 256)) }, "a matrix cannot be Q4_K"},
		{"node 7: ", func(g G, x V) V { g.Label("node 7"); return x.Sum(2) }, "no axis 2"},
		{here(), func(g G, x V) V { return g.State(graph.NewCache(0, 1, 8)) }, "empty"},
		{here(), func(g G, x V) V { return g.State(graph.NewCacheOf(tensor.Q8_0, 1, 1, -40)) }, "negative"},
		{here(), func(g G, x V) V { return g.State(graph.NewCacheOf(tensor.Q4_0, 1, 1, 32)) }, "cannot be Q4_0"},
		{here(), func(g G, x V) V { return g.Func(graph.Func{}, x) }, "no Run function"},
		{here(), func(g G, x V) V { s := g.State(graph.NewState(f32, 6)); return s.Store(s.Neg()).Add(s) }, "overwritten"},
	} {
		g := graph.New()
		// Later operations must neither panic nor hide the first error.
		y := c.build(g, g.Input(f32, g.Dim(8), 6)).Reshape(-1).Transpose().Unsqueeze(0).Cast(f32).Conv1D(V{}, nil).Sum(9)
		_, err := g.Compile(t.Context(), &refdevice.Device{}, nil, y)
		wantError(t, err, c.line, c.want)
	}
}

func TestZeroValueIsAnError(t *testing.T) {
	var x graph.Value
	values, _ := x.Scale(2).Clamp(0, 1).BatchNorm(x, x, x, x, 0).Reshape(1).MaxPool(graph.PoolOptions{}).TopK(1)
	_, err := graph.New().Compile(t.Context(), &refdevice.Device{}, nil, values)
	wantError(t, err, "output 0 is the zero Value")
}

// Every method meets arguments that are absent, failed, varying or far out of range.
func TestNoMethodPanics(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for method := range reflect.TypeFor[graph.Value]().Methods() {
		for range 150 {
			g := graph.New()
			dim := g.Dim(3)
			values := []graph.Value{
				{}, g.Input(tensor.F32, dim, 2), g.Input(tensor.I32, 2, 1), g.Scalar(1), g.Input(tensor.F32, 1, 2, 2), g.Range(2),
				g.Weight(random(1, 1, 2, 2)), g.State(graph.NewMatrix(tensor.F16, 2, 2)), graph.New().Scalar(1).Sum(0),
			}
			var arguments []reflect.Value
			for in := range method.Type.Ins() {
				argument := reflect.New(in).Elem()
				if in.Kind() == reflect.Slice {
					argument = reflect.MakeSlice(in, 1+r.IntN(2), 2)
				}
				fill := func(v reflect.Value) {
					if v.Kind() == reflect.Int {
						v.SetInt(int64([]int{0, 0, 1, 1, 2, -1, -7, 9, dim, math.MaxInt, math.MinInt}[r.IntN(11)]))
					} else if v.Type() == reflect.TypeFor[graph.Value]() {
						v.Set(reflect.ValueOf(values[r.IntN(len(values))]))
					}
				}
				fill(argument)
				for i := 0; in.Kind() == reflect.Slice && i < argument.Len(); i++ {
					fill(argument.Index(i))
				}
				arguments = append(arguments, argument)
			}
			if method.Type.IsVariadic() {
				method.Func.CallSlice(arguments)
			} else {
				method.Func.Call(arguments)
			}
			if err := g.Err(); err != nil && strings.Contains(err.Error(), strconv.Itoa(dim)) {
				t.Fatalf("an error shows a Dim's stand-in: %v", err)
			}
		}
	}
}

func quantized(typ tensor.Type, from *tensor.Tensor) *tensor.Tensor {
	data := make([]byte, must(typ.Size(from.Shape())))
	if err := quant.Quantize(typ, data, must(tensor.Data[float32](from))); err != nil {
		panic(err)
	}
	return must(tensor.FromBytes(typ, data, from.Shape()...))
}

// Reshaping, transposing and widening a weight must equal doing so to an input.
func TestDerivedWeights(t *testing.T) {
	for _, typ := range []tensor.Type{tensor.F32, tensor.BF16, tensor.Q8_0} {
		w := quantized(typ, random(2, 1, 300, 96))
		values := make([]float32, 300*96)
		check(t, quant.Dequantize(typ, values, w.Bytes()))

		g := graph.New()
		x := g.Input(tensor.F32, 300, 96)
		derive := func(v graph.Value) []graph.Value {
			return []graph.Value{v.Cast(tensor.F32), v.Transpose(), v.Reshape(900, 32), v.Reshape(-1, 50).Transpose(), v.Transpose().Transpose(), v.Neg()}
		}
		got, want := derive(g.Weight(w)), derive(x)
		r := newRunner(t, g, openCPU(t), nil, append(got, want...)...)
		run(t, r, x, values)
		for i := range got {
			wantClose(t, must(r.Tensor(got[i])), must(r.Tensor(want[i])), 0)
		}
	}
}

func TestPlanCountsSharedMemoryOnce(t *testing.T) {
	device := &refdevice.Device{}
	g := graph.New()
	table, state := g.Weight(quantized(tensor.Q8_0, random(1, 1, 10, 64))), graph.NewState(tensor.F32, 10)
	y := table.Gather(0, g.Input(tensor.I32, g.Dim(3))).Linear(table).Add(g.State(state)).Mul(g.State(state))
	want := graph.Memory{Device: device, Weights: 10 * 2 * 34, State: 10 * 4, Scratch: 3*4 + 3*10*4}
	if got := must(g.Plan(device, nil, y)); len(got) != 1 || got[0] != want || device.Buffers.Load() != 0 {
		t.Errorf("the plan is %+v, want %+v and no allocation", got, want)
	}
}

func TestUnsupportedOpNeedsAFallback(t *testing.T) {
	partial := &refdevice.Device{Name: "partial", Refuses: func(n *backend.Node) bool { return n.Op == backend.Map{Func: backend.Abs} }}
	g := graph.New()
	x := g.Input(tensor.F32, 2)
	y := x.Neg().Abs().Add(x)
	_, err := g.Compile(t.Context(), partial, nil, y)
	wantError(t, err, "partial", "supports Abs(F32[2])")

	r := newRunner(t, g, partial, &graph.Options{Fallback: []backend.Device{openCPU(t)}}, y)
	run(t, r, x, []float32{3, -4})
	wantValues[float32](t, r, y, 6, 0)
}
