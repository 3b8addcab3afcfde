"""Prints transformers' greedy answers about some images, as JSON: smolvlm.py MODEL TOKENS QUESTION IMAGE..."""

import json
import sys
from pathlib import Path

import torch
import transformers as tf
from PIL import Image

folder, tokens, question, *paths = sys.argv[1:]
processor = tf.AutoProcessor.from_pretrained(folder)
model = tf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
answers = {}
for path in paths:
    # transformers drops transparency, and so shows whatever colours lie under it.
    image = Image.open(path).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    chat = [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": question}]}]
    inputs = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt")
    length = inputs["input_ids"].shape[1]
    ids = model.generate(**inputs, max_new_tokens=int(tokens), do_sample=False)[0, length:]
    answers[Path(path).name] = {"prompt": length, "text": processor.decode(ids, skip_special_tokens=True)}
print(json.dumps(answers))
