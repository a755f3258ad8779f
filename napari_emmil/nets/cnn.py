"""The networks trained from scratch: the paper's Table 1, and a compact one for small patches."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from napari_emmil.nets.batches import to_device
from napari_emmil.nets.layers import StridedConv, normalise_and_pool, pooled_size
from napari_emmil.settings import TABLE_1_MIN_SIZE

PIXEL_MEAN, PIXEL_SCALE = 180, 64  # whole numbers and a power of two, so bfloat16 loses nothing
_DROPOUT = 0.5


class PatchCnn(nn.Module):
    """Calling it maps (n, S, S, 3) values in 0-255 to logits. `rng` draws the dropout masks."""

    hidden: int
    learning_rate: float
    shard: int
    """Patches of a training batch that one CPU core takes at a time."""
    output: nn.Linear

    def features(self, pixels: Tensor, momentum: float | None = None) -> Tensor:
        """The convolutional part. Training passes the `momentum` of the batch statistics."""
        raise NotImplementedError

    def penultimate(self, features: Tensor, rng: np.random.Generator | None = None) -> Tensor:
        return features

    def forward(
        self, pixels: Tensor, rng: np.random.Generator | None = None, momentum: float | None = None
    ) -> Tensor:
        logits: Tensor = self.output(self.penultimate(self.features(pixels, momentum), rng))
        return logits


class Table1Cnn(PatchCnn):
    """Table 1 of Hou et al. (2015), with Caffe's pooling, which rounds sizes up."""

    hidden, learning_rate, shard = 320, 3e-4, 4

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = StridedConv(3, 80, 10), nn.Conv2d(80, 120, 5)
        self.conv3, self.conv4 = nn.Conv2d(120, 160, 3), nn.Conv2d(160, 200, 3)
        side = pooled_size(pooled_size(pooled_size(size // 2 - 4, 6, 4) - 4, 3, 2) - 4, 3, 2)
        self.full1, self.full2 = nn.Linear(side * side * 200, 320), nn.Linear(320, 320)
        self.output = nn.Linear(320, classes)

    def features(self, pixels: Tensor, momentum: float | None = None) -> Tensor:
        parts = (
            torch.split(pixels, 1) if pixels.is_cpu else [pixels]
        )  # one patch's first maps fill a CPU's cache
        maps = torch.cat([normalise_and_pool(self.conv1(standardise(part)), 6, 4) for part in parts])
        maps = normalise_and_pool(self.conv2(maps), 3, 2)
        maps = self.conv4(self.conv3(maps).relu_()).relu_()
        return nn.functional.max_pool2d(maps, 3, 2, ceil_mode=True).permute(0, 2, 3, 1).flatten(1)

    def penultimate(self, features: Tensor, rng: np.random.Generator | None = None) -> Tensor:
        for layer in (self.full1, self.full2):
            features = layer(features).relu()
            if rng is not None:
                kept = to_device(rng.random(features.shape) >= _DROPOUT, features.device)
                features = features * kept / (1 - _DROPOUT)
        return features


class CompactCnn(PatchCnn):
    """Smaller filters and fewer maps, as in Sec. 5.2. Batch normalisation lets it learn in few steps."""

    hidden, learning_rate, shard = 128, 2e-3, 16

    def __init__(self, classes: int) -> None:
        super().__init__()
        widths = (32, 64, 96, self.hidden)
        later = (nn.Conv2d(*pair, 3, padding=1, bias=False) for pair in pairwise(widths))
        self.convs = nn.ModuleList([StridedConv(3, widths[0], 4, bias=False), *later])
        self.norms = nn.ModuleList(_SharedBatchNorm(width) for width in widths)
        self.output = nn.Linear(self.hidden, classes)

    def features(self, pixels: Tensor, momentum: float | None = None) -> Tensor:
        maps = standardise(pixels)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            maps = conv(maps)
            if conv is not self.convs[-1]:
                maps = nn.functional.max_pool2d(maps, 2, ceil_mode=True)
            maps = norm(maps, momentum).relu_()
        return maps.mean((2, 3), dtype=torch.float32)


class _SharedBatchNorm(nn.Module):
    """Batch normalisation that several threads can train at once, if only one passes a momentum above 0."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, maps: Tensor, momentum: float | None) -> Tensor:
        from_batch = momentum is not None and maps[:, 0].numel() > 1
        mean, variance = (None, None) if from_batch and not momentum else (self.mean, self.variance)
        return nn.functional.batch_norm(
            maps, mean, variance, self.gain, self.shift, from_batch, momentum or 0
        )


def build_cnn(size: int, classes: int, rng: np.random.Generator | None = None) -> PatchCnn:
    """The network for patches of that size. With `rng` it is ready to train; without, to be loaded."""
    network = Table1Cnn(size, classes) if size >= TABLE_1_MIN_SIZE else CompactCnn(classes)
    if rng is not None:
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, generator=generator)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        # Starting undecided avoids the large first gradients that switch units off for good.
        nn.init.normal_(network.output.weight, std=0.01, generator=generator)
    network.to(memory_format=torch.channels_last)
    return network


def standardise(pixels: Tensor) -> Tensor:
    return (pixels.permute(0, 3, 1, 2) - float(PIXEL_MEAN)).div_(PIXEL_SCALE)
