"""Reads square pixels from stdin, and prints the logits of timm's ResNet-18 as JSON."""

import json
import sys

import timm
import torch
import torch.nn.functional as F

model = timm.create_model("resnet18", checkpoint_path=sys.argv[1]).eval()
side = int(sys.argv[2])
pixels = torch.frombuffer(bytearray(sys.stdin.buffer.read()), dtype=torch.float32).view(1, side, side, 3)
pixels = (pixels - torch.tensor(model.default_cfg["mean"])) / torch.tensor(model.default_cfg["std"])
images = F.interpolate(F.avg_pool2d(pixels.permute(0, 3, 1, 2), max(side // 224, 1)), 224, mode="bilinear")
with torch.no_grad():
    print(json.dumps(model(images)[0].tolist()))
