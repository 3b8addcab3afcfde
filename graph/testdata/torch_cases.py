"""Writes seeded inputs for every op, with PyTorch's results, as JSON.

A case's name says which of the test's builders it is for, and its arguments are
the integers that both sides use.
"""

# ruff: noqa: B023
# Each function is called before its loop moves on.

import base64
import json
import math

import numpy as np
import torch
import torch.nn.functional as F

torch.manual_seed(1)
cases = []


def pack(t):
    t = t.to(torch.float32 if t.is_floating_point() else torch.int32).contiguous()
    data = base64.b64encode(t.numpy().tobytes()).decode()
    return {"Integer": not t.is_floating_point(), "Shape": list(t.shape), "Data": data}


def case(name, f, *inputs, args=()):
    # PyTorch computes in float64, so that its own rounding is not in the comparison.
    out = f(*[x.double() if x.is_floating_point() else x for x in inputs])
    outputs = out if isinstance(out, tuple) else (out,)
    cases.append({"Name": name, "Args": list(args), "In": [pack(x) for x in inputs], "Out": [pack(y) for y in outputs]})


def rand(*shape):
    return torch.randn(shape)


def wild(*shape, every=6):
    x = (3 * torch.randn(shape)).round(decimals=1)
    special = torch.tensor([math.nan, math.inf, -math.inf, 0.0])[torch.randint(4, shape)]
    return torch.where(torch.randint(every, shape) == 0, special, x)


def below(limit, *shape):
    return torch.randint(limit, shape)


def elementwise():
    unary = {
        "Neg": torch.neg, "Abs": torch.abs, "Exp": torch.exp, "Log": torch.log, "Sqrt": torch.sqrt,
        "Sin": torch.sin, "Cos": torch.cos, "Tanh": torch.tanh, "Sigmoid": torch.sigmoid, "ReLU": F.relu,
        "SiLU": F.silu, "GELU": lambda x: x * torch.special.ndtr(x), "Softplus": F.softplus,
        "GELUTanh": lambda x: F.gelu(x, approximate="tanh"), "LeakyReLU": lambda x: F.leaky_relu(x, 0.25),
        "Clamp": lambda x: x.clamp(-1, 2), "Scale": lambda x: x * 1.5, "Softmax": lambda x: x.softmax(-1),
        "Erf": torch.erf, "Floor": torch.floor, "Ceil": torch.ceil, "Round": torch.round, "Atan": torch.atan,
        "Sign": lambda x: torch.where(x.isnan(), x, x.sign()), "IsNaN": torch.isnan, "Not": torch.logical_not,
    }  # fmt: skip
    binary = {
        "Add": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Div": torch.div, "Pow": torch.pow,
        "Minimum": torch.minimum, "Maximum": torch.maximum, "Equal": torch.eq, "NotEqual": torch.ne,
        "Less": torch.lt, "LessEqual": torch.le, "Greater": torch.gt, "GreaterEqual": torch.ge,
        "And": torch.logical_and, "Or": torch.logical_or, "Xor": torch.logical_xor,
    }  # fmt: skip
    for name, f in unary.items():
        for x in rand(1, 1), rand(0, 5), 3 * rand(3, 37), wild(30, 7):
            case(name, f, x)
    case("GELU", F.gelu, 3 * rand(3, 37))
    for name, f in binary.items():
        for x, y in (rand(3, 1, 5), rand(7, 1)), (rand(0, 5), rand(5)), (wild(40, 9, every=2), wild(40, 9, every=2)):
            case(name, f, x, y)
        if name not in ("Div", "Pow"):
            case(name, f, below(9, 4, 9) - 4, below(9, 9) - 4)
    for name, f in ("Rem", torch.fmod), ("Mod", torch.remainder):
        case(name, f, wild(40, 9), 3 * rand(9))
        case(name, f, below(99, 4, 9) - 50, 2 * below(9, 9) - 9)
    case("Div", lambda x, y: x.div(y, rounding_mode="trunc"), below(1 << 31, 4, 9) - (1 << 30), 2 * below(9, 9) - 9)
    case("Sign", torch.sign, below(5, 9) - 2)
    case("Where", lambda c, x, y: torch.where(c != 0, x, y), below(3, 5, 1), wild(5, 9), wild(9))
    case("Cast", lambda x: x.int(), 50 * rand(4, 9))
    case("Cast", lambda x: x.float(), below(1 << 30, 4, 9))


def along_axes():
    reductions = {
        "Sum": torch.sum, "Mean": torch.mean, "Max": torch.amax, "Min": torch.amin,
        "ArgMax": torch.argmax, "CumSum": torch.cumsum, "ArgMin": torch.argmin, "Prod": torch.prod,
    }  # fmt: skip
    for x in rand(1, 1, 1), rand(5, 1, 35), rand(0, 3, 2), wild(6, 7, 5, every=12):
        for axis in 0, 1, -1:
            size = x.shape[axis]
            for name, f in reductions.items():
                if size > 0 or name in ("Sum", "Mean", "CumSum"):
                    case(name, lambda x: f(x, axis), x, args=[axis])
            if size == 0:
                continue
            picks = torch.randperm(size)[: (size + 1) // 2]
            entries = torch.randn_like(x.index_select(axis, picks))
            padding = [0, 0] * (2 - axis % 3) + [2, 1]
            case("Gather", lambda x, i: x.index_select(axis, i), x, below(size, 4), args=[axis])
            case("Scatter", lambda x, i, e: x.index_copy(axis, i, e), x, picks, entries, args=[axis])
            case("Slice", lambda x: x.narrow(axis, size // 2, size - size // 2), x, args=[axis, size // 2, size])
            case("Concat", lambda x, e: torch.cat([x, e, x], axis), x, entries, args=[axis])
            case("Pad", lambda x: F.pad(x, padding, value=-1.5), x, args=[axis, 2, 1])
        case("Transpose", lambda x: x.permute(0, 2, 1), x, args=[0, -1, 1])
        case("Reshape", lambda x: x.flatten(1), x, args=[-1, x.shape[1] * x.shape[2]])
        case("Unsqueeze", lambda x: x.unsqueeze(-2), x, args=[-2])
    case("Transpose", lambda x: x.permute(2, 0, 1), rand(2, 3, 5), args=[2, 0, 1])
    case("Gather", lambda x, i: F.embedding(i, x), rand(9, 5), below(9, 2, 3), args=[0])
    special = rand(4, 9)
    special[:, 2], special[:, 5], special[:, 7] = math.nan, math.inf, -math.inf
    for x, k in (rand(1, 1), 1), (rand(0, 4), 2), (rand(3, 2, 41), 7), (special, 9):
        case("TopK", lambda x: tuple(x.topk(k)), x, args=[k])


def integers():
    # Neighbours this large are one number in F32.
    x = (below(3, 5, 6, 7) - 1) * (1 << 28) + below(5, 5, 6, 7) - 2
    for axis in 0, 1, -1:
        for name, f in {"Sum": torch.sum, "Max": torch.amax, "Min": torch.amin, "CumSum": torch.cumsum,
                        "ArgMax": torch.argmax, "ArgMin": torch.argmin}.items():  # fmt: skip
            case(name, lambda x: f(x, axis), x, args=[axis])
        case("Prod", lambda x: x.prod(axis), below(9, 5, 6, 7) - 4, args=[axis])
        case("PadI32", lambda x: F.pad(x, [0, 0] * (2 - axis % 3) + [2, 1], value=-7), x, args=[axis, 2, 1])
        for y in x, wild(5, 6, 7):
            for down in 0, 1:
                case("Sort", lambda y: tuple(y.sort(dim=axis, descending=down == 1, stable=True)), y, args=[axis, down])
    case("TopK", lambda x: tuple(t[..., :3] for t in x.sort(descending=True, stable=True)), x, args=[3])


def moves():
    for x in rand(4, 1, 7), rand(0, 1, 7), below(1 << 30, 4, 1, 7):
        case("Squeeze", lambda x: x.squeeze(1), x, args=[-2])
        case("Expand", lambda x: x.expand(-1, 5, -1), x, args=[-1, 5, 1])
        case("Split", lambda x: x.split([2, 1, 4], -1), x, args=[-1, 2, 1, 4])
        case("Flip", lambda x: x.flip(2), x, args=[2])
        for start, end, step in (1, 7, 2), (0, 7, 9), (5, -1, -2), (6, 2, -4):
            case("SliceStep", lambda x: x[..., list(range(start, end, step))], x, args=[-1, start, end, step])
        for number, mode in enumerate(["reflect", "edge", "wrap"]):
            for margins in (2, 0), (15, 9):
                picks = np.pad(np.arange(7), margins, mode)
                case("PadWith", lambda x: x[..., picks], x, args=[-1, *margins, number])
    case("Expand", lambda x: x.expand(2, 3, 4, 5), rand(3, 1, 5), args=[2, 1, 4, 5])

    reductions = ["sum", "prod", "amin", "amax"]
    for x in rand(4, 5, 6), below(9, 4, 5, 6):
        for axis, shape in (0, (7, 5, 6)), (1, (4, 2, 6)), (-1, (3, 2, 9)):
            picks = below(x.shape[axis], *shape)
            updates = rand(*shape) if x.is_floating_point() else below(9, *shape)
            case("GatherElements", lambda x, i: x.gather(axis, i), x, picks, args=[axis])
            case("ScatterElements", lambda x, i, u: x.scatter(axis, i, u), x, picks, updates, args=[axis, 0])
            for how, name in enumerate(reductions, 1):
                case("ScatterElements", lambda x, i, u: x.scatter_reduce(axis, i, u, name), x, picks, updates, args=[axis, how])
    case("GatherElements", lambda x, i: x.gather(1, i), rand(0, 5), below(5, 0, 1), args=[1])
    x = rand(4, 5, 6)
    for k in 1, 2, 3:
        places, updates = below(4, 3, 2, k), rand(3, 2, *x.shape[k:])
        case("GatherND", lambda x, i: x[i.unbind(-1)], x, places, args=[0])
        for add in 0, 1:
            case("ScatterND", lambda x, i, u: x.index_put(i.unbind(-1), u, add == 1), x, places, updates, args=[add])
    for k in 1, 2:
        case("GatherND", lambda x, i: x[(torch.arange(4)[:, None], *i.unbind(-1))], x, below(5, 4, 3, k), args=[1])


def recur(kind, reverse, x, *operands):
    layer = kind(5, 6, bias=len(operands) > 2).double().requires_grad_(False)
    for parameter, value in zip(layer.parameters(), operands, strict=False):
        parameter.copy_(value)
    first = tuple(state[None] for state in operands[4:])
    y, last = layer(x.flip(0) if reverse else x, first if len(first) == 2 else first[0] if first else None)
    return (y.flip(0) if reverse else y, *(state[0] for state in (last if isinstance(last, tuple) else (last,))))


def signals():
    for kind, gates, states in (torch.nn.LSTM, 4, 2), (torch.nn.GRU, 3, 1):
        operands = [rand(9, 2, 5), rand(6 * gates, 5), rand(6 * gates, 6) / 2, rand(6 * gates), rand(6 * gates), *rand(states, 2, 6)]
        for reverse in 0, 1:
            for given in operands, operands[:3]:
                case(kind.__name__, lambda *v: recur(kind, reverse, *v), *given, args=[reverse])
    for n, hop in (16, 4), (25, 7), (100, 200):
        def spectra(x, window):
            return torch.view_as_real(torch.stft(x, n, hop, window=window, center=False, return_complex=True).mT)
        case("STFT", spectra, rand(2, 100), torch.hann_window(n), args=[hop])
    x = rand(2, 4, 9, 11)
    for args in [0, 1, 1, -1], [1, 0, -1, 2]:
        top, left, bottom, right = args[0], args[1], args[0] + args[2], args[1] + args[3]

        def pad(x, fill=0):
            return F.pad(x, [left, right, top, bottom], value=fill)

        def mean(x):
            return F.avg_pool2d(pad(x), 3, (2, 1))

        def crop(x):
            return F.pad(x, [-left, -right, -top, -bottom])

        case("UnevenConv", lambda x, w: F.conv2d(pad(x), w, stride=(2, 1)), x, rand(3, 4, 3, 3), args=args)
        case("UnevenConvTranspose", lambda x, w: crop(F.conv_transpose2d(x, w, stride=(2, 1))), x, rand(4, 2, 3, 3), args=args)
        case("UnevenMaxPool", lambda x: F.max_pool2d(pad(x, -math.inf), 3, (2, 1)), x, args=args)
        case("UnevenAvgPool", lambda x: mean(x) / mean(torch.ones_like(x)), x, args=args)


def layers():
    for x in rand(1, 1), rand(0, 6), rand(3, 2, 35), wild(20, 9, every=25):
        n = x.shape[-1]
        case("Linear", F.linear, x, rand(7, n))
        case("MatMul", torch.matmul, x, rand(n, 3))
        case("RMSNorm", lambda x, w: F.rms_norm(x, [n], w, 1e-3), x, rand(n))
        case("LayerNorm", lambda x, w, b: F.layer_norm(x, [n], w, b, 1e-3), x, rand(n), rand(n))
    case("PlainLayerNorm", lambda x, w: F.layer_norm(x, [9], w, None, 1e-3), rand(3, 9), rand(9))
    case("MatMul", torch.matmul, rand(2, 1, 5, 3), rand(4, 3, 7))
    case("MatMul", torch.matmul, rand(0, 5, 3), rand(0, 3, 7))
    for x in rand(2, 6), rand(0, 6, 3), rand(3, 6, 5, 1), wild(5, 6, 3, every=25):
        case("GroupNorm", lambda x, w, b: F.group_norm(x, 3, w, b, 1e-3), x, rand(6), rand(6), args=[3])
        case("BatchNorm", lambda *v: F.batch_norm(*v, eps=1e-3), x, rand(6), torch.rand(6), rand(6), rand(6))


def images():
    for x in rand(2, 4, 9, 11), rand(0, 4, 9, 11), wild(1, 4, 9, 11, every=150):
        signal = x[:, :, 0]
        for stride, padding, dilation, groups in (1, 0, 1, 1), (2, 1, 1, 2), (3, 2, 2, 4):
            args = [stride, padding, dilation, groups]
            back = [stride, padding, stride - 1, groups, dilation]
            case("Conv2D", lambda *v: F.conv2d(*v, *args), x, rand(8, 4 // groups, 3, 2), rand(8), args=args)
            case("Conv1D", lambda *v: F.conv1d(*v, *args), signal, rand(8, 4 // groups, 3), rand(8), args=args)
            case("ConvTranspose", lambda *v: F.conv_transpose2d(*v, *back), x, rand(4, 3, 2, 3), rand(3 * groups), args=args)
            case("ConvTranspose", lambda *v: F.conv_transpose1d(*v, *back), signal, rand(4, 1, 3), rand(groups), args=args)
        for args in [1, 1, 0], [2, 2, 0], [3, 2, 1]:
            case("MaxPool", lambda x: F.max_pool2d(x, *args), x, args=args)
            case("MaxPool", lambda x: F.max_pool1d(x, *args), signal, args=args)
            case("AvgPool", lambda x: F.avg_pool2d(x, *args), x, args=args)
            case("AvgPool", lambda x: F.avg_pool1d(x, *args), signal, args=args)
    for x in rand(2, 3, 5, 7), rand(0, 3, 5, 7), rand(1, 1, 1, 1):
        for size in [1, 1], [10, 14], [3, 16]:
            case("Nearest", lambda x: F.interpolate(x, size), x, args=size)
            case("Bilinear", lambda x: F.interpolate(x, size, mode="bilinear"), x, args=size)
            case("Bilinear", lambda x: F.interpolate(x, size[1:], mode="linear"), x[:, :, 0], args=size[1:])
    case("Nearest", lambda x: F.interpolate(x, [7, 9]), wild(1, 2, 5, 7), args=[7, 9])
    x, grid = rand(2, 3, 5, 7), rand(2, 4, 6, 2)
    for size in [3, 16], [9, 4]:
        case("Resize", lambda x: F.interpolate(x, size, mode="nearest-exact"), x, args=[0, 0, 0, *size])
        for i, mode in enumerate(["bilinear", "bicubic"], 1):
            for corners, antialias in (False, False), (True, False), (False, True):
                how = {"mode": mode, "align_corners": corners, "antialias": antialias}
                case("Resize", lambda x: F.interpolate(x, size, **how), x, args=[i, int(corners), int(antialias), *size])
    for nearest, mode in enumerate(["bilinear", "nearest"]):
        for outside, padding in enumerate(["zeros", "border", "reflection"]):
            for corners in 0, 1:
                case("GridSample", lambda x, g: F.grid_sample(x, g, mode, padding, bool(corners)), x, grid, args=[nearest, corners, outside])


def attend(q, k, v, mask=None, causal=False):
    q, k, v = (t.transpose(-2, -3) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True).transpose(-2, -3)


def ragged(q, k, v, ends):
    sequence = torch.bucketize(torch.arange(len(q)), ends, right=True)
    return attend(q, k, v, sequence[:, None] == sequence[None, :])


def local(q, k, v, ends, bias):
    token, radius = torch.arange(len(q)), bias.shape[1] // 2
    sequence, after = torch.bucketize(token, ends, right=True), token[None, :] - token[:, None]
    hidden = (sequence[:, None] != sequence[None, :]) | (after.abs() > radius)
    return attend(q, k, v, bias[:, after.clamp(-radius, radius) + radius].masked_fill(hidden, -math.inf))


def rotate(x, positions, frequencies, halves):
    turn = torch.polar(torch.ones(()).double(), positions[:, None, None] * frequencies)
    if halves:
        z = torch.complex(*x.chunk(2, -1)) * turn
        return torch.cat([z.real, z.imag], -1)
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turn).flatten(-2)


def attention():
    for lead in [1], [19], [2, 5], [0, 5]:
        q, k, v = rand(*lead, 6, 5), rand(*lead, 2, 5), rand(*lead, 2, 5)
        mask = rand(lead[-1], lead[-1]).masked_fill(below(3, lead[-1], lead[-1]) == 0, -math.inf)
        mask[0] = -math.inf
        case("Attention", attend, q, k, v)
        case("Causal", lambda *v: attend(*v, causal=True), q, k, v)
        case("Masked", attend, q, k, v, mask)
    case("Attention", attend, rand(3, 2, 8), rand(11, 2, 8), rand(11, 2, 8))
    case("Ragged", ragged, rand(12, 2, 8), rand(12, 1, 8), rand(12, 1, 8), torch.tensor([1, 5, 5, 12]))
    case("Local", local, rand(12, 2, 8), rand(12, 1, 8), rand(12, 1, 8), torch.tensor([1, 5, 5, 12]), rand(2, 5))
    for tokens in 0, 1, 7:
        for halves in 0, 1:
            case("RoPE", lambda *v: rotate(*v, halves), rand(tokens, 3, 8), below(9000, tokens), torch.rand(4), args=[halves])
    q, k, v = rand(45, 4, 8), rand(45, 2, 8).half().float(), rand(45, 2, 8).half().float()
    case("Paged", lambda *v: attend(*v, causal=True), q, k, v)
    case("Paged", lambda *v: capped(*v, 9, 2), q, k, v, rand(4), args=[9, 2])


def capped(q, k, v, sinks, window, cap):
    k, v = (t.repeat_interleave(2, 1) for t in (k, v))
    scores = cap * torch.tanh(torch.einsum("thd,shd->hts", q, k) / math.sqrt(q.shape[-1]) / cap)
    seen = torch.ones(len(q), len(q)).tril().triu(1 - window) > 0
    scores = torch.cat([scores.masked_fill(~seen, -math.inf), sinks[:, None, None].expand(-1, len(q), 1)], -1)
    return torch.einsum("hts,shd->thd", scores.softmax(-1)[..., :-1], v)


def mix(gating, x, chosen, shares, gate, up, down, gate_bias, up_bias, down_bias):
    g = torch.einsum("tkfd,td->tkf", gate[chosen], x) + gate_bias[chosen]
    u = torch.einsum("tkfd,td->tkf", up[chosen], x) + up_bias[chosen]
    low = g.clamp(max=7)
    hidden = [F.silu(g) * u, F.gelu(g, approximate="tanh") * u, low * (1.702 * low).sigmoid() * (u.clamp(-7, 7) + 1)][gating]
    return torch.einsum("tk,tkd->td", shares, torch.einsum("tkdf,tkf->tkd", down[chosen], hidden) + down_bias[chosen])


def delta(rows, decay, rate):
    q, k, v = rows.split([10, 10, 12], -1)
    q, k = (F.normalize(t.unflatten(-1, (2, 5)), dim=-1).repeat(1, 2, 1) for t in (q, k))
    state, out = torch.zeros(4, 5, 3).double(), []
    for t, value in enumerate(v.unflatten(-1, (4, 3))):
        state = state * decay[t, :, None, None].exp()
        state = state + k[t, :, :, None] * (rate[t, :, None] * (value - torch.einsum("hk,hkv->hv", k[t], state)))[:, None]
        out.append(torch.einsum("hk,hkv->hv", q[t], state) / math.sqrt(5))
    return torch.stack(out)


def mixers():
    for gating in range(3):
        weights = rand(4, 6, 9), rand(4, 6, 9), rand(4, 9, 6) / 20, 5 * rand(4, 6), 5 * rand(4, 6), rand(4, 9)
        case("Experts", lambda *v: mix(gating, *v), rand(7, 9), below(4, 7, 2), torch.rand(7, 2), *weights, args=[gating])
    for tokens in 1, 11:
        x, taps = rand(tokens, 5), rand(5, 4)
        case("ShortConv", lambda x, w: F.silu(F.conv1d(F.pad(x.T, (3, 0)), w[:, None], groups=5)).T, x, taps, args=[3, 5])
        case("GatedDelta", delta, 3 * rand(tokens, 32), -torch.rand(tokens, 4), torch.rand(tokens, 4), args=[4, 5, 3])


mixers()
elementwise()
along_axes()
layers()
images()
attention()
integers()
moves()
signals()
print(json.dumps(cases))
