package graph_test

import (
	"fmt"
	"testing"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func TestLargeConstantsFoldAtLoad(t *testing.T) {
	w := random(1, 1, 600, 96)
	chain := func(w graph.Value) graph.Value {
		return w.Slice(0, 100, 400).Tanh().Concat(0, w.Slice(0, 0, 8)).Transpose().Scale(2).Transpose()
	}
	g := graph.New()
	x, same := g.Input(tensor.F32, 3, 96), g.Input(tensor.F32, 600, 96)
	folded := x.Linear(chain(g.Weight(w)))
	if listing := fmt.Sprint(g); chain(g.Weight(w)).Source() != chain(g.Weight(w)).Source() || listing != fmt.Sprint(g) {
		t.Errorf("equal constants must be one weight, and add no op:\n%v", g)
	}
	computed := x.Linear(chain(same))
	r := newRunner(t, g, openCPU(t), nil, folded, computed)
	run(t, r, x, random(2, 1, 3, 96), same, w)
	wantClose(t, must(r.Tensor(folded)), must(r.Tensor(computed)), 1e-5)
}

func TestRowsOfAQuantizedWeightStayQuantized(t *testing.T) {
	w := &countedSource{Source: must(tensor.Read(must(quant.Convert(random(1, 1, 96, 256), tensor.Q4_K))))}
	g, device := graph.New(), openCPU(t)
	x, part := g.Input(tensor.F32, 2, 256), g.Weight(w).Slice(0, 32, 64)
	got, want := x.Linear(part), x.Linear(g.Weight(w.Source)).Slice(1, 32, 64)
	r := newRunner(t, g, device, nil, got, want)
	run(t, r, x, random(2, 1, 2, 256))
	wantClose(t, must(r.Tensor(got)), must(r.Tensor(want)), 0)
	if size := must(tensor.Q4_K.Size(part.Shape())); part.Type() != tensor.Q4_K || w.read.Load() != size {
		t.Errorf("the rows are %v, and %d bytes were read for their %d", part, w.read.Load(), size)
	}
}

// The matrix is wider than the strips that a transposition reads at once.
func TestMatMulReadsAWeightOnce(t *testing.T) {
	const in, out = 2048, 4500
	data := make([]float32, in*out)
	for i := range data {
		data[i] = float32(i % out)
	}
	w := &countedSource{Source: must(tensor.New(data, in, out))}
	g := graph.New()
	x := g.Input(tensor.F32, 1, in)
	y := x.MatMul(g.Weight(w))
	r := newRunner(t, g, openCPU(t), nil, y)
	run(t, r, x, filled(1.0/in, 1, in))
	if wantValues(t, r, y, data[:out]...); w.read.Load() != 4*in*out {
		t.Errorf("%d bytes were read for %d", w.read.Load(), 4*in*out)
	}
}

func TestEveryPlainTypeIsAnInputAndAWeight(t *testing.T) {
	numbers := must(tensor.New([]int32{0, 1, 100}, 3))
	for _, typ := range []tensor.Type{tensor.I64, tensor.U8, tensor.I8, tensor.Bool, tensor.F16} {
		data, g := must(tensor.Read(must(quant.Convert(numbers, typ)))), graph.New()
		x := g.Input(typ, 3)
		y := x.Add(g.Weight(data)).Cast(tensor.F32)
		r := newRunner(t, g, openCPU(t), nil, y)
		check(t, r.SetTensor(x, data))
		if run(t, r); typ == tensor.Bool {
			wantValues[float32](t, r, y, 0, 2, 2)
		} else {
			wantValues[float32](t, r, y, 0, 2, 200)
		}
	}
}

func TestAnI64ThatDoesNotFitIsAnError(t *testing.T) {
	g, large := graph.New(), []int64{1, 1 << 31}
	x := g.Input(tensor.I64, 2).Named("ids")
	wantError(t, graph.Set(newRunner(t, g, openCPU(t), nil, x.Neg()), x, large), "ids", "cannot hold 2147483648")
	_, err := g.Compile(t.Context(), openCPU(t), nil, x.Add(graph.Const(g, large, 2).Named("offsets")))
	wantError(t, err, "offsets", "cannot hold 2147483648")
}

// BenchmarkRowsOfAWeight compares a slice of a weight with a weight of those rows.
func BenchmarkRowsOfAWeight(b *testing.B) {
	for _, rows := range []int{2048, 3072} {
		b.Run(fmt.Sprint("2048 of ", rows), func(b *testing.B) {
			g := graph.New()
			x := g.Input(tensor.F32, 1, 2048)
			r := newRunner(b, g, openCPU(b), nil, x.Linear(g.Weight(quantized(tensor.Q8_0, random(1, 1, rows, 2048))).Slice(0, 0, 2048)))
			for run(b, r, x, random(2, 1, 1, 2048)); b.Loop(); {
				run(b, r)
			}
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	w, device := random(1, 1, 4096, 4096), openCPU(b)
	for name, product := range map[string]func(x, w graph.Value) graph.Value{"Linear": graph.Value.Linear, "MatMul": graph.Value.MatMul} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				g := graph.New()
				check(b, must(g.Compile(b.Context(), device, nil, product(g.Input(tensor.F32, 1, 4096), g.Weight(w)))).Close())
			}
		})
	}
}
