package llm_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

func TestOpenFS(t *testing.T) {
	f := newFixture("qwen3").file(t, tensor.Q4_K)
	var image bytes.Buffer
	if err := gguf.Write(&image, f.Metadata, f.Tensors); err != nil {
		t.Fatal(err)
	}
	m := must(llm.OpenFS(t.Context(), fstest.MapFS{"m.gguf": {Data: image.Bytes()}}, "m.gguf", nil))(t)
	defer m.Close()
	clear(image.Bytes()) // the model no longer needs its file
	want := llm.Info{Name: "qwen3", Architecture: "qwen3", Vocabulary: vocabulary, Width: width, Context: 512, Parallel: 8, Generates: true, Drafter: "suffix matching"}
	if m.Info() != want {
		t.Errorf("got %+v, want %+v", m.Info(), want)
	}
	got, _ := observe(t, m, randomTokens(1, 30))
	if want, _ := observe(t, load(t, f, nil), randomTokens(1, 30)); !got.equal(want) {
		t.Error("the file gives other results than its tensors")
	}
}

func TestAFileThatWouldRunWronglyIsRefusedByName(t *testing.T) {
	set := func(key string, value any) func(*gguf.File) {
		return func(f *gguf.File) { f.Metadata.Set(key, value) }
	}
	put := func(name string, typ tensor.Type, shape ...int) func(*gguf.File) {
		return func(f *gguf.File) {
			replacement := gguf.Tensor{Name: name, Source: must(tensor.FromBytes(typ, make([]byte, must(typ.Size(shape))(t)), shape...))(t)}
			for i := range f.Tensors {
				if f.Tensors[i].Name == name {
					f.Tensors[i] = replacement
					return
				}
			}
			f.Tensors = append(f.Tensors, replacement)
		}
	}
	for want, damage := range map[string]func(*gguf.File){
		`"mamba" is not supported; these are: bert, deepseek2, gemma`: set("general.architecture", "mamba"),
		"llama.block_count must be from 1 to 1024":                    set("llama.block_count", uint32(1025)),
		`"blk.2.attn_norm.weight" is missing`:                         set("llama.block_count", uint32(3)),
		"llama.attention.head_count must be":                          set("llama.attention.head_count", uint32(0)),
		"head_count_kv does not divide":                               set("llama.attention.head_count_kv", uint32(3)),
		"key_length must be":                                          set("llama.attention.key_length", uint32(1<<30)),
		"rope.freq_base must be":                                      set("llama.rope.freq_base", float32(math.NaN())),
		`"su", which is not supported`:                                set("llama.rope.scaling.type", "su"),
		`"rope_factors_short.weight" is missing`:                      set("llama.rope.scaling.type", "longrope"),
		"attention.causal":                                            set("llama.attention.causal", false),
		"llama.context_length":                                        set("llama.context_length", "long"),
		`"blk.1.ffn_up.weight" has the type Q8_K`:                     put("blk.1.ffn_up.weight", tensor.Q8_K, feedForward, width),
		`"blk.0.attn_k.weight" has the shape [64 256]`:                put("blk.0.attn_k.weight", tensor.F32, 64, width),
		`"blk.0.attn_q_norm.weight" is no part of a llama`:            put("blk.0.attn_q_norm.weight", tensor.F32, headSize),
		`"rope_freqs.weight" has the shape [3]`:                       put("rope_freqs.weight", tensor.F32, 3),
		"holds no model":                                              func(f *gguf.File) { f.Tensors = nil },
		"the tokenizer has 260 tokens, but the model has 8": func(f *gguf.File) {
			put("token_embd.weight", tensor.F32, 8, width)(f)
			put("output.weight", tensor.F32, 8, width)(f)
		},
	} {
		f := newFixture("llama").file(t, tensor.F32)
		damage(f)
		if _, err := llm.Load(t.Context(), reopen(t, f), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAFileThatIsCutShortWhileOpen(t *testing.T) {
	data, path := must(os.ReadFile("testdata/tiny.gguf"))(t), filepath.Join(t.TempDir(), "m.gguf")
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	file := must(gguf.Open(path))(t)
	defer file.Close()
	loaded := load(t, file, nil)
	want := must(loaded.Logits(t.Context(), []llm.Token{1, 2}, 0))(t)
	if err := os.Truncate(path, int64(len(data)/2)); err != nil {
		t.Fatal(err)
	}
	if got := must(loaded.Logits(t.Context(), []llm.Token{1, 2}, 0))(t); !slices.Equal(got[1], want[1]) {
		t.Error("a loaded model depends on its file")
	}
	if _, err := llm.Load(t.Context(), file, &llm.Options{Devices: openCPU(t, nil)}); err == nil || !strings.Contains(err.Error(), "while it was open") {
		t.Errorf("got %v", err)
	}
}

func TestLogitsOfNaNAreAnError(t *testing.T) {
	f := newFixture("llama")
	f.weights["blk.0.ffn_down.weight"].values[0] = float32(math.NaN())
	m := load(t, f.file(t, tensor.F32), nil)
	for _, temperature := range []float32{0, 1} {
		_, err := llm.Collect(m.Generate(t.Context(), "a", &llm.GenerateOptions{Temperature: temperature, MaxTokens: 2}))
		if err == nil || !strings.Contains(err.Error(), "not finite") {
			t.Errorf("at temperature %v: %v", temperature, err)
		}
	}
}

func TestAnEmbeddingOfNaNIsAnError(t *testing.T) {
	f := newFixture("llama")
	f.weights["blk.0.ffn_down.weight"].values[0] = float32(math.NaN())
	m := load(t, f.file(t, tensor.F32), nil)
	if _, _, err := m.Embed(t.Context(), []string{"a"}, nil); err == nil || !strings.Contains(err.Error(), "not finite") {
		t.Errorf("got %v", err)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	file, devices := newFixture("llama").file(t, tensor.F32), openCPU(t, nil)
	for want, options := range map[string]llm.Options{
		"not -1":                       {Context: -1},
		"must be from 0 to":            {Parallel: math.MaxInt},
		"cannot hold 9 parallel":       {Batch: 8, Parallel: 9},
		"cannot hold a context of 100": {Context: 100, Cache: 64},
		"listed twice":                 {Devices: append(devices, devices...)},
		"a device is nil":              {Devices: []backend.Device{nil}},
		"cpu is out of memory":         {Context: 1 << 24, Parallel: 1 << 16},
	} {
		if _, err := llm.Load(t.Context(), file, &options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := llm.Load(ctx, file, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled load gave %v", err)
	}
}

func TestModelsAreSizedFromWhatIsLeftOfTheBudget(t *testing.T) {
	const budget = 160 << 20
	f := newFixture("llama")
	f.metadata.Set("llama.context_length", uint32(1<<20))
	var log strings.Builder
	options := llm.Options{Devices: openCPU(t, &cpu.Options{Memory: budget}), Parallel: 64, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	free := func() int64 { return options.Devices[0].Info().FreeMemory }

	var caches []int
	for range 3 {
		file, before := f.file(t, tensor.F32), free()
		plan := must(llm.PlanFor(file, &options))(t)
		if free() != before {
			t.Errorf("planning took %d bytes", before-free())
		}
		load(t, file, &options)
		if planned, taken := plan.Memory[0].Total(), before-free(); math.Abs(float64(taken)/float64(planned)-1) > 0.05 {
			t.Errorf("planned %d bytes, and took %d", planned, taken)
		}
		caches = append(caches, plan.Cache)
	}
	if caches[0] <= caches[1] || !strings.Contains(log.String(), "reduced") {
		t.Errorf("caches of %v tokens; the log has %q", caches, &log)
	}

	options.Context = 1 << 18
	before := free()
	_, err := llm.Load(t.Context(), f.file(t, tensor.F32), &options)
	if short, ok := errors.AsType[*backend.MemoryError](err); !ok || short.Needed <= budget || short.Free != before || free() != before {
		t.Errorf("a context that cannot fit gave %v", err)
	}
}
