package onnx_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"testing/fstest"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// sums gives the sum and the difference of each row's two elements.
var sums = model(
	input("x", proto.Float, "rows", 2), output("y", proto.Float, "rows", 2),
	weight("w", proto.Float, of([]float32{1, 1, 1, -1}, 2, 2)), node("y MatMul x w"),
)

func TestAModelDescribesItself(t *testing.T) {
	m := must(openBytes(t, slices.Concat(sums, text(6, "Sums."), message(14, text(1, "licence"), text(2, "MIT"))), nil))
	inputs := []onnx.Value{{Name: "x", Type: tensor.F32, Shape: tensor.Shape{-1, 2}, Axes: []string{"rows", ""}}}
	if got := m.Inputs(); !reflect.DeepEqual(got, inputs) || m.Outputs()[0].String() != "F32[rows 2]" {
		t.Errorf("the inputs are %v and the outputs %v", got, m.Outputs())
	}
	want := onnx.Metadata{
		Producer: "tests", Doc: "Sums.", Properties: map[string]string{"licence": "MIT"},
		Opsets: map[string]int{"": 21}, Operators: map[string]int{"MatMul": 1},
	}
	if got := m.Metadata(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestOneErrorListsAllThatIsLacking(t *testing.T) {
	const str = proto.Type(8)
	_, err := openBytes(t, model(
		input("x", proto.Float, 2), input("s", str), output("y", proto.Float, 2),
		node("a Det x"), node("b Relu a", attribute("novel", number(3, 1))), node("c Pad b b", attribute("mode", text(4, "mirror"))),
		node("d Fold c", text(7, "com.example")), node("e LSTM d d d", attribute("activations", text(9, "Relu"))),
		node("y If e", attribute("then_branch", message(6, node("z Bernoulli x"), output("z", proto.Float)))),
	), nil)
	wantError(t, err, "Det", "Relu's attribute novel", "Pad with mode=mirror", "com.example.Fold", "LSTM with other activations", "Bernoulli", "type string")
	if !errors.Is(err, onnx.ErrUnsupported) {
		t.Errorf("%v is not ErrUnsupported", err)
	}
}

func TestDamagedFiles(t *testing.T) {
	x, y := input("x", proto.Float), output("y", proto.Float)
	nested := node("y Identity x")
	for range proto.MaxNesting {
		nested = node("y If x", attribute("then_branch", message(6, nested)))
	}
	for want, file := range map[string][]byte{
		"it is empty":             nil,
		"Git LFS pointer":         []byte("version https://git-lfs.github.com/spec/v1\n"),
		"HTML page":               []byte("<!DOCTYPE html><html>"),
		"it is a GGUF file":       []byte("GGUF\x03\x00\x00\x00"),
		"cut short":               sums[:len(sums)/2],
		"there is no graph":       number(1, 10),
		"takes 16 bytes":          model(initializer("w", proto.Float, tensor.Shape{2, 2}, text(9, "1234"))),
		`tensor "huge"`:           model(initializer("huge", proto.Float, tensor.Shape{1 << 31, 1 << 31})),
		`tensor "negative"`:       model(initializer("negative", proto.Float, tensor.Shape{-1})),
		`"q" is used but not`:     model(x, y, node("y Neg q")),
		"depends on itself":       model(x, y, node("y Neg z"), node("z Neg y")),
		`"y" is defined twice`:    model(x, y, node("y Neg x"), node("y Abs x")),
		"nested more than":        model(x, y, nested),
		"nests over":              slices.Concat(model(x, y, node("y F x")), function("F", node("y F x"))),
		"opset 99 (the newest kn": slices.Concat(sums, message(8, number(2, 99))),
	} {
		_, err := openBytes(t, file, nil)
		wantError(t, err, "m.onnx", want)
	}
}

// function defines one from x to y.
func function(name string, nodes ...[]byte) []byte {
	fields := slices.Concat(text(1, name), text(4, "x"), text(5, "y"), message(9, number(2, 21)))
	for _, n := range nodes {
		fields = append(append(fields, 7<<3|2), n[1:]...) // a function keeps its nodes in another field
	}
	return message(25, fields)
}

func TestFunctionsCannotMultiplyWithoutBound(t *testing.T) {
	if testing.Short() {
		t.Skip("it inlines a million nodes")
	}
	file := slices.Concat(model(input("x", proto.Float), output("y", proto.Float), node("y F0 x")), function("F40", node("y Neg x")))
	for i := range 40 {
		next := "F" + strconv.Itoa(i+1)
		file = append(file, function("F"+strconv.Itoa(i), node("z "+next+" x"), node("y "+next+" z"))...)
	}
	_, err := openBytes(t, file, nil)
	wantError(t, err, "with its functions inlined")
}

func TestExternalDataStaysInTheFolder(t *testing.T) {
	root, data := t.TempDir(), of([]float32{0, 3, 4}, 3).Bytes()
	at := func(name string) string { return filepath.Join(root, filepath.FromSlash(name)) }
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	file := func(location, offset string) []byte {
		return model(output("w", proto.Float, 2), initializer("w", proto.Float, tensor.Shape{2}, external("location", location, "offset", offset)))
	}
	check(errors.Join(os.MkdirAll(at("model/sub"), 0o777), os.WriteFile(at("model/sub/data"), data, 0o666), os.WriteFile(at("other"), data, 0o666)))
	if err := os.Symlink(at("other"), at("model/link")); err != nil {
		t.Skip(err)
	}
	for _, c := range []struct{ location, offset, want string }{
		{"sub/data", "4", ""},
		{"sub/data", "8", "has 12 bytes"},
		{"sub/data", "-4", "has 12 bytes"},
		{"sub", "0", "folder, not a file"},
		{"absent", "0", `external data "absent"`},
		{"../other", "4", "outside"},
		{"sub/../../other", "4", "outside"},
		{at("other"), "4", "outside"},
		{"link", "4", "outside"},
	} {
		check(os.WriteFile(at("model/m.onnx"), file(c.location, c.offset), 0o666))
		m, err := onnx.Open(t.Context(), at("model/m.onnx"), nil)
		if c.want != "" {
			wantError(t, err, c.want)
			continue
		}
		check(err)
		wantValues[float32](t, must(m.Run(t.Context(), nil))["w"], 3, 4)
		check(m.Close())
	}

	// Hugging Face's cache links both files into a folder of blobs.
	check(errors.Join(os.WriteFile(at("blob"), file("link", "4"), 0o666), os.Symlink(at("blob"), at("model/cached.onnx"))))
	check(must(onnx.Open(t.Context(), at("model/cached.onnx"), nil)).Close())

	fsys := fstest.MapFS{"a/in.onnx": {Data: file("data", "4")}, "a/b/out.onnx": {Data: file("../data", "4")}, "a/data": {Data: data}}
	check(must(onnx.OpenFS(t.Context(), fsys, "a/in.onnx", nil)).Close())
	_, err := onnx.OpenFS(t.Context(), fsys, "a/b/out.onnx", nil)
	wantError(t, err, "outside")
}

// FuzzOpen also runs what opens, on zeros.
func FuzzOpen(f *testing.F) {
	x, y := input("x", proto.Float, 1, 2, "n"), output("y", proto.Float)
	ints := func(name string, values ...int64) []byte { return weight(name, proto.Int64, of(values, len(values))) }
	f.Add(sums)
	f.Add(slices.Concat(model(x, y, node("y F x")), function("F", node("z Softmax x"), node("y Mul z x"))))
	f.Add(model(x, y, ints("a", 0), ints("b", 1), node("s Shape x"), node("e Expand x s"), node("c Slice e a b b"), node("y Tile c s")))
	f.Add(model(x, y, ints("p", 0, 0, 1, 0, 0, 2), node("q Pad x p"), node("y Conv q x", attribute("strides", number(8, 2)))))
	f.Add(model(x, y, node("n NonZero x"), node("t Transpose n"), node("g GatherND x t"), node("y ReduceSum g")))
	f.Add(model(x, y, ints("n", 3), node("y Loop n n x", attribute("body", message(6,
		input("i", proto.Int64), input("c", proto.Bool), input("v", proto.Float), node("w Concat v x", attribute("axis", number(3, 2))),
		output("c", proto.Bool), output("w", proto.Float))))))
	device := must(cpu.Open(&cpu.Options{Threads: 1, Memory: 64 << 20}))
	f.Cleanup(func() { device.Close() })

	f.Fuzz(func(t *testing.T, file []byte) {
		m, err := openBytes(t, file, &onnx.Options{Devices: []backend.Device{device}})
		if err != nil {
			return
		}
		inputs := tensors{}
		for _, v := range m.Inputs() {
			for axis, size := range v.Shape {
				v.Shape[axis] = max(size, -3*size)
			}
			if size, err := v.Type.Size(v.Shape); err == nil && size < 1<<16 {
				inputs[v.Name] = must(tensor.FromBytes(v.Type, make([]byte, size), v.Shape...))
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second) // a Loop need not end
		defer cancel()
		if outputs, err := m.Run(ctx, inputs); err == nil {
			for _, v := range m.Outputs() {
				if outputs[v.Name] == nil {
					t.Errorf("%q is missing", v.Name)
				}
			}
		}
	})
}

func BenchmarkOpen(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		graph := [][]byte{input("0", proto.Float, 2), output(strconv.Itoa(n), proto.Float, 2)}
		for i := range n {
			graph = append(graph, node(strconv.Itoa(i+1)+" Neg "+strconv.Itoa(i)))
		}
		file := model(graph...)
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			for b.Loop() {
				must(openBytes(b, file, nil)).Close()
			}
		})
	}
}
