package llm_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// The shape of a fixture. Rows are multiples of 256, so that any block type fits.
const (
	layers, width, feedForward = 2, 256, 512
	heads, kvHeads, headSize   = 4, 2, 64
	epsilon, ropeBase          = 1e-5, 5000

	// The vocabulary is these three control tokens, the 256 bytes, and "▁".
	bos, eos, turn, firstByte = 0, 1, 2, 3
	vocabulary                = firstByte + 256 + 1
)

// A fixture is a small decoder with seeded weights, which a test may alter.
type fixture struct {
	family   string
	metadata gguf.Metadata
	weights  map[string]weight
}

type weight struct {
	shape  tensor.Shape
	values []float32
}

func newFixture(family string) *fixture {
	f := &fixture{family: family, weights: map[string]weight{}}
	tokens, types := []string{"<s>", "</s>", "<turn>"}, []int32{3, 3, 3}
	for b := range 256 {
		tokens, types = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(types, 6)
	}
	for key, value := range map[string]any{
		"general.architecture":                       family,
		family + ".block_count":                      uint32(layers),
		family + ".context_length":                   uint32(512),
		family + ".embedding_length":                 uint32(width),
		family + ".attention.head_count":             uint32(heads),
		family + ".attention.head_count_kv":          uint32(kvHeads),
		family + ".attention.layer_norm_rms_epsilon": float32(epsilon),
		family + ".rope.freq_base":                   float32(ropeBase),
		"tokenizer.ggml.model":                       "llama",
		"tokenizer.ggml.tokens":                      append(tokens, "▁"),
		"tokenizer.ggml.token_type":                  append(types, 1),
		"tokenizer.ggml.scores":                      make([]float32, vocabulary),
		"tokenizer.ggml.bos_token_id":                uint32(bos),
		"tokenizer.ggml.eos_token_id":                uint32(eos),
		"tokenizer.ggml.add_space_prefix":            false,
		"tokenizer.chat_template":                    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}:{{ m.content }}{% endfor %}<turn>",
	} {
		f.metadata.Set(key, value)
	}

	random := rand.New(rand.NewPCG(1, 2))
	add := func(name string, mean float64, shape ...int) {
		w := weight{shape, make([]float32, tensor.Shape(shape).Elements())}
		for i := range w.values {
			w.values[i] = float32(mean + 0.08*random.NormFloat64())
		}
		f.weights[name] = w
	}
	add("token_embd.weight", 0, vocabulary, width)
	add("output_norm.weight", 1, width)
	add("output.weight", 0, vocabulary, width)
	for i := range layers {
		in := func(name string) string { return fmt.Sprintf("blk.%d.%s", i, name) }
		add(in("attn_norm.weight"), 1, width)
		for _, name := range []string{"attn_q", "attn_k", "attn_v"} {
			rows := kvHeads * headSize
			if name == "attn_q" {
				rows = heads * headSize
			}
			add(in(name+".weight"), 0, rows, width)
			if family == "qwen2" {
				add(in(name+".bias"), 0, rows)
			}
			if family == "qwen3" && name != "attn_v" {
				add(in(name+"_norm.weight"), 1, headSize)
			}
		}
		add(in("attn_output.weight"), 0, width, heads*headSize)
		add(in("ffn_norm.weight"), 1, width)
		add(in("ffn_gate.weight"), 0, feedForward, width)
		add(in("ffn_up.weight"), 0, feedForward, width)
		add(in("ffn_down.weight"), 0, width, feedForward)
	}
	return f
}

// tensors returns the weights, with the matrices in the given type.
func (f *fixture) tensors(t testing.TB, matrices tensor.Type) (tensors []gguf.Tensor) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(f.weights)) {
		w, typ := f.weights[name], matrices
		if len(w.shape) == 1 {
			typ = tensor.F32
		}
		data := make([]byte, must(typ.Size(w.shape))(t))
		if err := quant.Quantize(typ, data, w.values); err != nil {
			t.Fatal(err)
		}
		tensors = append(tensors, gguf.Tensor{Name: name, Source: must(tensor.FromBytes(typ, data, w.shape...))(t)})
	}
	return tensors
}

func (f *fixture) file(t testing.TB, matrices tensor.Type) *gguf.File {
	t.Helper()
	return reopen(t, &gguf.File{Metadata: &f.metadata, Tensors: f.tensors(t, matrices)})
}

// reopen takes a file's parts through the writer and the reader.
func reopen(t testing.TB, parts *gguf.File) *gguf.File {
	t.Helper()
	image := must(gguf.Image(parts.Metadata, parts.Tensors))(t)
	return must(gguf.NewFile(image, image.Size()))(t)
}

func load(t testing.TB, f *gguf.File, options *llm.Options) *llm.Model {
	t.Helper()
	m := must(llm.Load(t.Context(), f, options))(t)
	t.Cleanup(func() { m.Close() })
	return m
}

func open(t testing.TB, path string, options *llm.Options) *llm.Model {
	t.Helper()
	f := must(gguf.Open(path))(t)
	defer f.Close()
	return load(t, f, options)
}

// must(f())(t) is f's result, or the end of the test.
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func randomTokens(seed uint64, n int) []llm.Token {
	random, tokens := rand.New(rand.NewPCG(seed, 0)), make([]llm.Token, n)
	for i := range tokens {
		tokens[i] = random.Int32N(vocabulary)
	}
	return tokens
}

// worstError returns the largest difference in any row, as a share of that row's
// standard deviation in want. NaN counts as the worst.
func worstError[F float32 | float64](t testing.TB, got [][]float32, want [][]F) (worst float64) {
	t.Helper()
	if len(got) != len(want) || len(got[0]) != len(want[0]) {
		t.Fatalf("got %d rows of %d, want %d of %d", len(got), len(got[0]), len(want), len(want[0]))
	}
	for i, row := range want {
		var sum, squares, largest float64
		for k, x := range row {
			sum, squares = sum+float64(x), squares+float64(x)*float64(x)
			largest = max(largest, math.Abs(float64(x)-float64(got[i][k])))
		}
		n := float64(len(row))
		worst = max(worst, largest/math.Sqrt(squares/n-sum*sum/n/n))
	}
	if math.IsNaN(worst) {
		return math.Inf(1)
	}
	return worst
}
