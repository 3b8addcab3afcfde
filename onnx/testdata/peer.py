"""Times ONNX Runtime: peer.py MODEL THREADS.

Each line of its input is the folder of a data set, or a number N for sentences of 1 to N tokens. It answers in nanoseconds.
"""

import functools
import sys
import time

import numpy as np
import onnxruntime
from safetensors.numpy import load_file

options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = int(sys.argv[2]), 3
options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, the cores are heddle's
session = onnxruntime.InferenceSession(sys.argv[1], options)


@functools.cache
def feeds(request):
    if request.isdigit():
        fills = {"input_ids": 2000, "attention_mask": 1, "token_type_ids": 0}
        return [{name: np.full((1, 1 + n), x, np.int64) for name, x in fills.items()} for n in range(int(request))]
    return [load_file(f"{request}/inputs.safetensors")]


for line in sys.stdin:
    ready = feeds(line.strip())
    start = time.perf_counter_ns()
    for feed in ready:
        session.run(None, feed)
    print(time.perf_counter_ns() - start, flush=True)
