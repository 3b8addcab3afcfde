package families_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/ollama"
)

// respell replaces parts of the names of keys and tensors, and the architecture's own name.
func respell(pairs ...string) edit {
	return func(f *gguf.File) {
		replacer, metadata := strings.NewReplacer(pairs...), new(gguf.Metadata)
		for key, value := range f.Metadata.All() {
			metadata.Set(replacer.Replace(key), value)
		}
		metadata.Set("general.architecture", replacer.Replace(architecture(f)))
		f.Metadata = metadata
		for i, t := range f.Tensors {
			f.Tensors[i].Name = replacer.Replace(t.Name)
		}
	}
}

func TestOllamasFilesGiveTheSameLogits(t *testing.T) {
	tower := func(f *gguf.File) {
		put("v.blk.0.attn_q.weight", make([]float32, 4), 2, 2)(f)
		put("mm.mm_soft_emb_norm.weight", make([]float32, 2), 2)(f)
	}
	imageToken := func(f *gguf.File) {
		f.Metadata.Set("tokenizer.ggml.tokens", append(must(gguf.Get[[]string](f.Metadata, "tokenizer.ggml.tokens")), "<image_soft_token>"))
	}
	latentExperts := func(f *gguf.File) {
		const size = 256
		matrix := make([]float32, size*size)
		for i := range size {
			matrix[i*size+(i+1)%size] = 1
		}
		set("moe_latent_size", uint32(size))(f)
		for _, name := range []string{"2.ffn_latent_down", "2.ffn_latent_up", "4.ffn_latent_down", "4.ffn_latent_up"} {
			put("blk."+name+".weight", matrix, size, size)(f)
		}
	}
	const unused = "unused"
	for name, c := range map[string]struct {
		sizes  modeltest.Sizes
		ours   []edit
		theirs []edit
	}{
		"gpt-oss": {theirs: []edit{respell(
			"gpt-oss.rope.scaling.type", unused, "gpt-oss", "gptoss", "attn_output", "attn_out", "attn_sinks.weight", "attn_sinks", "post_attention_norm", "ffn_norm",
		)}},
		"gemma3": { // as deep as the 4B
			sizes: modeltest.Sizes{Layers: 34, Width: 32, HeadSize: 16, FeedForward: 32},
			ours:  []edit{set("rope.freq_base_swa", float32(300)), set("attention.layer_norm_rms_epsilon", float32(1e-6))},
			theirs: []edit{tower, imageToken, respell(
				"rope.freq_base_swa", "rope.local.freq_base", "rope.freq_base", "rope.global.freq_base",
				"rope.scaling", unused, "layer_norm_rms_epsilon", unused, "chat_template", unused,
			)},
		},
		"gemma4moe": {
			ours:   []edit{put("blk.0.ffn_down_exps.scale", []float32{1, 2, 3, 4}, 4)},
			theirs: []edit{tower, respell("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")},
		},
		"mistral3": {
			ours:   []edit{set("rope.scaling.yarn_log_multiplier", float32(1)), set("rope.scaling.yarn_beta_fast", float32(4))},
			theirs: []edit{tower, respell("yarn_log_multiplier", "mscale_all_dim", "yarn_beta", "beta", "attention.temperature_scale", "rope.scaling_beta")},
		},
		"deepseek2": {theirs: []edit{
			set("attention.key_length", uint32(192)), set("attention.value_length", uint32(128)), set("attention.head_count_kv", uint32(4)),
			set("attention.key_length_mla", uint32(576)), set("attention.value_length_mla", uint32(512)), respell("deepseek2", "glm4moelite"),
		}},
		"nemotron_h_moe": {
			ours:   []edit{latentExperts},
			theirs: []edit{put("mtp.norm.weight", make([]float32, 2), 2), respell("latent_down", "latent_in", "latent_up", "latent_out", "moe_latent_size", unused)},
		},
		"lfm2":      {theirs: []edit{respell("token_embd_norm", "output_norm")}},
		"qwen35":    {theirs: []edit{tower, respell("ssm_dt.bias", "ssm_dt"), set("attention.head_count_kv", []uint32{0, 0, 0, 2})}},
		"qwen3next": {theirs: []edit{respell("ssm_dt.bias", "ssm_dt"), set("attention.head_count_kv", []uint32{0, 0, 0, 2})}},
	} {
		t.Run(name, func(t *testing.T) {
			ours := edited(must(modeltest.OpenSized(name, "f32", c.sizes)), c.ours...)
			if must(ollama.Translate(ours)) != ours {
				t.Error("a file in llama.cpp's spelling was changed")
			}
			theirs := edited(ours, c.theirs...)
			if !slices.EqualFunc(logits(t, theirs, 128), logits(t, ours, 128), slices.Equal) {
				t.Error("the logits differ")
			}
			if err := plan(t, theirs); err != nil {
				t.Error(err)
			}
			if name != "gemma3" {
				return
			}
			chat := []llm.Message{{Role: "system", Content: "s"}, {Role: "user", Content: "u"}}
			if got := must(load(t, theirs, llm.Options{Context: 128}).RenderChat(chat, nil)); !strings.HasSuffix(got, "<start_of_turn>user\ns\n\nu<end_of_turn>\n<start_of_turn>model\n") {
				t.Errorf("the prompt is %q", got)
			}
		})
	}
}
