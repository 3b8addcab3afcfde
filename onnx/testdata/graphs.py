"""Small graphs for what neither the node cases nor the exports reach."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser


def all_graphs(rng):
    """Yields a name, a model and its feeds."""

    def f(*shape):
        return rng.standard_normal(shape, np.float32)

    def i32(x):
        return np.array(x, np.int32)

    def codes(*shape, dtype=np.uint8):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def scales(*shape, size=0.02):
        return (rng.uniform(0.5, 1, shape) * size).astype(np.float32)

    def graph(name, body, outputs, feeds, functions="", opset=21, **weights):
        """Outputs are floats, unless a name comes after its type."""
        feeds = feeds if isinstance(feeds, list) else [feeds]
        m = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]> g () => () {{ {body} }} {functions}')
        m.graph.initializer.extend(w if isinstance(w, onnx.TensorProto) else numpy_helper.from_array(np.asarray(w), key) for key, w in weights.items())
        m.graph.input.extend(helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), None) for key, x in feeds[0].items())
        for output in outputs.split(","):
            *kind, key = output.split()
            m.graph.output.append(helper.make_tensor_value_info(key, getattr(onnx.TensorProto, (kind or ["float"])[0].upper()), None))
        return name, m, feeds

    ms = "com.microsoft."
    rows = [{"x": f(2, 5, 64)}, {"x": f(1, 1, 64)}]
    yield graph("fused-norms", f"""
        a, "", "", b = {ms}SkipLayerNormalization<epsilon=0.001>(x, x, g, s, bias)
        c, "", "", d = {ms}SkipSimplifiedLayerNormalization(x, a, g, bias)
        e = SimplifiedLayerNormalization(x, g)
        h = {ms}BiasGelu(x, bias) i = {ms}FastGelu(x, bias) j = {ms}QuickGelu(x) k = {ms}Gelu(x)
        l = {ms}FusedMatMul<alpha=0.5, transB=1>(x, x)""", "a, b, c, d, e, h, i, j, k, l", rows, g=f(64), s=f(64), bias=f(64))
    mask = i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    yield graph("fused-encoder", f"""
        x, lengths, sum = {ms}EmbedLayerNormalization(ids, segments, words, positions, kinds, g, s, mask)
        a = {ms}Attention<num_heads=2>(x, w, bias, lengths)
        b = {ms}Attention<num_heads=4, scale=0.3, qkv_hidden_sizes=[20, 20, 8]>(x, w, bias, mask, "", relative)
        c, present = {ms}Attention<num_heads=2, unidirectional=1>(x, w, bias, "", past)
        d, dk, dv = {ms}MultiHeadAttention<num_heads=2>(x, a, c, bias, mask, "", "", "")
        e, ek, ev = {ms}MultiHeadAttention<num_heads=2, unidirectional=1>(x, a, c, "", "", "", pk, pk)
        h = {ms}MultiHeadAttention<num_heads=2>(x, pk, pk, bias)""", "int32 lengths, sum, a, b, c, present, d, e, ek, ev, h",
        {"ids": i32(rng.integers(0, 9, (2, 5))), "segments": 1 - mask, "mask": mask, "past": f(2, 2, 2, 3, 8), "pk": f(2, 2, 3, 8)},
        words=f(9, 16), positions=f(7, 16), kinds=f(2, 16), g=f(16), s=f(16), w=f(16, 48) / 4, bias=f(48), relative=f(1, 4, 5, 5))

    angles = f(32, 8)
    turns = {"cos": np.cos(angles), "sin": np.sin(angles)}
    yield graph("fused-rotary", f"""
        a = {ms}RotaryEmbedding(x, positions, cos, sin)
        b = {ms}RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=16>(x, offset, cos, sin)""", "a, b",
        {"x": f(2, 5, 64), "positions": rng.integers(0, 32, (2, 5)), "offset": np.array([3])}, **turns)

    def step(tokens, lengths, past):
        batch = len(lengths)
        cache = f(batch, 2, past, 16) * (np.arange(past)[:, None] < (i32(lengths) - tokens)[:, None, None, None])
        return {"q": f(batch, tokens, 64), "k": f(batch, tokens, 32), "past": cache, "lengths": i32(lengths) - 1, "total": i32(max(lengths))}

    yield graph("fused-decoder", f"""
        v = Sin(k) qkv = Concat<axis=2>(q, k, v)
        a, ak, av = {ms}GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(q, k, v, past, past, lengths, total, cos, sin)
        b, bk, bv = {ms}GroupQueryAttention<num_heads=4, kv_num_heads=2, local_window_size=3, softcap=2.0>(qkv, "", "", past, past, lengths, total)""",
        "a, ak, av, b", [step(5, [5, 5], 0), step(1, [7, 4], 6), step(3, [9], 6)], **turns)

    def nbits(name, bits, block, zeros=None, size=0.02):
        weights = {"w": codes(24, 128 // block, block * bits // 8), "s": scales(24 * 128 // block, size=size), "bias": f(24) * size}
        weights |= {} if zeros is None else {"z": zeros}
        body = f'y = {ms}MatMulNBits<K=128, N=24, bits={bits}, block_size={block}>(x, w, s, "{"z" if "z" in weights else ""}", "", bias)'
        return graph(name, body, "y", [{"x": f(2, 5, 128)}, {"x": f(1, 128)}], **weights)

    yield nbits("4-bit-quantized", 4, 32)
    yield nbits("4-bit-offset-quantized", 4, 128, codes(24))
    yield nbits("4-bit-faint-quantized", 4, 64, size=1e-8)
    yield nbits("4-bit-short-blocks", 4, 16, codes(24 * 4))
    yield nbits("8-bit-quantized", 8, 32, codes(24 * 4))
    body = f"y = {ms}MatMulNBits<K=64, N=8, bits=4, block_size=32>(x, w, s, z)"
    yield graph("changing-zeros-quantized", body, "y", [{"x": f(2, 64), "z": codes(8)} for _ in range(2)], w=codes(8, 2, 16), s=scales(16))
    nibbles = helper.make_tensor("n", onnx.TensorProto.INT4, [64, 24], rng.integers(-8, 8, 64 * 24))
    yield graph("weights-quantized", f"""
        a = {ms}DynamicQuantizeMatMul(x, w, s, z, bias)
        xq, xs, xz = DynamicQuantizeLinear(x)
        b = {ms}MatMulIntegerToFloat(xq, w, xs, s, xz, z)
        c = {ms}QAttention<num_heads=2>(xq, w, bias, xs, s, "", xz, z)
        blocked = DequantizeLinear<axis=0, block_size=32>(n, blocks) d = MatMul(x, blocked)
        rowwise = DequantizeLinear<axis=0>(t, s) turned = Transpose(rowwise) e = MatMul(x, turned)""", "a, b, c, d, e", rows,
        w=codes(64, 24), s=scales(24, size=0.002), z=codes(24) // 8 + 100, bias=f(24), n=nibbles, blocks=scales(2, 24), t=codes(24, 64, dtype=np.int8))
    yield graph("deep-integer-product", "y = MatMulInteger(a, b)", "int32 y", {"a": codes(3, 2000) | 192, "b": codes(2000, 5) | 192})

    yield graph("patterns", """
        square = Pow(x, two) variance = ReduceMean(square, last) shifted = Add(variance, epsilon) root = Sqrt(shifted)
        inverse = Div(one, root) normed = Mul(x, inverse) rms = Mul(g, normed) rmsShifted = Add(rms, g)
        mean = ReduceMean(x, last) d = Sub(x, mean) dd = Mul(d, d) v = ReduceMean(dd, last) ve = Add(v, epsilon) r = Sqrt(ve)
        n = Div(d, r) byRow = Mul(n, x) byColumn = Mul(n, g) twice = Mul(byColumn, g) mixed = Add(byColumn, column)
        cube = Pow(x, three) small = Mul(cube, c) sum = Add(x, small) inner = Mul(k, sum) t = Tanh(inner) gate = Add(one, t)
        halved = Mul(x, half) gelu = Mul(halved, gate) other = Mul(d, gate)
        e = Erf(halved) notGate = Add(e, one) notGelu = Mul(x, notGate)
        turned = Transpose<perm=[0, 2, 1]>(x) scores = MatMul(x, turned) scaled = Div(scores, many)
        masked = Where(visible, scaled, low) p = Softmax(masked) attention = MatMul(p, d)
        down = Softmax<axis=1>(scaled) notAttention = MatMul(down, x)""",
        "rms, rmsShifted, byRow, twice, mixed, gelu, other, notGelu, attention, notAttention", {"x": f(2, 8, 8), "visible": np.tri(8, k=-1, dtype=bool)},
        last=[-1], g=f(8), column=f(8, 1), **{key: np.float32(x) for key, x in {
            "one": 1, "two": 2, "three": 3, "half": 0.5, "many": 6, "epsilon": 0.01, "c": 0.044715, "k": 0.7978845608, "low": np.finfo(np.float32).min,
        }.items()})

    yield graph("control", """
        y, trail = Loop(trips, always, x) <body = b (int64 i, bool more, float[N] state) => (bool again, float[M] next, float[1] seen) {
            total = ReduceSum<keepdims=0>(state) big = Greater(total, zero)
            extra = If(big) <then_branch = t () => (float[1] a) { a = own.Shrink<by=3.0>(total) }, else_branch = e () => (float[1] b) { b = ReduceMax(x) }>
            next = Concat<axis=0>(state, extra) size = Size(next) again = Less(size, most) seen = own.Shrink(total)
        }>""", "y, trail", [{"x": f(n), "trips": np.array(trips)} for n, trips in [(2, 3), (3, 100), (1, 0)]],
        functions="""<domain: "own", opset_import: ["": 21]> Shrink <by: float = 2.0> (v) => (w) {
            k = Constant<value_float: float = @by>() axes = Constant<value_ints=[0]>() q = Div(v, k) n = Neg(q) w = Unsqueeze(n, axes) }""",
        zero=np.float32(0), most=np.int64(9), always=True)
    yield graph("detections", """
        sure = Greater(x, limit) found = NonZero(sure) where = Transpose(found) picked = GatherND(x, where)
        rows = Unsqueeze(picked, second) wide = MatMul(rows, w) y = Softmax(wide) total = ReduceSum(y)
        raised = Exp(picked) z = ScatterND(x, where, raised)""", "y, total, z", [{"x": f(4, 5)}, {"x": -abs(f(4, 5))}, {"x": f(2, 9)}],
        limit=np.float32(0.5), second=[1], w=f(1, 3))
    lengths = {"x": f(6, 3, 4), "lengths": i32([6, 2, 4]), "h": f(2, 3, 5)}
    yield graph("ragged", """
        a, ah, ac = LSTM<hidden_size=5, direction="bidirectional">(x, w4, r4, b4, lengths, h, h)
        b, bh = GRU<hidden_size=5, direction="bidirectional", linear_before_reset=1>(x, w3, r3, b3, lengths, h)
        c, ch = GRU<hidden_size=5, direction="bidirectional">(x, w3, r3, b3, lengths)""", "a, ah, ac, b, bh, c, ch", lengths,
        w4=f(2, 20, 4), r4=f(2, 20, 5), b4=f(2, 40), w3=f(2, 15, 4), r3=f(2, 15, 5), b3=f(2, 30))
    yield graph("volumes", "y = Conv<group=2, strides=[2, 1, 2], dilations=[2, 1, 1], pads=[1, 0, 1, 2, 1, 1]>(x, w, b)", "y",
        {"x": f(2, 4, 7, 5, 6)}, w=f(6, 2, 3, 2, 3), b=f(6))
    yield graph("einsum", """
        a = Einsum<equation="bhqd,bhkd->bhqk">(x, x) b = Einsum<equation="...qd,de,e->...q">(x, w, v)
        c = Einsum<equation="ii">(w) d = Einsum<equation="bhqd,d">(x, v) e = Einsum<equation="i, j -> ji">(v, v)""",
        "a, b, c, d, e", {"x": f(2, 3, 4, 5), "w": f(5, 5), "v": f(5)})
    yield graph("integers", """
        a = Div(x, y) b = Mod(x, y) c = Cast<to=2>(x) d = ReduceMean<keepdims=0>(x) e = CumSum<reverse=1>(x, zero) h, i = TopK<largest=0>(x, k)""",
        "int64 a, int64 b, uint8 c, int64 d, int64 e, int64 h, int64 i", {"x": np.array([700, -7, 16777217, -300]), "y": np.array([-3, 2, 1, -7])}, zero=0, k=[2])
