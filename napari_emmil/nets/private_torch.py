"""Every call of PyTorch that is not public. Any release may drop them, so each has a plain way round."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor


def load_compiler_apart() -> None:
    """timm and the optimisers import Triton. Beside a window, its LLVM would meet Mesa's, and crash."""
    if "vispy" in sys.modules and sys.platform == "linux":
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            with suppress(ImportError):
                import_module("triton")
        finally:
            sys.setdlopenflags(flags)


def cpu_has_bfloat16() -> bool:
    """Only real instructions count: oneDNN also emulates bfloat16, more slowly than float32."""
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return False
    if hasattr(torch.cpu, "_is_avx512_bf16_supported"):
        return torch.cpu._is_avx512_bf16_supported()
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def has_fused_convolutions() -> bool:
    """Whether the next three calls exist, and still give the right answer."""
    ones, geometry = torch.ones(1, 1, 1, 1), ((0, 0), (1, 1), (1, 1), 1)
    try:
        arguments = pack_weight(2 * ones, geometry, ones.shape), torch.ones(1), *geometry
        return bool(convolve_and_add(convolve(ones, arguments, "relu"), ones, arguments) == 6)
    except (AttributeError, RuntimeError, TypeError):
        return False


def pack_weight(weight: Tensor, geometry: Sequence[Any], shape: Sequence[int]) -> Any:
    """Into oneDNN's own layout. `geometry` is the padding, stride, dilation and groups."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, shape)


def convolve(maps: Tensor, arguments: Sequence[Any], activation: str) -> Any:
    """`arguments` are the packed weight, the bias and the geometry."""
    return torch.ops.mkldnn._convolution_pointwise(maps, *arguments, activation, [], "")


def convolve_and_add(shortcut: Tensor, maps: Tensor, arguments: Sequence[Any]) -> Any:
    """ReLU of the sum, written over `shortcut`."""
    return torch.ops.mkldnn._convolution_pointwise_.binary(
        shortcut, maps, *arguments, "add", None, "relu", [], None
    )


@cache
def cpu_has_int8() -> bool:
    """Whether it has AVX2, and the next three calls exist and still give the right answer."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    ones, geometry = torch.ones(1, 1, 1, 1, dtype=torch.uint8), ((1, 1), (0, 0), (1, 1), 1)
    steps = torch.ones(1)
    try:
        packed = pack_int8_weight(2 * ones.to(torch.int8), steps, geometry, ones.shape)
        arguments = packed, steps, torch.zeros(1, dtype=torch.int64), steps, *geometry
        return bool(
            convolve_int8_and_add(convolve_int8(ones, arguments, ones.dtype), 2, ones, arguments) == 9
        )
    except (AttributeError, RuntimeError, TypeError):
        return False


def pack_int8_weight(weight: Tensor, steps: Tensor, geometry: Sequence[Any], shape: Sequence[int]) -> Any:
    """`steps` are what 1 means in each filter. `geometry` is the stride, padding, dilation and groups."""
    return torch.ops.onednn.qconv_prepack(weight.contiguous(), steps, 1.0, 0, *geometry, shape)


def convolve_int8(maps: Tensor, arguments: Sequence[Any], dtype: torch.dtype) -> Any:
    """With ReLU. `arguments` are the packed weight, its steps and zero points, the bias and the geometry."""
    return torch.ops.onednn.qconv2d_pointwise(maps, 1.0, 0, *arguments, 1.0, 0, dtype, "relu", [], "")


def convolve_int8_and_add(shortcut: Tensor, factor: float, maps: Tensor, arguments: Sequence[Any]) -> Any:
    """ReLU of the sum with `factor` times `shortcut`, written over that."""
    weight, rest = arguments[:3], arguments[3:]
    return torch.ops.onednn.qconv2d_pointwise.binary(
        maps, 1.0, 0, *weight, shortcut, *rest, 1.0, 0, None, factor, 0, "sum", 1.0, "relu", [], ""
    )


def unpool(values: Tensor, maps: Tensor, places: Tensor, window: int, stride: int) -> Any:
    """Add each value at the place of its maximum, after max-pooling that rounds sizes up.

    `maps` must be the very ones that were pooled: MPS ignores `places`, and seeks their maxima again.
    """
    if derivative := getattr(torch.ops.aten, "max_pool2d_with_indices_backward", None):
        return derivative(values, maps, [window] * 2, [stride] * 2, [0, 0], [1, 1], True, places)
    spread = maps.new_zeros(maps.shape).flatten(2)
    return spread.scatter_add_(2, places.flatten(2), values.flatten(2)).view(maps.shape)
