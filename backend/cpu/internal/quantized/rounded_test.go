package quantized

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
)

// eachRounding runs a test of amx-prefill for every type: on the portable twin, which
// any machine can run, and on the tiles if it has them. Rows take two strips.
func eachRounding(t *testing.T, test func(t *testing.T, x fixture, twin rounding)) {
	for _, f := range block.Formats {
		length := roundedDepth + f.Size()
		p := newPortable(f, length, isa.AMXPrefill)
		twin := newRounding(p, p)
		run := func(name string, k matrix.Kernels) {
			t.Run(fmt.Sprint(name, "/", f.Type), func(t *testing.T) {
				test(t, fixture{t, k, p, length, rand.New(rand.NewPCG(1, 2))}, twin)
			})
		}
		if run("twin", twin); slices.Contains(isa.Available(), isa.AMX) {
			run("tiles", New(f, length, isa.AMXPrefill))
		}
	}
}

func TestRoundedProductIsNearExactOne(t *testing.T) {
	eachRounding(t, func(t *testing.T, x fixture, _ rounding) {
		rows := x.rows(matrix.TileWidth, x.randomField)
		tokens := x.tokens(packed.RoundedGroup+1, func(t, i int) float32 { return []float32{1, 1e-25, 1e25, 0}[t%4] * x.normal(t, i) })
		got, want, weights := x.multiply(x.Kernels, x.pack(rows), tokens), x.exact(rows, tokens), x.decode(rows)
		for i, token := range tokens {
			for j, y := range want[i] {
				var squares float64
				for k, v := range token {
					squares += math.Pow(float64(v)*float64(weights[j*x.length+k]), 2)
				}
				// BF16 leaves noise of about 0.27% in each term; this is six times that.
				if !(math.Abs(float64(got[i][j]-y)) <= 0.016*math.Sqrt(squares)) {
					t.Fatalf("token %d, output %d: got %g, want %g", i, j, got[i][j], y)
				}
			}
		}
	})
}

// Cutting bits off, without the gain, would shrink every result by 0.28%.
func TestRoundingHasNoBias(t *testing.T) {
	eachRounding(t, func(t *testing.T, x fixture, _ rounding) {
		rows, tokens := x.rows(matrix.TileWidth, x.randomField), x.tokens(packed.RoundedGroup, x.normal)
		got, want := x.multiply(x.Kernels, x.pack(rows), tokens), x.exact(rows, tokens)
		var along, squares float64
		for i := range want {
			for j, y := range want[i] {
				along, squares = along+float64(got[i][j])*float64(y), squares+float64(y)*float64(y)
			}
		}
		if bias := along/squares - 1; !(math.Abs(bias) < 0.0012) {
			t.Errorf("results are off by %.2f%%", 100*bias)
		}
	})
}

func TestTilesMatchTwin(t *testing.T) {
	eachRounding(t, func(t *testing.T, x fixture, twin rounding) {
		if _, ok := x.Kernels.(rounding); ok {
			t.Skip("this is the twin")
		}
		tokens := x.tokens(2*pairTokens+3, x.extremes)
		tokens[5][0], tokens[5][1], tokens[5][2] = 1e-39, 1+0x1p-8, 1+0x3p-8 // a denormal, and two ties
		if !bytes.Equal(x.prepare(x.Kernels, tokens), x.prepare(twin, tokens)) {
			t.Fatal("the rounded tokens differ")
		}
		panels := x.pack(x.rows(matrix.TileWidth, x.randomField))
		near(t, x.multiply(x.Kernels, panels, tokens), x.multiply(twin, panels, tokens), 1e-5)
	})
}

// The width of a tile follows from the number of threads.
func TestRoundedResultDependsOnlyOnWhetherTokensAreFew(t *testing.T) {
	eachRounding(t, func(t *testing.T, x fixture, _ rounding) {
		const across = 2
		sizes := []int{1, 8, 9, 17}
		if _, ok := x.Kernels.(rounding); !ok {
			sizes = append(sizes, 16, 32, 33, 49, 64, 97)
		}
		panels, tokens := x.pack(x.rows(across*matrix.TileWidth, x.randomField)), x.tokens(slices.Max(sizes), x.normal)
		var few, many [][]matrix.TileRow
		for part := range slices.Chunk(panels, len(panels)/across) {
			few, many = append(few, x.multiply(x.Kernels, part, tokens[:8])), append(many, x.multiply(x.Kernels, part, tokens))
		}
		for _, n := range sizes {
			want, out := many, guard.Make[matrix.TileRow](t, n*across)
			if n <= 8 {
				want = few
			}
			x.Multiply(out, panels, x.prepare(x.Kernels, tokens[:n]), guard.Make[byte](t, x.Geometry().ScratchBytes))
			for i := range out {
				if out[i] != want[i%across][i/across] {
					t.Fatalf("token %d of %d differs", i/across, n)
				}
			}
		}
	})
}

func TestNonFiniteRoundedTokenSpoilsOnlyItself(t *testing.T) {
	eachRounding(t, func(t *testing.T, x fixture, _ rounding) { x.checkNonFiniteTokens(packed.RoundedGroup + 1) })
}
