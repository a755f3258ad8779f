"""No part of a slide, and no slide of a folder, is dropped in silence."""

import os
import shutil

import numpy as np
import pytest
import tifffile

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.errors import SlideError
from napari_emmil.features.sources.choose import find_files
from tests.cohorts import rows_of
from tests.slide_files import write_scenes
from tests.slides.test_scenes import write


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, "".join(capsys.readouterr())


@pytest.fixture
def scenes(tiny):
    """A small section, and a large one of another class."""
    small = tifffile.imread(min(tiny.slides.iterdir()))[:320, :448]
    return small, tifffile.imread(tiny.unseen[-1])


@pytest.mark.parametrize("order", [1, -1])
def test_scenes_count_as_one_slide_and_the_answer_names_one(pretrained_run, scenes, tmp_path, capsys, order):
    path, large = write_scenes(tmp_path / "two.tif", *scenes[::order]), 2 if order == 1 else 1
    both = napari_emmil.analyse(pretrained_run, path)
    alone = napari_emmil.analyse(pretrained_run, write_scenes(tmp_path / "one.tif", scenes[1]))
    assert {*map(tuple, alone.cells)} < {*map(tuple, both.cells)}
    assert f"Scene {large} of 2 decides" in both.summary.note
    assert "cene" not in alone.summary.note
    assert f"Scene {large}: 896 × 640 px at x 0, y 0" in run(capsys, "info", path)[1]

    arguments = "predict", pretrained_run.folder, path, tmp_path / "one.tif", "--out", tmp_path / "out"
    assert run(capsys, *arguments, "--leave-out-scenes", 3 - large)[0] == 0
    rows = {row["slide"]: row for row in rows_of(tmp_path / "out" / "slides.csv")}
    assert f"Scene {3 - large} was left out" in rows["two.tif"]["note"]
    for row in rows.values():
        assert float(row["p_mixed"]) == pytest.approx(alone.answer.probabilities[0], abs=1e-4)
    status, said = run(capsys, *arguments, "--leave-out-scenes", 3)
    assert (status, "has no scene 3" in said) == (1, True)


def test_a_scene_that_is_too_coarse_stops_the_answer_until_it_is_left_out(
    pretrained_run, scenes, tmp_path, capsys
):
    mpp = pretrained_run.model.geometry.mpp[0]
    path = write(tmp_path / "two.tif", (scenes[1], mpp), (scenes[0][:, :400], 2 * mpp))
    arguments = "predict", pretrained_run.folder, path, "--out", tmp_path / "out"
    status, said = run(capsys, *arguments)
    assert (status, "Scene 2 of two.tif is too coarse" in said) == (1, True)
    assert run(capsys, *arguments, "--leave-out-scenes", 2)[0] == 0
    alone = napari_emmil.analyse(pretrained_run, write(tmp_path / "one.tif", (scenes[1], mpp)))
    (row,) = rows_of(tmp_path / "out" / "slides.csv")
    assert float(row["p_mixed"]) == pytest.approx(alone.answer.probabilities[0], abs=1e-4)


def test_a_dark_scene_is_named_and_the_others_are_judged(pretrained_run, scenes, tmp_path):
    path = write_scenes(tmp_path / "two.tif", scenes[1], (255 - scenes[0]) * np.array([0, 1, 0], np.uint8))
    assert "Scene 2 has no usable tissue" in napari_emmil.analyse(pretrained_run, path).summary.note


def test_an_image_that_is_taken_for_a_preview_is_not_dropped_in_silence(pretrained_run, scenes, tmp_path):
    path = write(tmp_path / "two.tif", (scenes[1], 1.0), (scenes[0][:200], None))
    assert "Not used: 1 further image" in napari_emmil.analyse(pretrained_run, path).summary.note


def test_an_embedded_slide_keeps_its_scenes(tiny, pretrained_run, scenes, tmp_path):
    napari_emmil.embed(write_scenes(tmp_path / "two.tif", *scenes), tmp_path / "embedded", **tiny.options())
    (prediction,) = napari_emmil.predict(pretrained_run, tmp_path / "embedded", tmp_path / "out")
    assert "Scene 2 of 2 decides" in prediction.row["note"]
    embedded, scanned = (
        napari_emmil.predict(pretrained_run, tmp_path / name, tmp_path / f"{name}-out", leave_out_scenes=2)[0]
        for name in ("embedded", "two.tif")
    )
    assert "Scene 2 was left out" in embedded.row["note"]
    assert embedded.row["p_mixed"] == pytest.approx(scanned.row["p_mixed"], abs=1e-4)


def lock(folder, monkeypatch):
    """Permissions mean nothing to root, who may run the tests."""
    access, scan = os.access, os.scandir

    def refuse(path="."):
        if path == str(folder):
            raise PermissionError(13, "Permission denied", path)
        return scan(path)

    folder.mkdir()
    monkeypatch.setattr(
        os, "access", lambda path, mode, **more: path != folder and access(path, mode, **more)
    )
    monkeypatch.setattr(os, "scandir", refuse)


def test_every_slide_that_is_skipped_is_named(tiny, pretrained_run, tmp_path, capsys, monkeypatch):
    (slides := tmp_path / "slides").mkdir()
    shutil.copy(tiny.unseen[0], slides / "ok.tif")
    files = ["a.isyntax", "b.kfb", "c.vsi", "d.mrxs"]
    for name in files:
        shutil.copy(tiny.unseen[0], slides / name)
    (slides / "e.ome.zarr").mkdir()
    lock(slides / "locked", monkeypatch)
    (tmp_path / "labels.csv").write_text("slide,label\nok,x\na,y\n")
    for arguments in (
        ("predict", pretrained_run.folder, slides, "--slide-mpp", 1, "--out", tmp_path / "out"),
        ("check", tmp_path / "labels.csv", "--slides", slides),
    ):
        status, said = run(capsys, *arguments)
        assert status == 1
        for name in [*files, "e.ome.zarr", "locked"]:
            assert f"{name} cannot be opened" in said, said
        assert "damaged" not in said
    assert [row["slide"] for row in rows_of(tmp_path / "out" / "slides.csv") if row["prediction"]] == [
        "ok.tif"
    ]


def test_a_folder_of_features_is_not_read_in_part(tmp_path, monkeypatch):
    (tmp_path / "a.h5").touch()
    (tmp_path / "notes.lif").touch()
    assert find_files(tmp_path) == [tmp_path / "a.h5"]
    lock(tmp_path / "locked", monkeypatch)
    with pytest.raises(SlideError, match="locked cannot be read"):
        find_files(tmp_path)
