"""Convolutions in whole numbers on an x86 CPU: bytes in, weights of eight bits, and sums of 32.

Maps count in units, one for each channel, which are folded into the weights. Rounding those weights is what
moves an embedding, since its errors do not average out over a patch. So they are rounded to cancel.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from napari_emmil.nets.private_torch import convolve_int8, convolve_int8_and_add, pack_int8_weight
from napari_emmil.nets.streams import one_core

BYTE = 255
# Without VNNI, the products of two neighbouring channels are added in 16 bits, and saturate there.
_LARGEST_PAIR = (2**15 - 1) // BYTE
_LARGEST_WEIGHT = 125  # before rounding, which may move it by more than one
_CHANNELS_AT_ONCE = 128  # among which errors cancel; more take longer to round, and gain little
_DAMPING = 0.02


class Int8Conv:
    """Maps channels-last uint8 maps, of an even number of channels, to the same or to float32."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        sample: Tensor,
        shape: Sequence[int],
        *,
        stride: Any = (1, 1),
        padding: Any = (0, 0),
        dilation: Any = (1, 1),
    ) -> None:
        """Errors cancel for inputs like `sample`. `shape` is that of the usual input, though any works."""
        largest = torch.maximum(weight.abs().amax((1, 2, 3)), _pair_sums(weight).abs().amax((1, 2, 3)))
        steps = largest.clamp(min=1e-20) / _LARGEST_WEIGHT
        exact = weight / steps.view(-1, 1, 1, 1)
        windows = nn.functional.avg_pool2d(sample.float(), weight.shape[-1], 2).transpose(0, 1).flatten(1)
        whole = _rounded(exact, windows)
        bias = bias + steps * ((exact - whole).sum((2, 3)) @ windows.mean(1))
        geometry = stride, padding, dilation, 1
        with one_core():  # as in a stream: the layout depends on the number of threads
            packed = pack_int8_weight(whole.to(torch.int8), steps, geometry, shape)
        self._arguments = packed, steps, torch.zeros(len(steps), dtype=torch.int64), bias, *geometry

    def __call__(self, maps: Tensor, dtype: torch.dtype = torch.uint8) -> Any:
        """With ReLU."""
        return convolve_int8(maps, self._arguments, dtype)

    def add_to(self, shortcut: Tensor, maps: Tensor, factor: float = 1) -> Any:
        """ReLU of the sum with `factor` times `shortcut`, written over that."""
        return convolve_int8_and_add(shortcut, factor, maps, self._arguments)


class Int8Stem:
    """A first convolution, of stride 2 and with no padding, on uint8 (n, h, w, 3) pixels of even sides.

    Three channels fill vector registers badly, so each square of four pixels is read as one of twelve.
    """

    def __init__(self, weight: Tensor, bias: Tensor, sample: Tensor, shape: Sequence[int]) -> None:
        odd = weight.shape[-1] % 2
        kernels = nn.functional.pad(weight, (0, odd, 0, odd)).permute(0, 2, 3, 1)
        count, height, width, _ = shape
        self._conv = Int8Conv(_squares(kernels), bias, _squares(sample), [count, 12, height // 2, width // 2])

    def __call__(self, pixels: Tensor, dtype: torch.dtype = torch.uint8) -> Any:
        return self._conv(_squares(pixels), dtype)


def on_pixels(weight: Tensor, bias: Tensor, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias that give for pixels what these give for (pixels - mean) / std."""
    weight = weight / std.view(-1, 1, 1)
    return weight, bias - weight.sum((2, 3)) @ mean


def _squares(pixels: Tensor) -> Tensor:
    count, height, width, _ = pixels.shape
    pairs = pixels.reshape(count, height // 2, 2, width // 2, 6).numpy()
    # NumPy moves two pixels as one item, several times faster than byte by byte.
    moved = pairs.view(f"V{6 * pairs.itemsize}").swapaxes(2, 3).copy().view(pairs.dtype)
    return torch.from_numpy(moved).flatten(3).permute(0, 3, 1, 2)


def _pair_sums(weight: Tensor) -> Tensor:
    return weight[:, ::2] + weight[:, 1::2]


def _rounded(weight: Tensor, windows: Tensor) -> Tensor:
    """Maps are smooth, so a kernel's sum matters most. That is chosen first, and then its taps."""
    taps = weight.flatten(2)
    parts = (slice(start, start + _CHANNELS_AT_ONCE) for start in range(0, len(windows), _CHANNELS_AT_ONCE))
    sums = torch.cat([_rounded_in_turn(taps[:, part].sum(2), windows[part]) for part in parts], 1)
    whole = taps.round()
    missing = (sums - whole.sum(2)).unsqueeze(2)
    # The taps that rounding moved furthest the other way make up for it (Guo et al. 2022, SQuant).
    order, count = (whole - taps).mul_(missing.sign()).argsort(2), taps.shape[2]
    moves = (missing.abs() - torch.arange(count)).div_(count).ceil_().mul_(missing.sign())
    whole.scatter_add_(2, order, moves)
    whole = whole.clamp(-127, 127).view(weight.shape)
    pairs = _pair_sums(whole)
    whole[:, 1::2] -= pairs - pairs.clamp(-_LARGEST_PAIR, _LARGEST_PAIR)
    return whole


def _rounded_in_turn(weights: Tensor, inputs: Tensor) -> Tensor:
    """Each channel passes its error on to the later ones that go with it (Frantar et al. 2023, GPTQ)."""
    moments = inputs.double() @ inputs.double().T
    moments.diagonal().add_(_DAMPING * moments.diagonal().mean() + 1)
    factor = torch.linalg.cholesky(torch.linalg.inv(moments))
    shares = (factor / factor.diagonal()).float().numpy()
    whole = weights.T.contiguous().numpy().copy()
    errors = whole.copy()
    for channel, row in enumerate(whole):
        wanted = row - shares[channel, :channel] @ errors[:channel]
        row[:] = wanted.round()
        errors[channel] = wanted - row
    return torch.from_numpy(whole).T
