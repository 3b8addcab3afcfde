package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/checkpoint/checkpointtest"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/tokenizer"
	"github.com/heddle/heddle/tensor"
)

// tailor converts weights that are made up to suit the schema. It returns an error if they would be large.
func tailor(m *Model, optional []string) ([]gguf.Tensor, error) {
	zeros, weights := make([]byte, 1<<15), m.config.NewWeights()
	for _, name := range optional {
		weights.Add("language_model."+name, "F16", nil)
	}
	declared, err := m.declare(weights)
	if err != nil {
		return nil, err
	}
	declared.Unconverted = []string{""}
	for _, t := range declared.Tensors {
		t.Transforms = slices.Insert(t.Transforms, 0, func(_ *hf.Weights, _ string, shape tensor.Shape, read hf.Reader) tensor.Source {
			if size, err := tensor.F16.Size(shape); err == nil && size <= int64(len(zeros)) {
				source, _ := tensor.FromBytes(tensor.F16, zeros[:size], shape...)
				return source
			}
			return read("too large", shape)
		})
	}
	return m.convert(declared, weights)
}

// A setting is a key of config.json and its value in the seeds.
type setting struct {
	key   string
	value any
}

var smallSettings = []setting{
	{"num_hidden_layers", 2}, {"hidden_size", 32}, {"intermediate_size", 32}, {"num_attention_heads", 2}, {"num_key_value_heads", 1},
	{"head_dim", 8}, {"vocab_size", 8}, {"max_position_embeddings", 16}, {"original_max_position_embeddings", 8},
	{"sliding_window", 4}, {"sliding_window_pattern", 2}, {"num_experts", 2}, {"num_experts_per_tok", 1}, {"norm_topk_prob", true},
	{"moe_intermediate_size", 32}, {"shared_expert_intermediate_size", 4}, {"type_vocab_size", 2}, {"query_pre_attn_scalar", 8},
	{"linear_conv_kernel_dim", 2}, {"linear_key_head_dim", 2}, {"linear_value_head_dim", 3}, {"linear_num_key_heads", 2}, {"linear_num_value_heads", 4},
	{"global_head_dim", 16}, {"num_global_key_value_heads", 1}, {"hidden_size_per_layer_input", 4}, {"num_kv_shared_layers", 0},
	{"enable_moe_block", true}, {"attention_k_eq_v", true}, {"use_double_wide_mlp", true}, {"tie_word_embeddings", false}, {"rope_theta", 100},
}

var oddValues = []any{nil, 0, 1, 2, 3, 4, 5, 6, 7, 16, 33, 64, -1, 4096, 1 << 26, 1 << 32, math.MaxInt64, math.MinInt64, 0.5, 1e300, true, false}

const optionalTensors = `lm_head.weight layers.0.self_attn.q_proj.bias layers.0.mlp.experts.gate_up_proj layers.0.experts.gate_up_proj`

// FuzzConvert takes a config.json as text, and as pairs of bytes that each change
// a setting, since few mutations of a text leave it valid.
func FuzzConvert(f *testing.F) {
	const settings = `{"bos_token": {"content": "a"}, "chat_template": "x", "added_tokens_decoder": {"6": {"content": "<six>", "special": true}}}`
	var types []string
	for _, format := range families.Formats {
		types = append(types, slices.Compact([]string{format.ModelType, cmp.Or(format.Wrapper, format.ModelType)})...)
	}
	for i, modelType := range types {
		extra, tokenizer := `"architectures": ["XForCausalLM"]`, checkpointtest.Tokenizer
		switch modelType {
		case "bert":
			extra = `"architectures": ["BertForSequenceClassification"], "id2label": {"0": "x"}`
			tokenizer = `{"normalizer": {"type": "BertNormalizer"}, "model": {"continuing_subword_prefix": "##", "vocab": {"[CLS]": 0, "[SEP]": 1, "##a": 2}}}`
		case "gpt2":
			tokenizer = `{"post_processor": {"single": [{"SpecialToken": {"id": "a"}}, {}]}, "model": {"byte_fallback": true, "unk_token": "a", "vocab": {"a": 0}, "merges": ["a a"]}}`
		case "llama":
			extra = `"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}`
		case "ministral3":
			extra = `"rope_parameters": {"rope_type": "yarn", "factor": 4, "mscale": 1, "mscale_all_dim": 1}`
		case "phi3":
			extra = `"partial_rotary_factor": 0.5, "rope_scaling": {"type": "su", "long_factor": [1, 2], "short_factor": [1, 1]}`
		case "deepseek_v2", "deepseek_v3", "kimi_k2", "glm4_moe_lite":
			extra = `"kv_lora_rank": 8, "q_lora_rank": 8, "qk_nope_head_dim": 4, "qk_rope_head_dim": 4, "v_head_dim": 4, "n_group": 1, "first_k_dense_replace": 1`
		case "granitemoehybrid":
			extra = `"layer_types": ["mamba", "attention"], "mamba_n_heads": 4, "mamba_d_state": 4, "shared_intermediate_size": 8`
		case "nemotron_h":
			extra = `"hybrid_override_pattern": "M*E", "mamba_num_heads": 4, "mamba_head_dim": 4, "n_groups": 2, "ssm_state_size": 4, "moe_shared_expert_intermediate_size": 8`
		case "gemma4":
			extra = `"text_config": {"per_layer_config": {"1": {"head_dim": 16}}, "layer_types": ["sliding_attention", "full_attention"]}`
		}
		f.Add(byte(i), []byte{}, extra, tokenizer, settings)
		f.Add(byte(i), []byte{0, 2, 0}, extra, tokenizer, settings) // one layer, and no optional tensors
	}
	f.Fuzz(func(t *testing.T, family byte, edits []byte, extra, tokenizer, settings string) {
		config := map[string]any{"model_type": types[int(family)%len(types)]}
		for _, s := range smallSettings {
			config[s.key] = s.value
		}
		for i := 1; i < len(edits); i += 2 {
			config[smallSettings[int(edits[i-1])%len(smallSettings)].key] = oddValues[int(edits[i])%len(oddValues)]
		}
		text, _ := json.Marshal(config)
		m, err := Describe(fstest.MapFS{
			"config.json":    {Data: fmt.Appendf(nil, "%s, %s}", text[:len(text)-1], extra)},
			"tokenizer.json": {Data: []byte(tokenizer)}, "tokenizer_config.json": {Data: []byte(settings)},
		})
		if err != nil {
			return
		}
		var optional []string
		if len(edits)%2 == 0 {
			optional = strings.Fields(optionalTensors)
		}
		tensors, err := tailor(m, optional)
		if err != nil {
			return
		}
		image, err := gguf.Image(m.Metadata, tensors)
		if err != nil {
			t.Fatalf("an accepted checkpoint cannot be written: %v", err)
		}
		file, err := gguf.NewFile(image, image.Size())
		if err == nil {
			_, err = families.Open(file)
		}
		if err != nil {
			t.Fatalf("a conversion cannot be opened: %v", err)
		}
	})
}

func FuzzSentencePiece(f *testing.F) {
	f.Add([]byte("\x0a\x0a\x0a\x01a\x15\x00\x00\x80\xbf\x18\x01\x12\x02\x18\x02\x1a\x02\x20\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		v := newVocabulary(4)
		if v.readSentencePiece(data) == nil && (slices.Min(v.types) < tokenizer.Normal || slices.Max(v.types) > tokenizer.Byte) {
			t.Fatalf("accepted the token types %v", v.types)
		}
	})
}

func FuzzTikToken(f *testing.F) {
	f.Add("YQ== 0\nIA== 1\nIGE= 3")
	f.Fuzz(func(t *testing.T, text string) {
		v := newVocabulary(4)
		if v.readTikToken(strings.Split(text, "\n")) != nil {
			return
		}
		for _, m := range v.merges {
			if _, ok := v.ids[strings.Replace(m, " ", "", 1)]; !ok || strings.Count(m, " ") != 1 {
				t.Fatalf("the merge %q gives no token", m)
			}
		}
	})
}
