"""Convolutions for inference on an x86 CPU: one oneDNN call each, with the activation inside it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from napari_emmil.nets.device import Device
from napari_emmil.nets.private_torch import convolve, convolve_and_add, has_fused_convolutions, pack_weight
from napari_emmil.nets.streams import one_core


def can_fuse_on(device: Device) -> bool:
    return (
        device.is_cpu
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and has_fused_convolutions()
    )


class FusedConv:
    """Its weights are put into oneDNN's own layout once, and not at every call."""

    def __init__(
        self,
        weight: Tensor,
        bias: Any,
        shape: Sequence[int],
        dtype: torch.dtype,
        *,
        padding: Any = (0, 0),
        stride: Any = (1, 1),
        dilation: Any = (1, 1),
        groups: int = 1,
    ) -> None:
        """`shape` is that of the usual input, though any works. `.shape` is that of its output."""
        weight = weight.detach().to(dtype).contiguous(memory_format=torch.channels_last)
        geometry = padding, stride, dilation, groups
        with one_core():  # as in a stream: the layout depends on the number of threads
            packed = pack_weight(weight, geometry, shape)
        self._arguments = packed, bias.detach().to(dtype), *geometry
        axes = zip(shape[2:], weight.shape[2:], padding, stride, dilation, strict=True)
        sides = [
            (side + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for side, kernel, pad, step, gap in axes
        ]
        self.shape = [shape[0], len(weight), *sides]

    def __call__(self, maps: Tensor, activation: str = "relu") -> Any:
        return convolve(maps, self._arguments, activation)

    def add_to(self, shortcut: Tensor, maps: Tensor) -> Any:
        """ReLU of the sum, written over `shortcut`."""
        return convolve_and_add(shortcut, maps, self._arguments)
