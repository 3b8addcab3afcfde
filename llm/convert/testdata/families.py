"""Saves a tiny seeded checkpoint of each family, with transformers' logits for a prompt.

Usage: families.py FOLDER TEXT PROMPT [LLAMA_CPP]

Each config.json is written as the family's makers publish it, and resaved.json is what
transformers makes of it now. Given llama.cpp's sources, their converter writes theirs.gguf.
"""

import base64
import copy
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
import transformers as tf
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.modeling_layers import MtpModel
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN35
from vocabularies import LLAMA3, QWEN2, ROWS, Trainer

root, trainer = Path(sys.argv[1]), Trainer(sys.argv[2], sys.argv[3])
TEXT = {
    "vocab_size": ROWS,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-6,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WINDOW = {"sliding_window": 24}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
SLIDING, GLOBAL = "sliding_attention", "full_attention"
LFM25 = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI = (
    rf"\p{{Han}}+|[^\r\n\p{{L}}\p{{N}}]?(?:{UPPER}*{LOWER}+|{UPPER}+{LOWER}*)(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    + "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)


def randomize(model, seed):
    """Leaves nothing at 0 or 1, where a misplaced tensor would go unseen."""
    torch.manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1 and "bias" not in name:
            tensor.normal_(0, 0.15)
        elif name.endswith("A_log"):
            tensor.normal_(-2, 1)  # so that a state lasts
        elif name.endswith("sinks"):
            tensor.normal_(2, 1)
        elif tensor.is_floating_point() and tensor.ndim > 0:
            tensor += 0.15 * torch.randn_like(tensor)
        if model.config.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
            tensor *= 0.25  # the scores have no other scale


class Routing(torch.overrides.TorchFunctionMode):
    """Notes the least lead of a chosen expert over the next, as a share of the scores' deviation."""

    # With less, rounding can decide a token's route. An F16 cache overturns leads of up to 0.0006.
    CLEAR = 0.002
    lead = float("inf")

    def __torch_function__(self, function, _, args=(), kwargs=None):
        indexer = function is torch.Tensor.topk and args[0].ndim == 3 and not args[0].isfinite().all()
        if function is torch.topk or indexer:
            scores, k = args[0], args[1] if len(args) > 1 else kwargs["k"]
            ranked, deviation = scores.sort(descending=True).values, scores[scores.isfinite()].std()
            if indexer:
                deviation /= 100  # Qwen4's indexer sees nothing that was rounded, but its zeros may tie
            if k < scores.shape[-1]:  # as it is not for the only group of experts
                leads = ranked[..., k - 1] - ranked[..., k]
                self.lead = min(self.lead, leads[~leads.isnan()].min() / deviation)
        return function(*args, **kwargs or {})


def save(name, model_class, tokenizer, settings, wrapper=None, alter=lambda model: None):
    """alter may change the model, and return a function that changes the saved tensors."""
    folder, (files, ids) = root / name, tokenizer
    published = wrapper | {"text_config": TEXT | settings} if wrapper else TEXT | settings
    published |= {"architectures": [model_class.__name__], "model_type": model_class.config_class.model_type}
    for seed in itertools.count():
        model = model_class(model_class.config_class.from_dict(copy.deepcopy(published))).eval()
        randomize(model, seed)
        edit = alter(model)
        with Routing() as routing:
            logits = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
        if routing.lead > Routing.CLEAR:
            break
    model.save_pretrained(folder)
    if edit:
        tensors = {key: t.clone() for key, t in safetensors.torch.load_file(folder / "model.safetensors").items()}
        edit(tensors, published)
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").rename(folder / "resaved.json")
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "tokenizer_class": "TokenizersBackend"}
    expected = {"ids": ids, "logits": base64.b64encode(logits.numpy().tobytes()).decode()}
    texts = {"config.json": published, "tokenizer_config.json": roles, "expected.json": expected}
    for file, data in (files | {file: json.dumps(value).encode() for file, value in texts.items()}).items():
        (folder / file).write_bytes(data)
    if len(sys.argv) > 4 and not name.startswith("qwen4"):
        convert_with_llama_cpp(folder, published)


def convert_with_llama_cpp(folder, config):
    sys.path[:0] = [sys.argv[4], sys.argv[4] + "/gguf-py"]
    import conversion
    import gguf

    # It knows pre-tokenizers by a hash of their ids, which no new vocabulary has.
    pre = next((name for name in ("qwen35", "lfm2") if name in folder.name), "qwen2")
    makers = {"deepseek": "deepseek-v3", "glm": "glm4", "kimi": "kimi-k2", "nemotron": "pixtral"}
    pre = makers.get(folder.name.split("-")[0], pre)
    conversion.TextModel.get_vocab_base_pre = lambda *_: pre
    conversion.TextModel._set_vocab_glm = conversion.TextModel._set_vocab_gpt2  # which needs none of GLM's own tokens
    # It reads settings through transformers, which now renames some of these families'.
    renamed = "gemma4", "phi3", "granite", "nemotron", "deepseek", "glm"
    settings = config if config["model_type"].startswith(renamed) else None
    if folder.name == "deepseek-v2":  # llama.cpp does without this key only at V2-Lite's depth
        settings = config | {"q_lora_rank": 0}
    converter = conversion.get_model_class(config["architectures"][0])
    load = conversion.ModelBase.load_hparams
    with mock.patch.object(conversion.ModelBase, "load_hparams", lambda *args, **more: settings or load(*args, **more)):
        converter(folder, gguf.LlamaFileType.ALL_F32, folder / "theirs.gguf", model_name="tiny").write()


def add_draft(_):
    """Adds the block of multi-token prediction, which transformers does not save."""

    def edit(tensors, _):
        last = {key.partition("layers.3.")[2]: t for key, t in tensors.items() if "layers.3." in key}
        tensors |= {"mtp.layers.0." + key: 0.15 * torch.randn_like(t) for key, t in last.items()}
        tensors["mtp.fc.weight"] = 0.15 * torch.randn(64, 128)
        for norm in "norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden":
            tensors[f"mtp.{norm}.weight"] = 0.3 * torch.randn(64)

    return edit


def add_draft_with_streams(_: object) -> Callable[[dict, dict], None]:
    """Like add_draft, for Qwen4."""

    def edit(tensors: dict, _: dict) -> None:
        for part, own in ("layers.3.", "layers.0."), ("model.hyper_connection_mixer.", "hyper_connection_mixer."):
            like = {key.partition(part)[2]: t for key, t in tensors.items() if part in key}
            tensors |= {f"mtp.{own}{key}": 0.15 * torch.randn_like(t) for key, t in like.items()}
        for part, width in ("embedding", 64), ("hidden", 4 * 64):
            tensors[f"mtp.fc_{part}.weight"] = 0.15 * torch.randn(64, 64)
            tensors[f"mtp.pre_fc_norm_{part}.weight"] = 0.3 * torch.randn(width)

    return edit


def record_drafts(name: str) -> None:
    """Writes the block's logits for the two drafts after the likeliest token that follows the prompt."""
    folder = root / name
    model = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.config.num_mtp_layers, model.config.mtp_layer_types = 1, model.config.layer_types[-1:]
    block = MtpModel.from_pretrained(model)
    streams: list[torch.Tensor] = []  # which Qwen4's block reads in place of the hidden states
    for part in model.model, block.layers[0]:
        if hasattr(part, "hyper_connection_mixer"):
            part.hyper_connection_mixer.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))
    ids = torch.tensor([json.loads((folder / "expected.json").read_text())["ids"]])
    hidden = model.model(input_ids=ids, use_cache=False).last_hidden_state
    ids, logits = ids[:, 1:], [model.lm_head(hidden[:, -1])]
    hidden = streams.pop() if streams else hidden
    for _ in range(2):
        ids = torch.cat([ids, logits[-1].argmax(-1, keepdim=True)], 1)
        positions = torch.arange(ids.shape[1]).expand(1, 1, -1)
        last = block.forward_layer(0, hidden, positions, None, input_ids=ids)[:, -1:]
        hidden = torch.cat([hidden, streams.pop()[:, -1:] if streams else last], 1)
        logits.append(block.shared_head(last[:, 0]))
    (folder / "drafts.f32").write_bytes(torch.cat(logits[1:]).numpy().tobytes())


def use_mxfp4(model):
    packed = {}
    for name, weight in model.named_parameters():
        if name.endswith(("gate_up_proj", "down_proj")):
            experts, inputs, outputs = weight.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
            weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
            packed[name] = {name + "_blocks": blocks, name + "_scales": scales}

    def edit(tensors, config):
        config["quantization_config"] = {"quant_method": "mxfp4"}
        for name, parts in packed.items():
            del tensors[name]
            tensors |= parts

    return edit


def cap_scores(model):
    """The default attention leaves Gemma 2's soft cap out."""
    model.set_attn_implementation("eager")


def qwen():
    moe = EXPERTS | {"head_dim": 32, "norm_topk_prob": True, "rope_theta": 500.0}
    save("qwen3moe", tf.Qwen3MoeForCausalLM, trainer.byte_level(QWEN2), moe)
    hybrid = {
        "num_hidden_layers": 4,
        "head_dim": 64,
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 500.0,
            "partial_rotary_factor": 0.25,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        },
    }
    tokenizer, vision = trainer.byte_level(QWEN35), VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 64}
    dense = hybrid | {"model_type": "qwen3_5_text", "mtp_num_hidden_layers": 1}
    save("qwen35", tf.Qwen3_5ForConditionalGeneration, tokenizer, dense, {"vision_config": vision}, add_draft)
    moe = hybrid | EXPERTS | {"shared_expert_intermediate_size": 48}
    save("qwen35moe", tf.Qwen3_5MoeForCausalLM, tokenizer, moe | {"mtp_num_hidden_layers": 1}, alter=add_draft)
    record_drafts("qwen35")
    record_drafts("qwen35moe")
    rope = {"rope_theta": 500.0, "partial_rotary_factor": 0.25, "norm_topk_prob": True}
    earlier = {key: value for key, value in moe.items() if key != "rope_parameters"} | rope
    save("qwen3next", tf.Qwen3NextForCausalLM, trainer.byte_level(QWEN2), earlier)
    qwen4(tokenizer, hybrid, {"vision_config": vision})


def qwen4(tokenizer: tuple, hybrid: dict, wrapper: dict) -> None:
    """Each token attends to 32 others at most, and to those of its own group."""
    text = hybrid | {"hc_count": 4, "hc_lowrank": 24, "layer_types": ["linear_attention"] * 3 + [GLOBAL]}
    text |= {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 32}
    text |= {"indexer_budget": 32, "indexer_compress_ratio": 4}
    save("qwen4", tf.Qwen4ForCausalLM, tokenizer, text | {"hc_count": 3})
    _, ids = tokenizer
    moe = text | EXPERTS | {"shared_expert_intermediate_size": 48, "ple_layer_ids": [2], "heads_per_ngram": 2}
    moe |= {"ngram_vocab_size_base": 300, "split_ngram_parts": 4, "eos_token_id": [max(ids, key=ids.count), 2]}
    save("qwen4moe", tf.Qwen4MoeForCausalLM, tokenizer, moe | {"ple_embed_dim": 96}, alter=add_draft_with_streams)
    record_drafts("qwen4moe")
    preview = moe | {"model_type": "qwen4_exp_text", "output_gate_type": "sigmoid"}
    save("qwen4exp", tf.Qwen4ExpForConditionalGeneration, tokenizer, preview, wrapper)


def lfm2():
    text = {"num_hidden_layers": 4, "layer_types": [GLOBAL, "conv", GLOBAL, "conv"], "conv_L_cache": 3}
    text |= {"rope_theta": 500.0, "norm_eps": 1e-5, "conv_bias": False}
    widths = {"block_ff_dim": 130, "block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0}
    save("lfm2", tf.Lfm2ForCausalLM, trainer.byte_level(LLAMA3, llama3=True), text | widths | {"block_multiple_of": 32})
    save("lfm2moe", tf.Lfm2MoeForCausalLM, trainer.byte_level(LFM25, llama3=True), text | EXPERTS | {"num_dense_layers": 2})


def latent_attention() -> None:
    sizes = {"num_hidden_layers": 3, "num_key_value_heads": 4, "first_k_dense_replace": 1, "rope_theta": 500.0}
    sizes |= {"kv_lora_rank": 32, "qk_nope_head_dim": 24, "qk_rope_head_dim": 16, "v_head_dim": 20}
    sizes |= {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
    yarn = {"type": "yarn", "factor": 8, "original_max_position_embeddings": 64, "beta_fast": 32, "beta_slow": 1}
    lite = {"q_lora_rank": None, "n_shared_experts": 2, "scoring_func": "softmax", "n_group": 1, "topk_group": 1}
    lite |= {"rope_scaling": yarn | {"mscale": 0.707, "mscale_all_dim": 0.707}}
    tokenizer = trainer.byte_level(*DEEPSEEK3)
    save("deepseek-v2", tf.DeepseekV2ForCausalLM, tokenizer, sizes | lite)
    sizes |= {"q_lora_rank": 48, "n_shared_experts": 1, "scoring_func": "sigmoid", "norm_topk_prob": True}
    large = {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
    large |= {"rope_scaling": yarn | {"beta_fast": 4, "mscale": 1.0, "mscale_all_dim": 1.0}}
    save("deepseek-v3", tf.DeepseekV3ForCausalLM, tokenizer, sizes | large, alter=sway_less)
    flash = {"n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.8, "rms_norm_eps": 1e-5}
    save("glm-flash", tf.Glm4MoeLiteForCausalLM, trainer.byte_level(LLAMA3), sizes | flash, alter=sway_less)
    kimi = flash | {"rope_scaling": large["rope_scaling"] | {"beta_fast": 1}}
    save("kimi", tf.DeepseekV3ForCausalLM, trainer.byte_level(KIMI), sizes | kimi, alter=sway_less)
    use_tiktoken(root / "kimi")


def use_tiktoken(folder: Path) -> None:
    """Leaves the tokenizer in the form that Kimi's has."""
    described = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    (folder / "tokenizer.json").unlink()
    added = {token["id"]: token for token in described["added_tokens"]}
    to_byte = {character: byte for byte, character in bytes_to_unicode().items()}
    ranks = {bytes(map(to_byte.__getitem__, text)): i for text, i in described["model"]["vocab"].items() if i not in added}
    (folder / "tiktoken.model").write_text("".join(f"{base64.b64encode(t).decode()} {i}\n" for t, i in ranks.items()))
    settings = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"bos_token": "<s>", "eos_token": "</s>"}))


def sway_less(model: torch.nn.Module) -> None:
    """Keeps a router's bias from deciding alone."""
    for name, tensor in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            tensor *= 0.5


def mamba2() -> None:
    tokenizer = trainer.byte_level(QWEN2)
    text = {"num_hidden_layers": 3, "layer_types": ["mamba", "attention", "mamba"], "position_embedding_type": "nope"}
    text |= {"embedding_multiplier": 3, "residual_multiplier": 0.6, "attention_multiplier": 0.1, "logits_scaling": 0.5}
    text |= {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 32, "mamba_n_groups": 1, "mamba_d_conv": 4}
    text |= {"mamba_expand": 2, "shared_intermediate_size": 80, "intermediate_size": 80}
    dense = text | {"num_local_experts": 0, "num_experts_per_tok": 0}
    save("granite-hybrid", tf.GraniteMoeHybridForCausalLM, tokenizer, dense)
    save("granite-hybrid-moe", tf.GraniteMoeHybridForCausalLM, tokenizer, text | LOCAL_EXPERTS | {"intermediate_size": 48})
    rope = {"layer_types": ["attention"] * 3, "position_embedding_type": "rope", "rope_theta": 500.0}
    save("granite-moe", tf.GraniteMoeHybridForCausalLM, tokenizer, text | LOCAL_EXPERTS | rope | {"attention_multiplier": 0.2})

    tokenizer = trainer.byte_level(LLAMA3, llama3=True)
    text = {"num_hidden_layers": 5, "head_dim": 32, "layer_norm_epsilon": 1e-5, "rms_norm_eps": 1e-5}
    text |= {"mamba_num_heads": 12, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 3, "conv_kernel": 4}
    text |= {"time_step_limit": [0.0, float("inf")]}
    save("nemotron-h", tf.NemotronHForCausalLM, tokenizer, text | {"hybrid_override_pattern": "M-*M-"})
    text |= {"hybrid_override_pattern": "ME*ME", "n_routed_experts": 6, "num_experts_per_tok": 2, "n_shared_experts": 1}
    text |= {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 48, "n_group": 1, "topk_group": 1}
    text |= {"norm_topk_prob": True, "routed_scaling_factor": 2.5, "moe_latent_size": 40}
    save("nemotron-h-moe", tf.NemotronHForCausalLM, tokenizer, text, alter=sway_less)


def mistral(tokenizer):
    save("mistral-window", tf.MistralForCausalLM, tokenizer, WINDOW | {"rope_theta": 500.0})
    save("mixtral", tf.MixtralForCausalLM, tokenizer, LOCAL_EXPERTS | {"rope_theta": 500.0})
    yarn = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 16.0, "original_max_position_embeddings": 32}
    yarn |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1, "beta_fast": 32.0, "beta_slow": 1.0}
    text = {"model_type": "ministral3", "head_dim": 32, "rope_parameters": yarn, "sliding_window": None}
    wrapper = {"vision_config": VISION | {"model_type": "pixtral"}, "tie_word_embeddings": False}
    save("mistral3", tf.Mistral3ForConditionalGeneration, tokenizer, text, wrapper)


def gemma():
    pieces, ranked = trainer.sentence_pieces(gemma=True)
    capped = WINDOW | {"head_dim": 32, "query_pre_attn_scalar": 32}
    capped |= {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}
    save("gemma2", tf.Gemma2ForCausalLM, pieces, capped, alter=cap_scores)
    deep = capped | {"num_hidden_layers": 46, "query_pre_attn_scalar": 16}
    save("gemma2-27b", tf.Gemma2ForCausalLM, pieces, deep, alter=cap_scores)

    text = WINDOW | {"head_dim": 32, "query_pre_attn_scalar": 32, "num_hidden_layers": 6}
    scaled = text | {"model_type": "gemma3_text", "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    save("gemma3", tf.Gemma3ForConditionalGeneration, pieces, scaled, {"vision_config": VISION})
    deep = text | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16, "rope_local_base_freq": 500.0}
    save("gemma3-27b", tf.Gemma3ForCausalLM, pieces, deep)

    text = WINDOW | {
        "model_type": "gemma4_text",
        "head_dim": 16,
        "global_head_dim": 32,
        "layer_types": [SLIDING, GLOBAL],
        "num_kv_shared_layers": 0,
        "hidden_size_per_layer_input": 0,
        "expert_intermediate_size": None,
        "final_logit_softcapping": 5.0,
        "rope_parameters": {
            SLIDING: {"rope_type": "default", "rope_theta": 100.0},
            GLOBAL: {"rope_type": "proportional", "rope_theta": 1000.0, "partial_rotary_factor": 0.25},
        },
    }
    large = text | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    save("gemma4", tf.Gemma4ForCausalLM, ranked, large)
    unified = large | {"model_type": "gemma4_unified_text"}
    save("gemma4-unified", tf.Gemma4UnifiedForConditionalGeneration, ranked, unified, {"vision_config": None})
    moe = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 3}
    moe |= {"moe_intermediate_size": 32, "expert_intermediate_size": 32}
    save("gemma4-moe", tf.Gemma4ForCausalLM, ranked, large | moe)
    small = text | {"num_hidden_layers": 6, "layer_types": [SLIDING, GLOBAL] * 3, "num_kv_shared_layers": 2}
    small |= {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": ROWS, "use_double_wide_mlp": True}
    save("gemma4-e2b", tf.Gemma4ForConditionalGeneration, ranked, small, {"vision_config": VISION})


def phi3(tokenizer):
    plain = {"rope_theta": 500.0, "original_max_position_embeddings": 512}
    save("phi3-window", tf.Phi3ForCausalLM, tokenizer, plain | WINDOW)
    factors = {"type": "longrope", "short_factor": [1, 1.2, 1.5, 2, 2, 3], "long_factor": [1, 2, 4, 8, 9, 16]}
    scaled = plain | {"rope_scaling": factors, "partial_rotary_factor": 0.75, "max_position_embeddings": 4096}
    save("phi3-short", tf.Phi3ForCausalLM, tokenizer, scaled)
    save("phi3-long", tf.Phi3ForCausalLM, tokenizer, scaled | {"original_max_position_embeddings": 32})


def gpt_oss():
    yarn = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "truncate": False}
    text = WINDOW | LOCAL_EXPERTS | {"head_dim": 64, "rope_theta": 150000, "rope_scaling": yarn}
    text |= {"max_position_embeddings": 131072}
    tokenizer = trainer.byte_level(QWEN2)
    save("gpt-oss", tf.GptOssForCausalLM, tokenizer, text)
    save("gpt-oss-mxfp4", tf.GptOssForCausalLM, tokenizer, text, alter=use_mxfp4)


torch.set_grad_enabled(False)
torch.set_num_threads(1)
pieces, _ = trainer.sentence_pieces()
qwen()
lfm2()
latent_attention()
mamba2()
mistral(pieces)
gemma()
phi3(pieces)
gpt_oss()
