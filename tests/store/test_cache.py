import os

import pytest

from napari_emmil.errors import EmmilError
from napari_emmil.store.cache import Cache
from napari_emmil.store.files import replacing, write_bytes
from napari_emmil.study.study import NO_STUDY


def add(cache, slide, age):
    with cache.adding(cache.path(slide, "entry")) as path:
        write_bytes(path, bytes(1000))
        os.utime(path, (1e9 - age,) * 2)
    return path


def test_the_entries_unused_for_longest_make_room(tmp_path):
    cache = Cache(tmp_path, limit=3500)
    paths = [add(cache, slide, age) for slide, age in (("a", 30), ("b", 20), ("c", 10))]
    cache.used(paths[0])
    paths.append(add(cache, "d", 0))
    assert [path.exists() for path in paths] == [True, False, True, True]
    assert (cache.usage().slides, cache.usage().size) == (3, 3000)


def test_clearing_keeps_typed_scales_and_other_peoples_files(fresh_folders):
    add(Cache(), "a", 0)
    NO_STUDY.typed.update("a", mpp=0.25)
    (Cache().folder / "mine.txt").write_text("mine")
    Cache().clear()
    assert (Cache().usage().size, NO_STUDY.typed["a"].mpp) == (0, 0.25)
    assert (Cache().folder / "mine.txt").exists()


def test_the_limit_is_set_in_gigabytes(monkeypatch):
    monkeypatch.setenv("EMMIL_CACHE_GB", "0.5")
    assert Cache().limit == 500_000_000
    monkeypatch.setenv("EMMIL_CACHE_GB", "lots")
    with pytest.raises(EmmilError, match="EMMIL_CACHE_GB"):
        Cache()


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    def interrupted():
        with replacing(tmp_path / "file") as temporary:
            temporary.write_bytes(b"half")
            raise KeyboardInterrupt

    write_bytes(tmp_path / "file", b"earlier")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]
