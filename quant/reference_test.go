package quant_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/quant"
)

func TestBitEqualToGGUFPackage(t *testing.T) {
	python, folder := testenv.Python(t), t.TempDir()
	write := func(name string, data []byte) {
		if err := os.WriteFile(filepath.Join(folder, name), data, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}

	const n = 1 << 18
	values := gaussian(n, 3)
	for i := range n / 2 {
		values[i] = float32(math.Round(float64(values[i]*4)) / 4) // to make ties
	}
	write("values.f32", view.Bytes(values))
	for _, typ := range quant.Types() {
		blocks := room(typ, n)
		rand.NewChaCha8([32]byte{}).Read(blocks)
		write(typ.String()+".blocks", blocks)
	}
	if out, err := exec.Command(python, "testdata/reference.py", folder).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	for _, typ := range quant.Types() {
		want := view.As[float32](read(typ.String() + ".decoded"))
		for i, got := range dequantize(t, typ, read(typ.String()+".blocks")) {
			bothNaN := math.IsNaN(float64(got)) && math.IsNaN(float64(want[i]))
			if !bothNaN && math.Float32bits(got) != math.Float32bits(want[i]) {
				t.Errorf("%v: element %d is %v, want %v", typ, i, got, want[i])
				break
			}
		}
		searched := typ.BlockSize() == 256
		if quant.Writable(typ) && !searched && !bytes.Equal(quantize(t, typ, values), read(typ.String()+".encoded")) {
			t.Errorf("%v: Quantize gives other bytes", typ)
		}
	}
}
