"""Patches per second of a plain float32 network on 400 px patches that are in memory already. Prints JSON.

python benchmarks/plain_rate.py paper|resnet18
"""

import json
import sys
import time

import timm
import torch
from torch import nn

CLASSES = 6
BATCH, BATCHES = 4, 12


def plain_cnn() -> nn.Module:
    """Table 1, from PyTorch's own layers."""
    return nn.Sequential(
        nn.Conv2d(3, 80, 10, 2), nn.ReLU(True), nn.LocalResponseNorm(5), nn.MaxPool2d(6, 4, ceil_mode=True),
        nn.Conv2d(80, 120, 5), nn.ReLU(True), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Conv2d(120, 160, 3), nn.ReLU(True), nn.Conv2d(160, 200, 3), nn.ReLU(True),
        nn.MaxPool2d(3, 2, ceil_mode=True), nn.Flatten(),
        nn.Linear(9 * 9 * 200, 320), nn.ReLU(True), nn.Dropout(),
        nn.Linear(320, 320), nn.ReLU(True), nn.Dropout(), nn.Linear(320, CLASSES),
    )  # fmt: skip


if __name__ == "__main__":
    network = (plain_cnn() if sys.argv[1] == "paper" else timm.create_model(sys.argv[1])).eval()
    images = torch.rand(BATCH, 3, 400, 400)
    with torch.inference_mode():
        network(images)
        start = time.perf_counter()
        for _ in range(BATCHES):
            network(images)
    print(json.dumps({"patches_per_s": BATCH * BATCHES / (time.perf_counter() - start)}))
