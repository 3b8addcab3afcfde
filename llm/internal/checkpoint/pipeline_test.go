package checkpoint

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle/heddle/llm/internal/model/hf"
)

// withModules returns the tiny checkpoint as a model of sentence-transformers.
func withModules(classes string, files ...string) fstest.MapFS {
	var modules []string
	for class := range strings.FieldsSeq(classes) {
		modules = append(modules, `{"type": "sentence_transformers.models.`+class+`", "path": "`+strings.TrimPrefix(class, "Transformer")+`"}`)
	}
	return with(append([]string{"modules.json", "[" + strings.Join(modules, ",") + "]", "Pooling/config.json", `{"pooling_mode": "lasttoken"}`}, files...)...)
}

func TestRecommendedSettings(t *testing.T) {
	const st, sampling, ggml, usual = "sentence_transformers.", "general.sampling.", "tokenizer.ggml.", "Transformer Pooling Normalize"
	for _, c := range []struct {
		folder fstest.MapFS
		want   map[string]any
	}{
		{withModules(usual), map[string]any{"llama.pooling_type": hf.PoolLast, st + "normalize": nil, st + "max_seq_length": nil, sampling + "temp": nil}},
		{withModules("Transformer Pooling", "tokenizer_config.json", `{"model_max_length": 99}`), map[string]any{st + "normalize": false, st + "max_seq_length": uint32(99)}},
		{withModules(usual, "tokenizer_config.json", `{"model_max_length": 1000000000000000019884624838656}`), map[string]any{st + "max_seq_length": nil}},
		{withModules(usual, "tokenizer_config.json", `{"model_max_length": 99}`, "sentence_bert_config.json", `{"max_seq_length": 7}`), map[string]any{st + "max_seq_length": uint32(7)}},
		{with("tokenizer_config.json", `{"model_max_length": 99}`), map[string]any{st + "max_seq_length": nil}},
		{with("generation_config.json", `{"temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.1}`), map[string]any{
			sampling + "temp": float32(0.6), sampling + "top_k": int32(20), sampling + "top_p": float32(0.9),
			sampling + "min_p": float32(0.1), sampling + "penalty_repeat": float32(1.1), sampling + "penalty_last_n": int32(-1),
		}},
		{with("generation_config.json", `{"do_sample": true}`), map[string]any{sampling + "temp": float32(1), sampling + "top_k": nil}},
		{with("generation_config.json", `{"do_sample": false, "temperature": 0.6}`), map[string]any{sampling + "temp": float32(0)}},
		{with("generation_config.json", `{"eos_token_id": [3, 4, 5, 6]}`), map[string]any{ggml + "eos_token_ids": []int32{6}}},
		{with("tokenizer_config.json", `{"added_tokens_decoder": {"3": {"content": "<end>", "lstrip": true}, "6": {"content": "<x>", "rstrip": true}}}`), map[string]any{
			ggml + "lstrip_token_ids": []int32{3}, ggml + "rstrip_token_ids": []int32{6},
		}},
	} {
		got := keys(t, c.folder)
		for key, want := range c.want {
			if !cmp.Equal(got[key], want) {
				t.Errorf("%s is %v, want %v", key, got[key], want)
			}
		}
	}

	for want, folder := range map[string]fstest.MapFS{
		`the module "Dense"`:         withModules("Transformer Pooling Dense"),
		"in the order":               withModules("Transformer Normalize Pooling"),
		"the repository's own code":  with("modules.json", `[{"type": "custom_st.Transformer"}]`),
		"outside the model's folder": with("modules.json", `[{"type": "x.Pooling", "path": ".."}]`),
		`the pooling "max_tokens"`:   withModules(usual, "Pooling/config.json", `{"pooling_mode_max_tokens": true}`),
		`"module_input_name"`:        withModules(usual, "Normalize/config.json", `{"module_input_name": "token_embeddings"}`),
		`"query_length"`:             withModules(usual, "sentence_bert_config.json", `{"query_length": 32}`),
		"do_lower_case":              withModules(usual, "sentence_bert_config.json", `{"do_lower_case": true}`),
		`no prompt "x"`:              withModules(usual, "config_sentence_transformers.json", `{"default_prompt_name": "x"}`),
		`"SparseEncoder"`:            withModules(usual, "config_sentence_transformers.json", `{"model_type": "SparseEncoder"}`),
		"eos_token_id is 8":          with("generation_config.json", `{"eos_token_id": 8}`),
	} {
		if _, _, err := load(folder); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
