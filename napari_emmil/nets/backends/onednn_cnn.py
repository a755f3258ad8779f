"""The convolutional part of the Table 1 CNN, for inference on an x86 CPU."""

from functools import partial

import torch
from torch import Tensor

from napari_emmil.nets.backends.onednn import FusedConv
from napari_emmil.nets.cnn import Table1Cnn, standardise
from napari_emmil.nets.layers import band, fourth_powers, max_along, max_pool, pair_columns, pooled_size

_STRIP_ROWS = 50  # even; a whole first map overflows the cache, and malloc hands it back to the system


class FusedTable1:
    """Gives what `Table1Cnn.features` gives."""

    def __init__(self, network: Table1Cnn, size: int, dtype: torch.dtype) -> None:
        self._dtype, self._overlap = dtype, network.conv1.kernel_size[0] - 2
        strip = [1, 6, 2 * _STRIP_ROWS + self._overlap, size // 2]
        first = pair_columns(network.conv1.weight)
        self._conv1 = FusedConv(first, network.conv1.bias, strip, dtype, stride=(2, 1))
        side = pooled_size(self._conv1.shape[-1], 6, 4)
        self._conv2 = self._fused(network.conv2, side)
        self._conv3 = self._fused(network.conv3, pooled_size(self._conv2.shape[-1], 3, 2))
        self._conv4 = self._fused(network.conv4, self._conv3.shape[-1])
        self._divisors1, self._divisors2 = (
            partial(FusedConv(*band(shape[1], dtype, first.device), shape, dtype), activation="none")
            for shape in (self._conv1.shape, self._conv2.shape)
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        images, step = pair_columns(standardise(pixels).to(self._dtype)), 2 * _STRIP_ROWS
        halves = []
        for top in range(0, images.shape[2] - self._overlap - 1, step):
            maps = self._conv1(images[:, :, top : top + step + self._overlap])
            halves.append(max_along(fourth_powers(maps, self._divisors1), 2, 2, 2))
        # Six rows in steps of four are three pairs in steps of two, so no pooling window spans two strips.
        maps = max_along(max_along(torch.cat(halves, 2), 2, 3, 2), 3, 6, 4).sqrt_().sqrt_()
        maps = max_pool(fourth_powers(self._conv2(maps), self._divisors2), 3, 2).sqrt_().sqrt_()
        return max_pool(self._conv4(self._conv3(maps)), 3, 2).permute(0, 2, 3, 1).flatten(1)

    def _fused(self, conv: torch.nn.Conv2d, side: int) -> FusedConv:
        return FusedConv(conv.weight, conv.bias, [1, conv.in_channels, side, side], self._dtype)
