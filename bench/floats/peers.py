"""Times the peers: reads the name of some work on each line, and prints its median seconds.

The arguments are the number of threads and the seconds that a turn lasts.
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

THREADS, TURN = int(sys.argv[1]), float(sys.argv[2])
RANDOM = np.random.default_rng(1)

Work = Callable[[], object]


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


class Network:
    """An ONNX graph with random weights, whose input is named x."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []

    def apply(self, op: str, *operands: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], **attributes))
        return name

    def fused(self, op: str, *operands: str, **attributes: Any) -> str:
        """One of ONNX Runtime's own operators, as its optimizer for transformers would choose."""
        return self.apply(op, *operands, domain="com.microsoft", **attributes)

    def weight(self, *shape: int) -> str:
        return self.constant(normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5))

    def constant(self, values: object) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.apply("Gemm", x, self.weight(outputs, inputs), self.weight(outputs), transB=1)

    def convolve(self, x: str, inputs: int, outputs: int, size: int, stride: int) -> str:
        """A convolution with its BatchNorm folded in, as exporters leave it."""
        filters, bias = self.weight(outputs, inputs, size, size), self.weight(outputs)
        return self.apply("Conv", x, filters, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def compile(self, y: str, *shape: int) -> Work:
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return functools.partial(session.run, None, {"x": normal(*shape)})


def resnet18() -> Work:
    n, inputs = Network(), 64
    x = n.apply("Relu", n.convolve("x", 3, inputs, 7, 2))
    x = n.apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in range(8):
        outputs = 64 << block // 2
        stride = outputs // inputs
        shortcut = x if stride == 1 else n.convolve(x, inputs, outputs, 1, stride)
        x = n.apply("Relu", n.convolve(x, inputs, outputs, 3, stride))
        x = n.apply("Relu", n.apply("Add", n.convolve(x, outputs, outputs, 3, 1), shortcut))
        inputs = outputs
    features = n.apply("Flatten", n.apply("GlobalAveragePool", x))
    return n.compile(n.linear(features, inputs, 1000), 1, 3, 224, 224)


def mlp() -> Work:
    n, x = Network(), "x"
    for _ in range(2):
        x = n.apply("Relu", n.linear(x, 1024, 1024))
    return n.compile(n.linear(x, 1024, 1024), 64, 1024)


def encoder(texts: int, tokens: int, width: int, layers: int) -> Work:
    """BERT's layers and its pooling. The peer is spared tokenizing and embedding."""
    n, x = Network(), "x"

    def project(x: str, inputs: int, outputs: int) -> str:
        return n.apply("MatMul", x, n.weight(inputs, outputs))

    def add_and_normalize(x: str, residual: str) -> str:
        return n.fused("SkipLayerNormalization", x, residual, n.weight(width), n.weight(width), n.weight(width))

    for _ in range(layers):
        mixed = n.fused("Attention", x, n.weight(width, 3 * width), n.weight(3 * width), num_heads=12)
        x = add_and_normalize(project(mixed, width, width), x)
        hidden = n.fused("BiasGelu", project(x, width, 4 * width), n.weight(4 * width))
        x = add_and_normalize(project(hidden, 4 * width, width), x)
    return n.compile(n.apply("ReduceMean", x, axes=[1]), texts, tokens, width)


def openvino_encoder(texts: int, tokens: int, width: int, layers: int, norms_first: bool) -> Work:
    """Encoder layers with 12 heads and F16 weights, which OpenVINO computes in BF16, and a mean over the tokens."""
    import openvino
    from openvino import opset13 as ops

    def weight(*shape: int) -> Any:
        values = normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        return ops.convert(ops.constant(values.astype(np.float16)), np.float32)

    def linear(x: Any, inputs: int, outputs: int) -> Any:
        return ops.matmul(x, weight(outputs, inputs), False, True) + weight(outputs)

    def norm(x: Any) -> Any:
        return ops.mvn(x, np.array([-1]), True, 1e-5, "inside_sqrt") * weight(width) + weight(width)

    def attend(x: Any) -> Any:
        swap, heads = np.array([0, 2, 1, 3]), np.array([texts, tokens, 12, width // 12])
        q, k, v = (ops.transpose(ops.reshape(linear(x, width, width), heads, False), swap) for _ in range(3))
        mixed = ops.transpose(ops.scaled_dot_product_attention(q, k, v), swap)
        return linear(ops.reshape(mixed, np.array([texts, tokens, width]), False), width, width)

    def feed_forward(x: Any) -> Any:
        return linear(ops.gelu(linear(x, width, 4 * width), "erf"), 4 * width, width)

    x = given = ops.parameter([texts, tokens, width], np.float32)
    for block in [attend, feed_forward] * layers:
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    model = openvino.Model([ops.reduce_mean(x, np.array([1]))], [given])
    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "bf16", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return functools.partial(request.infer, [normal(texts, tokens, width)], share_inputs=True)


def product() -> Work:
    """NumPy's wheels for x86-64 multiply with OpenBLAS."""
    return functools.partial(np.matmul, *(normal(2048, 2048) for _ in range(3)))


def single(build: Callable[[Network], str], *shape: int) -> Callable[[], Work]:
    n = Network()
    return lambda: n.compile(build(n), *shape)


WORKS: dict[str, Callable[[], Work]] = {
    "resnet18": resnet18,
    "mlp": mlp,
    "product": product,
    "op-conv": single(lambda n: n.apply("Conv", "x", n.weight(1, 1, 101)), 1, 1, 1 << 20),
    "op-softmax": single(lambda n: n.apply("Softmax", "x"), 1 << 19, 2),
    "op-resize": single(lambda n: n.apply("Resize", "x", "", n.constant([1, 1, 2, 2]), mode="linear"), 1, 1, 512, 512),
    "op-pairs": single(lambda n: n.apply("Mul", "x", n.weight(2)), 1 << 19, 2),
    "op-sin": single(lambda n: n.apply("Sin", n.apply("Mul", "x", n.constant(1e6))), 1 << 20),
    "openvino-minilm": lambda: openvino_encoder(8, 128, 384, 6, norms_first=False),
    "openvino-vit": lambda: openvino_encoder(1, 197, 768, 12, norms_first=True),
}


@functools.cache
def warmed(name: str) -> Work:
    kind, *sizes = name.split()
    work = encoder(*map(int, sizes)) if kind == "encoder" else WORKS[name]()
    work()
    return work


def main() -> None:
    for line in sys.stdin:
        work, times = warmed(line.strip()), []
        end = time.perf_counter() + TURN
        while (start := time.perf_counter()) < end:
            work()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


main()
