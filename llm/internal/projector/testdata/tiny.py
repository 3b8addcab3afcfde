"""Saves a tiny seeded checkpoint of each kind that sees images, with what transformers makes of one chat.

Usage: tiny.py FOLDER TEMPLATES [LLAMA_CPP]

The chat shows FOLDER's wide.png and tall.png. Given llama.cpp's sources, their converter writes theirs.gguf.
"""

import base64
import json
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers as tk
import torch
import transformers as tf
from PIL import Image

Settings = dict[str, Any]

root, templates = Path(sys.argv[1]), Path(sys.argv[2])
STEPS, SLIDING, GLOBAL = 4, "sliding_attention", "full_attention"
TEXT = {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "max_position_embeddings": 1024}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 2}
UNEVEN = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.7]}

# As in the published SmolVLM's first template, a message must be a list of parts.
SMOLVLM = (
    "{% for m in messages %}{{ m.role | capitalize }}{{ ':' if m.content[0]['type'] == 'image' else ': ' }}"
    "{% for part in m.content %}{% if part['type'] == 'text' %}{{ part.text }}{% elif part['type'] == 'image' %}<image>{% endif %}"
    "{% endfor %}<end_of_utterance>\n{% endfor %}Assistant:"
)


def chat() -> list[Settings]:
    wide, tall = ({"type": "image", "image": Image.open(root / name)} for name in ("wide.png", "tall.png"))
    first, answer, second, last = ({"type": "text", "text": text} for text in ("\nWhat is it?", "Stripes.", "And this: ", "?"))
    turns = ("user", [wide, first]), ("assistant", [answer]), ("user", [second, tall, last])
    return [{"role": role, "content": content} for role, content in turns]


def tokenizer(specials: str, gemma4: bool = False, **roles: str) -> Any:
    """Has the special tokens, the bytes, and two newlines as one token, which may straddle an image's text."""
    first = ["<pad>", "<bos>", "<eos>", *specials.split(), *roles.values()]
    if gemma4:
        rest, merge = [f"<0x{b:02X}>" for b in range(256)] + ["▁", "\n", "\n\n"], ("\n", "\n")
    else:
        rest, merge = [*sorted(tk.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"], ("Ċ", "Ċ")
    inner = tk.Tokenizer(tk.models.BPE({text: i for i, text in enumerate(first + rest)}, [merge], byte_fallback=gemma4))
    inner.add_special_tokens(first)
    if gemma4:
        inner.normalizer = tk.normalizers.Replace(" ", "▁")
        inner.pre_tokenizer = tk.pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        inner.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tf.TokenizersBackend(tokenizer_object=inner, pad_token="<pad>", bos_token="<bos>", eos_token="<eos>", extra_special_tokens=roles)


def randomize(model: Any) -> None:
    """Leaves nothing at 0 or 1, where a misplaced tensor would go unseen."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith(("put_min", "put_max")):
            tensor.uniform_(1, 2).mul_(1 if name.endswith("max") else -1)
        elif name.endswith(("std_bias", "std_scale")):
            tensor.normal_(1, 0.3)
        elif name.endswith("A_log"):
            tensor.normal_(-2, 1)  # so that a state lasts
        elif tensor.ndim > 1:
            tensor.normal_(0, 0.03 if "patch" in name and "position" not in name else 0.15)
        elif tensor.is_floating_point():
            tensor += 0.15 * torch.randn_like(tensor)
        if model.config.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
            tensor *= 0.25  # the scores have no other scale


def publish(weights: Path, name: str) -> None:
    """Gives the tensors the forms that published checkpoints have."""
    tensors = {}
    for key, tensor in safetensors.torch.load_file(weights).items():
        if name == "gemma3" and "vision_model" not in key:
            key = key.replace("vision_tower.", "vision_tower.vision_model.")
        if name == "qwen3vlmoe" and tensor.shape in ((3, 96, 64), (3, 64, 48)):
            tensor = tensor.transpose(1, 2)
        tensors[key] = tensor.contiguous().clone()
    safetensors.torch.save_file(tensors, weights)


def encoded(tensor: torch.Tensor) -> str:
    return base64.b64encode(tensor.contiguous().numpy().tobytes()).decode()


def save(name: str, model_class: Any, processor: Any, text: Settings, vision: Settings, **settings: Any) -> None:
    folder = root / name
    config = model_class.config_class.from_dict({"text_config": TEXT | text, "vision_config": vision} | settings)
    model = model_class(config).eval()
    randomize(model)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    publish(folder / "model.safetensors", name)

    inputs = processor.apply_chat_template(chat(), add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt")
    embedded = []
    decoder = model.model.text_model if hasattr(model.model, "text_model") else model.model.language_model
    decoder.register_forward_pre_hook(lambda _, __, named: embedded.append(named["inputs_embeds"][0].clone()), with_kwargs=True)
    out = model.generate(**inputs, max_new_tokens=STEPS, do_sample=False, eos_token_id=None, output_logits=True, return_dict_in_generate=True)
    ids = inputs["input_ids"][0]
    is_image = ids == config.image_token_id
    expected = {"ids": torch.where(is_image, -1, ids).tolist(), "rows": encoded(embedded[0][is_image]), "logits": encoded(torch.cat(out.logits))}
    (folder / "expected.json").write_text(json.dumps(expected))
    if len(sys.argv) > 3 and name != "qwen4":
        convert_with_llama_cpp(folder)


def convert_with_llama_cpp(folder: Path) -> None:
    sys.path[:0] = [sys.argv[3], sys.argv[3] + "/gguf-py"]
    import conversion
    import gguf

    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] == "gemma4_unified":  # which it takes only with audio
        config["audio_config"] = {"audio_embed_dim": 8}
    converter = conversion.get_model_class(config["architectures"][0], mmproj=True)
    converter(folder, gguf.LlamaFileType.ALL_F32, folder / "theirs.gguf", hparams=config, model_name="tiny").write()


def smolvlm() -> None:
    places = " ".join(f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3))
    words = tokenizer("<image> <fake_token_around_image> <global-img> <end_of_utterance> " + places)
    # The patches leave a margin, as the 2B model's do.
    images = tf.Idefics3ImageProcessor(size={"longest_edge": 3 * 34}, max_image_size={"longest_edge": 34}, **UNEVEN)
    processor = tf.Idefics3Processor(images, words, image_seq_len=4, chat_template=SMOLVLM)
    vision = VISION | {"image_size": 34, "patch_size": 8}
    save("smolvlm", tf.Idefics3ForConditionalGeneration, processor, {"model_type": "llama"}, vision, image_token_id=3, pad_token_id=0)


def qwen() -> None:
    words = tokenizer("<|image_pad|> <|vision_start|> <|vision_end|> <|video_pad|> <|im_start|> <|im_end|>")
    images = tf.Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 1 << 16, "longest_edge": 96 << 10}, **UNEVEN)
    processor = tf.Qwen3VLProcessor(images, words, tf.Qwen3VLVideoProcessor(), (templates / "Qwen3.5-4B.jinja").read_text())
    ids = {"image_token_id": 3, "vision_start_token_id": 4, "vision_end_token_id": 5, "video_token_id": 6}
    vision = {"hidden_size": 48, "intermediate_size": 80, "depth": 3, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 49}
    deep = vision | {"deepstack_visual_indexes": [0, 2]}
    rope = {"rope_type": "default", "rope_theta": 20.0, "mrope_section": [3, 3, 2], "mrope_interleaved": True}
    text = {"rope_parameters": rope | {"mrope_section": [5, 2, 1]}}
    save("qwen3vl", tf.Qwen3VLForConditionalGeneration, processor, text, deep, **ids)

    # Every expert is chosen, so that rounding changes no route.
    experts = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 48, "num_hidden_layers": 3}
    save("qwen3vlmoe", tf.Qwen3VLMoeForConditionalGeneration, processor, text | experts, deep, **ids)

    hybrid = {"head_dim": 64, "layer_types": ["linear_attention", GLOBAL], "rope_parameters": rope | {"partial_rotary_factor": 0.25}}
    hybrid |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
    save("qwen35", tf.Qwen3_5ForConditionalGeneration, processor, hybrid, vision, **ids)

    sparse = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_budget": 64, "indexer_compress_ratio": 4}
    sparse |= {"hc_lowrank": 24, "ple_layer_ids": [1], "heads_per_ngram": 2, "ngram_vocab_size_base": 300, "split_ngram_parts": 2}
    save("qwen4", tf.Qwen4MoeForConditionalGeneration, processor, experts | hybrid | sparse | {"num_hidden_layers": 2}, vision, **ids)


def gemma3() -> None:
    words = tokenizer("<start_of_turn> <end_of_turn>", boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<soft>")
    images = tf.Gemma3ImageProcessor(size={"height": 96, "width": 96}, **UNEVEN)
    processor = tf.Gemma3Processor(images, words, (templates / "trl-gemma3.jinja").read_text(), image_seq_length=36)
    text = {"sliding_window": 48, "query_pre_attn_scalar": 16, "num_hidden_layers": 4, "layer_types": [SLIDING, GLOBAL] * 2}
    vision = VISION | {"image_size": 96, "patch_size": 8, "vision_use_head": False}
    ids = {"boi_token_index": 5, "eoi_token_index": 6, "image_token_index": 7}
    save("gemma3", tf.Gemma3ForConditionalGeneration, processor, text, vision, mm_tokens_per_image=36, **ids)


def gemma4() -> None:
    roles = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>", "audio_token": "<|audio|>"}
    roles |= {"boa_token": "<|audio>", "eoa_token": "<audio|>"}
    words = tokenizer("<|turn> <turn|> <|channel> <channel|> <|video|>", gemma4=True, **roles)
    ids = {"boi_token_id": 8, "eoi_token_id": 9, "image_token_id": 10}
    template, sizes = (templates / "google-gemma-4-31B-it.jinja").read_text(), {"patch_size": 4, "max_soft_tokens": 70}
    text = {"sliding_window": 80, "global_head_dim": 32, "num_hidden_layers": 4, "layer_types": [SLIDING, GLOBAL] * 2}
    large = text | {"use_bidirectional_attention": "vision", "hidden_size_per_layer_input": 0}
    small = text | {"num_kv_shared_layers": 2, "hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": 320}
    vision = VISION | {"num_key_value_heads": 2, "head_dim": 24, "patch_size": 4, "position_embedding_size": 256}

    parts = tf.Gemma4AudioFeatureExtractor(), tf.Gemma4ImageProcessor(**sizes), words, tf.Gemma4VideoProcessor()
    processor = tf.Gemma4Processor(*parts, template)
    save("gemma4", tf.Gemma4ForConditionalGeneration, processor, large, vision | {"standardize": True}, **ids)
    save("gemma4-e2b", tf.Gemma4ForConditionalGeneration, processor, small, vision | {"use_clipped_linears": True}, **ids)

    parts = tf.Gemma4UnifiedAudioFeatureExtractor(), tf.Gemma4UnifiedImageProcessor(**sizes), words, tf.Gemma4UnifiedVideoProcessor()
    vision = {"patch_size": 4, "mm_embed_dim": 48, "output_proj_dims": 48, "mm_posemb_size": 80}
    save("gemma4-unified", tf.Gemma4UnifiedForConditionalGeneration, tf.Gemma4UnifiedProcessor(*parts, template), large, vision, **ids)


torch.set_grad_enabled(False)
torch.set_num_threads(1)
for family in smolvlm, qwen, gemma3, gemma4:
    family()
