package ollama

import (
	"slices"
	"strings"
)

// architectures has the changes for each. None may touch a file that llama.cpp's converter wrote.
var architectures = map[string]func(*translation){
	"gptoss": gptOSS, "gemma3": gemma3, "gemma4": gemma4, "mistral3": mistral3, "lfm2": lfm2,
	"qwen35": qwen, "qwen35moe": qwen, "qwen3next": qwen, "glm4moelite": glmFlash, "nemotron_h_moe": nemotron,
}

const preTokenizer = "tokenizer.ggml.pre"

func gptOSS(t *translation) {
	t.set("general.architecture", "gpt-oss")
	t.set(preTokenizer, "gpt-4o")
	t.supply(".rope.scaling.type", "yarn")
	t.rename("attn_out.weight", "attn_output.weight", "attn_out.bias", "attn_output.bias",
		"attn_sinks", "attn_sinks.weight", "ffn_norm.weight", "post_attention_norm.weight")
}

// Ollama keeps a model's template outside its file. This one writes Gemma 3's turns, and
// leaves a system message for package chat to put before the user's.
const gemmaTemplate = `{{ bos_token }}{% for m in messages if m.role != 'system' %}` +
	`{{ '<start_of_turn>' + ('model' if m.role == 'assistant' else 'user') + '\n' + m.content | trim + '<end_of_turn>\n' }}` +
	`{% endfor %}{{ '<start_of_turn>model\n' if add_generation_prompt }}`

func gemma3(t *translation) {
	const epsilon, global, local = ".attention.layer_norm_rms_epsilon", ".rope.global.freq_base", ".rope.local.freq_base"
	if !t.dropEncoders() && !t.has(global, local, ".mm.tokens_per_image", "tokenizer.ggml.add_padding_token") {
		return
	}
	t.copy(global, ".rope.freq_base")
	t.copy(local, ".rope.freq_base_swa")
	t.supply(".rope.freq_base", float32(1e6))
	t.supply(epsilon, float32(1e-6))
	t.copy(".rope.scaling.beta_fast", ".rope.scaling.yarn_beta_fast")
	t.copy(".rope.scaling.beta_slow", ".rope.scaling.yarn_beta_slow")
	t.supply("tokenizer.chat_template", gemmaTemplate)
	switch get[int](t, ".block_count") {
	case 26: // the 1B's file has a cap that the model does not
		t.set(".final_logit_softcapping", nil)
	case 34, 48, 62: // and those of the others leave out their scaling
		t.supply(".rope.scaling.type", "linear")
		t.supply(".rope.scaling.factor", float32(8))
	}
	// The vocabulary may go on to a token for images, which has no embedding.
	if embedding, ok := t.file.Tensor("token_embd.weight"); ok && len(embedding.Shape()) == 2 {
		truncate[string](t, "tokenizer.ggml.tokens", embedding.Shape()[0])
		truncate[float32](t, "tokenizer.ggml.scores", embedding.Shape()[0])
		truncate[int32](t, "tokenizer.ggml.token_type", embedding.Shape()[0])
	}
}

func truncate[T any](t *translation, key string, length int) {
	value, _ := t.file.Metadata.Lookup(key)
	if list, _ := value.([]T); len(list) > length {
		t.set(key, slices.Clip(list[:length]))
	}
}

func gemma4(t *translation) {
	t.dropEncoders()
	t.rename("ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale")
	if get[string](t, "tokenizer.ggml.model") == "llama" && t.has("tokenizer.ggml.merges") {
		t.set("tokenizer.ggml.model", "gemma4")
	}
}

func mistral3(t *translation) {
	t.copy(".rope.scaling.beta_fast", ".rope.scaling.yarn_beta_fast")
	t.copy(".rope.scaling.beta_slow", ".rope.scaling.yarn_beta_slow")
	t.copy(".rope.scaling.mscale_all_dim", ".rope.scaling.yarn_log_multiplier")
	t.copy(".rope.scaling_beta", ".attention.temperature_scale")
	if pre := get[string](t, preTokenizer); (t.dropEncoders() || len(t.keys) > 0) && (pre == "" || pre == "default") {
		t.set(preTokenizer, "tekken")
	}
}

func lfm2(t *translation) {
	if t.rename("output_norm.weight", "token_embd_norm.weight") {
		t.set(preTokenizer, "lfm2")
	}
}

func qwen(t *translation) {
	t.dropEncoders()
	t.rename("ssm_dt", "ssm_dt.bias")
}

// glmFlash has a head's sizes under the keys for the latent's.
func glmFlash(t *translation) {
	t.set("general.architecture", "deepseek2")
	t.set(preTokenizer, "glm4")
	for _, key := range []string{".attention.key_length", ".attention.value_length"} {
		t.set(key+"_mla", int64(get[int](t, key)))
	}
}

func nemotron(t *translation) {
	t.dropEncoders()
	for _, w := range t.file.Tensors {
		if strings.HasSuffix(w.Name, ".ffn_latent_in.weight") && len(w.Shape()) == 2 {
			t.supply(".moe_latent_size", uint64(w.Shape()[0]))
		}
	}
	t.rename("ffn_latent_in.weight", "ffn_latent_down.weight", "ffn_latent_out.weight", "ffn_latent_up.weight")
}
