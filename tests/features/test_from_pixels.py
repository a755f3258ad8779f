"""A slide through the GPU's code path, computed on the CPU."""

import numpy as np
import pytest

import napari_emmil
from napari_emmil.features import from_pixels
from napari_emmil.features.embeddings import to_arrays
from napari_emmil.features.emmil_files import read_embedded
from napari_emmil.nets.batches import BatchedNetwork
from napari_emmil.workers import readers
from tests.nets.plain import PRETEND


@pytest.mark.parametrize("reading_threads", [10, 0], ids=["in threads", "in processes"])
def test_a_gpu_gets_full_batches_and_embeds_slides_like_the_cpu(tiny, tmp_path, monkeypatch, reading_threads):
    def embedded(folder):
        slides = napari_emmil.embed(sorted(tiny.slides.iterdir())[:4], tmp_path / folder, **tiny.options())
        return [to_arrays(read_embedded(slide.path)) for slide in slides]

    monkeypatch.setenv("EMMIL_PRECISION", "float32")
    expected, sizes, call = embedded("cpu"), set(), BatchedNetwork.__call__
    monkeypatch.setattr(BatchedNetwork, "__call__", lambda self, x: sizes.add(len(x)) or call(self, x))
    monkeypatch.setattr(from_pixels, "choose_device", lambda *_: PRETEND)
    monkeypatch.setattr(readers, "_MOST_READING_THREADS", reading_threads)
    for found, wanted in zip(embedded("gpu"), expected, strict=True):
        for name, array in wanted.items():
            np.testing.assert_allclose(found[name], array, rtol=2e-3, atol=1e-4)
    assert sizes == {256}
