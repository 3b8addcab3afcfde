"""Runs the networks of networks_test.go in PyTorch on a CUDA card, and prints the results as JSON.

Each is timed in F16, channels last, with cuDNN's search, fused attention and a replayed CUDA graph.
Its error is taken against the same network in float64. Given the folder of a sentence-transformers
model as an argument, it also times that in F16 on texts of 8 to 200 words.
"""

import json
import math
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
Network = Callable[[], Tensor]

LEVEL_BITS = 11
WORD = 0xFFFFFFFF


class Builder:
    """Makes the same tensors as the builder in weights_test.go."""

    def __init__(self, dtype: torch.dtype, device: str = "cuda") -> None:
        self.dtype, self.device, self.tensors = dtype, device, 0

    def weight(self, mean: float, deviation: float, *shape: int) -> Tensor:
        self.tensors += 1
        centred = (torch.arange(1 << LEVEL_BITS, dtype=torch.float64) + 0.5) / (1 << LEVEL_BITS) * 2 - 1
        levels = (mean + centred * deviation * math.sqrt(3)).float().half().to(self.device, self.dtype)
        x = (torch.arange(math.prod(shape), device=self.device) + self.tensors * 0x9E3779B9) & WORD
        x = (x ^ x >> 16) * 0x7FEB352D & WORD
        x = (x ^ x >> 15) * 0x846CA68B & WORD
        values = levels[x >> (32 - LEVEL_BITS)].view(shape)
        return values.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else values

    def matrix(self, gain: float, *shape: int) -> Tensor:
        return self.weight(0, gain / math.sqrt(math.prod(shape[1:])), *shape)

    def linear(self, inputs: int, outputs: int, joined: int = 1) -> Layer:
        """Several layers on one input become one product."""
        parts = [(self.matrix(1, outputs, inputs), self.weight(0, 0.1, outputs)) for _ in range(joined)]
        weight, bias = torch.cat([w for w, _ in parts]), torch.cat([b for _, b in parts])
        return lambda x: functional.linear(x, weight, bias)

    def conv(self, inputs: int, outputs: int, size: int, stride: int, gain: float) -> Layer:
        filters, bias = self.matrix(gain, outputs, inputs, size, size), self.weight(0, 0.1, outputs)
        return lambda x: functional.conv2d(x, filters, bias, stride, size // 2)

    def layer_norm(self, width: int) -> Layer:
        scale, shift = self.weight(1, 0.1, width), self.weight(0, 0.1, width)
        return lambda x: functional.layer_norm(x, (width,), scale, shift, 1e-5)

    def bottleneck(self, inputs: int, width: int, stride: int) -> Layer:
        skip = self.conv(inputs, 4 * width, 1, stride, 1) if inputs != 4 * width else lambda x: x
        narrow = self.conv(inputs, width, 1, 1, math.sqrt(2))
        middle = self.conv(width, width, 3, stride, math.sqrt(2))
        widen = self.conv(width, 4 * width, 1, 1, 0.5)
        return lambda x: widen(middle(narrow(x).relu_()).relu_()).add_(skip(x)).relu_()

    def resnet50(self, batch: int) -> Network:
        pixels, stem = self.weight(0, 1, batch, 3, 224, 224), self.conv(3, 64, 7, 2, math.sqrt(2))
        layers: list[Layer] = [lambda x: functional.max_pool2d(stem(x).relu_(), 3, 2, 1)]
        channels = 64
        for stage, blocks in enumerate([3, 4, 6, 3]):
            for block in range(blocks):
                layers.append(self.bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
                channels = 256 << stage
        return sequence(pixels, [*layers, lambda x: x.mean((2, 3)), self.linear(2048, 1000)])

    def inverted_residual(self, inputs: int, width: int, outputs: int, stride: int) -> Layer:
        expand = self.conv(inputs, width, 1, 1, math.sqrt(2)) if width > inputs else None
        filters, bias = self.matrix(1, width, 1, 3, 3), self.weight(0, 0.1, width)
        project = self.conv(width, outputs, 1, 1, 1)

        def layer(x: Tensor) -> Tensor:
            y = expand(x).clamp_(0, 6) if expand else x
            y = project(functional.conv2d(y, filters, bias, stride, 1, groups=width).clamp_(0, 6))
            return y.add_(x) if inputs == outputs else y

        return layer

    def mobilenet_v2(self, batch: int) -> Network:
        pixels, channels = self.weight(0, 1, batch, 3, 224, 224), 32
        layers: list[Layer] = [self.conv(3, channels, 3, 2, math.sqrt(2)), lambda x: x.clamp_(0, 6)]
        for outputs, blocks, stride in [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
            for block in range(blocks):
                width = channels if outputs == 16 else 6 * channels
                layers.append(self.inverted_residual(channels, width, outputs, 1 if block else stride))
                channels = outputs
        layers += [self.conv(channels, 1280, 1, 1, math.sqrt(2)), lambda x: x.clamp_(0, 6).mean((2, 3))]
        return sequence(pixels, [*layers, self.linear(1280, 1000)])

    def encoder_layer(self) -> Layer:
        heads, size, width = 12, 64, 768
        first_norm, qkv, out = self.layer_norm(width), self.linear(width, width, 3), self.linear(width, width)
        second_norm, up, down = self.layer_norm(width), self.linear(width, 4 * width), self.linear(4 * width, width)

        def layer(x: Tensor) -> Tensor:
            q, k, v = torch.unflatten(qkv(first_norm(x)), 2, (3, heads, size)).permute(2, 0, 3, 1, 4)
            x = x + out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
            return x + down(functional.gelu(up(second_norm(x))))

        return layer

    def encoder(self, batch: int, tokens: int, kept: int) -> Network:
        x = self.weight(0, 1, batch, tokens, 768)
        return sequence(x, [*(self.encoder_layer() for _ in range(12)), self.layer_norm(768), lambda x: x[:, :kept]])

    def search(self, queries: int, k: int) -> Network:
        x, table = self.weight(0, 1, queries, 384), self.matrix(1, 1_000_000, 384)
        return lambda: functional.linear(x, table).topk(k).values


def sequence(first: Tensor, layers: list[Layer]) -> Network:
    def run() -> Tensor:
        x = first
        for layer in layers:
            x = layer(x)
        return x

    return run


NETWORKS: dict[str, Callable[[Builder], Network]] = {
    "resnet50-1": lambda b: b.resnet50(1),
    "resnet50-64": lambda b: b.resnet50(64),
    "mobilenet-1": lambda b: b.mobilenet_v2(1),
    "mobilenet-64": lambda b: b.mobilenet_v2(64),
    "vit-1": lambda b: b.encoder(1, 197, 4),
    "vit-64": lambda b: b.encoder(64, 197, 1),
    "whisper": lambda b: b.encoder(1, 1500, 4),
    "top10-1": lambda b: b.search(1, 10),
    "top100-64": lambda b: b.search(64, 100),
}


def replay(network: Network) -> tuple[float, Tensor]:
    """Returns the median milliseconds of a replay, and its output."""
    for _ in range(3):
        network()
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        output = network()
    for _ in range(60):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000, output


def embed(folder: str) -> dict[str, object]:
    """Takes the best of several batch sizes. The error is that of the first few vectors."""
    from sentence_transformers import SentenceTransformer

    model, choices = SentenceTransformer(folder, device="cuda"), random.Random(1)
    words = sorted(word for word in model.tokenizer.get_vocab() if word.isascii() and word.isalpha())
    texts = [" ".join(choices.choices(words, k=choices.randint(8, 200))) for _ in range(2048)]
    exact = model.half().double().encode(texts[:64], convert_to_tensor=True)
    model.half()

    def seconds(batch_size: int) -> float:
        start = time.perf_counter()
        model.encode(texts, batch_size=batch_size)
        return time.perf_counter() - start

    milliseconds = min(statistics.median(seconds(size) for _ in range(3)) for size in (32, 256, 1024)) * 1000
    error = float((model.encode(texts[:64], convert_to_tensor=True) - exact).norm() / exact.norm())
    print(f"{'embed':12} {milliseconds:7.3f} ms, relative error {error:.2e}", file=sys.stderr)
    figures = {"milliseconds": milliseconds, "error": error, "exact": exact.flatten().tolist()}
    return {**figures, "model": str(Path(folder).resolve()), "texts": texts}


def main() -> None:
    results = {"embed": embed(sys.argv[1])} if len(sys.argv) > 1 else {}
    for name, build in NETWORKS.items():
        torch.backends.cudnn.benchmark = False
        exact = build(Builder(torch.float64))()
        torch.backends.cudnn.benchmark = True
        milliseconds, output = replay(build(Builder(torch.float16)))
        error = float((output - exact).norm() / exact.norm())
        print(f"{name:12} {milliseconds:7.3f} ms, relative error {error:.2e}", file=sys.stderr)
        results[name] = {"milliseconds": milliseconds, "error": error, "exact": exact.flatten().tolist()}
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
