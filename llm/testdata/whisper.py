"""Writes what transformers transcribes greedily, as JSON, for the tests of package llm.

usage: whisper.py OUT CASES

CASES is a JSON file with a list of cases. Each has the options of Transcribe, a file of
F32 samples and a model's folder. An empty folder is first filled with a seeded checkpoint.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers as tf

CONTROL = "endoftext startoftranscript en zh de translate transcribe startoflm startofprev nospeech notimestamps"
POSITIONS, SEED = 100, 1  # a window of two seconds


def make_tiny(folder: Path) -> None:
    level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(sorted(level.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in CONTROL.split()])
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = {name: 256 + i for i, name in enumerate(CONTROL.split())}
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 256) | {"decoder_start_token_id": 257}
    sizes = {"vocab_size": 256 + len(ids) + POSITIONS + 1, "d_model": 64, "num_mel_bins": 128, "max_source_positions": POSITIONS}
    sizes |= {"encoder_layers": 3, "encoder_attention_heads": 4, "encoder_ffn_dim": 96, "max_target_positions": 40}
    sizes |= {"decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 128}
    torch.manual_seed(SEED)
    model = tf.WhisperForConditionalGeneration(tf.WhisperConfig.from_dict(sizes | ends | {"tie_word_embeddings": False}))
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.normal_(float(name.endswith("norm.weight")), 0.1)
        else:
            weight.normal_(0, 1 if "embed" in name else weight[0].numel() ** -0.5 * (3 if "proj_out" in name or "q_proj" in name else 1))
    model.proj_out.weight[256] *= 1.5  # so that some windows end before the context does
    model.proj_out.weight[-POSITIONS - 1 :] *= 0.4  # and segments have some text
    rules = {
        "max_length": 40,
        "is_multilingual": True,
        "lang_to_id": {f"<|{code}|>": ids[code] for code in ("en", "zh", "de")},
        "task_to_id": {task: ids[task] for task in ("translate", "transcribe")},
        "no_timestamps_token_id": ids["notimestamps"],
        "prev_sot_token_id": ids["startofprev"],
        "max_initial_timestamp_index": 10,
        "suppress_tokens": [*range(94, 256), *range(257, ids["notimestamps"])],  # so the text is ASCII
        "begin_suppress_tokens": [*range(60), 256],
    }
    model.generation_config = tf.GenerationConfig.from_dict(ends | rules)
    model.save_pretrained(folder)
    tf.WhisperFeatureExtractor(feature_size=128, chunk_length=2).save_pretrained(folder)


@functools.cache
def load(folder: Path) -> tuple[Any, Any, Any]:
    if not any(folder.iterdir()):
        make_tiny(folder)
    model = tf.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    return model, tf.WhisperFeatureExtractor.from_pretrained(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def transcribe(case: dict[str, Any]) -> dict[str, Any]:
    model, extractor, tokenizer = load(Path(case["Folder"]))
    rules, samples = model.generation_config, np.fromfile(case["Samples"], dtype=np.float32)
    whole = {"truncation": False, "padding": "longest"} if len(samples) > extractor.n_samples else {}
    features = extractor(samples, sampling_rate=16000, return_tensors="pt", **whole).input_features
    language = f"<|{case['Language']}|>"
    if not case["Language"]:
        language = tokenizer.id_to_token(model.detect_language(features, num_segment_frames=extractor.nb_max_frames).item())
    options = {"language": language, "task": "translate" if case["Translate"] else "transcribe"}
    if case["Prompt"]:
        prompt = tokenizer.encode(" " + case["Prompt"], add_special_tokens=False).ids
        options["prompt_ids"] = torch.tensor([rules.prev_sot_token_id, *prompt])
    log_probs: list[float] = []

    def note(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        allowed = scores[:, : rules.no_timestamps_token_id] if case["NoTimestamps"] else scores
        log_probs.append(allowed.log_softmax(-1).max().item())
        return scores

    options |= {"return_timestamps": not case["NoTimestamps"], "condition_on_prev_tokens": case["PreviousText"], "logits_processor": [note]}
    segments = []
    for s in model.generate(features, return_segments=True, **options)["segments"][0]:
        tokens = s["tokens"].tolist()
        if (text := tokenizer.decode([t for t in tokens if t < rules.eos_token_id])).strip():
            segments.append({"Start": round(float(s["start"]) * 1000), "End": round(float(s["end"]) * 1000), "Text": text})
    return {"Language": language.strip("<|>"), "Segments": segments, "LogProbs": log_probs}


if __name__ == "__main__":
    out, cases = map(Path, sys.argv[1:])
    torch.set_num_threads(1)
    with torch.no_grad():
        out.write_text(json.dumps([transcribe(case) for case in json.loads(cases.read_bytes())]), encoding="utf-8")
