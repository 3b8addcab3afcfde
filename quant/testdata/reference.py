"""Runs the gguf package on the files in a folder.

TYPE.blocks is decoded into TYPE.decoded, and values.f32 is encoded into
TYPE.encoded for each type that the package can encode.
"""

import contextlib
import sys
from pathlib import Path

import gguf
import numpy as np

folder = Path(sys.argv[1])
values = np.fromfile(folder / "values.f32", np.float32)
for path in folder.glob("*.blocks"):
    kind = gguf.GGMLQuantizationType[path.stem]
    with np.errstate(all="ignore"):
        decoded = gguf.dequantize(np.fromfile(path, np.uint8), kind)
    decoded.tofile(path.with_suffix(".decoded"))
    with contextlib.suppress(NotImplementedError):
        gguf.quantize(values, kind).tofile(path.with_suffix(".encoded"))
