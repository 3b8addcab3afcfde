package quantized

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/quant"
)

// A fixture is one type of weight on one instruction set.
type fixture struct {
	testing.TB
	matrix.Kernels
	twin   *portable
	length int
	random *rand.Rand
}

// useShortStrips makes a test's short rows take more than one strip.
func (k *tuned) useShortStrips() { k.strip, k.expandedStrip = 1, min(2, k.expandedStrip) }

func newFixture(t testing.TB, f *block.Format, length int, level isa.Level) fixture {
	return fixture{t, New(f, length, level), newPortable(f, length, level), length, rand.New(rand.NewPCG(1, 2))}
}

// each runs a test for every type and available instruction set.
func each(t *testing.T, test func(*testing.T, fixture)) {
	for _, level := range isa.Available() {
		for _, f := range block.Formats {
			t.Run(fmt.Sprint(level, "/", f.Type), func(t *testing.T) { test(t, newFixture(t, f, 3*f.Size(), level)) })
		}
	}
}

// rows returns weights as a file has them, with codes and scales from the given function.
func (x fixture) rows(n int, field func(bits int) int) []byte {
	f := x.twin.Format
	rows := make([]byte, x.fileBytes(n))
	if !f.Writable() {
		f.Random(rows, 1, x.random)
		free := f.FreeBits()
		for i := range rows {
			rows[i] ^= (rows[i] ^ byte(field(8))) & free[i%len(free)]
		}
		return rows
	}
	p := f.NewPlanes(n * x.length)
	for i := range p.Codes {
		p.Codes[i] = uint8(field(f.Bits))
	}
	for g := 0; g < len(p.Scales) && f.ScaleBits > 0; g++ {
		if p.Scales[g] = int8(field(f.ScaleBits)); f.HasMin {
			p.Mins[g] = int8(field(f.ScaleBits))
		}
	}
	for b := range p.D {
		p.D[b], p.DMin[b] = float16.Fromfloat32(x.random.Float32()-0.5), float16.Fromfloat32(x.random.Float32())
	}
	f.Pack(rows, p)
	return rows
}

func (x fixture) randomField(bits int) int { return x.random.IntN(1 << bits) }

func (x fixture) pack(rows []byte) []byte {
	size, pack := x.Geometry().PanelBytes, x.Packer()
	parts := slices.Collect(slices.Chunk(rows, x.fileBytes(x.twin.Rows)))
	panels := guard.Make[byte](x, len(parts)*size)
	for i, part := range parts {
		pack(panels[i*size:][:size], part)
	}
	return panels
}

func (x fixture) fileBytes(rows int) int {
	return rows * x.length / x.twin.Format.Size() * x.twin.Format.Bytes()
}

func (x fixture) decode(rows []byte) []float32 {
	values := make([]float32, len(rows)/x.fileBytes(1)*x.length)
	if err := quant.Dequantize(x.twin.Format.Type, values, rows); err != nil {
		x.Fatal(err)
	}
	return values
}

func (x fixture) tokens(n int, value func(token, i int) float32) [][]float32 {
	tokens := make([][]float32, n)
	for t := range tokens {
		tokens[t] = guard.Make[float32](x, x.length)
		for i := range tokens[t] {
			tokens[t][i] = value(t, i)
		}
	}
	return tokens
}

func (x fixture) normal(_, _ int) float32 { return float32(x.random.NormFloat64()) }

func (x fixture) prepare(k matrix.Kernels, tokens [][]float32) []byte {
	g := k.Geometry()
	groups := guard.Make[byte](x, (len(tokens)+g.TokenGroup-1)/g.TokenGroup*g.GroupBytes)
	for t := 0; t < len(tokens); t += g.TokenGroup {
		k.Prepare(groups[t/g.TokenGroup*g.GroupBytes:][:g.GroupBytes], tokens[t:min(t+g.TokenGroup, len(tokens))])
	}
	return groups
}

func (x fixture) multiply(k matrix.Kernels, panels []byte, tokens [][]float32) []matrix.TileRow {
	out := guard.Make[matrix.TileRow](x, len(tokens))
	for t := range out {
		for j := range out[t] {
			out[t][j] = float32(math.NaN())
		}
	}
	k.Multiply(out, panels, x.prepare(k, tokens), guard.Make[byte](x, k.Geometry().ScratchBytes))
	return out
}

// exact returns the products of a tile of rows, as a file has them, in float64.
func (x fixture) exact(rows []byte, tokens [][]float32) []matrix.TileRow {
	weights, want := x.decode(rows), make([]matrix.TileRow, len(tokens))
	for t, token := range tokens {
		for j := range want[t] {
			var sum float64
			for i, v := range token {
				sum += float64(v) * float64(weights[j*x.length+i])
			}
			want[t][j] = float32(sum)
		}
	}
	return want
}

// near checks each token's outputs to within a share of their root mean square.
func near(t *testing.T, got, want []matrix.TileRow, share float64) {
	t.Helper()
	for token := range want {
		var squares float64
		for _, y := range want[token] {
			squares += float64(y) * float64(y)
		}
		for j, y := range want[token] {
			if !(math.Abs(float64(got[token][j]-y)) <= share*math.Sqrt(squares/matrix.TileWidth)) {
				t.Fatalf("token %d, output %d: got %g, want %g", token, j, got[token][j], y)
			}
		}
	}
}

func TestPackingIsLossless(t *testing.T) {
	each(t, func(t *testing.T, x fixture) {
		g := x.Geometry()
		n := g.PanelRows + 3
		rows := x.rows(n, x.randomField)
		panels, want, got := x.pack(rows), x.decode(rows), make([]float32, x.length)
		for row := range n {
			x.Row(got, panels[row/g.PanelRows*g.PanelBytes:], row%g.PanelRows)
			if !slices.Equal(got, want[row*x.length:][:x.length]) {
				t.Fatalf("row %d differs", row)
			}
		}
	})
}

func TestProductIsNearExactOne(t *testing.T) {
	each(t, func(t *testing.T, x fixture) {
		rows := x.rows(matrix.TileWidth, x.randomField)
		magnitudes := []float32{1, 1e-25, 1e25, 0}
		tokens := x.tokens(len(magnitudes), func(t, i int) float32 { return magnitudes[t] * x.normal(t, i) })
		// Rounding to bytes leaves noise of about 0.7%; this is five times that.
		near(t, x.multiply(x.Kernels, x.pack(rows), tokens), x.exact(rows, tokens), 0.035)
	})
}

// extremes are tokens that drive sums to their limits.
func (x fixture) extremes(token, i int) float32 {
	switch token % 6 {
	case 0:
		return 3000
	case 1:
		return -3000
	case 2:
		return float32(1 - 2*(i%2))
	case 3:
		return float32(i % packed.Quad / 3)
	case 4:
		return float32(max(2-i%8, 0)) - float32(i%2)*1e-3
	}
	return x.normal(token, i)
}

func TestAssemblyMatchesTwin(t *testing.T) {
	each(t, func(t *testing.T, x fixture) {
		if _, ok := x.Kernels.(*portable); ok {
			t.Skip("this is the twin")
		}
		tokens := x.tokens(expandTokens+7, x.extremes)
		if !bytes.Equal(x.prepare(x.Kernels, tokens), x.prepare(x.twin, tokens)) {
			t.Fatal("the quantized tokens differ")
		}
		for _, field := range []func(int) int{
			x.randomField,
			func(bits int) int { return 1<<bits - 1 },
			func(bits int) int { return bits / 8 * x.random.IntN(2) << 7 },
		} {
			panels := x.pack(x.rows(matrix.TileWidth, field))
			near(t, x.multiply(x.Kernels, panels, tokens), x.multiply(x.twin, panels, tokens), 1e-5)
		}
	})
}

func TestResultDoesNotDependOnBatch(t *testing.T) {
	each(t, func(t *testing.T, x fixture) {
		if k, ok := x.Kernels.(interface{ useShortStrips() }); ok {
			k.useShortStrips()
		}
		panels, tokens := x.pack(x.rows(matrix.TileWidth, x.randomField)), x.tokens(expandTokens+7, x.normal)
		var alone []matrix.TileRow
		for i := range tokens {
			alone = append(alone, x.multiply(x.Kernels, panels, tokens[i:i+1])...)
		}
		for _, n := range []int{2, 3, 4, 7, 8, 13, expandTokens, len(tokens)} {
			if !slices.Equal(x.multiply(x.Kernels, panels, tokens[:n]), alone[:n]) {
				t.Errorf("a batch of %d differs from its tokens alone", n)
			}
		}
	})
}

func TestStreamsMatchPlainTiles(t *testing.T) {
	each(t, func(t *testing.T, x fixture) {
		k, ok := x.Kernels.(matrix.MultiStreamGEMV)
		if !ok {
			t.Skip("these kernels read one stream")
		}
		g, token := x.Geometry(), x.tokens(1, x.normal)
		size := matrix.TileWidth / g.PanelRows * g.PanelBytes
		stride := size + g.PanelBytes
		panels := x.pack(x.rows(matrix.Streams*(matrix.TileWidth+g.PanelRows)-g.PanelRows, x.randomField))
		out := guard.Make[matrix.TileRow](t, matrix.Streams)
		k.MultiplyStreams((*[matrix.Streams]matrix.TileRow)(out), panels, size, stride, x.prepare(x.Kernels, token))
		for i, got := range out {
			if got != x.multiply(x.Kernels, panels[i*stride:][:size], token)[0] {
				t.Errorf("stream %d differs", i)
			}
		}
	})
}

func TestNonFiniteTokenSpoilsOnlyItself(t *testing.T) {
	each(t, func(t *testing.T, x fixture) { x.checkNonFiniteTokens(3) })
}

func (x fixture) checkNonFiniteTokens(n int) {
	tokens := x.tokens(n, x.normal)
	tokens[0][70], tokens[2][5] = float32(math.NaN()), float32(math.Inf(-1))
	for token, outputs := range x.multiply(x.Kernels, x.pack(x.rows(matrix.TileWidth, x.randomField)), tokens) {
		for j, y := range outputs {
			if finite := y-y == 0; finite != (token != 0 && token != 2) {
				x.Fatalf("token %d, output %d is %g", token, j, y)
			}
		}
	}
}

// BenchmarkTile times one core on a tile that stays in its caches, with the set that HEDDLE_CPU names.
func BenchmarkTile(b *testing.B) {
	const length = 2048
	level, err := isa.Choose()
	if err != nil {
		b.Fatal(err)
	}
	for _, f := range block.Formats {
		for _, n := range []int{1, 4, 8, 16, 32, 128} {
			b.Run(fmt.Sprint(f.Type, "/", n), func(b *testing.B) {
				x := newFixture(b, f, length, level)
				panels, groups := x.pack(x.rows(matrix.TileWidth, x.randomField)), x.prepare(x.Kernels, x.tokens(n, x.normal))
				out, scratch := guard.Make[matrix.TileRow](b, n), guard.Make[byte](b, x.Geometry().ScratchBytes)
				for b.Loop() {
					x.Multiply(out, panels, groups, scratch)
				}
				b.ReportMetric(2*length*matrix.TileWidth*float64(n*b.N)/float64(b.Elapsed()), "Gop/s")
			})
		}
	}
}

func BenchmarkPack(b *testing.B) {
	for _, f := range block.Formats {
		b.Run(f.Type.String(), func(b *testing.B) {
			x := newFixture(b, f, 4096, slices.Max(isa.Available()))
			rows, pack := x.rows(x.Geometry().PanelRows, x.randomField), x.Packer()
			panel := make([]byte, x.Geometry().PanelBytes)
			b.SetBytes(int64(len(rows)))
			for b.Loop() {
				pack(panel, rows)
			}
		})
	}
}
