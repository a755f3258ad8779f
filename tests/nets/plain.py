"""What the fast paths are compared with, and small inputs."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from napari_emmil.nets.device import Device
from napari_emmil.nets.layers import LRN_ALPHA
from tests.slide_files import texture

FLOAT32 = Device(torch.device("cpu"), torch.float32, "CPU", cores=2)
INT8 = replace(FLOAT32, int8=True)
BFLOAT16 = replace(FLOAT32, dtype=torch.bfloat16)


def patches(count, size):
    return np.stack([texture(size, size, seed, grain=3 + seed % 5) for seed in range(count)])


def relative_error(found, expected):
    found, expected = (np.asarray(values, float) for values in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class PlainTable1(nn.Sequential):
    """Table 1 in PyTorch's own layers, for (n, 3, S, S) values in 0-255. `side` is that of the last maps."""

    def __init__(self, classes, side=9):
        super().__init__(
            nn.Conv2d(3, 80, 10, 2), nn.ReLU(), nn.LocalResponseNorm(5, LRN_ALPHA),
            nn.MaxPool2d(6, 4, ceil_mode=True),
            nn.Conv2d(80, 120, 5), nn.ReLU(), nn.LocalResponseNorm(5, LRN_ALPHA),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.Conv2d(120, 160, 3), nn.ReLU(),
            nn.Conv2d(160, 200, 3), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.Flatten(), nn.Linear(side * side * 200, 320), nn.ReLU(), nn.Dropout(),
            nn.Linear(320, 320), nn.ReLU(), nn.Dropout(), nn.Linear(320, classes),
        )  # fmt: skip

    def forward(self, images):
        return super().forward((images - 180) / 64)


class PretendGpu(Device):
    """Takes the GPU's code path, but computes on the CPU."""

    is_cpu = False


PRETEND = PretendGpu(torch.device("cpu"), torch.float32, "a pretend GPU", cores=1)
