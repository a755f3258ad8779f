"""The fast layers against PyTorch's own, in float32. Tolerances are relative errors in the 2-norm."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from napari_emmil.errors import StoreError
from napari_emmil.nets.cnn import build_cnn
from napari_emmil.nets.device import mixed_precision
from napari_emmil.nets.layers import LRN_ALPHA, StridedConv, max_pool, normalise_and_pool
from napari_emmil.nets.streams import run_streams
from napari_emmil.nets.training.pixel_learner import cnn_scorers
from napari_emmil.slides.geometry import PatchGeometry
from tests.nets.plain import FLOAT32, PlainTable1, patches, relative_error

TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.02}


def network_for(size, classes=3):
    network = build_cnn(size, classes, np.random.default_rng(0))
    network.output.weight.data *= 10  # a network that has made up its mind shows errors better
    return network


def weights_of(network):
    return {f"0.{name}": tensor.numpy() for name, tensor in network.state_dict().items()}


def scorer_of(network, size, device):
    return cnn_scorers(weights_of(network), PatchGeometry(size, (0.5,)), 3, device)[0]


def plain_copy(network, side):
    plain = PlainTable1(3, side).eval()
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        if ours is network.full1.weight:  # ours flattens with the channels last
            ours = ours.view(320, side, side, 200).permute(0, 3, 1, 2).flatten(1)
        theirs.data.copy_(ours)
    return plain


@pytest.mark.parametrize(("side", "window", "stride"), [(20, 6, 4), (22, 6, 4), (9, 3, 2), (10, 3, 2)])
def test_normalise_and_pool_and_its_gradient(side, window, stride):
    maps = 3 * torch.randn(2, 12, side, side, generator=torch.Generator().manual_seed(0))
    maps[:, :, :7, :7] = -1  # whole windows that ReLU switches off
    maps = maps.contiguous(memory_format=torch.channels_last).requires_grad_()
    normalised = nn.LocalResponseNorm(5, LRN_ALPHA)(maps.relu())
    expected = nn.MaxPool2d(window, stride, ceil_mode=True)(normalised)
    found = normalise_and_pool(maps, window, stride)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(normalise_and_pool(maps.detach(), window, stride), expected)
    upstream = torch.randn(expected.shape, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(*(torch.autograd.grad(out, maps, upstream) for out in (found, expected)))


@pytest.mark.parametrize("side", [7, 8, 9, 10])
def test_padded_pooling_is_that_of_pytorch(side):
    maps = torch.rand(2, 4, side, side + 1, generator=torch.Generator().manual_seed(0))
    assert torch.equal(max_pool(maps, 3, 2, padding=1), nn.functional.max_pool2d(maps, 3, 2, padding=1))


@pytest.mark.parametrize(
    "size", [200, 208, 209, 210, 211, 212, 214]
)  # the last strip has 46, 50, 1, 2, 3 rows
def test_strips_score_like_whole_patches(size):
    network, pixels = network_for(size), patches(2, size)
    expected = network(torch.tensor(pixels)).softmax(1).detach()
    assert relative_error(scorer_of(network, size, FLOAT32)(pixels)[:, :3], expected) < 1e-4


def test_large_float16_values_do_not_overflow():
    maps = torch.full((1, 8, 3, 3), 400.0)
    expected = nn.LocalResponseNorm(5, LRN_ALPHA)(maps)[:, :, :1, :1]
    torch.testing.assert_close(normalise_and_pool(maps.half(), 3, 2), expected)


@pytest.mark.parametrize("side", [24, 25])
def test_paired_columns_convolve_like_single_ones(side):
    layer, images = StridedConv(3, 8, 10), torch.tensor(patches(2, side)).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(layer(images), nn.functional.conv2d(images, layer.weight, layer.bias, 2))


def test_table_1_scores_like_plain_pytorch(cpu):
    network, pixels = network_for(400), patches(2, 400)
    with torch.no_grad():
        plain, images = plain_copy(network, side=9), torch.tensor(pixels).permute(0, 3, 1, 2).float()
        plain[-1].register_forward_hook(lambda _, inputs, __: hidden.append(inputs[0]))
        hidden = []
        expected = plain(images).softmax(1)
    found = scorer_of(network, 400, cpu)(pixels)
    assert (found.dtype, found.shape) == (np.float32, (2, 3 + 320))
    assert relative_error(found[:, :3], expected) < TOLERANCE[cpu.dtype]
    assert relative_error(found[:, 3:], hidden[0]) < TOLERANCE[cpu.dtype]


def test_table_1_has_the_gradients_of_plain_pytorch(cpu):
    network, pixels = network_for(200), torch.tensor(patches(2, 200)).float()
    plain = plain_copy(network, side=3)
    plain(pixels.permute(0, 3, 1, 2)).log_softmax(1)[:, 0].sum().backward()
    with mixed_precision(cpu):
        logits = network(pixels)
    logits.float().log_softmax(1)[:, 0].sum().backward()
    for ours, theirs in ((network.conv1, plain[0]), (network.conv2, plain[4]), (network.conv4, plain[10])):
        # Rounding changes which of two nearly equal values is the maximum.
        assert relative_error(ours.weight.grad, theirs.weight.grad) < {torch.float32: 1e-3}.get(
            cpu.dtype, 0.3
        )


@pytest.mark.parametrize("size", [4, 33, 96])
def test_compact_network_scores_like_float32(cpu, size):
    network, pixels = network_for(size), patches(5, size)
    expected = network(torch.tensor(pixels)).softmax(1).detach()
    assert relative_error(scorer_of(network, size, cpu)(pixels)[:, :3], expected) < TOLERANCE[cpu.dtype]


def test_confident_probabilities_are_not_rounded_to_one(cpu):
    network = network_for(32)
    network.output.weight.data.zero_()
    network.output.bias.data[0] = 8
    expected = np.exp(8) / (np.exp(8) + 2)
    np.testing.assert_allclose(scorer_of(network, 32, cpu)(patches(1, 32))[0, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("size", [48, 200])
def test_scores_do_not_depend_on_order_streams_or_batch_mates(cpu, size):
    scorer, pixels = scorer_of(network_for(size), size, cpu), patches(7, size)
    blocks = {0: pixels[:4], 4: pixels[4:5], 5: pixels[5:]}

    def scores(order, cores):
        found = dict(run_streams(lambda i: (i, scorer(blocks[i])), order, replace(cpu, cores=cores)))
        return np.concatenate([found[i] for i in blocks])

    np.testing.assert_array_equal(scores([0, 4, 5], 1), scores([5, 0, 4], 3))
    assert relative_error(scores([0, 4, 5], 1), scorer(pixels)) < TOLERANCE[cpu.dtype] / 10
    assert scorer(pixels[:0]).shape == (0, scorer.width)


def test_weights_of_another_network_are_refused():
    with pytest.raises(StoreError, match="do not fit"):
        scorer_of(network_for(32, classes=2), 32, FLOAT32)
