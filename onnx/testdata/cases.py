"""Writes test cases as NAME/model.onnx and NAME/setN/{inputs,outputs}.safetensors.

    cases.py nodes OUT      the node cases of the onnx package
    cases.py tiny OUT       seeded miniatures and small graphs, with ONNX Runtime's outputs
    cases.py drawn OUT      single nodes with random attributes
    cases.py dynamo OUT     the miniatures from PyTorch's present exporter, which is slower
    cases.py published OUT  the published models, which it downloads into a folder beside OUT
"""

import logging
import sys
import warnings
from pathlib import Path

import drawn
import graphs
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from safetensors.numpy import save_file

warnings.simplefilter("ignore")
onnxruntime.set_default_logger_severity(4)
rng = np.random.default_rng(1)

PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [(1, 1), (1, 33), (3, 12)]


def write_set(folder, index, inputs, outputs, notes=None):
    folder = folder / f"set{index}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind, tensors in ("inputs", inputs), ("outputs", outputs):
        save_file({name: np.array(x, order="C") for name, x in tensors.items()}, folder / f"{kind}.safetensors", notes)


def nodes(out):
    from onnx.backend.test.case.node import collect_testcases

    common = {"float32", "int64", "int32", "int8", "uint8", "bool"}
    storable = common | {"float16", "bfloat16", "int16"}  # a case with other types must be refused

    def stored(arrays):
        return {name: x for name, x in arrays.items() if x.dtype.name in storable}

    for case in collect_testcases():
        g, folder = case.model.graph, out / case.name
        if not all(v.type.HasField("tensor_type") for v in [*g.input, *g.output]):
            continue
        inputs, outputs = (
            {v.name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for v, x in zip(declared, values)}
            for declared, values in zip([g.input, g.output], case.data_sets[0])
        )
        if case.name.startswith("test_bernoulli") and "expanded" in case.name:  # its results are one generator's
            continue
        plain = all(x.dtype.name in common for x in [*inputs.values(), *outputs.values()])
        write_set(folder, 0, stored(inputs), stored(outputs), {"types": "common" if plain else "other"})
        onnx.save(case.model, folder / "model.onnx")
        # Constants take other paths: weights.onnx has all the inputs but the first as such, and folded.onnx has all.
        tensors = [numpy_helper.from_array(x, name) for name, x in stored(inputs).items()]
        for name, more in ("weights", tensors[1:]), ("folded", tensors[:1]):
            g.initializer.extend(more)
            onnx.save(case.model, folder / f"{name}.onnx")


def runner(model, optimize=True):
    """Returns a function from a feed to ONNX Runtime's outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    names = [v.name for v in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed)))


def record(folder, feeds, tolerances=None):
    """Writes what ONNX Runtime gives. A function of a feed and its outputs may give tolerances for those."""
    run = runner(folder / "model.onnx")
    for i, feed in enumerate(feeds):
        outputs = run(feed)
        # Activations are rounded to 8 bits: by ONNX Runtime for a whole tensor, and by heddle for each block of a row.
        usual = dict.fromkeys(outputs, 0.025) if folder.name.endswith("-quantized") else {}
        write_set(folder, i, feed, outputs, {name: str(x) for name, x in (tolerances(feed, outputs) if tolerances else usual).items()})


def as_far_as(run, times=1):
    """Gives tolerances from the distance between ONNX Runtime's outputs and another runner's."""
    norm = np.linalg.norm
    return lambda feed, outputs: {name: times * norm(y - outputs[name]) / norm(outputs[name]) for name, y in run(feed).items()}


def text(vocabulary, sizes, types=False):
    """Batches of tokens, in which every row but the first ends in padding."""
    for batch, length in sizes:
        mask = np.ones((batch, length), np.int64)
        mask[1:, length * 2 // 3 :] = 0
        feed = {"input_ids": rng.integers(vocabulary // 20, vocabulary, (batch, length)) * mask, "attention_mask": mask}
        yield feed | ({"token_type_ids": np.zeros_like(mask)} if types else {})


def images(sizes):
    for batch, height, width in sizes:
        yield {"pixel_values": rng.standard_normal((batch, 3, height, width), np.float32)}


def place(folder, path):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").unlink(missing_ok=True)
    (folder / "model.onnx").symlink_to(path.resolve())
    return folder


def styled(lengths):
    for n in lengths:
        ids = np.array([[0, *rng.integers(43, 64, n), 0]])
        yield {"input_ids": ids, "style": rng.standard_normal((1, 256), np.float32) / 10, "speed": np.ones(1, np.float32)}


def download(models):
    from huggingface_hub import hf_hub_download

    checkpoint = ["config.json", "model.safetensors"]
    for model, files in {
        "Xenova/all-MiniLM-L6-v2": ["onnx/model.onnx", "onnx/model_quantized.onnx"],
        "rhasspy/piper-voices": [PIPER, PIPER + ".json"],
        "onnx-community/Kokoro-82M-v1.0-ONNX": ["onnx/model.onnx"],
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": checkpoint,
        "microsoft/resnet-50": checkpoint,
        "google/vit-base-patch16-224": checkpoint,
        "facebook/detr-resnet-50": checkpoint,
    }.items():
        for file in files:
            if not (models / model / file).exists():
                hf_hub_download(model, file, revision="main", local_dir=models / model)


def kokoro(out, path):
    """Its decoder takes the phases of a spectrum, many of which are those of rounding errors.

    So ONNX Runtime does not agree with itself. A second model tests all else closely: it gives the spectrum's
    magnitudes, and its decoder takes the spectrum as an input.
    """
    feeds, cut = list(styled([8, 20, 50])), "/decoder/decoder/generator/Concat_3_output_0"
    record(place(out / "kokoro", path), feeds, as_far_as(runner(path, optimize=False), times=2))
    m = onnx.load(path)
    spectrum = onnx.helper.make_tensor_value_info(cut, onnx.TensorProto.FLOAT, None)
    m.graph.output.append(spectrum)
    whole = runner(m.SerializeToString())
    joined = next(n for n in m.graph.node if cut in n.output)
    joined.CopyFrom(onnx.helper.make_node("Identity", joined.input[:1], ["magnitudes"]))
    m.graph.input.append(spectrum)
    m.graph.output[-1].name = "magnitudes"
    (out / "kokoro-given-phases").mkdir(exist_ok=True)
    onnx.save(m, out / "kokoro-given-phases/model.onnx")
    # The magnitudes are those of sines, whose F32 angles reach 10⁴.
    record(out / "kokoro-given-phases", (feed | {cut: whole(feed)[cut]} for feed in feeds), lambda *_: {"magnitudes": 0.02})


def published(out):
    import export

    models = out.parent / "models"
    download(models)
    export.published(out, models)
    minilm, sizes = models / "Xenova/all-MiniLM-L6-v2/onnx", [(1, 16), (1, 128), (8, 64)]
    record(place(out / "minilm", minilm / "model.onnx"), text(30000, sizes, types=True))
    quantized = place(out / "minilm-quantized", minilm / "model_quantized.onnx")
    record(quantized, text(30000, sizes, types=True), as_far_as(runner(minilm / "model.onnx")))
    noiseless = np.array([0, 1, 0], np.float32)
    phonemes = ({"input": rng.integers(14, 60, (1, n)), "input_lengths": np.array([n]), "scales": noiseless} for n in (20, 60, 150))
    record(place(out / "piper", models / "rhasspy/piper-voices" / PIPER), phonemes)
    kokoro(out, models / "onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx")
    record(out / "distilbert", text(30000, [(1, 16), (1, 128), (4, 64)]))
    record(out / "resnet50", images([(1, 224, 224), (1, 320, 416), (4, 160, 192)]))
    record(out / "vit", images([(1, 224, 224), (2, 224, 224), (3, 224, 224)]))
    record(out / "detr", images([(1, 224, 224), (1, 480, 640), (2, 256, 320)]))


def miniatures(out, quick=False):
    import export

    export.tiny(out, quick)
    pictures = [(1, 32, 32), (1, 47, 61), (3, 24, 40)]
    for name, feeds in {
        "minilm": text(64, SENTENCES),
        "distilbert": text(64, SENTENCES),
        "resnet50": images(pictures),
        "vit": images([(1, 16, 16), (2, 16, 16), (5, 16, 16)]),
        "detr": images(pictures),
        "piper": ({"input_ids": rng.integers(1, 64, (1, n))} for n in (3, 11, 30)),
        "kokoro": styled([2, 9, 25]),
    }.items():
        record(out / name, feeds)


def tiny(out):
    from onnxruntime import quantization as q

    miniatures(out, quick=True)
    minilm = out / "minilm/model.onnx"

    def variant(name):
        (out / name).mkdir(exist_ok=True)
        return out / name / "model.onnx"

    class Calibration(q.CalibrationDataReader):
        def __init__(self):
            self.feeds = text(64, SENTENCES * 4)

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    # Without VNNI, ONNX Runtime's products by signed weights saturate unless their range is reduced.
    signed = {"per_channel": True, "reduce_range": True}
    q.quantize_dynamic(minilm, variant("minilm-quantized"), **signed)
    q.quantize_dynamic(minilm, variant("minilm-unsigned-quantized"), weight_type=q.QuantType.QUInt8)
    q.quantize_static(minilm, variant("minilm-qdq-quantized"), Calibration(), op_types_to_quantize=["MatMul", "Gather"], **signed)
    for name in "minilm-quantized", "minilm-unsigned-quantized", "minilm-qdq-quantized":
        record(out / name, text(64, SENTENCES))

    for name, model, feeds in graphs.all_graphs(rng):
        onnx.save(model, variant(name))
        record(out / name, feeds)


def drawn_nodes(out):
    state = onnxruntime.capi.onnxruntime_pybind11_state
    for i, (name, model, feed) in enumerate(drawn.all_nodes(rng, rounds=60)):
        try:
            outputs = runner(model.SerializeToString())(feed)
        except (state.Fail, state.InvalidArgument, state.RuntimeException):
            continue
        if name != "Slice" and outputs["y"].size == 0:  # an image that is scaled to nothing
            continue
        for v in model.graph.output:
            v.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(outputs[v.name].dtype)
        write_set(out / f"{name}-{i}", 0, feed, outputs)
        onnx.save(model, out / f"{name}-{i}/model.onnx")


if __name__ == "__main__":
    {"nodes": nodes, "tiny": tiny, "drawn": drawn_nodes, "dynamo": miniatures, "published": published}[sys.argv[1]](Path(sys.argv[2]))
