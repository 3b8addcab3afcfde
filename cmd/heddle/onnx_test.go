package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/heddle/heddle/tensor"
)

// positiveModel gives the entries of the I64 vector "x" that are above 0, and where they are.
const positiveModel = "../../onnx/testdata/positive.onnx"

func TestONNXKeepsNamesAndTypes(t *testing.T) {
	folder := t.TempDir()
	in, out, notes := filepath.Join(folder, "in.safetensors"), filepath.Join(folder, "out.safetensors"), filepath.Join(folder, "notes")
	x, err := tensor.New([]int64{3, -1, 4}, 3)
	if err != nil || writeTensors(in, map[string]*tensor.Tensor{"x": x}) != nil || os.WriteFile(notes, []byte("keep"), 0o666) != nil {
		t.Fatal("cannot write the inputs")
	}
	printed := succeed(t, "onnx", positiveModel, "--inputs", in, "--outputs", out, "--device", "cpu", "-r", "3", "--profile")
	if !regexp.MustCompile(`(?s)kept +I64\[2\].*median of 3 runs.*KERNEL.*I32\[3\]`).MatchString(printed) {
		t.Errorf("it printed\n%s", printed)
	}
	outputs, err := readTensors(out)
	if err != nil {
		t.Fatal(err)
	}
	kept, _ := tensor.Data[int64](outputs["kept"])
	mask, _ := tensor.Data[bool](outputs["mask"])
	if !slices.Equal(kept, []int64{3, 4}) || !slices.Equal(mask, []bool{true, false, true}) {
		t.Errorf("it wrote %v", outputs)
	}

	fail(t, `the input "x", I64[n], is missing`, "onnx", positiveModel, "--device", "cpu")
	fail(t, "not an ONNX file: it is a safetensors file", "onnx", in, "--device", "cpu")
	fail(t, "would overwrite the inputs", "onnx", positiveModel, "--inputs", in, "--outputs", in)
	fail(t, "is not a safetensors file", "onnx", positiveModel, "--inputs", in, "--outputs", notes)
}

func TestInspectONNX(t *testing.T) {
	if got := succeed(t, "inspect", positiveModel); !regexp.MustCompile(`(?s)input +x +I64\[n\].*output +mask +Bool\[n\].*operator +Compress +1`).MatchString(got) {
		t.Errorf("it printed\n%s", got)
	}
	var described struct{ Inputs []struct{ Name, Type string } }
	if err := json.Unmarshal([]byte(succeed(t, "inspect", positiveModel, "--json")), &described); err != nil || described.Inputs[0].Type != "I64" {
		t.Errorf("got %+v, %v", described, err)
	}
}
