// Package onnxcase reads the test cases that onnx/testdata/cases.py writes, for the
// tests of package onnx and of the devices.
package onnxcase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// Tensors are a model's inputs or outputs.
type Tensors = map[string]*tensor.Tensor

// Folders returns those of the cases of one kind under root. The script makes them unless they are there.
func Folders(t testing.TB, script, root, kind string) []string {
	t.Helper()
	root = filepath.Join(root, kind)
	if _, err := os.Stat(root); err != nil {
		if output, err := exec.Command(testenv.Python(t), script, kind, root).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", errors.Join(err, os.RemoveAll(root)), output)
		}
	}
	return glob(t, filepath.Join(root, "*"))
}

func glob(t testing.TB, pattern string) []string {
	paths, err := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return paths
}

// A Set is inputs with the outputs that they must give.
type Set struct {
	Folder          string
	Inputs, Outputs Tensors
	Notes           map[string]string // the metadata of the outputs
}

// Sets reads those of a case.
func Sets(t testing.TB, folder string) (sets []Set) {
	t.Helper()
	read := func(path string) (Tensors, map[string]string) {
		file, err := safetensors.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		tensors := Tensors{}
		for _, x := range file.Tensors {
			if tensors[x.Name], err = tensor.Read(x); err != nil {
				t.Fatal(err)
			}
		}
		return tensors, file.Metadata
	}
	for _, path := range glob(t, filepath.Join(folder, "set*")) {
		s := Set{Folder: path}
		s.Inputs, _ = read(filepath.Join(path, "inputs.safetensors"))
		s.Outputs, s.Notes = read(filepath.Join(path, "outputs.safetensors"))
		sets = append(sets, s)
	}
	return sets
}

// Floats returns the elements of any plain type.
func Floats(t *tensor.Tensor) []float32 {
	src, _ := quant.Convert(t, tensor.F32) // none of these can fail in memory
	t, _ = tensor.Read(src)
	data, _ := tensor.Data[float32](t)
	return data
}

// Compare checks types, shapes and integers exactly, and gives floats to a function.
func (s Set) Compare(outputs Tensors, agree func(name string, got, want []float32) error) (err error) {
	for name, want := range s.Outputs {
		switch got := outputs[name]; {
		case got == nil:
			err = errors.New("is missing")
		case got.Type() != want.Type() || !slices.Equal(got.Shape(), want.Shape()):
			err = fmt.Errorf("is %v%v, want %v%v", got.Type(), got.Shape(), want.Type(), want.Shape())
		case slices.Equal(got.Bytes(), want.Bytes()):
		case want.Type().IsInteger():
			err = fmt.Errorf("is %.200s, want %.200s", fmt.Sprint(Floats(got)), fmt.Sprint(Floats(want)))
		default:
			err = agree(name, Floats(got), Floats(want))
		}
		if err != nil {
			return fmt.Errorf("%s %w", name, err)
		}
	}
	return nil
}

// Distance returns the length of the difference, over the length of want.
func Distance(got, want []float32) float64 {
	var difference, length float64
	for i, w := range want {
		difference, length = difference+math.Pow(float64(got[i]-w), 2), length+float64(w)*float64(w)
	}
	return math.Sqrt(difference / max(length, math.SmallestNonzeroFloat64))
}

// Agree runs each set of a case. An output may be at a [Distance] of 1e-4 from the
// expected one, unless the notes have a tolerance under its name.
func Agree(t *testing.T, folder string, run func(context.Context, Tensors) (Tensors, error)) {
	for i, s := range Sets(t, folder) {
		outputs, err := run(t.Context(), s.Inputs)
		if err == nil {
			err = s.Compare(outputs, func(name string, got, want []float32) error {
				tolerance, err := strconv.ParseFloat(cmp.Or(s.Notes[name], "1e-4"), 64)
				off := Distance(got, want)
				if t.Logf("set %d: %s is off by %.2g of %.2g", i, name, off, tolerance); !(off <= tolerance) {
					return errors.Join(err, errors.New("is past its tolerance"))
				}
				return nil
			})
		}
		if err != nil {
			t.Errorf("set %d: %v", i, err)
		}
	}
}
