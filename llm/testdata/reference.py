"""Writes what transformers computes, as JSON, for the tests of package llm.

usage: reference.py OUT tiny FOLDER        makes seeded checkpoints in FOLDER
       reference.py OUT longrope FOLDER    likewise, for one
       reference.py OUT decoder MODEL...
       reference.py OUT encoder EMBEDDER RERANKER TEXT FOLDER
"""

import base64
import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers as tf

SHAPE = {
    "vocab_size": 264,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 16384,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
DECODER = SHAPE | {"num_key_value_heads": 2}
LONG = 9008


def llama(**rope: object) -> tf.PretrainedConfig:
    return tf.LlamaConfig(**DECODER, head_dim=32, rope_parameters=rope)


def yarn(**more: float) -> dict[str, object]:
    return {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 4096} | more


# Each family's configuration, and the length of the text that it is run on.
TINY = {
    "llama": (tf.LlamaConfig(**DECODER, attention_bias=True, mlp_bias=True, tie_word_embeddings=True), 100),
    "llama3": (
        llama(
            rope_type="llama3",
            rope_theta=5e5,
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=8192,
        ),
        LONG,
    ),
    "linear": (llama(rope_type="linear", rope_theta=1e4, factor=4.0), 300),
    "yarn": (llama(**yarn()), LONG),
    "yarn-tuned": (llama(**yarn(beta_fast=16.0, beta_slow=2.0, attention_factor=1.3)), 1000),
    "qwen2": (tf.Qwen2Config(**DECODER), 100),
    "qwen3": (tf.Qwen3Config(**DECODER, head_dim=32), 100),
    "gpt2": (tf.GPT2Config(vocab_size=264, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0), 100),
}


def pack(values: torch.Tensor) -> str:
    return base64.b64encode(values.float().contiguous().numpy().tobytes()).decode()


def byte_tokenizer() -> tf.PreTrainedTokenizerFast:
    merges = [("t", "h"), ("i", "n"), ("e", "r"), ("a", "n"), ("o", "n"), ("r", "e"), ("th", "e")]
    pieces = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *(a + b for a, b in merges)]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token=pieces[0], eos_token=pieces[0])


def outputs(model: tf.PreTrainedModel, tokens: torch.Tensor, rows: int) -> dict[str, object]:
    result = model(tokens[None], output_hidden_states=True)
    hidden = result.hidden_states[-1][0]
    return {
        "Tokens": tokens.tolist(),
        "Logits": [pack(row) for row in result.logits[0, -rows:]],
        "Mean": hidden.mean(0).tolist(),
        "Last": hidden[-1].tolist(),
    }


def seeded(config: tf.PretrainedConfig) -> tf.PreTrainedModel:
    torch.manual_seed(1)
    model = tf.AutoModelForCausalLM.from_config(config).eval()
    # Fresh norms are 1, biases 0 and attention flat, which would hide most faults.
    for key, weight in model.named_parameters():
        weight.normal_(1.0 if weight.ndim == 1 and key.endswith("weight") else 0.0, 0.15)
    return model


def tiny(folder: str) -> dict[str, object]:
    results = {}
    for name, (config, length) in TINY.items():
        model = seeded(config)
        results[name] = outputs(model, torch.randint(SHAPE["vocab_size"], (length,)), 40)
        if name == "yarn-tuned":  # The converter refuses these, so the test writes them into the file.
            del model.config.rope_parameters["beta_fast"], model.config.rope_parameters["beta_slow"]
        model.save_pretrained(Path(folder, name))
        byte_tokenizer().save_pretrained(Path(folder, name))
    return results


def longrope(folder: str) -> dict[str, object]:
    """Continues a prompt past the original length of 32, and runs each length from scratch."""
    factors = {"short_factor": [1, 1, 1.2, 1.5, 2, 2, 3, 3], "long_factor": [1, 2, 4, 8, 9, 16, 16, 16]}
    rope = {"rope_type": "longrope", "rope_theta": 500.0} | factors
    model = seeded(tf.Phi3Config(**DECODER, original_max_position_embeddings=32, rope_parameters=rope))
    tokens, rows = torch.randint(SHAPE["vocab_size"], (28,)), []
    for _ in range(10):
        rows.append(model(tokens[None], use_cache=False).logits[0, -1].log_softmax(0))
        tokens = torch.cat([tokens, rows[-1].argmax()[None]])
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return {"Tokens": tokens.tolist(), "LogProbs": [row.tolist() for row in rows]}


def decoder(*folders: str) -> dict[str, object]:
    prompt = "The lighthouse keeper climbed the 112 steps at dusk, as he had for thirty years. Tonight, however,"
    results = {}
    for folder in folders:
        tokenizer = tf.AutoTokenizer.from_pretrained(folder)
        model = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        start = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**start, do_sample=False, max_new_tokens=32)[0]
        text = tokenizer.decode(tokens[start.input_ids.shape[1] :], skip_special_tokens=True)
        results[folder] = outputs(model, tokens, len(tokens)) | {"Prompt": prompt, "Text": text}
    return results


def variants(embedder: str, folder: str) -> dict[str, str]:
    """Returns the embedder, and copies of it with other settings, as sentence-transformers saves them."""
    import sentence_transformers as st

    prompts = {"query": "Find the passage that answers: ", "document": "Passage: ", "topic": "Topic [SEP] "}
    folders = {"plain": embedder}
    for name in ("prompts", "excluded", "shortened"):
        model = st.SentenceTransformer(embedder, device="cpu")
        model.prompts = prompts
        if name == "prompts":
            model.default_prompt_name, model.max_seq_length = "topic", 400
        elif name == "excluded":
            model.set_pooling_include_prompt(False)
            del model[2]  # Normalize
        else:
            model.truncate_dim, model[1].pooling_mode = 100, "cls"
        folders[name] = str(Path(folder, name))
        model.save(folders[name], create_model_card=False)
    return folders


def encoder(embedder: str, reranker: str, text: str, folder: str) -> dict[str, object]:
    import sentence_transformers as st

    words = Path(text).read_text(encoding="utf-8").split()
    tokenizer = tf.AutoTokenizer.from_pretrained(embedder)
    ids = tokenizer.encode(" ".join(words[1000:2000]), add_special_tokens=False)
    texts = ["", "Größe, naïve café — 東京 and 한국어!", "Berlin has 3,520,031 registered inhabitants."]
    texts += [tokenizer.decode(ids[: n - 2]) for n in (20, 300, 600)]
    embeddings = []
    for name, path in variants(embedder, folder).items():
        model = st.SentenceTransformer(path, device="cpu")
        for prompt, encode in {"": model.encode, "query": model.encode_query, "document": model.encode_document}.items():
            if name in ("prompts", "excluded") or prompt == "":
                case = {"Name": name, "Folder": path, "Prompt": prompt, "Context": model.max_seq_length}
                embeddings.append(case | {"Vectors": encode(texts, batch_size=1).tolist()})
    queries, model = ["How many people live in Berlin?", texts[-2]], st.CrossEncoder(reranker, device="cpu")
    pairs = {query: [(query, text) for text in texts[1:]] for query in queries}
    scores = {query: model.predict(pairs[query], batch_size=1, activation_fn=torch.nn.Identity()).tolist() for query in queries}
    return {"Texts": texts, "Embeddings": embeddings, "Scores": scores}


if __name__ == "__main__":
    out, command, *arguments = sys.argv[1:]
    with torch.no_grad():
        result = {"tiny": tiny, "longrope": longrope, "decoder": decoder, "encoder": encoder}[command](*arguments)
    Path(out).write_text(json.dumps(result), encoding="utf-8")
