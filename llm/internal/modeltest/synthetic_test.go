package modeltest

import (
	"io"
	"math"
	"testing"
	"testing/iotest"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func TestSizesMatchTheRealModels(t *testing.T) {
	for name, want := range map[string]float64{"llama-1b:q4_k_m": 0.80e9, "llama-8b:q4_k_m": 4.91e9, "llama-8b:q8_0": 8.53e9, "qwen3-30b-a3b:q4_k_m": 18.55e9} {
		f, err := gguf.OpenFS(FS{}, name)
		if err != nil {
			t.Fatal(err)
		}
		var total int64
		for _, x := range f.Tensors {
			size, _ := x.Type().Size(x.Shape())
			total += size
		}
		if math.Abs(float64(total)-want) > 0.005e9 {
			t.Errorf("%s has %d bytes of tensors, want %v", name, total, want)
		}
	}
}

func TestUnknownNames(t *testing.T) {
	for _, name := range []string{"", "llama-1b", "llama-2b:q8_0", "llama-1b:q9"} {
		if _, err := (FS{}).Open(name); err == nil {
			t.Errorf("%q opens", name)
		}
	}
}

func TestValuesHaveTheirDeviation(t *testing.T) {
	const n, deviation = 1 << 19, 0.02
	for _, typ := range quant.Types() {
		source, _ := tensor.NewSource(typ, tensor.Shape{n}, noise{patternCache{}.get(typ, deviation), 1}, 0)
		data, err := tensor.Read(source)
		if err != nil {
			t.Fatal(err)
		}
		values := make([]float32, n)
		if err := quant.Dequantize(typ, values, data.Bytes()); err != nil {
			t.Fatal(err)
		}
		var sum, squares, echo float64
		for i, v := range values {
			x := float64(v) / deviation
			sum, squares = sum+x, squares+x*x
			echo += x * float64(values[(i+patternLength)%n]) / deviation
		}
		if !(math.Abs(sum/n) < 0.02 && math.Abs(squares/n-1) < 0.25 && math.Abs(echo/n) < 0.05) {
			t.Errorf("%v: mean %.3f, variance %.3f, correlation across the pattern %.3f", typ, sum/n, squares/n, echo/n)
		}
	}
}

func TestAnyReadGivesTheSameBytes(t *testing.T) {
	open := func() io.Reader {
		return io.NewSectionReader(noise{patternCache{}.get(tensor.Q6_K, 1), 7}, 3, 30001)
	}
	whole, err := io.ReadAll(open())
	if err != nil {
		t.Fatal(err)
	}
	if err := iotest.TestReader(open(), whole); err != nil {
		t.Error(err)
	}
}

func BenchmarkRead(b *testing.B) {
	source, buffer := noise{patternCache{}.get(tensor.Q4_K, 1), 0}, make([]byte, 1<<20)
	b.SetBytes(int64(len(buffer)))
	for b.Loop() {
		source.ReadAt(buffer, 0)
	}
}
