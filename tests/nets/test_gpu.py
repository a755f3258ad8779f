"""Placement on PyTorch's meta device, simulated lack of memory, and real GPUs where there are any."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from napari_emmil.errors import EmmilError
from napari_emmil.nets.batches import BatchedNetwork, BatchLimit
from napari_emmil.nets.cnn import CompactCnn, build_cnn
from napari_emmil.nets.device import Device
from napari_emmil.nets.encoders.load import load_encoder
from napari_emmil.nets.training.pixel_learner import cnn_scorers
from napari_emmil.nets.training.trainer import Trainer
from tests.nets.plain import FLOAT32, PRETEND, patches, relative_error
from tests.nets.slides import Slides
from tests.tiny_encoder import TINY_WIDTH, write_tiny_encoder

META = Device(torch.device("meta"), torch.float32, "meta")


class OneDevice(TorchDispatchMode):
    """Refuses what a GPU would: operands on two devices, and float64, which MPS lacks."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        operands = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.ndim]
        assert len({operand.device for operand in operands}) <= 1, operation
        if torch.is_tensor(result) and result.is_meta:
            assert result.dtype != torch.float64, operation
            self.sent += [operand for operand in operands if operand.is_cpu]
        return result

    def sent_pixels_as_bytes(self):
        return {tensor.dtype for tensor in self.sent if tensor.ndim == 4} == {torch.uint8}


@pytest.mark.parametrize("size", [32, 200])
def test_training_and_scoring_stay_on_the_device(size):
    slides = Slides(size)
    (scorer,) = cnn_scorers(slides.learner(FLOAT32).weights(), slides.geometry, 2, META)
    scorer.on_device(patches(1, size), 1)  # constants go to the device on the first call
    network = build_cnn(size, 2).to("meta")
    trainer = Trainer(network, size, 1, 1.0, META, BatchLimit(size, META))
    with OneDevice() as watched:
        trainer.step(
            [(patch, np.float32([1, 0])) for patch in patches(2, size * 5 // 4)],
            np.random.default_rng(0),
            None,
        )
        scores = scorer.on_device(patches(3, size), 2)
    assert (scores.device, scores.shape) == (META.torch, (3, scorer.width))
    assert watched.sent_pixels_as_bytes()


def test_an_encoder_stays_on_the_device(tmp_path):
    encoder = load_encoder(str(write_tiny_encoder(tmp_path)), 32, META).network
    with OneDevice() as watched:
        embeddings = encoder.on_device(patches(3, 32), 2)
    assert (embeddings.device, embeddings.shape) == (META.torch, (3, TINY_WIDTH))
    assert watched.sent_pixels_as_bytes()


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("MPS backend out of memory")]
)
def test_scoring_shrinks_its_batch_for_good(error):
    sizes, room = [], 5

    def forward(pixels):
        sizes.append(len(pixels))
        if len(pixels) > room:
            raise error
        return pixels[:, 0, 0]

    network, pixels = BatchedNetwork(forward, 3, 8, PRETEND), patches(16, 8)
    for _ in range(2):
        np.testing.assert_array_equal(network(pixels), pixels[:, 0, 0])
    assert sizes == [16, 8] + [4] * 8
    room = 0
    with pytest.raises(EmmilError, match=r"even one patch on a pretend GPU.*--device cpu"):
        network(pixels)


def test_other_errors_are_not_taken_for_lack_of_memory():
    with pytest.raises(RuntimeError, match="shape"):
        BatchedNetwork(lambda pixels: pixels.view(7), 3, 8, PRETEND)(patches(4, 8))


def test_training_shrinks_its_batch_and_still_learns_every_patch(monkeypatch):
    features, learnt = CompactCnn.features, []

    def cramped(self, pixels, momentum=None):
        if len(pixels) > 8:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        learnt.append(len(pixels))
        return features(self, pixels, momentum)

    monkeypatch.setattr(CompactCnn, "features", cramped)
    slides = Slides(side=8)
    learner = slides.learner(PRETEND)
    learner.fit(slides.lessons(), 0)
    assert sum(learnt) == 2 * 256
    assert [found[0].mean(0).argmax() for found in learner.predict(slides.bags)] == [0, 1, 0, 1]


@pytest.mark.parametrize("size", [32, 200])
def test_a_real_gpu_learns_and_scores_like_the_cpu(gpu, size):
    slides = Slides(size, count=8, side=8)
    learner = slides.learner(gpu)
    learner.fit(slides.lessons()[:6], 0)
    on_cpu = slides.learner(FLOAT32)
    on_cpu.restore(learner.state())
    found, expected = (np.array(one.predict(slides.bags[6:])) for one in (learner, on_cpu))
    assert found.mean((1, 2)).argmax(1).tolist() == [0, 1]
    assert relative_error(found, expected) < 0.02


def test_a_real_gpu_embeds_like_the_cpu(gpu, tmp_path):
    name, pixels = str(write_tiny_encoder(tmp_path)), patches(8, 64)
    expected = load_encoder(name, 64, FLOAT32).network(pixels)
    for device in (gpu, replace(gpu, dtype=torch.float32)):
        assert relative_error(load_encoder(name, 64, device).network(pixels), expected) < 0.03
