"""The commands as a lab types them, with the slips that would lose data or mislead."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.progress import Progress
from tests.cohorts import PRETRAINED, contents, rows_of
from tests.slide_files import spoil_tile, write_slide
from tests.slides.vendor_files import write_dicom


@pytest.fixture
def emmil(capsys):
    def call(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


@pytest.fixture
def predict(emmil, pretrained_run):
    return lambda slide, out, *options: emmil("predict", pretrained_run.folder, slide, "--out", out, *options)


@pytest.mark.parametrize("name", ["slides.csv", "cases.csv"])
def test_predict_never_replaces_the_users_own_table(tiny, predict, tmp_path, name):
    shutil.copy(tiny.labels, tmp_path / name)
    before = contents(tmp_path)
    status, _, log = predict(tiny.unseen[0], tmp_path)
    assert (status, contents(tmp_path)) == (1, before)
    assert name in log


def test_predict_keeps_its_own_table_once_a_column_was_added(tiny, predict, tmp_path):
    assert [predict(tiny.unseen[0], tmp_path)[0] for _ in range(2)] == [0, 0]
    header, row = (tmp_path / "slides.csv").read_text().splitlines()
    (tmp_path / "slides.csv").write_text(f"{header},my diagnosis\n{row},mixed\n")
    assert predict(tiny.unseen[0], tmp_path)[0] == 1
    assert rows_of(tmp_path / "slides.csv")[0]["my diagnosis"] == "mixed"


def test_an_output_that_is_a_file_is_left_alone(tiny, emmil, predict, tmp_path):
    (out := tmp_path / "notes.txt").write_text("mine")
    for status, _, log in (predict(tiny.unseen[0], out), emmil(*tiny.arguments(out))):
        assert (status, out.read_text()) == (1, "mine")
        assert "notes.txt" in log.splitlines()[-1]


def test_heatmaps_among_the_slides_are_not_taken_for_slides(tiny, predict, tmp_path):
    shutil.copy(tiny.unseen[0], tmp_path / "a.tiff")
    for out in (tmp_path, tmp_path / "second"):
        assert predict(tmp_path, out, "--export", "ome-tiff")[0] == 0
        assert [row["slide"] for row in rows_of(out / "slides.csv")] == ["a.tiff"]


def test_exports_of_a_replaced_file_do_not_stay(tiny, predict, tmp_path):
    slide, out = shutil.copy(tiny.unseen[0], tmp_path / "a.tiff"), tmp_path / "out"
    predict(slide, out, "--export", "geojson")
    predict(slide, out)
    assert (out / "geojson/a.tiff.geojson").exists()
    shutil.copy(tiny.unseen[1], slide)
    predict(slide, out)
    assert not (out / "geojson/a.tiff.geojson").exists()


def test_a_drive_that_goes_away_fails_only_the_slides_still_to_come(
    tiny, pretrained_run, tmp_path, fresh_folders
):
    drive = tmp_path / "drive"
    drive.mkdir()
    slides = [shutil.copy(slide, drive) for slide in tiny.unseen]

    def unplug(event):
        if isinstance(event, Progress) and drive.exists() and list(tmp_path.glob("out/patches/*")):
            drive.rename(tmp_path / "away")

    answers = napari_emmil.predict(pretrained_run, slides, tmp_path / "out", report=unplug)
    assert [each.failed for each in answers] == [False, True, True]
    assert "drive is connected" in answers[1].row["note"]
    (tmp_path / "away").rename(drive)
    assert not any(each.failed for each in napari_emmil.predict(pretrained_run, slides, tmp_path / "out"))


def test_a_plane_is_chosen_remembered_and_named(tiny, emmil, predict, tmp_path, fresh_folders):
    planes = np.stack([tifffile.imread(slide) for slide in tiny.unseen[1:]])
    metadata = {"axes": "ZYXS", "PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}
    tifffile.imwrite(stack := tmp_path / "a.ome.tif", planes, tile=(128, 128), metadata=metadata)
    rows = []
    for options in ([], ["--plane", 1], []):
        predict(stack, tmp_path / "out", *options)
        rows += rows_of(tmp_path / "out/slides.csv")
    assert [row["prediction"] for row in rows] == ["round-cell", "spindle-cell", "spindle-cell"]
    assert predict(stack, tmp_path / "out", "--plane", 2)[0] == 1
    assert "plane 1" in rows[2]["note"]
    assert json.loads(emmil("info", stack, "--json")[1])["plane"] == 1
    assert predict(tiny.unseen[0], tmp_path / "flat", "--plane", 1)[0] == 0


def test_one_file_of_a_dicom_series_stands_for_the_slide(tiny, predict, tmp_path):
    (tmp_path / "series").mkdir()
    files = write_dicom(tmp_path / "series", tifffile.imread(tiny.unseen[1]).repeat(2, 0).repeat(2, 1))
    for given in (files[-1], tmp_path / "series"):
        assert predict(given, tmp_path / "out")[0] == 0
    rows = rows_of(tmp_path / "out/slides.csv")
    assert [row.pop("slide") for row in rows] == [files[-1].name, "series"]
    assert rows[0] == rows[1]


def test_check_prints_json_of_a_table_that_cannot_be_read(tiny, emmil, tmp_path):
    (tmp_path / "labels.csv").write_text("slide,remark\na,b\n")
    status, out, _ = emmil("check", tmp_path / "labels.csv", "--slides", tiny.slides, "--json")
    assert (status, json.loads(out)["slides"]) == (1, [])
    assert "no column 'label'" in json.loads(out)["problems"][0]["message"]


def test_a_cache_that_cannot_be_written_is_named(tiny, predict, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file")
    monkeypatch.setenv("EMMIL_CACHE", str(tmp_path / "cache"))
    status, _, log = predict(tiny.unseen[0], tmp_path / "out")
    assert status == 1
    assert "EMMIL_CACHE" in log.splitlines()[-1]


def test_a_path_that_the_system_refuses_gets_a_message(tiny, emmil, tmp_path):
    status, _, log = emmil("predict", "r" * 300, tiny.unseen[0], "--out", tmp_path)
    assert (status, len(log.splitlines())) == (1, 1)


def test_odd_labels_come_back_as_typed_after_a_training_that_failed(tiny, emmil, tmp_path):
    labels, odd = tiny.labels.read_text(), {"mixed": "slide", "round-cell": "-1", "spindle-cell": "a/b: <ü>"}
    for old, new in odd.items():
        labels = labels.replace(old, new)
    (tmp_path / "labels.csv").write_text(labels, encoding="utf-8")
    with pytest.raises(napari_emmil.EmmilError, match="too coarse"):
        tiny.train(tmp_path / "run", tmp_path / "labels.csv", mpp=0.25)
    tiny.train(tmp_path / "run", tmp_path / "labels.csv", **PRETRAINED)
    assert (
        emmil("predict", tmp_path / "run", *tiny.unseen[1:], "--out", tmp_path, "--export", "ome-tiff")[0]
        == 0
    )
    rows = rows_of(tmp_path / "slides.csv")
    assert [row["prediction"] for row in rows] == ["-1", "a/b: <ü>"]
    assert {f"p_{name}" for name in odd.values()} <= set(rows[0])


def test_a_slide_that_cannot_be_read_at_all_is_a_failure_and_not_blank(tiny, emmil, predict, tmp_path):
    slides = shutil.copytree(tiny.slides, tmp_path / "slides")
    slide = slides / "synthetic-01.tiff"
    spoil_tile(write_slide(slide, tifffile.imread(slide)[:512, :512], 1.0, tile=512), 0)
    assert predict(slide, tmp_path / "out")[0] == 1
    status, _, log = emmil(*replace(tiny, slides=slides).arguments(tmp_path / "run", **PRETRAINED))
    assert status == 1
    assert "synthetic-01.tiff has too little tissue that can be read" in log.splitlines()[-1]


@pytest.mark.parametrize(
    ("covariates", "cause"),
    [("patient", "names the slide"), ("slide", "names the slide"), ("age,Age", "once")],
)
def test_covariates_that_name_someone_or_repeat_are_refused(tiny, emmil, tmp_path, covariates, cause):
    status, _, log = emmil(*tiny.arguments(tmp_path / "run", covariates=covariates))
    assert status == 1
    assert cause in log


def test_sharing_twice_offers_no_option_that_share_lacks(emmil, pretrained_run, tmp_path):
    first, second = (emmil("share", pretrained_run.folder, "--out", tmp_path) for _ in range(2))
    assert (first[0], second[0]) == (0, 1)
    assert "--overwrite" not in second[2]
