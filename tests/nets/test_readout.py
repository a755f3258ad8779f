"""A readout before the mean, against the same sums on a plain model's feature maps."""

import copy

import numpy as np
import pytest
import timm
import torch

from napari_emmil.nets.backends.choose import choose_backend
from napari_emmil.nets.encoders.timm_models import TimmEmbedding
from napari_emmil.nets.preprocessing import Preprocessing
from tests.slide_files import texture

SIDE = 128
VIT = {"img_size": SIDE, "embed_dim": 24, "depth": 1}


def networks(cpu, name, **arguments):
    torch.manual_seed(0)
    plain = timm.create_model(name, num_classes=0, **arguments).eval()
    preprocessing = Preprocessing(mean=(0.5,) * 3, std=(0.25,) * 3, side=SIDE)
    return plain, choose_backend(cpu).encoder(TimmEmbedding(copy.deepcopy(plain)), preprocessing)


@pytest.mark.parametrize(("name", "padded"), [("resnet18", True), ("convnext_atto", False)])
def test_parts_are_the_readout_of_the_features_under_them_and_change_no_embedding(cpu, name, padded):
    plain, network = networks(cpu, name)
    pixels = np.stack([texture(SIDE, SIDE, seed) for seed in range(3)])
    pixels[:, :40, 70:] //= 4
    readout = np.random.default_rng(0).normal(size=(network.width, 2))
    detailed = network.with_readout(readout)
    embeddings, parts = np.split(detailed(pixels), [network.width], axis=1)
    np.testing.assert_array_equal(embeddings, network(pixels))

    with torch.no_grad():
        images = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
        stages = [each.numpy() for each in plain.forward_intermediates(images, intermediates_only=True)]
    by_pixel = np.zeros((3, SIDE, SIDE, 2))
    for maps, own in zip(stages, np.split(readout, np.cumsum([m.shape[1] for m in stages])), strict=False):
        stride = SIDE // maps.shape[2]
        nearest = np.minimum((np.arange(SIDE) + padded * stride // 2) // stride, maps.shape[2] - 1)
        by_pixel += np.einsum("nchw,ck->nhwk", maps, own)[:, nearest][:, :, nearest]
    expected = by_pixel.reshape(3, 8, SIDE // 8, 8, SIDE // 8, 2).mean(axis=(2, 4))
    expected -= expected.mean(axis=(1, 2), keepdims=True)
    assert np.linalg.norm(parts.reshape(expected.shape) - expected) < 0.1 * np.linalg.norm(expected)


def test_a_class_token_is_no_spatial_mean(cpu):
    assert not networks(cpu, "vit_tiny_patch16_224", **VIT)[1].is_spatial_mean
    averaging = {"class_token": False, "global_pool": "avg"}
    assert networks(cpu, "vit_tiny_patch16_224", **VIT, **averaging)[1].is_spatial_mean
