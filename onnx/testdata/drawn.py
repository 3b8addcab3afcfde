"""Single nodes whose attributes and shapes are drawn at random, where the node cases have only a few."""

import numpy as np
from onnx import helper, numpy_helper


def all_nodes(rng, rounds):
    """Yields a name, a model and its feed. ONNX Runtime refuses some of them."""

    def f(*shape):
        return rng.standard_normal(shape, np.float32)

    def ints(low, high, n):
        return rng.integers(low, high + 1, n)

    def one(*choices):
        return choices[rng.integers(len(choices))]

    def axes(rank):
        return rng.permutation(rank)[: rng.integers(1, rank + 1)] - one(0, rank)

    def node(op, x, *constants, opset=21, outputs="y", **attributes):
        constants = constants[:-1] if constants and constants[-1] is None else constants
        names = ["" if c is None else f"c{i}" for i, c in enumerate(constants)]
        weights = [numpy_helper.from_array(np.asarray(c), name) for name, c in zip(names, constants) if name]
        attributes = {key: a.tolist() if isinstance(a, np.ndarray | np.integer) else a for key, a in attributes.items()}
        declared = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph([helper.make_node(op, ["x", *names], list(outputs), **attributes)], op, [declared], results, weights)
        return op, helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), {"x": x}

    for _ in range(rounds):
        n, groups = one(1, 2, 2, 3), one(1, 1, 2)
        size, image = ints(1, 4, n), f(one(1, 2), 2 * groups, *ints(7, 10, n))
        window = {"kernel_shape": size, "strides": ints(1, 3, n)}
        if one(0, 0, 1):
            window["auto_pad"] = one("SAME_UPPER", "SAME_LOWER", "VALID")
        else:
            window |= {"pads": ints(0, 3, 2 * n) % np.tile(size, 2), "dilations": ints(1, one(1, 2), n)}
        yield node("Conv", image, f(3 * groups, 2, *size), one(None, f(3 * groups)), group=groups, **window)
        if n < 3:
            more = {"output_padding": ints(0, 2, n) % window["strides"], "group": groups}
            yield node("ConvTranspose", image, f(2 * groups, 3, *size), one(None, f(3 * groups)), **more, **window)
        ceil = one(0, 1) if "pads" in window and max(window["dilations"]) == 1 else 0
        yield node("MaxPool", image, ceil_mode=ceil, **window)
        yield node("AveragePool", image, ceil_mode=ceil, count_include_pad=one(0, 1), **window)

        picture = f(1, 2, *ints(1, 8, 2))
        target = one([np.array([1, 1, *rng.choice([0.5, 0.7, 1, 1.5, 2, 3, 4], 2)], np.float32)], [None, np.array([1, 2, *ints(1, 12, 2)])])
        coordinates = one("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")
        how = {"mode": one("nearest", "linear", "cubic"), "nearest_mode": one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")}
        yield node("Resize", picture, None, *target, coordinate_transformation_mode=coordinates, **how)

        rank = one(1, 2, 3, 4)
        x, axis, some = f(*ints(1, 5, rank)), rng.integers(-rank, rank), axes(rank)
        whole, k = (x * 4).astype(np.int64), len(some)
        ends = np.where(ints(0, 3, k) > 0, ints(-6, 6, k), one(2**63 - 1, -(2**63)))
        yield node("Slice", one(x, whole), ints(-6, 6, k), ends, some, ints(1, 3, k) * rng.choice([1, 1, -1], k))
        yield node("Pad", one(x, whole), ints(0, 2, 2 * k), None, some, mode=one("constant", "reflect", "edge"))
        yield node("Pad", picture, np.array([0, 0, *ints(-1, 2, 2), 0, 0, *ints(0, 2, 2)]), np.float32(3))
        yield node("Gather", one(x, whole), rng.integers(-x.shape[axis], x.shape[axis], ints(1, 3, one(0, 1, 2))), axis=axis)
        yield node("Expand", one(x, whole), np.array([2, *np.where(np.array(x.shape) == 1, 3, 1)]))
        yield node("Tile", x, ints(1, 3, rank))
        yield node(one("Softmax", "LogSoftmax"), x, axis=axis, opset=one(11, 13))
        yield node(one("ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd", "ReduceL1"), one(x, whole % 3), some, keepdims=one(0, 1))
        yield node(one("ArgMax", "ArgMin"), whole.astype(np.float32), axis=axis, keepdims=one(0, 1), select_last_index=one(0, 1))
        yield node("TopK", one(x, whole), ints(1, x.shape[axis], 1), axis=axis, largest=one(0, 1), outputs="yz")
        yield node("CumSum", one(x, whole), np.array(axis), exclusive=one(0, 1), reverse=one(0, 1))
        yield node("MatMul", x, f(*one([], [1], [3, 1, 1, 1]), x.shape[-1], 3) if one(0, 1, 1) else f(x.shape[-1]))
        yield node(one("Div", "Mod"), whole, rng.choice([-3, -2, 2, 5], x.shape[-1]))
        yield node("LayerNormalization", x, f(*x.shape[axis:]), one(None, f(*x.shape[axis:])), axis=axis, epsilon=0.01)
