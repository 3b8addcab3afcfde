package checkpoint

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/checkpoint/checkpointtest"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// with returns the tiny checkpoint, with the given names and contents of files.
func with(files ...string) fstest.MapFS {
	folder := checkpointtest.Llama()
	for file := range slices.Chunk(files, 2) {
		folder[file[0]] = &fstest.MapFile{Data: []byte(file[1])}
	}
	return folder
}

// withConfig overrides settings, since the last of a repeated key counts.
func withConfig(settings string) fstest.MapFS {
	return with("config.json", strings.Replace(checkpointtest.Config, "}", ","+settings+"}", 1))
}

func withTokenizer(old, new string) fstest.MapFS {
	return with("tokenizer.json", strings.Replace(checkpointtest.Tokenizer, old, new, 1))
}

func withTensor(name string, shape ...int) fstest.MapFS {
	shapes := checkpointtest.Shapes()
	shapes[name] = shape
	return with("model.safetensors", string(checkpointtest.Weights(shapes)))
}

func load(folder fstest.MapFS) (*gguf.Metadata, []gguf.Tensor, error) {
	m, err := Describe(folder)
	if err != nil {
		return nil, nil, err
	}
	weights, err := safetensors.OpenFS(folder, ".")
	if err != nil {
		return nil, nil, err
	}
	tensors, err := m.Tensors(weights)
	return m.Metadata, tensors, err
}

func keys(t *testing.T, folder fstest.MapFS) map[string]any {
	t.Helper()
	m, _, err := load(folder)
	if err != nil {
		t.Fatal(err)
	}
	return maps.Collect(m.All())
}

func TestKeys(t *testing.T) {
	const ggml = "tokenizer.ggml."
	for _, c := range []struct {
		folder fstest.MapFS
		want   map[string]any
	}{
		{with(), map[string]any{
			ggml + "tokens":     []string{"a", "b", "ab", "<end>", "<think>", "<|turn|>", "[PAD6]", "[PAD7]"},
			ggml + "token_type": []int32{1, 1, 1, 3, 4, 3, 5, 5}, ggml + "merges": []string{"a b"},
			ggml + "eos_token_id": uint32(3), ggml + "eot_token_id": nil, ggml + "bos_token_id": nil, ggml + "add_bos_token": false,
		}},
		{with(
			"generation_config.json", `{"eos_token_id": [3, 5, 4], "bos_token_id": null}`,
			"tokenizer_config.json", `{"eos_token": {"content": "<|turn|>"}, "bos_token": "<end>", "add_bos_token": true, "pad_token": null,
				"added_tokens_decoder": {"6": {"content": "<six>", "special": true}, "8": {"content": "<beyond>"}},
				"chat_template": [{"name": "default", "template": "D"}, {"name": "tool_use", "template": "T"}]}`,
		), map[string]any{
			ggml + "eos_token_id": uint32(5), ggml + "eot_token_id": uint32(3), ggml + "eom_token_id": uint32(4),
			ggml + "bos_token_id": uint32(3), ggml + "add_bos_token": true, ggml + "token_type": []int32{1, 1, 1, 3, 4, 3, 3, 5},
			"tokenizer.chat_template": "D", "tokenizer.chat_template.tool_use": "T",
		}},
		{with("tokenizer_config.json", `{"chat_template": "old"}`, "chat_template.jinja", "new"), map[string]any{"tokenizer.chat_template": "new"}},
		{withConfig(`"rope_theta": 1e6, "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 2048}`), map[string]any{
			"llama.rope.freq_base": float32(1e6), "llama.rope.scaling.type": "yarn", "llama.context_length": uint32(8192),
		}},
		{with("chat_template.json", `{"chat_template": "t"}`), map[string]any{"tokenizer.chat_template": "t"}},
		{with("chat_template.json", `{"chat_template": "t"}`, "tokenizer_config.json", `{"chat_template": null}`), map[string]any{"tokenizer.chat_template": "t"}},
		{withConfig(`"model_type": "mistral"`), map[string]any{"llama.attention.sliding_window": uint32(4096)}},
		{withConfig(`"model_type": "mistral", "sliding_window": null`), map[string]any{"llama.attention.sliding_window": nil}},
		{with("tokenizer.json", `{"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "first"}, "model": {"byte_fallback": true, "vocab": {"a": 0}}}`),
			map[string]any{ggml + "prepend_scheme": "first", ggml + "add_space_prefix": true}},
		{withTokenizer("{", `{"normalizer": {"type": "NFC"},`), map[string]any{ggml + "normalizer.nfc": true}},
	} {
		got := keys(t, c.folder)
		for key, want := range c.want {
			if !cmp.Equal(got[key], want) {
				t.Errorf("%s is %v, want %v", key, got[key], want)
			}
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	folder := func(resave func(string) string) fstest.MapFS {
		return with("config.json", resave(checkpointtest.Config), "tokenizer.json", resave(checkpointtest.Tokenizer), "chat_template.jinja", resave("é\nb"))
	}
	want := keys(t, folder(strings.Clone))
	for name, resave := range map[string]func(string) string{
		"BOM":              func(s string) string { return "\ufeff" + s },
		"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
		"no final newline": strings.TrimSpace,
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		if diff := cmp.Diff(want, keys(t, folder(resave))); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRefusals(t *testing.T) {
	noTokenizer, onlySentencePiece := with(), with("tokenizer.model", "version https://git-lfs")
	delete(noTokenizer, "tokenizer.json")
	delete(onlySentencePiece, "tokenizer.json")
	tikToken := func(lines string) fstest.MapFS {
		folder := with("tokenizer_config.json", `{"tokenizer_class": "TikTokenTokenizer"}`, "tiktoken.model", lines)
		delete(folder, "tokenizer.json")
		return folder
	}
	const nemotron = `"model_type": "nemotron_h", "hybrid_override_pattern": "M*", `
	for want, folder := range map[string]fstest.MapFS{
		"tiktoken.model: line 2":                          tikToken("YQ== 0\nYQ== 1"),
		"has id 8, but vocab_size is 8":                   tikToken("YQ== 8"),
		"a token may have 1024 bytes":                     tikToken(strings.Repeat("YWFh", 342) + " 0"),
		"time_step_limit from 0 to Infinity":              withConfig(nemotron + `"time_step_limit": [0.001, Infinity]`),
		"hybrid_override_pattern may have only":           withConfig(nemotron + `"hybrid_override_pattern": "M-E"`),
		"topk_method":                                     withConfig(`"model_type": "deepseek_v3", "topk_method": "greedy"`),
		`"mamba" is not supported, only bert, `:           withConfig(`"model_type": "mamba"`),
		"one token at each end":                           withTokenizer("{", `{"post_processor": {"single": [{"SpecialToken": {"id": "a"}}, {"SpecialToken": {"id": "b"}}, {}]},`),
		"already quantized":                               withConfig(`"quantization_config": {}`),
		"hidden_act silu or swish is supported, not relu": withConfig(`"hidden_act": "relu"`),
		"num_attention_heads is 0":                        withConfig(`"num_attention_heads": 0`),
		"vocab_size is 4000000000":                        withConfig(`"vocab_size": 4000000000`),
		`unexpected string for "hidden_size"`:             withConfig(`"hidden_size": "32"`),
		`the RoPE type "longrope"`:                        withConfig(`"rope_scaling": {"rope_type": "longrope"}`),
		"by a factor of 0":                                withConfig(`"rope_scaling": {"type": "linear"}`),
		"beta_fast 32":                                    withConfig(`"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}`),
		"use_sliding_window":                              withConfig(`"use_sliding_window": true`),
		`"layers.1.input_layernorm.weight" is missing`:    withConfig(`"num_hidden_layers": 1000`),
		`"lm_head.weight" is missing`:                     withConfig(`"tie_word_embeddings": false`),
		"shape [16 32], but config.json implies [32 32":   withConfig(`"num_key_value_heads": 2`),
		`"score.weight" has no place`:                     withTensor("score.weight", 1, 32),
		"under two names":                                 withTensor("norm.weight", 32),
		`the model "WordLevel"`:                           withTokenizer(`"BPE"`, `"WordLevel"`),
		`the pre-tokenizer "Whitespace"`:                  withTokenizer("ByteLevel", "Whitespace"),
		"ignore_merges true is none of gpt-2":             withTokenizer(`"merges"`, `"ignore_merges": true, "merges"`),
		`the normalizer "Lowercase"`:                      withTokenizer("{", `{"normalizer": {"type": "Lowercase"},`),
		"has id 9, but vocab_size is 8":                   withTokenizer(`"ab": 2`, `"ab": 9`),
		"tokenizer.json is not JSON: it is a Git LFS":     with("tokenizer.json", "version https://git-lfs"),
		"config.json: byte 7":                             with("config.json", `{"a": ,}`),
		"num_hidden_layers is 60000000":                   withConfig(`"num_hidden_layers": 60000000`),
		`"mistral4" is not supported`:                     withConfig(`"model_type": "mistral3", "text_config": {"model_type": "mistral4"}`),
		"num_experts_per_tok is 9":                        withConfig(`"model_type": "mixtral", "num_experts_per_tok": 9`),
		`"layers.0.mlp.gate.weight" is missing`:           withConfig(`"model_type": "mixtral"`),
		"norm_topk_prob":                                  withConfig(`"model_type": "qwen3_moe"`),
		"layer_types has 2 entries":                       withConfig(`"model_type": "qwen3_5_text", "layer_types": ["a", "b"]`),
		`the layer type "a"`:                              withConfig(`"model_type": "gpt_oss", "layer_types": ["a"]`),
		"at regular intervals":                            withConfig(`"model_type": "gpt_oss", "num_hidden_layers": 2, "layer_types": ["full_attention", "sliding_attention"]`),
		"linear_num_key_heads does not divide":            withConfig(`"model_type": "qwen3_5_text", "linear_num_key_heads": 5`),
		"query_pre_attn_scalar is 100":                    withConfig(`"model_type": "gemma3_text", "query_pre_attn_scalar": 100`),
		"use_bidirectional_attention":                     withConfig(`"model_type": "gemma4_text", "use_bidirectional_attention": "all"`),
		"num_kv_shared_layers is 1 of 1":                  withConfig(`"model_type": "gemma4_text", "num_kv_shared_layers": 1`),
		"global_head_dim is 1000000":                      withConfig(`"model_type": "gemma4_text", "global_head_dim": 1000000`),
		"must each be 8 positive numbers":                 withConfig(`"model_type": "phi3", "rope_scaling": {"type": "su", "long_factor": [1]}`),
		"swiglu_limit 7":                                  withConfig(`"model_type": "gpt_oss", "swiglu_limit": 8`),
		"neither tokenizer.json nor":                      noTokenizer,
		"not a SentencePiece model: it is a Git LFS":      onlySentencePiece,
	} {
		if _, _, err := load(folder); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestTiedOutputIsStoredOnce(t *testing.T) {
	folder := withTensor("lm_head.weight", 8, 32)
	_, tensors, err := load(folder)
	if err != nil || len(tensors) != len(checkpointtest.Shapes()) {
		t.Errorf("got %d tensors and error %v", len(tensors), err)
	}
	// A copy that differs is a matrix of its own.
	head, _ := safetensors.OpenFS(folder, ".")
	source, _ := head.Tensor("lm_head.weight")
	stored, _ := tensor.Read(source)
	data := folder["model.safetensors"].Data
	data[bytes.Index(data, stored.Bytes())]++
	if _, tensors, err = load(folder); err != nil || tensors[len(tensors)-1].Name != "output.weight" {
		t.Errorf("got %d tensors and error %v", len(tensors), err)
	}
}
