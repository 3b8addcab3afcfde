"""Saves tiny seeded checkpoints, each with what transformers makes of a prompt.

Usage: checkpoints.py FOLDER TEXT PROMPT. The tokenizers are trained on the file TEXT.
"""

import json
import sys
from pathlib import Path

import torch
import transformers as tf
from vocabularies import LLAMA3, QWEN2, ROWS, Trainer

folder, trainer = Path(sys.argv[1]), Trainer(sys.argv[2], sys.argv[3])


def save(name, model_class, tokenizer, result, dtype=torch.float32, shard="1GB", **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = model_class.config_class(
        vocab_size=ROWS, max_position_embeddings=256, bos_token_id=1, eos_token_id=2, **sizes, **settings
    )
    model = model_class(config).eval()
    files, ids = tokenizer
    with torch.no_grad():
        # Nothing is left at 0 or 1, where a misplaced tensor would go unseen.
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
            parameter.copy_(parameter.to(dtype))
        output = result(model(torch.tensor([ids])))
    model.to(dtype).save_pretrained(folder / name, max_shard_size=shard)
    files = files | {"expected.json": json.dumps({"ids": ids, "output": output.tolist()}).encode()}
    for file, data in files.items():
        (folder / name / file).parent.mkdir(exist_ok=True)
        (folder / name / file).write_bytes(data)


def last_logits(output):
    return output.logits[0, -1]


def decoder(name, model_class, tokenizer, rope=None, **settings):
    rope = {"rope_type": "default", "rope_theta": 500.0} | (rope or {})
    settings |= {"intermediate_size": 96, "num_key_value_heads": 2, "rope_parameters": rope}
    save(name, model_class, tokenizer, last_logits, **settings)


original, converted = trainer.sentence_pieces()
llama3, qwen, bert = trainer.byte_level(LLAMA3, llama3=True), trainer.byte_level(QWEN2), trainer.word_pieces()
stretch = {"factor": 4.0, "original_max_position_embeddings": 64}
bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}

decoder("llama-biases", tf.LlamaForCausalLM, original, attention_bias=True, mlp_bias=True, shard="100KB")
decoder("llama-linear", tf.LlamaForCausalLM, converted, {"rope_type": "linear", "factor": 4.0}, dtype=torch.half)
decoder("llama-3", tf.LlamaForCausalLM, llama3, {"rope_type": "llama3"} | stretch | bands, head_dim=32)
decoder("llama-yarn", tf.LlamaForCausalLM, llama3, {"rope_type": "yarn", "attention_factor": 1.3} | stretch)
decoder("qwen2-yarn", tf.Qwen2ForCausalLM, qwen, {"rope_type": "yarn"} | stretch, tie_word_embeddings=True)
decoder("qwen3", tf.Qwen3ForCausalLM, qwen, head_dim=32, dtype=torch.bfloat16)
save("gpt2", tf.GPT2LMHeadModel, trainer.byte_level(), last_logits)

pooling = {
    "modules.json": b'[{"path": "", "type": "sentence_transformers.models.Transformer"},'
    b'{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]',
    "1_Pooling/config.json": b'{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}',
}
encoder = {"intermediate_size": 96}
save("bert-mean", tf.BertModel, bert, lambda out: out.last_hidden_state[0].mean(0), **encoder)
save("bert-cls", tf.BertModel, (bert[0] | pooling, bert[1]), lambda out: out.last_hidden_state[0, 0], **encoder)
save("bert-rank", tf.BertForSequenceClassification, bert, lambda out: out.logits[0], num_labels=3, **encoder)
