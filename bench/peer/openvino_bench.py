#!/usr/bin/env python3
"""Times OpenVINO GenAI with llama-bench's flags and output, so that it can be the peer.

It needs openvino-genai from PyPI, and a real model's GGUF file.
"""

import argparse
import json
import statistics
import time

import numpy as np
import openvino
import openvino_genai

WARM_UPS = 2  # the first runs compile kernels for their shapes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", required=True, help="the GGUF file")
    parser.add_argument("-t", type=int, default=2, help="threads")
    parser.add_argument("-r", type=int, default=1, help="timed runs")
    parser.add_argument("-o", choices=["json"])
    parser.add_argument("-p", type=int, default=512, help="tokens in the prompt; 0 times decode instead")
    parser.add_argument("-n", type=int, default=0, help="tokens to generate")
    flags = parser.parse_args()
    pipeline = openvino_genai.LLMPipeline(flags.m, "CPU", INFERENCE_NUM_THREADS=flags.t)
    random = np.random.default_rng()

    def rate() -> float:
        prompt = openvino.Tensor(random.integers(100, 10_000, (1, flags.p or 1)))  # new, so that no prefix is reused
        start = time.perf_counter()
        pipeline.generate(prompt, max_new_tokens=1 if flags.p else flags.n, ignore_eos=True)
        return float((flags.p or flags.n) / (time.perf_counter() - start))

    rates = [rate() for _ in range(WARM_UPS + flags.r)]
    print(json.dumps([{"avg_ts": statistics.median(rates[WARM_UPS:]), "build_commit": openvino_genai.__version__}]))


if __name__ == "__main__":
    main()
