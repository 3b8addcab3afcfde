"""Runs the gguf package on the files in a folder.

TYPE.blocks is decoded into TYPE.decoded, and values.f32 is encoded into
TYPE.encoded for each type that has rounding rules.

The package lacks Q1_0 and Q2_0, which are decoded here as ggml defines them.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

ROUNDED = {"F32", "F16", "BF16", "Q8_0", "Q5_0", "Q5_1", "Q4_0", "Q4_1"}
LEVELS = {"Q1_0": [-1, 1], "Q2_0": [-1, 0, 1, 2]}


def decode(blocks, name):
    if name not in LEVELS:
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
    levels = np.float32(LEVELS[name])
    blocks = blocks.reshape(-1, 18)
    shifts = np.arange(0, 8, len(levels) // 2)
    codes = blocks[:, 2:, None] >> shifts & len(levels) - 1
    return levels[codes] * blocks[:, :2].copy().view(np.float16)[..., None]


folder = Path(sys.argv[1])
values = np.fromfile(folder / "values.f32", np.float32)
for path in folder.glob("*.blocks"):
    with np.errstate(all="ignore"):
        decoded = decode(np.fromfile(path, np.uint8), path.stem)
    decoded.tofile(path.with_suffix(".decoded"))
    if path.stem in ROUNDED:
        kind = gguf.GGMLQuantizationType[path.stem]
        gguf.quantize(values, kind).tofile(path.with_suffix(".encoded"))
