package onnx_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/onnxcase"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

func TestWrongInputsAreNamed(t *testing.T) {
	m := must(openBytes(t, sums, nil))
	for want, inputs := range map[string]tensors{
		`the input "x", F32[rows 2], is missing`:   {},
		`"x" is I32[1 2], but must be F32[rows 2]`: {"x": of([]int32{1, 2}, 1, 2)},
		`"x" is F32[1 3], but must be`:             {"x": of([]float32{1, 2, 3}, 1, 3)},
		`"x" is F32[2], but must be`:               {"x": of([]float32{1, 2}, 2)},
		`no input "z", only ["x"]`:                 {"x": of([]float32{1, 2}, 1, 2), "z": of([]float32{1})},
	} {
		_, err := m.Run(t.Context(), inputs)
		wantError(t, err, want)
	}
	m.Close()
	if _, err := m.Run(t.Context(), tensors{"x": of([]float32{1, 2}, 1, 2)}); !errors.Is(err, backend.ErrClosed) {
		t.Errorf("a closed model gives %v", err)
	}
}

func TestAnEmptyBatchGivesAnEmptyResult(t *testing.T) {
	y := must(must(openBytes(t, sums, nil)).Run(t.Context(), tensors{"x": of([]float32{}, 0, 2)}))["y"]
	if !slices.Equal(y.Shape(), tensor.Shape{0, 2}) {
		t.Errorf("the shape is %v", y.Shape())
	}
}

func TestConcurrentRunsOfManyShapes(t *testing.T) {
	m := must(openBytes(t, sums, &onnx.Options{Shapes: 3}))
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := range 40 {
				rows, a := 1+(caller+i)%7, float32(100*caller+i)
				outputs, err := m.Run(t.Context(), tensors{"x": of(slices.Repeat([]float32{a, 1}, rows), rows, 2)})
				if err != nil {
					t.Error(err)
					return
				}
				wantValues(t, outputs["y"], slices.Repeat([]float32{a + 1, a - 1}, rows)...)
			}
		})
	}
	callers.Wait()
}

func TestManyShapesHoldBoundedMemory(t *testing.T) {
	device := &refdevice.Device{}
	m := must(openBytes(t, sums, &onnx.Options{Devices: []backend.Device{device}, Shapes: 4}))
	var held []int64
	for rows := 1; rows <= 40; rows++ {
		must(m.Run(t.Context(), tensors{"x": of(make([]float32, 2*rows), rows, 2)}))
		held = append(held, int64(device.Buffers.Load()))
	}
	if m.Close(); slices.Max(held) != held[3] || device.Buffers.Load() != 0 {
		t.Errorf("the buffers numbered %v, and then %d", held, device.Buffers.Load())
	}
}

func TestResultsAndInputsStayTheCallers(t *testing.T) {
	m := must(openBytes(t, model(
		input("n", proto.Int64, 1), output("n", proto.Int64, 1), output("w", proto.Float, 1), output("y", proto.Float, "n"),
		weight("w", proto.Float, of([]float32{7}, 1)), node("y Expand w n"),
	), nil))
	for range 2 {
		n := []int64{2}
		outputs := must(m.Run(t.Context(), tensors{"n": of(n, 1)}))
		n[0] = 5
		wantValues[int64](t, outputs["n"], 2)
		wantValues[float32](t, outputs["w"], 7)
		wantValues[float32](t, outputs["y"], 7, 7)
		for _, y := range outputs {
			clear(y.Bytes())
		}
	}
}

func TestAnInt64IsNeverWrapped(t *testing.T) {
	for op, x := range map[string][]int64{
		"Relu x": {1, 1 << 40}, "Mul x x": {1, 1 << 20}, "Add x x": {1, 1 << 30}, "ReduceSum x": {1 << 30, 1 << 30}, "ReduceMean x": {1 << 30, 1 << 30},
		"Neg x": {1, math.MinInt32}, "Abs x": {1, math.MinInt32},
	} {
		m := must(openBytes(t, model(input("x", proto.Int64, 2), output("y", proto.Int64), node("y "+op)), nil))
		if y, err := m.Run(t.Context(), tensors{"x": of(x, 2)}); err == nil {
			t.Errorf("%s of %v gives %v", op, x, y["y"])
		}
		must(m.Run(t.Context(), tensors{"x": of([]int64{1 << 14, -3}, 2)}))
	}
}

func TestHugeSizesAreErrors(t *testing.T) {
	const huge = 1 << 30
	ints := func(name string, values ...int64) []byte { return weight(name, proto.Int64, of(values, len(values))) }
	sizes := slices.Concat(ints("vast", 1<<20, 1<<20), ints("long", 1, 1, huge), ints("wide", 1, 1<<20, 1<<20), ints("n", huge<<20), ints("one", 1))
	for name, nodes := range map[string][]byte{
		"an output":  node("y Expand x long"),
		"a constant": slices.Concat(node("c ConstantOfShape vast"), node("s ReduceSum c"), node("y Add x s")),
		"a scratch":  slices.Concat(node("p Expand x wide"), node("y ReduceSum p")),
		"a tile":     node("y Tile x long"),
		"a range":    slices.Concat(node("r Range one n one"), node("y Gather x r")),
		"a window":   node("y MaxPool x", attribute("kernel_shape", number(8, huge)), attribute("pads", number(8, huge), number(8, huge))),
	} {
		m, err := openBytes(t, model(input("x", proto.Float, 1, 1, 1), output("y", proto.Float), sizes, nodes), nil)
		if err == nil {
			_, err = m.Run(t.Context(), tensors{"x": of([]float32{1}, 1, 1, 1)})
		}
		if t.Logf("%s: %v", name, err); err == nil {
			t.Errorf("%s of that size gives no error", name)
		}
	}
}

func TestAnIndexOutOfRangeFailsOnlyItsRun(t *testing.T) {
	m := must(openBytes(t, model(
		input("i", proto.Int64, 1), output("y", proto.Float, 1), weight("w", proto.Float, of([]float32{5, 6}, 2)), node("y Gather w i"),
	), nil))
	if _, err := m.Run(t.Context(), tensors{"i": of([]int64{2}, 1)}); !errors.Is(err, backend.ErrIndex) {
		t.Errorf("got %v", err)
	}
	wantValues[float32](t, must(m.Run(t.Context(), tensors{"i": of([]int64{-1}, 1)}))["y"], 6)
}

func TestAContextEndsALoop(t *testing.T) {
	m := must(openBytes(t, model(
		output("y", proto.Int64), weight("n", proto.Int64, of([]int64{math.MaxInt64})), node("y Loop n n n", attribute("body", message(6,
			input("i", proto.Int64), input("c", proto.Bool), input("v", proto.Int64), output("c", proto.Bool), output("v", proto.Int64)))),
	), nil))
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := m.Run(ctx, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestRandomNumbersDifferBetweenRunsAndFollowASeed(t *testing.T) {
	file := model(output("y", proto.Float, 8), node("y RandomNormal", attribute("shape", number(8, 8)), attribute("seed", message(7, of([]float32{3}).Bytes()))))
	draw := func(m *onnx.Model) []byte { return must(m.Run(t.Context(), nil))["y"].Bytes() }
	m, twin := must(openBytes(t, file, nil)), must(openBytes(t, file, nil))
	if first := draw(m); slices.Equal(first, draw(m)) || !slices.Equal(first, draw(twin)) {
		t.Error("runs must differ, and models of one seed agree")
	}
}

// movedBytes returns the bytes that a model's kernels move.
func movedBytes(t *testing.T, m *onnx.Model, inputs tensors) (sum int64) {
	for _, timing := range must(m.Profile(t.Context(), inputs)) {
		sum += timing.Bytes
	}
	return sum
}

func TestQuantizeNarrowsTheMatrices(t *testing.T) {
	const n = 256
	r, data := rand.New(rand.NewPCG(1, 2)), make([]float32, n*n)
	for i := range data {
		data[i] = float32(r.NormFloat64())
	}
	file := model(input("x", proto.Float, 1, n), output("y", proto.Float, 1, n), weight("w", proto.Float, of(data, n, n)), node("y MatMul x w"))
	inputs := tensors{"x": of(data[:n], 1, n)}
	want := onnxcase.Floats(must(must(openBytes(t, file, nil)).Run(t.Context(), inputs))["y"])
	for typ, limit := range map[tensor.Type]float64{tensor.F16: 0.005, tensor.Q8_0: 0.02, tensor.Q4_K: 0.15} {
		m := must(openBytes(t, file, &onnx.Options{Quantize: typ}))
		off, bytes := onnxcase.Distance(onnxcase.Floats(must(m.Run(t.Context(), inputs))["y"]), want), movedBytes(t, m, inputs)
		if off == 0 || off > limit || bytes > must(typ.Size(tensor.Shape{n, n}))*5/4 {
			t.Errorf("%v is off by %.2g, and moves %d bytes", typ, off, bytes)
		}
	}
	_, err := openBytes(t, file, &onnx.Options{Quantize: tensor.I32})
	wantError(t, err, "cannot quantize to I32")
}
