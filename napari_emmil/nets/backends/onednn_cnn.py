"""The convolutional part of the Table 1 CNN, for inference on an x86 CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from napari_emmil.nets.backends.int8 import BYTE, Int8Conv, Int8Stem, on_pixels
from napari_emmil.nets.backends.onednn import FusedConv
from napari_emmil.nets.cnn import PIXEL_MEAN, PIXEL_SCALE, Table1Cnn, standardise
from napari_emmil.nets.layers import (
    LRN_ALPHA,
    LRN_BETA,
    LRN_SIZE,
    band,
    fourth_powers,
    max_along,
    max_pool,
    pair_columns,
    pooled_size,
)

_STRIP_ROWS = 50  # even; a whole first map overflows the cache, and malloc hands it back to the system
_OVERLAP = 8  # of two strips of pixels, under the first kernel
# Normalising gives at most x / (1 + ax²)^¾, which peaks where ax² is 2. So no value is ever clipped.
_UNIT = (2 * LRN_SIZE / LRN_ALPHA) ** 0.5 / 3**LRN_BETA / BYTE


class FusedTable1:
    """Gives what `Table1Cnn.features` gives."""

    def __init__(self, network: Table1Cnn, size: int, dtype: torch.dtype) -> None:
        self._dtype = dtype
        strip = [1, 6, 2 * _STRIP_ROWS + _OVERLAP, size // 2]
        first = pair_columns(network.conv1.weight)
        self._conv1 = FusedConv(first, network.conv1.bias, strip, dtype, stride=(2, 1))
        self._side = pooled_size(self._conv1.shape[-1], 6, 4)
        self._conv2 = self._fused(network.conv2, self._side)
        self._conv3 = self._fused(network.conv3, pooled_size(self._conv2.shape[-1], 3, 2))
        self._conv4 = self._fused(network.conv4, self._conv3.shape[-1])
        self._divisors1, self._divisors2 = (
            partial(FusedConv(*band(shape[1], dtype, first.device), shape, dtype), activation="none")
            for shape in (self._conv1.shape, self._conv2.shape)
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        maps = self._second_maps(self._pooled(pixels))
        maps = max_pool(fourth_powers(maps, self._divisors2), 3, 2).sqrt_().sqrt_()
        return max_pool(self._conv4(self._conv3(maps)), 3, 2).permute(0, 2, 3, 1).flatten(1)

    def _pooled(self, pixels: Tensor) -> Tensor:
        halves = [
            max_along(fourth_powers(self._first_maps(strip), self._divisors1), 2, 2, 2)
            for strip in _strips(pixels)
        ]
        # Six rows in steps of four are three pairs in steps of two, so no pooling window spans two strips.
        return max_along(max_along(torch.cat(halves, 2), 2, 3, 2), 3, 6, 4).sqrt_().sqrt_()

    def _first_maps(self, pixels: Tensor) -> Any:
        return self._conv1(pair_columns(standardise(pixels).to(self._dtype)))

    def _second_maps(self, maps: Tensor) -> Any:
        return self._conv2(maps)

    def _fused(self, conv: torch.nn.Conv2d, side: int) -> FusedConv:
        return FusedConv(conv.weight, conv.bias, [1, conv.in_channels, side, side], self._dtype)


class Int8Table1(FusedTable1):
    """The first two convolutions, which are nine tenths of the arithmetic, are in int8."""

    def __init__(self, network: Any, size: int, sample: Tensor) -> None:
        super().__init__(network, size, torch.float32)
        first, second = network.conv1, network.conv2
        mean, std = (torch.full((3,), float(value)) for value in (PIXEL_MEAN, PIXEL_SCALE))
        strip = [1, 2 * _STRIP_ROWS + _OVERLAP, size, 3]
        self._whole1 = Int8Stem(*on_pixels(first.weight, first.bias, mean, std), sample, strip)
        shape = [1, second.in_channels, self._side, self._side]
        self._whole2 = Int8Conv(second.weight * _UNIT, second.bias, _in_units(self._pooled(sample)), shape)

    def _first_maps(self, pixels: Tensor) -> Any:
        return self._whole1(pixels, torch.float32)

    def _second_maps(self, maps: Tensor) -> Any:
        return self._whole2(_in_units(maps), torch.float32)


def _strips(pixels: Tensor) -> Iterator[Tensor]:
    """Of even sides: a last odd row or column is under no kernel."""
    side, step = pixels.shape[1] // 2 * 2, 2 * _STRIP_ROWS
    for top in range(0, side - _OVERLAP, step):
        yield pixels[:, top : min(top + step + _OVERLAP, side), :side]


def _in_units(maps: Tensor) -> Tensor:
    return maps.div_(_UNIT).round_().to(torch.uint8)
