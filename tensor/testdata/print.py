"""Writes seeded arrays, and how NumPy prints them, as JSON."""

import base64
import json

import numpy as np

rng = np.random.default_rng(1)
arrays = [np.float32(x) for x in (0, 2.5, -3, 1e-7, 1e20, np.nan, -np.inf)]
arrays += [np.int32(-7), np.zeros((0, 3), np.float32), np.array([np.nan, np.inf], np.float32)]
for shape in [(1,), (5,), (40,), (2, 3), (3, 17), (2, 1, 2, 9), (1001,), (50, 60), (7, 3, 50)]:
    x = rng.standard_normal(shape).astype(np.float32)
    spoiled = x.round(2)
    spoiled.flat[0], spoiled.flat[-1] = np.nan, -np.inf
    arrays += [x, x.round(1), (x * 100).round(), x * 1e-6, x * 1e9, spoiled, (x * 500).astype(np.int32)]

cases = [
    {
        "Type": "F32" if a.dtype == np.float32 else "I32",
        "Shape": a.shape,
        "Data": base64.b64encode(a.tobytes()).decode(),
        "Text": str(a),
    }
    for a in arrays
]
print(json.dumps(cases))
