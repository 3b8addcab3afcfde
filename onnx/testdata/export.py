"""Exports the published models, and seeded miniatures of them, with PyTorch."""

import warnings

import torch
import torch.nn.functional as F
import transformers as t
from torch import nn

warnings.simplefilter("ignore")


def export(path, model, inputs, outputs, varying, opset=None):
    """With an opset it uses the former exporter, which wrote most of the files in use."""

    class Outputs(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *values):
            result = self.model(**dict(zip(inputs, values)))
            return tuple(result[name] for name in outputs)

    axes = {name: [axis for axis in varying if axis < x.dim()] for name, x in inputs.items()}
    if opset:
        how = {"dynamo": False, "opset_version": opset, "dynamic_axes": {name: {a: f"axis{a}" for a in own} for name, own in axes.items()}}
    else:
        how = {"dynamic_shapes": (tuple(dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes.values()),)}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(Outputs().eval(), tuple(inputs.values()), path, input_names=list(inputs), output_names=outputs, verbose=False, **how)


def text():
    return {"input_ids": torch.randint(1, 60, (3, 9)), "attention_mask": torch.tril(torch.ones(3, 9, dtype=torch.long), 6)}


def image(height, width):
    return {"pixel_values": torch.randn(2, 3, height, width)}


def published(out, models):
    def load(kind, name):
        return kind.from_pretrained(models / name)

    distilbert = load(t.AutoModelForSequenceClassification, "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    export(out / "distilbert/model.onnx", distilbert, text(), ["logits"], [0, 1])
    export(out / "resnet50/model.onnx", load(t.AutoModelForImageClassification, "microsoft/resnet-50"), image(160, 192), ["logits"], [0, 2, 3])
    export(out / "vit/model.onnx", load(t.AutoModelForImageClassification, "google/vit-base-patch16-224"), image(224, 224), ["logits"], [0])
    export(out / "detr/model.onnx", load(t.AutoModelForObjectDetection, "facebook/detr-resnet-50"), image(256, 320), ["logits", "pred_boxes"], [0, 2, 3])


class Styled(nn.Module):
    """Kokoro's parts: an LSTM that predicts durations, a sine source and its spectrum, and a decoder with AdaIN and snakes."""

    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.duration = nn.Embedding(64, 8), nn.LSTM(8, 8, batch_first=True, bidirectional=True), nn.Linear(16, 6)
        self.pitch, self.style, self.alpha = nn.Conv1d(16, 1, 3, padding=1), nn.Linear(256, 16), nn.Parameter(torch.rand(1, 8, 1) + 0.5)
        self.up, self.source, self.conv = nn.ConvTranspose1d(16, 8, 8, 4, 2), nn.Conv1d(10, 8, 2), nn.Conv1d(8, 1, 3, padding=2, dilation=2)

    def forward(self, input_ids, style, speed):
        x, _ = self.lstm(self.embed(input_ids))
        ends = (self.duration(x).sigmoid().sum(-1) / speed).round().clamp(min=1).long()[0].cumsum(0)
        frames = torch.arange(ends[-1])
        x = x.transpose(1, 2) @ ((frames < ends[:, None]) & (frames >= F.pad(ends, (1, -1))[:, None])).float()
        phase = F.interpolate(self.pitch(x).cumsum(2), scale_factor=12.0, mode="linear")
        spectrum = torch.stft(F.pad(phase.sin(), (4, 4), "reflect")[0], 8, 3, window=torch.hann_window(8), center=False, return_complex=False)
        x = self.up(x) + self.source(torch.cat([spectrum[..., 0], spectrum[..., 1]], 1))
        centred = x - x.mean(2, keepdim=True)
        scale, shift = self.style(style)[..., None].chunk(2, 1)
        x = (1 + scale) * (centred / ((centred * centred).mean(2, keepdim=True) + 1e-5).sqrt()) + shift
        return {"waveform": self.conv(x + (self.alpha * x).sin() ** 2 / self.alpha)[:, 0]}


def tiny(out, quick):
    """If quick, the former exporter writes them all: it takes a second where the present one takes ten."""

    def save(name, model, inputs, outputs, varying, opset=None):
        torch.manual_seed(1)
        for key, p in model.state_dict().items():  # as built, biases are 0 and scales 1, which would hide their loss
            if p.is_floating_point():
                spread = p[0].numel() ** -0.5 if p.dim() > 1 else 0.1
                p.copy_(torch.randn_like(p) * spread + (p.dim() == 1 and key.endswith(("weight", "var"))))
            if key.endswith(("log_scale", "translate")):  # long durations would round either way by chance
                p.mul_(0.1)
        export(out / name / "model.onnx", model, inputs, outputs, varying, opset or (17 if quick else None))

    layers = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    bert = t.BertModel(t.BertConfig(vocab_size=64, max_position_embeddings=64, attn_implementation="eager", **layers), add_pooling_layer=False)
    save("minilm", bert, text(), ["last_hidden_state"], [0, 1], opset=14)
    distilbert = t.DistilBertConfig(vocab_size=64, max_position_embeddings=64, dim=16, n_layers=1, n_heads=2, hidden_dim=16)
    save("distilbert", t.DistilBertForSequenceClassification(distilbert), text(), ["logits"], [0, 1])
    resnet = t.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"])
    save("resnet50", t.ResNetForImageClassification(resnet), image(40, 48), ["logits"], [0, 2, 3])
    save("vit", t.ViTForImageClassification(t.ViTConfig(image_size=16, patch_size=4, **layers)), image(16, 16), ["logits"], [0])
    halves = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()}
    detr = t.DetrForObjectDetection(t.DetrConfig(backbone_config=resnet, d_model=16, num_queries=5, **halves))
    save("detr", detr, image(40, 48), ["logits", "pred_boxes"], [0, 2, 3])
    vits = t.VitsConfig(
        vocab_size=64, hidden_size=8, num_hidden_layers=1, ffn_dim=8, flow_size=8, spectrogram_bins=8, upsample_initial_channel=8,
        upsample_rates=[4], upsample_kernel_sizes=[8], resblock_kernel_sizes=[3], resblock_dilation_sizes=[[1, 3]], depth_separable_num_layers=1,
        duration_predictor_num_flows=2, duration_predictor_filter_channels=8, prior_encoder_num_flows=1, prior_encoder_num_wavenet_layers=1,
        posterior_encoder_num_wavenet_layers=1, noise_scale=0.0, noise_scale_duration=0.0,
    )
    save("piper", t.VitsModel(vits), {"input_ids": torch.randint(1, 60, (1, 9))}, ["waveform"], [1], opset=15)
    styled = {"input_ids": torch.randint(1, 60, (1, 9)), "style": torch.randn(1, 256), "speed": torch.ones(1)}
    save("kokoro", Styled(), styled, ["waveform"], [1], opset=17)
