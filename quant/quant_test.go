package quant_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

var writableTypes = slices.DeleteFunc(quant.Types(), func(t tensor.Type) bool { return !quant.Writable(t) })

func gaussian(n int, deviation float64) []float32 {
	random := rand.New(rand.NewPCG(1, 2))
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(random.NormFloat64() * deviation)
	}
	return x
}

func room(t tensor.Type, elements int) []byte {
	return make([]byte, elements/t.BlockSize()*t.BlockBytes())
}

func quantize(t testing.TB, typ tensor.Type, x []float32) []byte {
	t.Helper()
	blocks := room(typ, len(x))
	if err := quant.Quantize(typ, blocks, x); err != nil {
		t.Fatal(err)
	}
	return blocks
}

func dequantize(t testing.TB, typ tensor.Type, blocks []byte) []float32 {
	t.Helper()
	x := make([]float32, len(blocks)/typ.BlockBytes()*typ.BlockSize())
	if err := quant.Dequantize(typ, x, blocks); err != nil {
		t.Fatal(err)
	}
	return x
}

// relativeError returns the norm of got − want over the norm of want.
func relativeError(got, want []float32) float64 {
	var noise, signal float64
	for i, w := range want {
		noise += math.Pow(float64(got[i]-w), 2)
		signal += math.Pow(float64(w), 2)
	}
	return math.Sqrt(noise / signal)
}

func TestRoundTrip(t *testing.T) {
	limits := map[tensor.Type]float64{
		tensor.F32: 0, tensor.F16: 0.00022, tensor.BF16: 0.0017, tensor.Q8_0: 0.0055,
		tensor.Q4_0: 0.088, tensor.Q4_1: 0.08, tensor.Q5_0: 0.044, tensor.Q5_1: 0.039,
		tensor.Q4_K: 0.072, tensor.Q5_K: 0.037, tensor.Q6_K: 0.018,
	}
	x := gaussian(256*67, 0.05)
	for _, typ := range writableTypes {
		if got := relativeError(dequantize(t, typ, quantize(t, typ, x)), x); !(got <= limits[typ]) {
			t.Errorf("%v: relative error %.5f, want at most %v", typ, got, limits[typ])
		}
	}
}

func TestConstantBlocks(t *testing.T) {
	for _, typ := range writableTypes {
		for _, value := range []float32{0, 1e-42, 1e-30, 1, -1, 3000, -3000} {
			x := slices.Repeat([]float32{value}, 256)
			for _, got := range dequantize(t, typ, quantize(t, typ, x)) {
				if !(math.Abs(float64(got-value)) <= 0.005*math.Abs(float64(value))+1e-20) {
					t.Errorf("%v: %v became %v", typ, value, got)
					break
				}
			}
		}
	}
}

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		typ             tensor.Type
		elements, bytes int
		want            string
	}{
		{tensor.Q8_K, 256, 292, "Q8_K is not supported"},
		{tensor.I32, 1, 4, "I32 is not supported"},
		{999, 0, 0, "Type(999) is not supported"},
		{tensor.Q4_K, 32, 144, "block of 256"},
		{tensor.Q8_0, 32, 33, "take 34 bytes"},
		{tensor.F16, 2, 6, "take 4 bytes"},
	} {
		x, blocks := make([]float32, c.elements), make([]byte, c.bytes)
		for _, err := range []error{quant.Quantize(c.typ, blocks, x), quant.Dequantize(c.typ, x, blocks)} {
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%v: got %v, want %q", c.typ, err, c.want)
			}
		}
	}
}

func TestReadOnlyTypeIsNotWritten(t *testing.T) {
	err := quant.Quantize(tensor.IQ1_S, room(tensor.IQ1_S, 256), make([]float32, 256))
	if err == nil || !strings.Contains(err.Error(), "IQ1_S can be read but not written") {
		t.Errorf("got %v", err)
	}
}

func TestBlocksRefuseWhatTheyCannotHold(t *testing.T) {
	for _, typ := range writableTypes {
		if typ.BlockSize() == 1 {
			continue
		}
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 1e12, -math.MaxFloat32} {
			x := gaussian(256, 1)
			x[77] = float32(bad)
			if err := quant.Quantize(typ, room(typ, len(x)), x); err == nil {
				t.Errorf("%v accepts %v", typ, bad)
			}
		}
	}
}

func BenchmarkQuantize(b *testing.B) {
	x := gaussian(1<<16, 0.05)
	for _, typ := range writableTypes {
		b.Run(typ.String(), func(b *testing.B) {
			for b.Loop() {
				quantize(b, typ, x)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(x)), "ns/element")
		})
	}
}
