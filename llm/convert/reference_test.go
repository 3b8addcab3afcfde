package convert_test

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/tensor"
)

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out[max(len(out)-3000, 0):])
	}
}

const prompt = "Well, Prince, so Genoa and Lucca are now just family estates: 12345 Größe! But I warn you, if you don't tell me that this means war"

// llamaCpp returns the prompt's ids, and the last logits or the pooled output.
func llamaCpp(t *testing.T, model string, pooled bool) (ids []int32, output []float32) {
	t.Helper()
	folder := t.TempDir()
	args := []string{"-m", model, "-p", prompt, "-t", "1", "-c", "256", "-fa", "off", "-ctk", "f32", "-ctv", "f32",
		"--no-warmup", "--save-logits", "--logits-output-dir", folder}
	if pooled {
		args = append(args, "--embedding", "--embd-normalize", "-1")
	}
	run(t, testenv.Tool(t, "llama-debug"), args...)
	for _, path := range must(filepath.Glob(filepath.Join(folder, "*.bin"))) {
		if data := must(os.ReadFile(path)); strings.HasSuffix(path, "-tokens.bin") {
			ids = view.As[int32](data)
		} else {
			output = view.As[float32](data)
		}
	}
	return ids, output
}

// distance returns the norm of got − want over the norm of want.
func distance(got, want []float32) float64 {
	var noise, signal float64
	for i, w := range want {
		noise += float64((got[i] - w) * (got[i] - w))
		signal += float64(w * w)
	}
	return math.Sqrt(noise / signal)
}

// Neither end of this test is ours: transformers runs each checkpoint, and
// llama.cpp runs its conversion.
func TestLlamaCppAgreesWithTransformers(t *testing.T) {
	if testing.Short() {
		t.Skip("imports PyTorch")
	}
	testenv.Tool(t, "llama-debug")
	folder := t.TempDir()
	run(t, testenv.Python(t), "testdata/checkpoints.py", folder, testenv.Data(t, "text/war-and-peace-book1.txt"), prompt)
	checkpoints := must(os.ReadDir(folder))
	if len(checkpoints) != 10 {
		t.Fatalf("got %d checkpoints", len(checkpoints))
	}
	for _, entry := range checkpoints {
		t.Run(entry.Name(), func(t *testing.T) {
			var want struct {
				IDs    []int32
				Output []float32
			}
			source := filepath.Join(folder, entry.Name())
			must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(source, "expected.json"))), &want))
			ids, output := llamaCpp(t, converted(t, source, "f32"), strings.HasPrefix(entry.Name(), "bert"))
			if !slices.Equal(ids, want.IDs) {
				t.Fatalf("got the ids\n%v, want\n%v", ids, want.IDs)
			}
			// llama.cpp's GELU is a table in F16.
			if d := distance(output, want.Output); !(d < 0.002) {
				t.Errorf("the output is off by %.5f", d)
			} else {
				t.Logf("the output is off by %.6f", d)
			}
		})
	}
}

func TestMixesMatchLlamaQuantize(t *testing.T) {
	quantize := testenv.Tool(t, "llama-quantize")
	// Each tensor has rows of 256 in one shape, and needs a fallback type in the other.
	for _, shape := range []modeltest.Sizes{
		{Layers: 9, Width: 256, Heads: 1, KVHeads: 1, HeadSize: 32, FeedForward: 32, Vocabulary: 300, Context: 256},
		{Layers: 9, Width: 32, Heads: 1, KVHeads: 1, HeadSize: 32, FeedForward: 256, Vocabulary: 300, Context: 256, Tied: true},
	} {
		source := filepath.Join(t.TempDir(), "f32.gguf")
		file := must(modeltest.OpenSized("llama", "f32", shape))
		save(t, source, file.Metadata, file.Tensors...)
		original := values(file.Tensors)

		for _, name := range convert.Types() {
			path := filepath.Join(t.TempDir(), "theirs.gguf")
			run(t, quantize, source, path, name, "1")
			ours, theirs := open(t, converted(t, source, name)), open(t, path)
			for _, key := range []string{"general.file_type", "general.quantization_version"} {
				if got, want := must(gguf.Get[int](ours.Metadata, key)), must(gguf.Get[int](theirs.Metadata, key)); got != want {
					t.Errorf("%s: %s is %d, want %d", name, key, got, want)
				}
			}
			var reordered []gguf.Tensor
			for _, got := range ours.Tensors {
				want, _ := theirs.Tensor(got.Name)
				reordered = append(reordered, want)
				if got.Type() != want.Type() {
					t.Errorf("%s: %s is %v, want %v", name, got.Name, got.Type(), want.Type())
				} else if got.Type().BlockSize() < 256 && !bytes.Equal(must(tensor.Read(got)).Bytes(), must(tensor.Read(want)).Bytes()) {
					t.Errorf("%s: %s has other bytes", name, got.Name)
				}
			}
			if got, limit := distance(values(ours.Tensors), original), distance(values(reordered), original); !(got <= limit) {
				t.Errorf("%s: the error is %.5f, and llama-quantize's %.5f", name, got, limit)
			}
		}
	}
}

func TestSearchBeatsLlamaQuantize(t *testing.T) {
	quantize, random := testenv.Tool(t, "llama-quantize"), rand.New(rand.NewPCG(1, 2))
	normal := random.NormFloat64
	var tensors []gguf.Tensor
	for _, kind := range []struct {
		name string
		draw func(column int) float64
	}{
		{"gaussian", func(int) float64 { return 0.03 * normal() }},
		{"tiny", func(int) float64 { return 1e-4 * normal() }},
		{"uniform", func(int) float64 { return random.Float64() - 0.5 }},
		{"positive", func(int) float64 { return 1 + 0.2*normal() }},
		{"negative", func(int) float64 { return -1 + 0.2*normal() }},
		{"heavy_tails", func(int) float64 { return normal() * math.Exp(normal()) }},
		{"outlier", func(column int) float64 { return normal() * float64(1+50*(column/255)) }},
		{"uneven", func(column int) float64 { return normal() * math.Exp(float64(column/32)/2) }},
		{"sparse", func(int) float64 { return normal() * float64(random.IntN(8)/7) }},
	} {
		x := make([]float32, 128*256)
		for i := range x {
			x[i] = float32(kind.draw(i % 256))
		}
		tensors = append(tensors, gguf.Tensor{Name: kind.name + ".weight", Source: must(tensor.New(x, 128, 256))})
	}
	source, path := filepath.Join(t.TempDir(), "f32.gguf"), filepath.Join(t.TempDir(), "theirs.gguf")
	save(t, source, must(gguf.OpenFS(modeltest.FS{}, "llama-tiny:f32")).Metadata, tensors...)

	for _, name := range []string{"q4_k_m", "q5_k_m", "q6_k"} {
		run(t, quantize, source, path+name, name, "1")
		ours, theirs := open(t, converted(t, source, name)), open(t, path+name)
		for i, got := range ours.Tensors {
			want, _ := theirs.Tensor(got.Name)
			original := values(tensors[i : i+1])
			ratio := distance(values([]gguf.Tensor{got}), original) / distance(values([]gguf.Tensor{want}), original)
			t.Logf("%v, %s: %.3f of llama-quantize's error", got.Type(), got.Name, ratio)
			if got.Type() != want.Type() || !(ratio <= 1) {
				t.Fail()
			}
		}
	}
}

// A file and our decoding of it may differ only by llama.cpp's rounding of activations to 8 bits.
func TestLlamaCppReadsOurBlocks(t *testing.T) {
	for _, name := range []string{"q4_k_m", "q5_k_s"} {
		path := filepath.Join(t.TempDir(), "quantized.gguf")
		must(0, convert.FS(t.Context(), modeltest.FS{}, "llama-tiny:f32", path, &convert.Options{Type: name}))
		_, got := llamaCpp(t, path, false)
		_, want := llamaCpp(t, converted(t, path, "f32"), false)
		if d := distance(got, want); !(d < 0.05) {
			t.Errorf("%s: the logits are off by %.4f", name, d)
		}
	}
}
