"""A linear map of an embedding that is a spatial mean, applied before the mean is taken.

It tells what each part of a patch adds to the whole, for no further convolution.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache

import numpy as np
import torch
from torch import Tensor

from napari_emmil.arrays import Floats
from napari_emmil.nets.batches import BatchedNetwork, to_device
from napari_emmil.nets.device import Device
from napari_emmil.slides.geometry import PARTS

_listener: ContextVar[Callable[[Tensor], None] | None] = ContextVar("listener", default=None)


def averaged(maps: Tensor, units: Tensor | None = None) -> None:
    """A model calls this with all (n, channels, h, w) maps whose means it joins, in their order.

    Maps of whole numbers come with each channel's unit.
    """
    if listener := _listener.get():
        listener(maps if units is None else maps.float().mul_(units.view(-1, 1, 1)))


class EncoderNetwork(BatchedNetwork):
    """`padded` says that the model's first convolution pads, as a ResNet's does and a ConvNeXt's does not."""

    def __init__(self, forward: Callable[[Tensor], Tensor], side: int, device: Device, padded: bool) -> None:
        super().__init__(forward, 0, side, device)
        self._side, self._padded = side, padded
        widths: list[int] = []
        token = _listener.set(lambda maps: widths.append(maps.shape[1]))
        try:
            self.width = self.on_device(np.zeros((1, side, side, 3), np.uint8), 1).shape[1]
        finally:
            _listener.reset(token)
        self.is_spatial_mean = sum(widths) == self.width

    def with_readout(self, readout: Floats) -> BatchedNetwork:
        """Gives the same embedding, then (PARTS, PARTS, k) of a (width, k) readout, less their mean."""
        matrix = to_device(readout.astype(np.float32), self._device)

        def forward(pixels: Tensor) -> Tensor:
            pooled: list[Tensor] = []
            token = _listener.set(lambda maps: pooled.append(_by_part(maps, self._padded)))
            try:
                embeddings = self._forward(pixels)
            finally:
                _listener.reset(token)
            # Patch by patch, since a product's rounding depends on its shape.
            parts = torch.stack([each @ matrix for each in torch.cat(pooled, 2).float()])
            return torch.cat([embeddings.float(), (parts - parts.mean(1, keepdim=True)).flatten(1)], 1)

        network = BatchedNetwork(forward, self.width + PARTS**2 * readout.shape[1], self._side, self._device)
        network.limit = self.limit
        return network


def _by_part(maps: Tensor, padded: bool) -> Tensor:
    """The (n, PARTS², channels) means. Products are quicker than pooling, and suit sides of any length."""
    count, channels, height, width = maps.shape
    down, across = (_shares(side, padded, maps.dtype, maps.device) for side in (height, width))
    rows = down @ maps.permute(0, 2, 3, 1).reshape(count, height, -1)
    return (across @ rows.reshape(-1, width, channels)).reshape(count, -1, channels)


@cache
def _shares(side: int, padded: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(PARTS, side): how much of each part a feature covers.

    With padding, strides centre a feature on the first pixel of its square, and not on the middle one.
    """
    features, parts = (np.arange(side + 1) - padded / 2) / side, np.arange(PARTS + 1)[:, None] / PARTS
    features[[0, -1]] = 0, 1
    overlaps = np.minimum(parts[1:], features[1:]) - np.maximum(parts[:-1], features[:-1])
    return torch.tensor(PARTS * overlaps.clip(0), dtype=dtype, device=device)
