package convert_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/internal/checkpoint/checkpointtest"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func converted(t *testing.T, source, typ string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out.gguf")
	if err := convert.File(t.Context(), source, out, &convert.Options{Type: typ}); err != nil {
		t.Fatal(err)
	}
	return out
}

func open(t *testing.T, path string) *gguf.File {
	f := must(gguf.Open(path))
	t.Cleanup(func() { f.Close() })
	return f
}

func save(t *testing.T, path string, m *gguf.Metadata, tensors ...gguf.Tensor) {
	t.Helper()
	var file bytes.Buffer
	must(0, gguf.Write(&file, m, tensors))
	must(0, os.WriteFile(path, file.Bytes(), 0o666))
}

// values returns the elements of all the tensors.
func values(tensors []gguf.Tensor) (all []float32) {
	for _, t := range tensors {
		x := make([]float32, t.Shape().Elements())
		must(0, quant.Dequantize(t.Type(), x, must(tensor.Read(t)).Bytes()))
		all = append(all, x...)
	}
	return all
}

// The work is cut into chunks that ignore tensors and blocks.
func TestEqualsQuantizingWholeTensors(t *testing.T) {
	const source = "llama-tiny:q8_0"
	for name, threads := range map[string]int{"f32": 1, "q5_0": 3, "q4_k_m": 100} {
		out := filepath.Join(t.TempDir(), "out.gguf")
		var done, total int64
		must(0, convert.FS(t.Context(), modeltest.FS{}, source, out, &convert.Options{
			Type: name, Threads: threads, Progress: func(d, t int64) { done, total = d, t },
		}))
		if size := must(os.Stat(out)).Size(); done != size || total != size {
			t.Errorf("%s: progress ends at %d of %d, in a file of %d", name, done, total, size)
		}
		original := must(gguf.OpenFS(modeltest.FS{}, source))
		for i, x := range open(t, out).Tensors {
			got := must(tensor.Read(x)).Bytes()
			want := make([]byte, len(got))
			must(0, quant.Quantize(x.Type(), want, values(original.Tensors[i:i+1])))
			if !bytes.Equal(got, want) {
				t.Errorf("%s: %s differs", name, x.Name)
			}
		}
	}
}

func TestFailuresLoseNothing(t *testing.T) {
	folder := t.TempDir()
	source, out := filepath.Join(t.TempDir(), "source.gguf"), filepath.Join(folder, "out.gguf")
	must(0, os.WriteFile(out, []byte("GGUF precious"), 0o666))
	matrix := func(x float64) tensor.Source {
		data := make([]float32, 64)
		data[63] = float32(x)
		return must(tensor.New(data, 2, 32))
	}
	for _, c := range []struct {
		typ    string
		weight tensor.Source
		want   string
	}{
		{"q8_0", matrix(math.NaN()), `tensor "w.weight": Q8_0 cannot hold NaN`},
		{"f16", matrix(1e5), "F16 cannot hold 100000"},
		{"f16", must(tensor.FromBytes(tensor.Q8_1, make([]byte, 72), 2, 32)), `"w.weight" has type Q8_1`},
		{"q3", matrix(0), "q4_k_m"},
	} {
		save(t, source, new(gguf.Metadata), gguf.Tensor{Name: "w.weight", Source: c.weight})
		wantError(t, convert.File(t.Context(), source, out, &convert.Options{Type: c.typ}), c.want)
	}

	ctx, cancel := context.WithCancel(t.Context())
	err := convert.FS(ctx, modeltest.FS{}, "llama-tiny:f32", out, &convert.Options{Progress: func(int64, int64) { cancel() }})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after cancelling", err)
	}
	t.Run("full disk", func(t *testing.T) {
		testenv.WithFullDisk(t, 4<<20, func() {
			wantError(t, convert.FS(t.Context(), modeltest.FS{}, "llama-tiny:f32", out, nil), "file too large")
		})
	})
	if data, entries := must(os.ReadFile(out)), must(os.ReadDir(folder)); string(data) != "GGUF precious" || len(entries) != 1 {
		t.Errorf("the folder holds %v, and the output %.20q", entries, data)
	}
}

func TestConversionsToOneFileSpareEachOther(t *testing.T) {
	folder := t.TempDir()
	out := filepath.Join(folder, "out.gguf")
	for _, name := range []string{"out.gguf.KILLED23.partial", "out.gguf.partial", "other.gguf.KILLED23.partial"} {
		must(0, os.WriteFile(filepath.Join(folder, name), []byte("GGUF"), 0o666))
	}
	second := sync.OnceValue(func() error { return convert.FS(t.Context(), modeltest.FS{}, "llama-tiny:q4_0", out, nil) })
	first := convert.FS(t.Context(), modeltest.FS{}, "llama-tiny:q8_0", out, &convert.Options{Progress: func(int64, int64) { second() }})
	if err := errors.Join(first, second()); err != nil || open(t, out).Tensors[0].Type() != tensor.Q8_0 {
		t.Errorf("got error %v, or the file that was finished first", err)
	}
	if left := must(fs.Glob(os.DirFS(folder), "*")); !slices.Equal(left, []string{"other.gguf.KILLED23.partial", "out.gguf", "out.gguf.partial"}) {
		t.Errorf("the folder holds %v", left)
	}
}

func TestOnlyAGGUFFileIsReplaced(t *testing.T) {
	out := filepath.Join(t.TempDir(), "notes.txt")
	convertTo := func() error { return convert.FS(t.Context(), modeltest.FS{}, "llama-tiny:q4_0", out, nil) }
	must(0, os.WriteFile(out, []byte("no"), 0o600))
	if wantError(t, convertTo(), "is not a GGUF file"); string(must(os.ReadFile(out))) != "no" {
		t.Error("the file was changed")
	}
	must(0, os.Truncate(out, 0)) // as mktemp leaves it
	for range 2 {
		must(0, convertTo())
		if mode := must(os.Stat(out)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("the mode became %v", mode)
		}
	}
}

func TestWhatCannotOpenIsNotWritten(t *testing.T) {
	folder, out := checkpointtest.Llama(), filepath.Join(t.TempDir(), "out.gguf")
	folder["tokenizer_config.json"] = &fstest.MapFile{Data: []byte(`{"add_bos_token": true}`)}
	wantError(t, convert.FS(t.Context(), folder, ".", out, nil), "would not open: tokenizer.ggml.add_bos_token")
	if _, err := os.Stat(out); err == nil {
		t.Error("the file was written")
	}
}

func TestABERTWithTwoLabelsOpens(t *testing.T) {
	shapes := map[string]tensor.Shape{
		"embeddings.word_embeddings.weight": {4, 32}, "embeddings.position_embeddings.weight": {16, 32}, "embeddings.token_type_embeddings.weight": {2, 32},
		"embeddings.LayerNorm.weight": {32}, "embeddings.LayerNorm.bias": {32}, "pooler.dense.weight": {32, 32}, "classifier.weight": {2, 32},
	}
	for _, name := range []string{"attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense", "intermediate.dense", "output.dense"} {
		shapes["encoder.layer.0."+name+".weight"] = tensor.Shape{32, 32}
	}
	for _, name := range []string{"attention.output.LayerNorm.weight", "attention.output.LayerNorm.bias", "output.LayerNorm.weight", "output.LayerNorm.bias"} {
		shapes["encoder.layer.0."+name] = tensor.Shape{32}
	}
	out := filepath.Join(t.TempDir(), "out.gguf")
	must(0, convert.FS(t.Context(), fstest.MapFS{ // transformers saves no id2label for its default of two
		"config.json": {Data: []byte(`{"model_type": "bert", "architectures": ["BertForSequenceClassification"], "vocab_size": 4,
			"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "max_position_embeddings": 16}`)},
		"tokenizer.json":    {Data: []byte(`{"model": {"continuing_subword_prefix": "##", "unk_token": "[UNK]", "vocab": {"[CLS]": 0, "[SEP]": 1, "[UNK]": 2, "a": 3}}}`)},
		"model.safetensors": {Data: checkpointtest.Weights(shapes)},
	}, ".", out, nil))
	m := must(llm.Open(t.Context(), out, nil))
	defer m.Close()
	_, _, err := m.Rerank(t.Context(), "a", []string{"a"}, nil)
	wantError(t, err, "one score")
	_, _, err = m.Embed(t.Context(), []string{"a"}, nil)
	wantError(t, err, "no embeddings")
}

func TestPaths(t *testing.T) {
	folder := t.TempDir()
	must(0, os.CopyFS(folder, checkpointtest.Llama()))
	weights, model := filepath.Join(folder, "model.safetensors"), converted(t, folder, "")
	for _, c := range [][3]string{
		{folder, weights, "its own source"},
		{model, model, "its own source"},
		{model, folder, "not a regular file"},
		{model, filepath.Join(folder, "no", "out.gguf"), "create "},
		{weights, model, "name its folder"},
		{t.TempDir(), model, "config.json"},
	} {
		wantError(t, convert.File(t.Context(), c[0], c[1], nil), c[2])
	}
	if !bytes.Equal(must(os.ReadFile(converted(t, model, ""))), must(os.ReadFile(model))) {
		t.Error("a GGUF file changes when no type is given")
	}
}
