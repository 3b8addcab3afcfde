package onnx_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/internal/onnxcase"
	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/tensor"
)

var (
	casesFlag  = flag.String("cases", "", "a `folder` that keeps the cases for later runs; the dynamo and published ones need it")
	deviceFlag = flag.String("device", "cpu", "the `device` for the cases")
)

type tensors = onnxcase.Tensors

// scratch holds the cases unless -cases does.
var scratch string

func TestMain(m *testing.M) {
	scratch = must(os.MkdirTemp("", "onnx"))
	defer os.RemoveAll(scratch)
	m.Run()
}

func cases(t testing.TB, kind string) []string {
	if *casesFlag == "" && (kind == "dynamo" || kind == "published") {
		t.Skip("these take minutes to make, so they need -cases")
	}
	return onnxcase.Folders(t, "testdata/cases.py", cmp.Or(*casesFlag, scratch), kind)
}

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func onDevice(t testing.TB) *onnx.Options {
	device, err := auto.Open(*deviceFlag, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { device.Close() })
	return &onnx.Options{Devices: []backend.Device{device}}
}

// runNodeCase has the tolerances of ONNX's own runner, but for the 16-bit types, whose
// expected results are rounded at every step.
func runNodeCase(t *testing.T, path string, options *onnx.Options, set onnxcase.Set) error {
	m, err := onnx.Open(t.Context(), path, options)
	if err != nil {
		return err
	}
	defer m.Close()
	inputs := tensors{}
	for _, v := range m.Inputs() {
		inputs[v.Name] = set.Inputs[v.Name]
	}
	outputs, err := m.Run(t.Context(), inputs)
	if err != nil {
		return err
	}
	if len(outputs) != len(set.Outputs) {
		return fmt.Errorf("there are %d outputs to compare with %d", len(outputs), len(set.Outputs))
	}
	return set.Compare(outputs, func(name string, got, want []float32) error {
		relative, absolute := 1e-3, 1e-7
		if own, ok := map[tensor.Type]float64{tensor.F16: 0x1p-9, tensor.BF16: 0x1p-6}[outputs[name].Type()]; ok {
			relative, absolute = own, own
		}
		for i := range want {
			g, w := float64(got[i]), float64(want[i])
			if g != w && !(math.IsNaN(g) && math.IsNaN(w)) && (math.IsInf(w, 0) || !(math.Abs(g-w) <= absolute+relative*math.Abs(w))) {
				return fmt.Errorf("has %v at %d, want %v", got[i], i, want[i])
			}
		}
		return nil
	})
}

var refusal = regexp.MustCompile("not supported|more than 6 axes")

// TestNodeCases runs the cases that define ONNX's operators. Each must pass, or be refused in so many words.
func TestNodeCases(t *testing.T) {
	options := onDevice(t)
	counted, passed := map[bool]int{}, map[bool]int{} // by whether the case is a plain one
	for _, folder := range cases(t, "nodes") {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			set, expanded := onnxcase.Sets(t, folder)[0], strings.Contains(filepath.Base(folder), "expanded")
			plain := !expanded && set.Notes["types"] == "common"
			counted[plain]++
			err := runNodeCase(t, filepath.Join(folder, "model.onnx"), options, set)
			if err != nil && refusal.MatchString(err.Error()) {
				t.Skip(err)
			} else if err != nil {
				t.Fatal(err)
			}
			if passed[plain]++; expanded {
				return
			}
			for _, variant := range []string{"weights.onnx", "folded.onnx"} {
				if err := runNodeCase(t, filepath.Join(folder, variant), options, set); err != nil {
					t.Errorf("%s: %v", variant, err)
				}
			}
		})
	}
	t.Logf("%d of %d pass, and %d of the %d that are expanded or have other types", passed[true], counted[true], passed[false], counted[false])
	if 100*passed[true] < 70*counted[true] {
		t.Error("fewer than 70% pass")
	}
}

// agreeWithRuntime compares each model with ONNX Runtime's results, at each of its sizes.
func agreeWithRuntime(t *testing.T, kind string) {
	options := onDevice(t)
	for _, folder := range cases(t, kind) {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			m, err := onnx.Open(t.Context(), filepath.Join(folder, "model.onnx"), options)
			if err != nil {
				t.Fatal(err)
			}
			defer m.Close()
			onnxcase.Agree(t, folder, m.Run)
		})
	}
}

func TestTinyModels(t *testing.T)      { agreeWithRuntime(t, "tiny") }
func TestDrawnNodes(t *testing.T)      { agreeWithRuntime(t, "drawn") }
func TestDynamoExports(t *testing.T)   { agreeWithRuntime(t, "dynamo") }
func TestPublishedModels(t *testing.T) { agreeWithRuntime(t, "published") }
