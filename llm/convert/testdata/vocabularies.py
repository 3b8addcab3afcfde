"""Trains tiny tokenizers of each kind that checkpoints have."""

import io
from pathlib import Path

import sentencepiece
import tokenizers as tk
from transformers.convert_slow_tokenizer import generate_merges

TOKENS, ROWS = 500, 512  # the embedding has spare rows, as Qwen's does
SPECIAL = ["<unk>", "<s>", "</s>"]
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")


def as_files(tokenizer):
    return {"tokenizer.json": tokenizer.to_str().encode()}


def add_bos(tokenizer):
    tokenizer.post_processor = tk.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])


class Trainer:
    """Its methods give a tokenizer's files, and its ids for the prompt."""

    def __init__(self, path, prompt):
        self.lines, self.prompt = Path(path).read_text(encoding="utf-8").splitlines()[:600], prompt

    def byte_level(self, *patterns, llama3=False):
        tokenizer = tk.Tokenizer(tk.models.BPE(ignore_merges=llama3))
        stages = [tk.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not patterns)]
        stages[:0] = [tk.pre_tokenizers.Split(tk.Regex(pattern), "isolated") for pattern in patterns]
        tokenizer.pre_tokenizer = tk.pre_tokenizers.Sequence(stages)
        alphabet = tk.pre_tokenizers.ByteLevel.alphabet()
        trainer = tk.trainers.BpeTrainer(vocab_size=TOKENS, special_tokens=SPECIAL, initial_alphabet=alphabet)
        tokenizer.train_from_iterator(self.lines, trainer)
        if llama3:
            add_bos(tokenizer)
        return as_files(tokenizer), tokenizer.encode(self.prompt).ids

    def sentence_pieces(self, gemma=False):
        """Gives one tokenizer in its two forms. Gemma's puts no space before a text."""
        model, size = io.BytesIO(), ROWS if gemma else TOKENS
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(self.lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=not gemma,
            minloglevel=2,
        )
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        vocab = {processor.id_to_piece(i): i for i in range(size)}
        merges = generate_merges(vocab, {text: processor.get_score(i) for text, i in vocab.items()})
        tokenizer = tk.Tokenizer(tk.models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
        tokenizer.add_special_tokens(SPECIAL)
        if gemma:
            tokenizer.normalizer = tk.normalizers.Replace(" ", "▁")
            tokenizer.pre_tokenizer = tk.pre_tokenizers.Split(" ", "merged_with_previous")
            tokenizer.decoder = tk.decoders.Sequence([tk.decoders.Replace("▁", " "), tk.decoders.ByteFallback()])
        else:
            tokenizer.pre_tokenizer = tk.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        add_bos(tokenizer)
        original = {"tokenizer.model": model.getvalue()}, processor.encode(self.prompt, add_bos=True)
        return original, (as_files(tokenizer), tokenizer.encode(self.prompt).ids)

    def word_pieces(self):
        trained = tk.BertWordPieceTokenizer()
        trained.train_from_iterator(self.lines, vocab_size=TOKENS, show_progress=False)
        tokenizer = tk.BertWordPieceTokenizer(trained.get_vocab())
        return as_files(tokenizer), tokenizer.encode(self.prompt).ids
