package vec

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

func eachLevel(t *testing.T, test func(t *testing.T, k *Kernels)) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) { test(t, New(level)) })
	}
}

// normal returns random numbers that end at a guard page.
func normal(t testing.TB, seed uint64, n int) []float32 {
	x, random := guard.Make[float32](t, n), rand.New(rand.NewPCG(seed, 0))
	for i := range x {
		x[i] = float32(random.NormFloat64())
	}
	return x
}

func near(got float32, want, absolute, relative float64) bool {
	g := float64(got)
	return g == want || g != g && want != want || !math.IsInf(want, 0) && math.Abs(g-want) <= absolute+relative*math.Abs(want)
}

func sameBits(a, b []float32) bool { return slices.Equal(as[int32](a), as[int32](b)) }

// probes returns special values, a fine grid and bit patterns of every exponent.
func probes() (x []float32) {
	for _, e := range []float64{0, 1, 2, 3, 0.5, 1e-45, 1e-38, 87.5, 88.6, 103, 1 << 23, 1 << 31, math.MaxFloat32, math.Inf(1), math.NaN()} {
		x = append(x, float32(e), float32(-e))
	}
	random := rand.New(rand.NewPCG(1, 0))
	for i := range 4000 {
		x = append(x, float32(i-2000)/97, float32(i-2000)*4321.123, math.Float32frombits(random.Uint32()))
	}
	return x
}

func TestMapsAgreeWithTheReference(t *testing.T) {
	// Functions that fade to 0 are held to an absolute error there.
	floors := map[op.Func]float64{op.Sigmoid: 1e-9, op.SiLU: 1e-9, op.GELUTanh: 3e-8, op.GELU: 3e-7, op.Softplus: 1e-9, op.Exp: 2e-45, op.Pow: 2e-45}
	first := probes()
	second, third := slices.Clone(first), slices.Clone(first)
	slices.Reverse(third)
	rand.New(rand.NewPCG(2, 0)).Shuffle(len(second), func(i, j int) { second[i], second[j] = second[j], second[i] })
	for i := range 30 * 30 { // every pair of special values
		first, second, third = append(first, first[i/30]), append(second, first[i%30]), append(third, 7)
	}
	eachLevel(t, func(t *testing.T, k *Kernels) {
		x := [][]float32{guard.Copy(t, first), guard.Copy(t, second), guard.Copy(t, third)}
		dst, tail := guard.Make[float32](t, len(first)), guard.Make[float32](t, 70)
		for f := range op.NumFuncs {
			for _, typ := range []tensor.Type{tensor.F32, tensor.I32} {
				want, ok := reference(t, f, typ, x)
				if !ok {
					continue
				}
				k.Map(f, typ, dst, x[0], x[1], x[2])
				for i, w := range want.Data {
					if want.Type == tensor.I32 && float64(as[int32](dst)[i]) != w || want.Type == tensor.F32 && !near(dst[i], w, floors[f], 4e-7) {
						t.Errorf("%v %v(%v, %v) = %v, want %v", typ, f, x[0][i], x[1][i], dst[i], w)
						break
					}
				}
				for n := range len(tail) {
					from := len(dst) - n
					k.Map(f, typ, tail[len(tail)-n:], x[0][from:], x[1][from:], x[2][from:])
					if !sameBits(tail[len(tail)-n:], dst[from:]) {
						t.Fatalf("%v %v gives other bits for %d elements", typ, f, n)
					}
				}
			}
		}
	})
}

// reference applies f to the bits of x as the given type, if it takes that type.
func reference(t *testing.T, f op.Func, typ tensor.Type, x [][]float32) (op.Array, bool) {
	var values []*op.Value
	var arrays []op.Array
	for operand, bits := range x[:f.Arity()] {
		a := op.NewArray(typ, tensor.Shape{len(bits)})
		if f == op.Where && operand == 0 {
			a.Type = tensor.I32
		}
		for i := range bits {
			if a.Data[i] = float64(bits[i]); a.Type == tensor.I32 {
				a.Data[i] = float64(as[int32](bits)[i])
			}
		}
		values, arrays = append(values, &op.Value{Type: a.Type, Shape: a.Shape}), append(arrays, a)
	}
	n, err := op.NewNode(op.Map{Func: f}, values...)
	if err != nil {
		return op.Array{}, false
	}
	out, err := op.Eval(n, nil, arrays)
	if err != nil {
		t.Fatal(err)
	}
	return out[0], true
}

func TestRowKernelsAgreeWithTheirTwins(t *testing.T) {
	const longest = 150
	x, y, z := normal(t, 1, longest), normal(t, 2, longest), normal(t, 3, longest)
	got, want := guard.Make[float32](t, longest), make([]float32, longest)
	even := func(x []float32) []float32 { return x[len(x)%2:] }
	kernels := map[string]func(k *Kernels, dst, x, y, z []float32){
		"Sum":       func(k *Kernels, dst, x, _, _ []float32) { dst[0] = k.Mean(x) },
		"Max":       func(k *Kernels, dst, x, _, _ []float32) { k.Affine(dst, x, 9, 1, 0); dst[0] = k.Max(dst) },
		"Min":       func(k *Kernels, dst, x, _, _ []float32) { k.Affine(dst, x, 0, 1, 9); dst[0] = k.Min(dst) },
		"Softmax":   func(k *Kernels, dst, x, _, _ []float32) { k.Softmax(dst, x) },
		"RMSNorm":   func(k *Kernels, dst, x, y, _ []float32) { k.RMSNorm(dst, x, y, 1e-5) },
		"LayerNorm": func(k *Kernels, dst, x, y, z []float32) { k.LayerNorm(dst, x, y, z, 1e-5) },
		"Mix":       func(k *Kernels, dst, x, y, _ []float32) { k.Mix(dst, x, y, 0.3, -2) },
		"Dot":       func(k *Kernels, dst, x, y, _ []float32) { dst[0] = k.Dot(x, y) / float32(len(x)) },
		"Softcap":   func(k *Kernels, dst, x, _, _ []float32) { k.Softcap(dst, x, 0.7) },
		"GateClamped": func(k *Kernels, dst, x, y, _ []float32) {
			k.Scale(dst, x, 6)
			k.GateClamped(dst, dst, y)
			k.GateClamped(dst, y, dst)
		},
		"Delta": func(k *Kernels, dst, x, y, z []float32) {
			state := slices.Concat(x, y, z)
			for range 2 { // the second step reads the state that the first wrote
				copy(dst, z)
				k.Delta(state, dst, []float32{0.2, -0.5, 0.1}, []float32{0.6, 0, -0.8}, 0.9, 0.7, 0.04)
			}
		},
		"Scan": func(k *Kernels, dst, x, y, z []float32) {
			state := slices.Concat(x, y, z)
			for range 2 {
				k.Scan(state, dst, z, []float32{0.2, -0.5, 0.1}, []float32{0.6, 0, -0.8}, 0.9, 0.7, 0.4)
			}
		},
		"Fill":   func(k *Kernels, dst, _, _, _ []float32) { k.Fill(dst, 3) },
		"pairs":  func(k *Kernels, dst, x, y, _ []float32) { k.Rotate(even(dst), even(x), even(y), false) },
		"halves": func(k *Kernels, dst, x, y, _ []float32) { k.Rotate(even(dst), even(x), even(y), true) },
	}
	eachLevel(t, func(t *testing.T, k *Kernels) {
		for name, kernel := range kernels {
			for from := range longest {
				clear(got)
				clear(want)
				kernel(k, got[from:], x[from:], y[from:], z[from:])
				kernel(New(isa.Generic), want[from:], x[from:], y[from:], z[from:])
				if !slices.EqualFunc(got, want, func(g, w float32) bool { return near(g, float64(w), 1e-6, 1e-6) }) {
					t.Fatalf("%s of %d elements: got %v, want %v", name, longest-from, got, want)
				}
			}
		}
	})
}

func TestExtremesKeepNaN(t *testing.T) {
	eachLevel(t, func(t *testing.T, k *Kernels) {
		for i := range 100 {
			x := make([]float32, 100)
			x[i] = float32(math.NaN())
			if greatest, least := k.Max(x), k.Min(x); greatest == greatest || least == least {
				t.Fatalf("with NaN at %d, Max = %v and Min = %v", i, greatest, least)
			}
		}
	})
}

func TestNormOfHugeElements(t *testing.T) {
	eachLevel(t, func(t *testing.T, k *Kernels) {
		x := []float32{1e30, -1e30}
		if k.RMSNorm(x, x, []float32{1, 1}, 1e-5); !near(x[0], 1, 1e-6, 0) {
			t.Errorf("got %v, want [1 -1]", x)
		}
	})
}

func TestNarrowSaturates(t *testing.T) {
	x := guard.Copy(t, slices.DeleteFunc(probes(), func(e float32) bool { return e != e }))
	want := make([]uint16, RoundUp(len(x), 32))
	New(isa.Generic).Narrow(want, x)
	if i := slices.Index(x, float32(math.Inf(1))); want[i] != 0x7bff {
		t.Errorf("+Inf becomes %#x", want[i])
	}
	eachLevel(t, func(t *testing.T, k *Kernels) {
		got := guard.Make[uint16](t, RoundUp(len(x), k.PanelWidth))
		if k.Narrow(got, x); !slices.Equal(got, want[:len(got)]) {
			t.Error("the result differs from the portable one")
		}
	})
}

func TestNarrowRoundsTiesToEven(t *testing.T) {
	eachLevel(t, func(t *testing.T, k *Kernels) {
		got := make([]uint16, k.PanelWidth)
		for half := range uint16(0x7bff) {
			tie := (float16.Frombits(half).Float32() + float16.Frombits(half+1).Float32()) / 2
			k.Narrow(got, []float32{math.Nextafter32(tie, 0), tie, math.Nextafter32(tie, 2*tie)})
			if want := []uint16{half, half + half&1, half + 1}; !slices.Equal(got[:3], want) {
				t.Fatalf("around %v: got %#x, want %#x", tie, got[:3], want)
			}
		}
	})
}

func TestCopyAndTranspose(t *testing.T) {
	eachLevel(t, func(t *testing.T, k *Kernels) {
		for _, rows := range []int{1, 7, 8, 21} {
			for _, columns := range []int{1, 7, 8, 9, 16, 21, 67} {
				src := Matrix{normal(t, 1, (rows-1)*70+columns), 70}
				copied := Matrix{guard.Make[float32](t, (rows-1)*69+columns), 69}
				turned := Matrix{guard.Make[float32](t, (columns-1)*23+rows), 23}
				k.Copy(copied, src, rows, columns)
				k.Transpose(turned, src, rows, columns)
				wantCopied, wantTurned := make([]float32, len(copied.Data)), make([]float32, len(turned.Data))
				for row := range rows {
					for column, e := range src.Row(row, columns) {
						wantCopied[row*69+column], wantTurned[column*23+row] = e, e
					}
				}
				if !sameBits(copied.Data, wantCopied) || !sameBits(turned.Data, wantTurned) {
					t.Errorf("%d×%d: got %v and %v from %v", rows, columns, copied, turned, src)
				}
			}
		}
	})
}
