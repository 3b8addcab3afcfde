package onnx_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

var (
	casesFlag  = flag.String("cases", "", "a `folder` that keeps the cases for later runs; the dynamo and published ones need it")
	deviceFlag = flag.String("device", "cpu", "the `device` for the cases")
)

// scratch holds the cases unless -cases does.
var scratch string

func TestMain(m *testing.M) {
	scratch = must(os.MkdirTemp("", "onnx"))
	defer os.RemoveAll(scratch)
	m.Run()
}

// cases returns the folders of the cases of one kind, which Python makes on their first use.
func cases(t testing.TB, kind string) []string {
	if *casesFlag == "" && (kind == "dynamo" || kind == "published") {
		t.Skip("these take minutes to make, so they need -cases")
	}
	root := filepath.Join(cmp.Or(*casesFlag, scratch), kind)
	if _, err := os.Stat(root); err != nil {
		if output, err := exec.Command(testenv.Python(t), "testdata/cases.py", kind, root).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", errors.Join(err, os.RemoveAll(root)), output)
		}
	}
	folders := must(filepath.Glob(filepath.Join(root, "*")))
	if len(folders) == 0 {
		t.Fatalf("%s has no cases", root)
	}
	return folders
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

type tensors = map[string]*tensor.Tensor

// readSet reads the inputs or the outputs of a data set. A type that we lack gives nil.
func readSet(set, kind string) tensors {
	all := tensors{}
	for _, path := range must(filepath.Glob(filepath.Join(set, kind+"_*.pb"))) {
		t := must(proto.ReadTensor(must(os.ReadFile(path))))
		if all[t.Name] = nil; t.Source != nil && !t.Type.Packed() {
			all[t.Name] = must(tensor.Read(t.Source))
		}
	}
	return all
}

func sets(folder string) []string {
	return must(filepath.Glob(filepath.Join(folder, "test_data_set_*")))
}

func isFloat(t *tensor.Tensor) bool {
	return slices.Contains([]tensor.Type{tensor.F32, tensor.F16, tensor.BF16}, t.Type())
}

func floats(t *tensor.Tensor) []float32 {
	return must(tensor.Data[float32](must(tensor.Read(must(quant.Convert(t, tensor.F32))))))
}

// compare checks types, shapes and integers exactly, and gives floats to a function.
func compare(got, want tensors, agree func(name string, t tensor.Type, got, want []float32) error) error {
	for name, w := range want {
		var err error
		switch g := got[name]; {
		case g == nil:
			err = errors.New("is missing")
		case g.Type() != w.Type() || !slices.Equal(g.Shape(), w.Shape()):
			err = fmt.Errorf("is %v%v, want %v%v", g.Type(), g.Shape(), w.Type(), w.Shape())
		case slices.Equal(g.Bytes(), w.Bytes()):
		case isFloat(w):
			err = agree(name, w.Type(), floats(g), floats(w))
		default:
			err = fmt.Errorf("is %.200s, want %.200s", fmt.Sprint(floats(g)), fmt.Sprint(floats(w)))
		}
		if err != nil {
			return fmt.Errorf("%s %w", name, err)
		}
	}
	return nil
}

// closeAsONNX has the tolerances of ONNX's own runner, but for the 16-bit types, whose
// expected results are rounded at every step.
func closeAsONNX(_ string, t tensor.Type, got, want []float32) error {
	relative, absolute := 1e-3, 1e-7
	if t != tensor.F32 {
		relative = map[tensor.Type]float64{tensor.F16: 0x1p-9, tensor.BF16: 0x1p-6}[t]
		absolute = relative
	}
	for i := range want {
		g, w := float64(got[i]), float64(want[i])
		if g != w && !(math.IsNaN(g) && math.IsNaN(w)) && (math.IsInf(w, 0) || !(math.Abs(g-w) <= absolute+relative*math.Abs(w))) {
			return fmt.Errorf("has %v at %d, want %v", got[i], i, want[i])
		}
	}
	return nil
}

func runCase(t *testing.T, path string, options *onnx.Options, inputs, want tensors) error {
	m, err := onnx.Open(t.Context(), path, options)
	if err != nil {
		return err
	}
	defer m.Close()
	needed := tensors{}
	for _, v := range m.Inputs() {
		needed[v.Name] = inputs[v.Name]
	}
	got, err := m.Run(t.Context(), needed)
	if err != nil {
		return err
	}
	return compare(got, want, closeAsONNX)
}

var refusal = regexp.MustCompile("not supported|more than 6 axes")

// TestNodeCases runs the cases that define ONNX's operators. Each must pass, or be refused in so many words.
func TestNodeCases(t *testing.T) {
	options := onDevice(t)
	common := []tensor.Type{tensor.F32, tensor.I64, tensor.I32, tensor.I8, tensor.U8, tensor.Bool}
	var counted, passed, others int
	for _, folder := range cases(t, "nodes") {
		name, set := filepath.Base(folder), sets(folder)[0]
		inputs, want := readSet(set, "input"), readSet(set, "output")
		counts := !strings.Contains(name, "expanded")
		for _, all := range []tensors{inputs, want} {
			for _, x := range all {
				counts = counts && x != nil && slices.Contains(common, x.Type())
			}
		}
		if strings.HasPrefix(name, "test_bernoulli") {
			continue // its expected results are one generator's
		}
		t.Run(name, func(t *testing.T) {
			if counts {
				counted++
			}
			err := runCase(t, filepath.Join(folder, "model.onnx"), options, inputs, want)
			if err != nil && refusal.MatchString(err.Error()) {
				t.Skip(err)
			}
			for _, variant := range []string{"weights.onnx", "folded.onnx"} {
				if err == nil && !strings.Contains(name, "expanded") {
					if err = runCase(t, filepath.Join(folder, variant), options, inputs, want); err != nil {
						err = fmt.Errorf("%s: %w", variant, err)
					}
				}
			}
			switch {
			case err != nil:
				t.Error(err)
			case counts:
				passed++
			default:
				others++
			}
		})
	}
	t.Logf("%d of %d pass, and %d that are expanded or have other types", passed, counted, others)
	if 100*passed < 70*counted {
		t.Errorf("only %d of %d pass", passed, counted)
	}
}

// distance returns the length of the difference, over the length of want.
func distance(got, want []float32) float64 {
	var difference, length float64
	for i, w := range want {
		difference, length = difference+math.Pow(float64(got[i]-w), 2), length+float64(w)*float64(w)
	}
	return math.Sqrt(difference / max(length, math.SmallestNonzeroFloat64))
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
			for _, set := range sets(folder) {
				got, err := m.Run(t.Context(), readSet(set, "input"))
				if err == nil {
					err = compare(got, readSet(set, "output"), func(name string, _ tensor.Type, got, want []float32) error {
						d, limit := distance(got, want), tolerance(set, name)
						if t.Logf("%s: off by %.2g of %.2g", filepath.Base(set), d, limit); !(d <= limit) {
							return fmt.Errorf("is off by %.2g, which is over %.2g", d, limit)
						}
						return nil
					})
				}
				if err != nil {
					t.Errorf("%s: %v", filepath.Base(set), err)
				}
			}
		})
	}
}

// tolerance allows a quantized model the rounding of its activations to 8 bits, which
// ONNX Runtime does for a whole tensor, and heddle for each block of a row.
// Where rounding decides an output, that has a tolerance of its own.
func tolerance(set, output string) float64 {
	if own, err := os.ReadFile(filepath.Join(set, output+".tolerance")); err == nil {
		return must(strconv.ParseFloat(string(own), 64))
	}
	if strings.HasSuffix(filepath.Dir(set), "-quantized") {
		return 0.025
	}
	return 1e-4
}

func TestTinyModels(t *testing.T)      { agreeWithRuntime(t, "tiny") }
func TestDrawnNodes(t *testing.T)      { agreeWithRuntime(t, "drawn") }
func TestDynamoExports(t *testing.T)   { agreeWithRuntime(t, "dynamo") }
func TestPublishedModels(t *testing.T) { agreeWithRuntime(t, "published") }
