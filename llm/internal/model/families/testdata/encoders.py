"""Records what transformers and sentence-transformers make of encoders, as OUT/NAME.json.

Usage: encoders.py OUT TEXT tiny [LLAMA_CPP]     saves a seeded checkpoint of each kind as OUT/NAME
       encoders.py OUT TEXT published FOLDER...

The tiny tokenizers are trained on the file TEXT. Given llama.cpp's sources, their converter writes OUT/NAME.gguf.
"""

import io
import json
import sys
from pathlib import Path
from typing import Any

import sentence_transformers as st
import sentencepiece
import tokenizers
import torch
import transformers as tf
from sentence_transformers.sentence_transformer import modules

Record = dict[str, Any]

out, book, mode, *rest = sys.argv[1:]
root, prose = Path(out), Path(book).read_text(encoding="utf-8")[:60000]
words = prose.split()
TEXTS = [
    "My name is Wolfgang Schäuble and I live in Berlin, far from Prince Vasíli's Petersburg.",
    "  Größe,  naïve café\u00a0— 東京 and 한국어!\tＡＢＣ ﬁne ½ 🙂\n",
    "A dull, lifeless film: I'd never watch it again.",
    "Ｎ",
    " ".join(words[1000:1070]),
]
if mode == "published":
    TEXTS += [
        "Wo ist der nächste Bahnhof? Где ближайшая станция? 最寄りの駅はどこですか。 أين أقرب محطة؟ निकटतम स्टेशन कहाँ है?",
        "Hugging Face Inc. opened an office in New York City; Clément Delangue told Reuters so during Euro 2024.",
        "It's a charming and often affecting journey.",
        " ".join(words[2000:2250]),
    ]
QUERY = "Where does the prince live?"


def in_bytes(text: str, start: int, end: int) -> dict[str, int]:
    return {"start": len(text[:start].encode()), "end": len(text[:end].encode())}


def tokens(folder: Path) -> Record:
    encodings = tf.AutoTokenizer.from_pretrained(folder)(TEXTS, return_offsets_mapping=True)
    spans = [[in_bytes(text, *span) for span in found] for text, found in zip(TEXTS, encodings.offset_mapping)]
    return {"Tokens": encodings.input_ids, "Spans": spans}


def embeddings(folder: Path) -> Record:
    model = st.SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
    return {"Vectors": model.encode(TEXTS, batch_size=1, normalize_embeddings=True).tolist()}


def classes(folder: Path) -> Record:
    classify = tf.pipeline("text-classification", str(folder), device="cpu", top_k=None)
    return {"Classes": classify(TEXTS), "Pairs": classify([{"text": QUERY, "text_pair": text} for text in TEXTS])}


def entities(folder: Path) -> Record:
    tag = tf.pipeline("token-classification", str(folder), device="cpu")

    def found(text: str, strategy: str) -> list[Record]:
        groups = tag(text, aggregation_strategy=strategy)
        return [{"label": e["entity_group"], "score": float(e["score"])} | in_bytes(text, e["start"], e["end"]) for e in groups]

    # Only WordPiece tells transformers where words begin.
    strategies = ["simple", "first"] if (folder / "vocab.txt").exists() else ["simple"]
    return {"Entities": {strategy: [found(text, strategy) for text in TEXTS] for strategy in strategies}}


def answers(folder: Path) -> Record:
    """Asks as the model card of Qwen3-Reranker does."""
    tokenizer, model = tf.AutoTokenizer.from_pretrained(folder), tf.AutoModelForCausalLM.from_pretrained(folder)
    opening = (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
        'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    )
    closing = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])

    def score(instruction: str, text: str) -> float:
        parts = opening, f"<Instruct>: {instruction}\n<Query>: {QUERY}\n<Document>: {text}", closing
        logits = model(torch.tensor([[i for part in parts for i in tokenizer.encode(part)]])).logits[0, -1]
        return float(logits[yes] - logits[no])

    usual = "Given a web search query, retrieve relevant passages that answer the query"
    return {"Scores": {given: [score(given or usual, text) for text in TEXTS] for given in ("", "Find an address")}}


def record(name: str, folder: Path) -> None:
    saved = json.loads((folder / "config.json").read_text())["architectures"][0]
    ask = classes if "ForSequence" in saved else entities if "ForToken" in saved else embeddings
    if "qwen3-reranker" in name:
        ask = answers
    result = {"Folder": str(folder), "Texts": TEXTS, "Query": QUERY} | tokens(folder) | ask(folder)
    (root / f"{name}.json").write_text(json.dumps(result))


def word_pieces(kind: str) -> dict[str, bytes]:
    """Returns a bare vocab.txt."""
    special = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"] if kind == "MPNet" else ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    lowercase = kind != "Bert"
    trained = tokenizers.BertWordPieceTokenizer(lowercase=lowercase)
    trained.train_from_iterator([prose], 400, special_tokens=special, show_progress=False)
    # The trainer breaks ties at random, so its order is not kept.
    lines = special + sorted(trained.get_vocab().keys() - special)
    settings = {"tokenizer_class": kind + "Tokenizer", "do_lower_case": lowercase}
    return {"vocab.txt": "\n".join(lines).encode() + b"\n", "tokenizer_config.json": json.dumps(settings).encode()}


def byte_level(special: list[str], single: str = "$A", pair: str = "$A $B") -> tokenizers.Tokenizer:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([prose, "yes\nno\n" * 500], 400, special_tokens=special, show_progress=False)
    core = tokenizers.Tokenizer.from_str(trained.to_str())
    core.normalizer = tokenizers.normalizers.NFC()
    ids = [(token, core.token_to_id(token)) for token in special]
    core.post_processor = tokenizers.processors.TemplateProcessing(single, pair, ids)
    return core


def described(core: tokenizers.Tokenizer, **settings: object) -> dict[str, bytes]:
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]} | settings
    return {"tokenizer.json": core.to_str().encode(), "tokenizer_config.json": json.dumps(settings).encode()}


def roberta_files(**settings: object) -> dict[str, bytes]:
    model = json.loads(byte_level(["<s>", "<pad>", "</s>", "<unk>", "<mask>"]).to_str())["model"]
    merges = "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"])
    return {"vocab.json": json.dumps(model["vocab"]).encode(), "merges.txt": merges.encode(), "tokenizer_config.json": json.dumps(settings).encode()}


def sentence_pieces(**settings: object) -> bytes:
    file = io.BytesIO()
    lines = iter(prose.splitlines())
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=file, vocab_size=398, minloglevel=2, num_threads=1, **settings)
    return file.getvalue()


def convert_with_llama_cpp(name: str, folder: Path, saved: str) -> None:
    sys.path[:0] = [rest[0], rest[0] + "/gguf-py"]
    import conversion
    import gguf

    # It knows pre-tokenizers by a hash of their ids, which no new vocabulary has.
    conversion.TextModel.get_vocab_base_pre = lambda *_: {"qwen3": "qwen2", "modernbert": "modern-bert"}.get(name.split("-")[0], "roberta-bpe")
    options = {"sentence_transformers_dense_modules": True, "model_name": "tiny"}
    conversion.get_model_class(saved)(folder, gguf.LlamaFileType.ALL_F32, root / f"{name}.gguf", **options).write()


def tiny(name: str, saved: str, files: dict[str, bytes], after: tuple[Any, ...] = (), theirs: bool = False, **settings: Any) -> None:
    """Saves a checkpoint of a class of transformers, with modules of sentence-transformers after it."""
    torch.manual_seed(1)
    folder, kind = root / name, getattr(tf, saved)
    sizes = {"vocab_size": 416, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 512}
    sizes["hidden_dim" if "Distil" in saved else "intermediate_size"] = 96
    model = kind(kind.config_class(**sizes | settings)).eval()
    # Nothing is left at 0 or 1, where a misplaced tensor would go unseen.
    for part in (model, *after):
        for parameter in part.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    listed = [{"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for i, module in enumerate(after, 1):
        path = f"{i}_{type(module).__name__}"
        (folder / path).mkdir()
        module.save(str(folder / path))
        listed.append({"name": str(i), "path": path, "type": "sentence_transformers.models." + type(module).__name__})
    if after:
        files = files | {"modules.json": json.dumps(listed).encode()}
    for file, data in files.items():
        (folder / file).write_bytes(data)
    record(name, folder)
    if theirs and rest:
        convert_with_llama_cpp(name, folder, saved)


def labels(*names: str) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names))}


def all_tiny() -> None:
    moods, tags = labels("sad", "calm", "glad"), labels("O", "B-PER", "I-PER", "B-LOC", "I-LOC")
    mean, identity = modules.Pooling(64, "mean"), torch.nn.Identity()

    cased = word_pieces("Bert")
    tiny("bert-several", "BertForSequenceClassification", cased, problem_type="multi_label_classification", **moods)
    tiny("bert-regression", "BertForSequenceClassification", cased, problem_type="regression", **labels("stars"))
    tiny("bert-tagger", "BertForTokenClassification", cased, **tags)
    tiny("distilbert-classifier", "DistilBertForSequenceClassification", word_pieces("DistilBert"), theirs=True, **moods)
    tiny("distilbert-dense", "DistilBertForMaskedLM", word_pieces("DistilBert"), (modules.Pooling(64, "cls"), modules.Dense(64, 32)))
    tiny("mpnet", "MPNetModel", word_pieces("MPNet"), (mean,))
    tiny("mpnet-classifier", "MPNetForSequenceClassification", word_pieces("MPNet"), **moods)

    nomic = {"n_positions": 8192, "activation_function": "swiglu", "rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None, "rotary_emb_base": 1000}
    nomic["num_experts"] = 0  # which llama.cpp asks for
    nomic |= dict.fromkeys(["causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "prenorm", "rotary_emb_interleaved"], False)
    whole = {"tokenizer.json": tf.AutoTokenizer.from_pretrained(root / "distilbert-dense").backend_tokenizer.to_str().encode()}
    tiny("nomic-bert", "NomicBertModel", whole | {"tokenizer_config.json": b'{"tokenizer_class": "BertTokenizer"}'}, (mean,), True, **nomic)

    one_segment, unigram = {"type_vocab_size": 1, "max_position_embeddings": 514}, {"sentencepiece.bpe.model": sentence_pieces()}
    tiny("roberta", "RobertaForMaskedLM", roberta_files(), (mean,), **one_segment)
    tiny("roberta-tagger", "RobertaForTokenClassification", roberta_files(add_prefix_space=True), **one_segment, **tags)
    whole = {"tokenizer.json": tf.AutoTokenizer.from_pretrained(root / "roberta").backend_tokenizer.to_str().encode()}
    tiny("roberta-classifier", "RobertaForSequenceClassification", whole, theirs=True, **one_segment, **moods)
    tiny("xlm-roberta-bare", "XLMRobertaForMaskedLM", unigram, (mean,), **one_segment)
    tf.AutoTokenizer.from_pretrained(root / "xlm-roberta-bare").save_pretrained(root / "unigram")
    whole = unigram | {file.name: file.read_bytes() for file in (root / "unigram").glob("tokenizer*")}
    tiny("xlm-roberta", "XLMRobertaModel", whole, (modules.Pooling(64, "cls"),), True, **one_segment)
    tiny("xlm-roberta-reranker", "XLMRobertaForSequenceClassification", whole, theirs=True, **one_segment, **labels("LABEL_0"))

    core = byte_level(["[PAD]", "[CLS]", "[SEP]"], "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]")
    core.add_tokens(["  "])
    files = described(core, pad_token="[PAD]", cls_token="[CLS]", sep_token="[SEP]")
    modern = {"num_hidden_layers": 4, "local_attention": 16, "layer_norm_eps": 1e-5, "pad_token_id": 0}
    modern |= {"bos_token_id": 1, "cls_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
    biases = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
    tiny("modernbert", "ModernBertModel", files, (mean,), True, **modern)
    tiny("modernbert-reranker", "ModernBertForSequenceClassification", files, theirs=True, classifier_pooling="mean", **modern, **labels("LABEL_0"))
    tiny("modernbert-classifier", "ModernBertForSequenceClassification", files, hidden_activation="silu", **modern, **biases, **moods)
    tiny("modernbert-tagger", "ModernBertForTokenClassification", files, global_attn_every_n_layers=2, **modern, **tags)

    plain = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "add_dummy_prefix": False}
    roles = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>"}
    files = {"tokenizer.model": sentence_pieces(model_type="bpe", byte_fallback=True, **plain, **roles)}
    files["tokenizer_config.json"] = b'{"tokenizer_class": "GemmaTokenizer", "add_bos_token": true, "add_eos_token": true}'
    after = mean, modules.Dense(64, 128, False, identity), modules.Dense(128, 64, False, identity), modules.Normalize()
    gemma = {"num_hidden_layers": 6, "num_key_value_heads": 1, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
    tiny("embeddinggemma", "Gemma3TextModel", files, after, True, use_bidirectional_attention=True, **gemma)

    core = byte_level(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    core.add_tokens(["<think>", "</think>"])
    pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    core.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([split, tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)])
    files = described(core, pad_token="<|endoftext|>", eos_token="<|im_end|>")
    qwen, card = {"num_key_value_heads": 1, "head_dim": 32, "max_position_embeddings": 1024}, {"README.md": b"---\nlicense: apache-2.0\n---\n# Qwen3-Reranker-0.6B\n"}
    tiny("qwen3-reranker", "Qwen3ForCausalLM", files | card, theirs=True, **qwen)
    tiny("qwen3-reranker-tied", "Qwen3ForCausalLM", files | card, theirs=True, tie_word_embeddings=True, **qwen)
    # Qwen3-Embedding-8B names a class with an output matrix, but has none.
    tiny("qwen3-embedding", "Qwen3Model", files, (modules.Pooling(64, "lasttoken"),), **qwen)
    config = root / "qwen3-embedding" / "config.json"
    config.write_text(config.read_text().replace("Qwen3Model", "Qwen3ForCausalLM"))


with torch.no_grad():
    if mode == "tiny":
        all_tiny()
    else:
        for path in map(Path, rest):
            record(path.name, path)
