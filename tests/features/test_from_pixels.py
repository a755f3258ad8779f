"""A slide through the GPU's code path, computed on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

import napari_emmil
from napari_emmil.features import from_pixels
from napari_emmil.features.embeddings import to_arrays
from napari_emmil.features.emmil_files import read_embedded
from napari_emmil.nets.batches import BatchedNetwork
from napari_emmil.workers import readers
from tests.nets.plain import PRETEND


@pytest.mark.parametrize("reading_threads", [10, 1], ids=["in threads", "in processes"])
def test_a_gpu_gets_a_small_slide_in_one_batch_and_embeds_it_like_the_cpu(
    tiny, tmp_path, monkeypatch, reading_threads
):
    def embedded(folder):
        (slide,) = napari_emmil.embed(tiny.unseen[0], tmp_path / folder, **tiny.options())
        return read_embedded(slide.path)

    monkeypatch.setenv("EMMIL_PRECISION", "float32")
    expected, sizes, call = embedded("cpu"), [], BatchedNetwork.__call__
    monkeypatch.setattr(BatchedNetwork, "__call__", lambda self, x: sizes.append(len(x)) or call(self, x))
    monkeypatch.setattr(from_pixels, "choose_device", lambda *_: replace(PRETEND, cores=2))
    monkeypatch.setattr(from_pixels, "_MOST_READING_THREADS", reading_threads)
    readers._end_idle()
    found = embedded("gpu")
    assert sizes == [sum(map(len, (*found.vectors, *found.stain_shifts)))]
    assert bool(readers._idle) == (reading_threads == 1)
    for name, array in to_arrays(expected).items():
        np.testing.assert_allclose(to_arrays(found)[name], array, rtol=2e-3, atol=1e-4)
