package matrix_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// tolerance bounds an error by the root of the summed squares of a result's terms.
// Rounding the operands to F16 leaves about a tenth of it; one wrong code, far more.
const tolerance = 5e-3

// open returns a real card if there is one, and otherwise a stand-in.
func open(t *testing.T, multiprocessors int) backend.Device {
	d, err := cuda.Open(nil)
	if err != nil {
		return standin.NewCard(t, standin.Options{Multiprocessors: multiprocessors}).Open(t)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// normal returns rows of random numbers, each row of the next of the given sizes.
func normal(rows, columns int, sizes ...float64) []float32 {
	random, data := rand.New(rand.NewPCG(uint64(rows), uint64(columns))), make([]float32, rows*columns)
	for i := range data {
		data[i] = float32(random.NormFloat64() * sizes[i/columns%len(sizes)])
	}
	return data
}

// A weight is a matrix in a file's type, with the values that it stands for.
type weight struct {
	*tensor.Tensor
	values []float32
}

func newWeight(t tensor.Type, rows, columns int, sizes ...float64) weight {
	values := normal(rows, columns, sizes...)
	file := make([]byte, must(t.Size(tensor.Shape{rows, columns})))
	if quant.Writable(t) {
		must(0, quant.Quantize(t, file, values))
		return weightOf(t, file, rows, columns)
	}
	random, rowBytes := rand.New(rand.NewPCG(uint64(t), 0)), len(file)/rows
	for row := range rows {
		if size := sizes[row%len(sizes)]; size > 0 {
			block.Of(t).Random(file[row*rowBytes:][:rowBytes], size, random)
		}
	}
	return weightOf(t, file, rows, columns)
}

func weightOf(t tensor.Type, file []byte, rows, columns int) weight {
	values := make([]float32, rows*columns)
	must(0, quant.Dequantize(t, values, file))
	return weight{must(tensor.FromBytes(t, file, rows, columns)), values}
}

// compile returns a function that runs a graph of one input and one output.
func compile[E tensor.Element](t *testing.T, d backend.Device, g *graph.Graph, x, y graph.Value) func([]E) []float32 {
	p := must(g.Compile(t.Context(), d, nil, y))
	t.Cleanup(func() { p.Close() })
	r := must(p.NewRunner())
	t.Cleanup(func() { r.Close() })
	return func(data []E) []float32 {
		must(0, graph.Set(r, x, data))
		must(0, r.Run(t.Context()))
		return must(graph.Get[float32](r, y, nil))
	}
}

// checkProducts multiplies by w for each count of tokens, twice: the results must
// be right, and must not depend on which block came last.
func checkProducts(t *testing.T, d backend.Device, w weight, counts ...int) {
	rows, columns := w.Shape()[0], w.Shape()[1]
	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(slices.Max(counts)), columns)
	run := compile[float32](t, d, g, x, x.Linear(g.Weight(w.Tensor)))
	for _, count := range counts {
		tokens := normal(count, columns, 1e5, 1, 1e-7)
		got := run(tokens)
		if !slices.Equal(got, run(tokens)) {
			t.Errorf("%d tokens: two runs differ", count)
		}
		// Of a large result, an odd stride samples every lane and wave.
		for i, stride := 0, len(got)/(1<<16)|1; i < len(got); i += stride {
			y, want, squares := got[i], 0.0, 0.0
			for k, x := range tokens[i/rows*columns:][:columns] {
				term := float64(x) * float64(w.values[i%rows*columns+k])
				want, squares = want+term, squares+term*term
			}
			if !(math.Abs(float64(y)-want) <= tolerance*math.Sqrt(squares)) {
				t.Fatalf("%d tokens: token %d, row %d is %g, want %g", count, i/rows, i%rows, y, want)
			}
		}
	}
}

// rowSizes returns magnitudes from both ends of what a type can hold.
func rowSizes(t tensor.Type) []float64 {
	switch t {
	case tensor.F32, tensor.BF16, tensor.MXFP4:
		return []float64{1, 1e-20, 0, 1e20, 0.02}
	case tensor.F16, tensor.Q4_1, tensor.Q5_1, tensor.Q1_0, tensor.Q2_0, tensor.TQ1_0, tensor.TQ2_0:
		return []float64{1, 1e-6, 0, 1e4, 0.02}
	}
	return []float64{1, 1e-5, 0, 5e4, 0.02}
}

// raggedColumns end inside a K tile, where the type allows it.
func raggedColumns(t tensor.Type) int {
	return map[int]int{1: 300, 32: 352, 64: 320, 128: 384, 256: 768}[t.BlockSize()]
}

func TestProductsKeepTheWeightsRange(t *testing.T) {
	d := open(t, 4)
	for _, typ := range quant.Types() {
		t.Run(typ.String(), func(t *testing.T) {
			checkProducts(t, d, newWeight(typ, 37, raggedColumns(typ), rowSizes(typ)...), 1, 3, 7, 10)
		})
	}
}

// openGeForce is like open, for a card that sums in F16.
func openGeForce(t *testing.T) backend.Device {
	d, err := cuda.Open(&cuda.Options{As: "sm_89"})
	if err != nil {
		return standin.NewCard(t, standin.Options{HalfSums: true}).Open(t)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func TestHalfSumsKeepTheWeightsRange(t *testing.T) {
	d := openGeForce(t)
	for _, typ := range quant.Types() {
		t.Run(typ.String(), func(t *testing.T) {
			checkProducts(t, d, newWeight(typ, 37, raggedColumns(typ), rowSizes(typ)...), 10)
		})
	}
}

// Equal terms make the largest sums, and a constant row of an affine type the largest weights.
func TestHalfSumsDoNotOverflow(t *testing.T) {
	const rows, columns, tokens, x = 16, 256, 9, 1.99
	d := openGeForce(t)
	for _, typ := range []tensor.Type{tensor.Q4_1, tensor.Q8_0, tensor.Q4_K, tensor.Q6_K} {
		file := make([]byte, must(typ.Size(tensor.Shape{rows, columns})))
		must(0, quant.Quantize(typ, file, slices.Repeat([]float32{-0.99}, rows*columns)))
		w, g := weightOf(typ, file, rows, columns), graph.New()
		in := g.Input(tensor.F32, tokens, columns)
		for _, y := range compile[float32](t, d, g, in, in.Linear(g.Weight(w.Tensor)))(slices.Repeat([]float32{x}, tokens*columns)) {
			if want := x * columns * float64(w.values[0]); !(math.Abs(float64(y)/want-1) <= tolerance) {
				t.Fatalf("%v: got %g, want %g", typ, y, want)
			}
		}
	}
}

// The files are arbitrary bytes, so every field takes values that no quantizer would give it.
func TestGatherIsExact(t *testing.T) {
	d := open(t, 4)
	for _, typ := range quant.Types() {
		t.Run(typ.String(), func(t *testing.T) {
			const rows = 37
			file := make([]byte, must(typ.Size(tensor.Shape{rows, raggedColumns(typ)})))
			must(rand.NewChaCha8([32]byte{}).Read(file))
			w, picks := weightOf(typ, file, rows, raggedColumns(typ)), make([]int32, rows)
			for i := range picks {
				picks[i] = int32(i)
			}
			g := graph.New()
			x := g.Input(tensor.I32, rows)
			for i, y := range compile[int32](t, d, g, x, g.Weight(w.Tensor).Gather(0, x))(picks) {
				if y != w.values[i] && math.Abs(float64(w.values[i])) <= math.MaxFloat32 {
					t.Fatalf("element %d is %g, want %g", i, y, w.values[i])
				}
			}
		})
	}
}

func TestEveryWayOfSharingTheWork(t *testing.T) {
	for _, c := range []struct {
		way                            string
		multiprocessors, rows, columns int
		counts                         []int
	}{
		{"whole output tiles", 1, 300, 256, []int{2, 9, 130}},
		{"even runs", 6, 200, 2048, []int{1, 4, 8, 40}},
		{"even runs", 3, 37, 6144, []int{91}},
		{"runs that straddle output tiles", 5, 3 * 256, 6144, []int{9}},
		{"whole output tiles and then runs", 2, 3 * 256, 2048, []int{1, 9}},
	} {
		t.Run(c.way, func(t *testing.T) {
			if got := matrix.Sharing(t, c.multiprocessors, c.rows, c.columns, slices.Max(c.counts), false); got != c.way {
				t.Errorf("the case is done in %s", got)
			}
			checkProducts(t, open(t, c.multiprocessors), newWeight(tensor.Q4_K, c.rows, c.columns, 1), c.counts...)
		})
	}
}

func TestTokensThatOverflowSharedMemory(t *testing.T) {
	checkProducts(t, open(t, 3), newWeight(tensor.Q4_K, 16, 1<<15, 1), 1, 4)
}

// The two sides of a gated product meet in one wave, in two, or only when their parts are joined.
func TestGatedProductsMatchTheirSides(t *testing.T) {
	const rows = 37
	for _, c := range []struct {
		way             string
		columns, tokens int
	}{{"whole output tiles", 256, 41}, {"even runs", 2048, 13}, {"even runs", 6144, 91}} {
		if got := matrix.Sharing(t, 3, rows, c.columns, c.tokens, true); got != c.way {
			t.Errorf("%+v is done in %s", c, got)
		}
		d, tokens := open(t, 3), normal(c.tokens, c.columns, 1)
		if slices.Contains(d.Info().Features, "f16-sums") {
			// A side on its own may go through the dense kernels, which sum in another way.
			d = standin.NewCard(t, standin.Options{Multiprocessors: 3}).Open(t)
		}
		gate, up := newWeight(tensor.Q4_K, rows, c.columns, 0.1), newWeight(tensor.Q4_K, rows, c.columns, -0.2, 0.3)
		run := func(result func(gates, ups graph.Value) graph.Value) []float32 {
			g := graph.New()
			x := g.Input(tensor.F32, c.tokens, c.columns)
			return compile[float32](t, d, g, x, result(x.Linear(g.Weight(gate.Tensor)), x.Linear(g.Weight(up.Tensor))))(tokens)
		}
		gates := run(func(gates, _ graph.Value) graph.Value { return gates.SiLU() })
		ups := run(func(_, ups graph.Value) graph.Value { return ups })
		for i, y := range run(func(gates, ups graph.Value) graph.Value { return gates.SiLU().Mul(ups) }) {
			if want := float64(gates[i] * ups[i]); !(math.Abs(float64(y)-want) <= 1e-3*(1+math.Abs(want))) {
				t.Fatalf("%+v: token %d, row %d is %g, want %g", c, i/rows, i%rows, y, want)
			}
		}
	}
}

func everyWidth() (counts []int) {
	for count := 9; count <= 137; count += 8 {
		counts = append(counts, count)
	}
	return counts
}

func TestEveryWidthOfMTile(t *testing.T) {
	checkProducts(t, open(t, 1), newWeight(tensor.Q6_K, 20, 256, 1), everyWidth()...)
}

// A real card needs far more output tiles than the stand-in before runs straddle them, or
// before wide M tiles are worth having. Hopper has a loop for each width of some types.
func TestSharingOnARealCard(t *testing.T) {
	if _, err := cuda.Count(); err != nil {
		t.Skip(err)
	}
	const outTileRows = 256
	d := open(t, 0)
	checkProducts(t, d, newWeight(tensor.Q4_0, d.Info().Processors*9/16*outTileRows, 4096, 1), 1, 8, 9, 100, 130, 330)
	for _, typ := range []tensor.Type{tensor.Q4_K, tensor.Q6_K, tensor.Q8_0, tensor.Q5_K} {
		w := newWeight(typ, d.Info().Processors, 256, 1)
		repeated := must(tensor.FromBytes(typ, bytes.Repeat(w.Bytes(), outTileRows), w.Shape()[0]*outTileRows, 256))
		checkProducts(t, d, weight{repeated, slices.Repeat(w.values, outTileRows)}, everyWidth()...)
	}
}
