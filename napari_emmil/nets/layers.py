"""Faster equivalents of PyTorch's layers, for channels-last maps."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from napari_emmil.nets.private_torch import unpool

LRN_SIZE, LRN_ALPHA, LRN_BETA = 5, 1e-4 * 64**2, 0.75
"""AlexNet's constants, which the paper's network follows, for pixel values that are divided by 64."""

# Floats that are not negative sort like their bit patterns, and CPUs compare integers much faster.
_BITS = {torch.bfloat16: torch.int16, torch.float32: torch.int32, torch.uint8: torch.uint8}


class StridedConv(nn.Conv2d):
    """A convolution of stride 2 with an even kernel.

    Three channels fill vector registers badly, so each pair of columns is read as one column of six.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, *, bias: bool = True) -> None:
        super().__init__(inputs, outputs, kernel, stride=2, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.conv2d(pair_columns(input), pair_columns(self.weight), self.bias, (2, 1))


def pair_columns(maps: Tensor) -> Tensor:
    count, channels, height, width = maps.shape
    pixels = maps.permute(0, 2, 3, 1)[:, :, : width - width % 2].contiguous()
    return pixels.view(count, height, width // 2, 2 * channels).permute(0, 3, 1, 2)


def pooled_size(size: int, window: int, stride: int) -> int:
    """The side after pooling that rounds up, as Caffe's does."""
    return math.ceil((size - window) / stride) + 1


def normalise_and_pool(maps: Tensor, window: int, stride: int) -> Tensor:
    """ReLU, local response normalisation across channels, and max-pooling that rounds sizes up."""
    with torch.autocast(maps.device.type if maps.is_cuda else "cpu", enabled=False):
        if maps.dtype == torch.float16:  # too narrow for fourth powers
            maps = maps.float()
        if maps.requires_grad:
            return _NormaliseAndPool.apply(maps, window, stride)  # type: ignore[no-any-return]
        return max_pool(fourth_powers(_relu(maps), _divisors), window, stride).sqrt_().sqrt_()


def _relu(maps: Tensor) -> Tensor:
    return maps.view(_BITS[maps.dtype]).clamp(min=0).view(maps.dtype) if maps.is_cpu else maps.relu()


def fourth_powers(maps: Tensor, divisors_of: Callable[[Tensor], Tensor]) -> Tensor:
    """(x / d^¾)⁴, written over x. Maxima stay in place, and the slow root is left for after pooling."""
    squares = maps.mul_(maps)
    return _divided(squares, divisors_of(squares))


def _divided(squares: Tensor, divisors: Tensor) -> Tensor:
    return squares.div_(divisors).mul_(squares).div_(divisors)


def _divisors(squares: Tensor) -> Tensor:
    return nn.functional.conv2d(squares, *band(squares.shape[1], squares.dtype, squares.device))


@cache
@torch.inference_mode(False)
def band(channels: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The weights and bias of the 1×1 convolution that sums neighbouring channels into the divisor."""
    index = torch.arange(channels)
    near = (index[:, None] - index).abs() <= LRN_SIZE // 2
    weights = (near * (LRN_ALPHA / LRN_SIZE)).view(channels, 1, 1, channels).permute(0, 3, 1, 2)
    return weights.to(device, dtype), torch.ones(channels, dtype=dtype, device=device)


def max_pool(maps: Tensor, window: int, stride: int, padding: int = 0) -> Tensor:
    """Max-pooling of maps that are not negative. Sizes round up, unless the maps are padded."""
    if not maps.is_cpu:
        return nn.functional.max_pool2d(maps, window, stride, padding, ceil_mode=not padding)
    return max_along(max_along(maps, 2, window, stride, padding), 3, window, stride, padding)


def max_along(maps: Tensor, axis: int, window: int, stride: int, padding: int = 0) -> Tensor:
    """`max_pool` along one axis, on a CPU."""
    lines = maps.view(_BITS[maps.dtype]).movedim(axis, 0)
    count = (
        (len(lines) + 2 * padding - window) // stride + 1
        if padding
        else pooled_size(len(lines), window, stride)
    )
    pooled = lines[::stride][:count].clone()
    for offset in range(1, window - padding):
        later = lines[offset::stride][: len(pooled)]
        pooled[: len(later)].clamp_(min=later)
    for offset in range(1, padding + 1):
        pooled[1:].clamp_(min=lines[stride - offset :: stride][: len(pooled) - 1])
    return pooled.movedim(0, axis).view(maps.dtype)


class _NormaliseAndPool(torch.autograd.Function):
    """Only the maxima pass gradients back, so most of the derivative is taken at the pooled size."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, window: int, stride: int) -> Any:
        maps = _relu(maps)
        squares = maps * maps
        divisors = _divisors(squares)
        powers, ctx.pooling = _divided(squares, divisors), (window, stride)
        pooled, places = nn.functional.max_pool2d(powers, window, stride, ceil_mode=True, return_indices=True)
        pooled.sqrt_().sqrt_()
        chosen = _by_place(divisors).gather(1, _by_place(places))
        ctx.save_for_backward(maps, powers, pooled, places, chosen)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        maps, powers, pooled, places, divisors = ctx.saved_tensors
        divisors = divisors.unflatten(1, pooled.shape[2:]).permute(0, 3, 1, 2)

        def spread(values: Tensor) -> Any:
            return unpool(values, powers, places, *ctx.pooling)

        roots = divisors.rsqrt()
        direct: Tensor = spread(gradient * roots * roots.sqrt() * pooled.sign())
        weights, _ = band(maps.shape[1], maps.dtype, maps.device)
        through_divisors = nn.functional.conv2d(spread(gradient * pooled / divisors), weights)
        return direct.addcmul_(maps, through_divisors, value=-2 * LRN_BETA), None, None


def _by_place(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)
