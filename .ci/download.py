"""Downloads a model's weights, settings and tokenizer: download.py OWNER/NAME FOLDER."""

import sys

from huggingface_hub import hf_hub_download, list_repo_files

model, folder = sys.argv[1:]
# File by file from main, since a mirror may not serve the commit that a snapshot would ask for.
for name in list_repo_files(model, revision="main"):
    if name.endswith((".json", ".txt")) or name == "model.safetensors":
        hf_hub_download(model, name, revision="main", local_dir=folder)
