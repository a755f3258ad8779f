"""Reading in processes, for a pretend GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from napari_emmil.errors import SlideError
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.ref import SlideRef
from napari_emmil.workers import readers
from tests.nets.plain import FLOAT32, PRETEND

GEOMETRY, CELLS = PatchGeometry(32, (1.0, 4.0)), np.array([[6, 6], [6, 7], [9, 8]])


@pytest.fixture(autouse=True)
def in_processes(monkeypatch):
    monkeypatch.setattr(readers, "_MOST_READING_THREADS", 0)


def opened(path, device=PRETEND, mpp=None):
    return readers.open_reader(SlideRef(name="", path=path, slide_id="", mpp=mpp), GEOMETRY, device)


def children():
    return [psutil.Process(process.child.pid) for process in readers._processes]


def test_slides_share_the_processes_and_each_gets_its_own_patches(tiny):
    def read(path, mpp, device):
        with opened(path, device, mpp) as reader:
            return [*reader.read(CELLS).pixels, *reader.read(CELLS, margin=True, scales=[1]).pixels]

    paths, scales = sorted(tiny.slides.iterdir())[:3] * 2, [None] * 3 + [0.7] * 3
    read(paths[0], None, PRETEND)
    before = children()
    with ThreadPoolExecutor(6) as pool:
        found, wanted = (list(pool.map(read, paths, scales, [device] * 6)) for device in (PRETEND, FLOAT32))
    np.testing.assert_equal(found, wanted)
    assert children() == before


def test_a_closed_slide_is_let_go_and_an_error_comes_back(tiny, tmp_path):
    path = tmp_path / "slide.tiff"
    shutil.copy(tiny.unseen[0], path)
    with opened(path) as reader:
        reader.read(CELLS)
        assert any(file.path == str(path) for child in children() for file in child.open_files())
    with opened(tiny.unseen[0]) as reader:
        for _ in children():  # they take turns
            reader.read(CELLS)
    assert not any(file.path == str(path) for child in children() for file in child.open_files())
    with opened(path) as reader:
        path.unlink()
        with pytest.raises(SlideError, match=path.name):
            reader.read(CELLS)


def test_a_process_that_ends_fails_one_read_and_is_replaced(tiny, monkeypatch):
    with opened(tiny.unseen[0]) as reader:
        with monkeypatch.context() as patch:
            patch.setattr(readers._Process, "send", lambda self, *_: self.child.kill())
            with pytest.raises(SlideError, match="reading this slide ended"):
                reader.read(CELLS)
        assert {len(reader.read(CELLS).pixels[0]) for _ in readers._processes} == {3}
