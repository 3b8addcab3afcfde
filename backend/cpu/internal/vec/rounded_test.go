package vec

import (
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// nearestBF16 rounds a normal number to 8 significant bits.
func nearestBF16(x float32) float64 {
	fraction, exponent := math.Frexp(float64(x))
	return math.Ldexp(math.RoundToEven(fraction*256), exponent-8)
}

// twinOf returns the portable kernels for the panels of k.
func twinOf(k *Kernels) *Kernels {
	twin := *k
	twin.usePortableRounded()
	return &twin
}

func TestRound(t *testing.T) {
	x := probes()
	eachLevel(t, func(t *testing.T, k *Kernels) {
		got := guard.Make[uint16](t, len(x))
		k.Round(Rounded{Data: got}, Matrix{Data: x}, 1, len(x), 1)
		for i, e := range x {
			if want := float64(float32(nearestBF16(e))); !near(fromBF16(got[i]), want, 0x1p-126, 0) {
				t.Fatalf("%v rounds to %v, want %v", e, fromBF16(got[i]), want)
			}
		}
	})
}

func TestPairClearsWhatItDoesNotWrite(t *testing.T) {
	eachLevel(t, func(t *testing.T, k *Kernels) {
		for format := range formats {
			for _, s := range [][2]int{{0, 64}, {0, 1}, {1, 1}, {31, 2}, {33, 30}, {6, 41}} {
				first, rows, width := s[0], s[1], k.PanelWidth
				x, dst := normal(t, 1, rows*width), guard.Copy(t, slices.Repeat([]uint16{0xffff}, RoundUp(first+rows, TileDepth)*width))
				k.Pair(view.Bytes(dst), first, encode(t, format, x), format, rows, -1<<30)
				for i, got := range dst {
					row, column, want := i/(2*width)*2+i%2, i/2%width, 0.0
					if row < first/TileDepth*TileDepth {
						want = math.NaN()
					} else if first <= row && row < first+rows {
						want = nearestBF16(x[(row-first)*width+column])
					}
					if !near(fromBF16(got), want, 0, 0) {
						t.Fatalf("format %d, rows %v: row %d, column %d is %v, want %v", format, s, row, column, fromBF16(got), want)
					}
				}
			}
		}
	})
}

func TestRoundedProduct(t *testing.T) {
	const tallest, panels, depth = 2*GroupRows + 3, 2, roundedDepth + 45
	eachLevel(t, func(t *testing.T, k *Kernels) {
		width, x, w := panels*k.PanelWidth, normal(t, 1, tallest*depth), normal(t, 2, panels*depth*k.PanelWidth)
		a := Rounded{guard.Make[uint16](t, tallest*RoundedStride(depth)), RoundedStride(depth)}
		k.Round(a, Matrix{x, depth}, tallest, depth, 1)
		b := Panels{guard.Make[byte](t, 2*width*RoundUp(depth, TileDepth)), Paired, RoundUp(depth, TileDepth)}
		for panel := range panels {
			k.Pair(k.From(b, panel, 0).Data, 0, view.Bytes(w[panel*depth*k.PanelWidth:]), F32, depth, 0)
		}
		multiply := func(k *Kernels, first, rows int) []float32 {
			c := normal(t, 3, rows*width)
			k.MultiplyRoundedDeep(&RoundedProduct{Matrix{c, width}, a.From(first, 0), b, rows, panels, depth})
			return c
		}
		all, twin := multiply(k, 0, tallest), multiply(twinOf(k), 0, tallest)
		for i, got := range all {
			want := 0.0
			for d := range depth {
				want += float64(fromBF16(a.From(i/width, d).Data[0])) * float64(fromBF16(toBF16(w[(i%width/k.PanelWidth*depth+d)*k.PanelWidth+i%k.PanelWidth])))
			}
			if !near(got, want, 1e-4, 0) || !near(got, float64(twin[i]), 3e-5, 0) {
				t.Fatalf("element %d is %v, want %v; the twin has %v", i, got, want, twin[i])
			}
		}
		for _, rows := range []int{1, 15, 16, 17, 31, 32, 33, 48, 49, 64} {
			if first := tallest - rows; !sameBits(multiply(k, first, rows), all[first*width:]) {
				t.Errorf("%d rows give other bits", rows)
			}
		}
	})
}

func TestRoundedMatrix(t *testing.T) {
	const in, tokens = 77, roundedGroup
	for _, level := range isa.Available() {
		for format, typ := range []tensor.Type{F32: tensor.F32, F16: tensor.F16, BF16: tensor.BF16} {
			m := NewRoundedMatrix(typ, in, level)
			g := m.Geometry()
			panel, group, out := guard.Make[byte](t, g.PanelBytes), guard.Make[byte](t, g.GroupBytes), guard.Make[matrix.TileRow](t, tokens)
			w, x := normal(t, 1, (g.PanelRows-1)*in), normal(t, 2, tokens*in)
			m.Packer()(panel, encode(t, Format(format), w))
			m.Prepare(group, inGroups(x, in, tokens)[0])
			m.Multiply(out, panel, group, nil)
			for i := range tokens * (g.PanelRows - 1) {
				token, row, want := i%tokens, i/tokens, 0.0
				for d := range in {
					want += nearestBF16(x[token*in+d]) * nearestBF16(w[row*in+d])
				}
				if !near(out[token][row], want, 1e-5, 0) {
					t.Fatalf("%v %v: output %d of token %d is %v, want %v", level, typ, row, token, out[token][row], want)
				}
			}
		}
	}
}

func TestWeighScores(t *testing.T) {
	const rows, columns = 4, 3 * TileDepth
	seen := []uint32{0xfffffff0, 0, 0x00ffffff}
	eachLevel(t, func(t *testing.T, k *Kernels) {
		x, tails := Matrix{normal(t, 1, rows*columns), columns}, Matrix{normal(t, 2, 2*rows), 2}
		k.Scale(x.Row(1, x.Stride), x.Row(1, x.Stride), 60)
		k.Fill(x.Row(2, x.Stride), float32(math.Inf(-1)))
		x.Row(3, x.Stride)[40] = float32(math.NaN()) // unseen
		scores := Matrix{slices.Clone(x.Data), x.Stride}
		k.WeighScores(x, tails, rows, seen)
		for row := range rows {
			own, greatest, sum := scores.Row(row, columns), -math.MaxFloat32, 0.0
			for i, score := range own {
				if seen[i/TileDepth]>>(i%TileDepth)&1 == 0 {
					own[i] = float32(math.Inf(-1))
				} else {
					greatest = max(greatest, math.Ceil(float64(score)))
				}
			}
			for i, score := range own {
				want := math.Exp(float64(score) - greatest)
				if sum += want; !near(fromBF16(x.Rounded().From(row, i).Data[0]), want, 1e-37, 0x1p-8+1e-4) {
					t.Fatalf("row %d: weight %d is %v, want %v", row, i, fromBF16(x.Rounded().From(row, i).Data[0]), want)
				}
			}
			if tail := tails.Row(row, 2); float64(tail[0]) != greatest || !near(tail[1], sum, 0, 1e-4) {
				t.Errorf("row %d ends with %v, want %v and %v", row, tail, greatest, sum)
			}
		}
	})
}
