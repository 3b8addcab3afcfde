package families_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/llmtest"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func plan(t *testing.T, f *gguf.File) error {
	p, err := llm.PlanFor(f, &llm.Options{Devices: cpus(t, 1), Context: 128, Parallel: 1, Batch: 8})
	return errors.Join(err, p.Err())
}

func logits(t *testing.T, f *gguf.File, context int) [][]float32 {
	tokens := make([]llm.Token, 60)
	for i := range tokens {
		tokens[i] = llm.Token(i * 5)
	}
	return must(load(t, f, llm.Options{Context: context, Parallel: 1}).Logits(t.Context(), tokens, 0))
}

func values(t gguf.Tensor) []float32 { return view.As[float32](must(tensor.Read(t)).Bytes()) }

func TestOddFilesAreRefusedByName(t *testing.T) {
	for _, c := range []struct {
		model  string
		damage edit
		want   string
	}{
		{"mixtral", set("expert_used_count", uint32(5)), "llama.expert_used_count must be from 1 to 4, but is 5"},
		{"mixtral", set("expert_count", uint32(8)), `"blk.0.ffn_gate_inp.weight" has the shape [4 256]`},
		{"mixtral", remove("blk.1.ffn_up_exps.weight"), `"blk.1.ffn_up_exps.weight" is missing`},
		{"mixtral", put("blk.0.ffn_up_exps.bias", make([]float32, 4), 4), `"blk.0.ffn_up_exps.bias" is no part of a llama`},
		{"mixtral", func(f *gguf.File) { set("expert_count", uint32(100))(f); set("expert_used_count", uint32(65))(f) }, "from 1 to 64, but is 65"},
		{"qwen35", set("nextn_predict_layers", uint32(0)), `"blk.4.attn_qkv.weight" is missing`},
		{"qwen35", set("nextn_predict_layers", uint32(5)), "qwen35.nextn_predict_layers must be from 0 to 4"},
		{"qwen35", put("blk.5.attn_norm.weight", make([]float32, 4), 4), `"blk.5.attn_norm.weight" is no part`},
		{"qwen35", set("ssm.group_count", uint32(3)), "qwen35.ssm.group_count does not divide"},
		{"qwen35", set("ssm.inner_size", uint32(511)), "qwen35.ssm.inner_size is no multiple"},
		{"qwen35", set("attention.recurrent_layers", []bool{true, false}), "qwen35.attention.recurrent_layers must have a value for each of the 4"},
		{"gemma4", set("attention.head_count_kv", []int32{2, 2, 0, 2}), "gemma4.attention.head_count_kv is 0"},
		{"lfm2moe", set("expert_gating_func", uint32(1)), "lfm2moe.expert_gating_func must be"},
		{"deepseek2", set("expert_group_count", uint32(3)), "deepseek2.expert_group_count does not divide"},
		{"deepseek2", set("attention.temperature_scale", float32(0.1)), "deepseek2.attention.temperature_scale is not supported"},
		{"nemotron_h_moe", set("ssm.group_count", uint32(3)), "nemotron_h_moe.ssm.group_count does not divide"},
		{"qwen3next", set("ssm.state_size", uint32(64)), "qwen3next.ssm.inner_size must give"},
		{"qwen4moe", set("attention.compress_ratios", []int32{0, 0, 0, 8}), "qwen4exp.attention.compress_ratios must be 4"},
		{"qwen4moe", set("ple.layers", []int32{1, 2}), "qwen4exp.ple.layers must name one"},
		{"qwen4moe", set("ple.head_offsets", []uint64{0, 0, 0, 1 << 20}), `"per_layer_token_embd.weight" has the shape`},
		{"qwen4moe", put("blk.0.hc_ffn_down_inject.weight", make([]float32, 4), 2, 2), `"blk.0.hc_ffn_down_inject.weight" has the shape`},
		{"gemma4", set("attention.sliding_window_pattern", []bool{true, false}), "gemma4.attention.sliding_window_pattern must have"},
		{"gemma4", set("attention.shared_kv_layers", uint32(3)), "gemma4.attention.shared_kv_layers leaves layer 1 no cache"},
		{"gemma4moe", set("expert_count", uint32(0)), `"blk.0.ffn_gate_inp.weight" is no part`},
		{"gemma3", set("final_logit_softcapping", float32(-1)), "gemma3.final_logit_softcapping must be positive"},
		{"gpt-oss", set("attention.sliding_window", uint32(0)), "gpt-oss.attention.sliding_window must be from 1"},
		{"phi3", fill("rope_factors_long.weight", 0), `"rope_factors_long.weight" holds 0`},
		{"phi3", remove("rope_factors_long.weight"), `"rope_factors_short.weight" is no part`},
	} {
		if err := plan(t, edited(must(modeltest.Open(c.model, "f32")), c.damage)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.model, err, c.want)
		}
	}
}

// Whatever a key or a tensor is changed to, the result is a plan or an error that
// points at a key or a tensor, and never a panic or a large allocation.
func TestNoKeyOrShapeCanDoHarm(t *testing.T) {
	odd := []any{uint32(0), uint32(1), uint32(3), int32(-1), uint64(math.MaxInt64), uint32(1 << 30), float32(math.NaN()), "x", []int32{}, []bool{true}}
	each(t, slices.Concat(modeltest.Decoders(), modeltest.Encoders()), func(t *testing.T, name string) {
		f := must(modeltest.Open(name, "f32"))
		edits := map[string]edit{}
		for key := range f.Metadata.All() {
			if key, ok := strings.CutPrefix(key, architecture(f)+"."); ok {
				for _, value := range odd {
					edits[fmt.Sprint(key, " = ", value)] = set(key, value)
				}
			}
		}
		for _, w := range f.Tensors {
			if !strings.HasPrefix(w.Name, "blk.2.") {
				edits["no "+w.Name] = remove(w.Name)
				edits["a scalar "+w.Name] = put(w.Name, []float32{1}, 1)
				edits["an empty "+w.Name] = put(w.Name, nil, append(tensor.Shape{0}, w.Shape()[1:]...)...)
			}
		}
		devices := cpus(t, 1)
		for what, damage := range edits {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := llm.PlanFor(edited(f, damage), &llm.Options{Devices: devices, Context: 128, Parallel: 1, Batch: 8})
			if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 32<<20 {
				t.Errorf("%s: %d bytes were allocated", what, after.TotalAlloc-before.TotalAlloc)
			}
			if err != nil && !strings.Contains(err.Error(), architecture(f)+".") && !strings.Contains(err.Error(), `"`) {
				t.Errorf("%s: %v", what, err)
			}
		}
	})
}

// NVFP4 files keep a factor of each matrix, or of each expert, in a tensor of its own.
func TestScaleTensorsMultiplyTheirMatrices(t *testing.T) {
	for _, name := range []string{"qwen35moe", "phi3", "nemotron_h_moe"} {
		f := must(modeltest.Open(name, "f32"))
		var edits []edit
		for i, w := range f.Tensors {
			shape := w.Shape()
			if len(shape) < 2 || w.Name == "token_embd.weight" || strings.Contains(w.Name, "conv") || strings.Contains(w.Name, "norm") || !strings.HasSuffix(w.Name, "weight") {
				continue
			}
			scales, divided := make([]float32, shape[:len(shape)-2].Elements()), values(w)
			for e := range scales {
				scales[e] = float32(int(2) << ((i + e) % 3))
			}
			for k := range divided {
				divided[k] /= scales[k*len(scales)/len(divided)]
			}
			stem := strings.TrimSuffix(w.Name, "weight")
			edits = append(edits, put(w.Name, divided, shape...), put(stem+"scale", scales, len(scales)), put(stem+"input_scale", scales, len(scales)))
		}
		if e := slices.Max(llmtest.Errors(logits(t, edited(f, edits...), 64), logits(t, f, 64))); e > 0.01 {
			t.Errorf("%s: off by %.4f deviations", name, e)
		}
	}
}

// The earliest files of Qwen3-Next keep the checkpoint's matrix, which has the rows of one key head after another.
func TestQwen3NextWithOneInputMatrix(t *testing.T) {
	const keyHeads, width = 2, 256
	f := must(modeltest.Open("qwen3next", "f32"))
	qkv, _ := f.Tensor("blk.0.attn_qkv.weight")
	gate, _ := f.Tensor("blk.0.attn_gate.weight")
	rows, keys := values(qkv), keyHeads*128*width
	var joint []float32
	for head := range keyHeads {
		for _, part := range [][]float32{rows[:keys], rows[keys : 2*keys], rows[2*keys:], values(gate)} {
			joint = append(joint, part[head*len(part)/keyHeads:][:len(part)/keyHeads]...)
		}
	}
	early := edited(f, remove(qkv.Name), remove(gate.Name), put("blk.0.ssm_in.weight", joint, len(joint)/width, width))
	if !slices.EqualFunc(logits(t, early, 64), logits(t, f, 64), slices.Equal) {
		t.Error("the logits differ")
	}
}

// Files from before April 2025 keep the checkpoint's matrix, which has each head's rows for keys and then those for values.
func TestDeepSeekWithOneMatrixForKeysAndValues(t *testing.T) {
	const heads, size, latent = 4, 128, 512
	f := must(modeltest.Open("deepseek2", "f32"))
	for typ, tolerance := range map[tensor.Type]float64{tensor.F32: 0, tensor.Q8_0: 0.1} {
		early := edited(f, set("attention.key_length", uint32(size+64)), set("attention.value_length", uint32(size)), respell("_mla", "_unused"))
		for _, block := range []string{"blk.0.", "blk.1."} {
			k, _ := f.Tensor(block + "attn_k_b.weight")
			v, _ := f.Tensor(block + "attn_v_b.weight")
			keys, joint := values(k), []float32{}
			for head, own := range slices.Collect(slices.Chunk(values(v), size*latent)) {
				for i := range size * latent {
					joint = append(joint, keys[(head*latent+i%latent)*size+i/latent])
				}
				joint = append(joint, own...)
			}
			matrix := gguf.Tensor{Name: block + "attn_kv_b.weight", Source: must(quant.Convert(must(tensor.New(joint, heads*2*size, latent)), typ))}
			early = edited(early, remove(k.Name), remove(v.Name), func(f *gguf.File) { f.Tensors = append(f.Tensors, matrix) })
		}
		if off := llmtest.Distance(f, logits(t, early, 64), logits(t, f, 64)); off > tolerance {
			t.Errorf("in %v the logits are off by %.4f deviations", typ, off)
		}
	}
}

func TestACacheOfLatentsIsOnlyF16(t *testing.T) {
	_, err := llm.PlanFor(must(modeltest.Open("deepseek2", "f32")), &llm.Options{Devices: cpus(t, 1), CacheType: llm.CacheQ8_0})
	if err == nil || !strings.Contains(err.Error(), "q8_0 is not supported for deepseek2") {
		t.Errorf("got %v", err)
	}
}

func TestGemma3ScalesOnlyItsGlobalLayers(t *testing.T) {
	f, unscaled := must(modeltest.Open("gemma3", "f32")), set("rope.scaling.factor", float32(1))
	for period, want := range map[uint32]bool{3: false, 4: true} { // it has three layers
		pattern := set("attention.sliding_window_pattern", period)
		if same := slices.EqualFunc(logits(t, edited(f, pattern), 64), logits(t, edited(f, pattern, unscaled), 64), slices.Equal); same != want {
			t.Errorf("with one global layer in %d, the scale makes no difference: %v", period, same)
		}
	}
}

func TestSuppressedTokensAreNeverGenerated(t *testing.T) {
	suppressed := []int32{-1, 1 << 30}
	for token := range int32(modeltest.Vocabulary) {
		if token != 'a' && token != 'b' {
			suppressed = append(suppressed, token)
		}
	}
	f := edited(must(modeltest.Open("gemma4moe", "f32")), func(f *gguf.File) { f.Metadata.Set("tokenizer.ggml.suppress_tokens", suppressed) })
	m := load(t, f, llm.Options{Context: 64})
	for _, options := range []llm.GenerateOptions{{}, {Temperature: 2, TopP: 0.9}, {Temperature: 2, LogProbs: true}} {
		options.MaxTokens = 8
		if reply := must(llm.Collect(m.Generate(t.Context(), "x", &options))); len(reply.Content) != 8 || strings.Trim(reply.Content, "ab") != "" {
			t.Errorf("with %+v, got %q", options, reply.Content)
		}
	}
}
