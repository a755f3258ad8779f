"""A PyTorch that lacks the private calls, or whose pooling behaves as on Apple GPUs."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from napari_emmil.nets import private_torch
from napari_emmil.nets.backends.backend import Backend
from napari_emmil.nets.backends.choose import choose_backend
from napari_emmil.nets.cnn import build_cnn
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.layers import LRN_ALPHA, normalise_and_pool
from tests.nets.plain import FLOAT32, patches, relative_error


@pytest.fixture
def without(monkeypatch):
    def remove(operators):
        monkeypatch.setattr(torch.ops, operators, object())
        forget()

    def forget():
        private_torch.has_fused_convolutions.cache_clear()
        private_torch.cpu_has_int8.cache_clear()

    yield remove
    forget()


def test_without_int8_convolutions_no_device_offers_them(without):
    without("onednn")
    assert not choose_device("cpu").int8


def test_without_fused_convolutions_plain_layers_give_the_same(without):
    cnn, pixels = build_cnn(200, 2, np.random.default_rng(0)), patches(2, 200)
    expected = choose_backend(FLOAT32).scorer(cnn, 200)(pixels)
    without("mkldnn")
    assert type(backend := choose_backend(FLOAT32)) is Backend
    assert relative_error(backend.scorer(cnn, 200)(pixels), expected) < 1e-4


def test_bfloat16_is_found_without_the_private_question(monkeypatch):
    expected = private_torch.cpu_has_bfloat16()
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    if hasattr(torch.cpu, "get_capabilities"):
        assert private_torch.cpu_has_bfloat16() == expected
        monkeypatch.delattr(torch.cpu, "get_capabilities")
    assert not private_torch.cpu_has_bfloat16()


class ApplePooling(TorchDispatchMode):
    """MPS ignores the indices that pooling's derivative is given, and finds the maxima again."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.max_pool2d_with_indices_backward.default:
            args = *args[:-1], torch.ops.aten.max_pool2d_with_indices(*args[1:-1])[1]
        return operation(*args, **kwargs or {})


def gradient_error(window, stride):
    generator = torch.Generator().manual_seed(0)
    maps = torch.randn(2, 12, 21, 21, generator=generator).contiguous(memory_format=torch.channels_last)
    normalised = nn.functional.local_response_norm(maps.requires_grad_().relu(), 5, LRN_ALPHA)
    plain = nn.functional.max_pool2d(normalised, window, stride, ceil_mode=True)
    weights = torch.randn(plain.shape, generator=generator)
    pair = normalise_and_pool(maps, window, stride), plain
    return relative_error(*(torch.autograd.grad(pooled, maps, weights)[0] for pooled in pair))


@pytest.mark.parametrize("pooling", [(6, 4), (3, 2)])
def test_gradients_are_right_on_apple_gpus(pooling):
    with ApplePooling():
        assert gradient_error(*pooling) < 1e-4


def test_gradients_are_right_without_poolings_own_derivative(without):
    without("aten")
    assert gradient_error(6, 4) < 1e-4
