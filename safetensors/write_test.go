package safetensors

import (
	"bytes"
	"os/exec"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/tensor"
)

func named[E tensor.Element](t *testing.T, name string, data []E, shape ...int) Tensor {
	x, err := tensor.New(data, shape...)
	if err != nil {
		t.Fatal(err)
	}
	return Tensor{name, x}
}

func TestPythonReadsWhatIsWritten(t *testing.T) {
	var file bytes.Buffer
	tensors := []Tensor{
		named(t, "mask", []bool{true, false, true}, 3), named(t, "é", []float32{1.5}),
		named(t, "ids", []int64{1 << 40, -2}, 1, 2), named(t, "none", []uint8{}, 0, 4),
	}
	if err := Write(&file, tensors, map[string]string{"format": "pt"}); err != nil {
		t.Fatal(err)
	}
	if own, err := parse(file.Bytes()); err != nil || len(own.Tensors) != len(tensors) || own.Metadata["format"] != "pt" {
		t.Errorf("read back %+v, %v", own, err)
	}
	python := exec.Command(testenv.Python(t), "-c", `import sys, safetensors.numpy as s
for name, x in sorted(s.load(sys.stdin.buffer.read()).items()): print(ascii(name), x.dtype, x.shape, x.tolist())`)
	python.Stdin = &file
	const want = `'ids' int64 (1, 2) [[1099511627776, -2]]
'mask' bool (3,) [True, False, True]
'none' uint8 (0, 4) []
'\xe9' float32 () 1.5
`
	if got, err := python.CombinedOutput(); err != nil || string(got) != want {
		t.Errorf("Python read\n%s%v", got, err)
	}
}

func TestWriteRefusesBeforeItWrites(t *testing.T) {
	a := named(t, "a", []float32{1})
	blocks, _ := tensor.FromBytes(tensor.Q8_0, make([]byte, 34), 32)
	for want, second := range map[string]Tensor{
		`"a" is taken`: a, `"__metadata__" is taken`: {"__metadata__", a.Source}, "not UTF-8": {"\xff", a.Source}, "no type Q8_0": {"b", blocks},
	} {
		var file bytes.Buffer
		if wantError(t, Write(&file, []Tensor{a, second}, nil), want); file.Len() > 0 {
			t.Errorf("%s: %d bytes were written", want, file.Len())
		}
	}
}
