import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.errors import EmmilError
from napari_emmil.features import from_pixels as inference
from napari_emmil.features.emmil_files import read_embedded
from napari_emmil.nets.encoders import load as encoders
from napari_emmil.store.cache import Cache
from tests.cohorts import rows_of
from tests.outputs import assert_same_tables, assert_same_weights
from tests.slide_files import texture, write_slide
from tests.tiny_encoder import write_tiny_encoder

pytestmark = pytest.mark.usefixtures("fresh_folders")

# One process does both jobs, because starting it is most of the cost.
SHARD_THEN_PREDICT = """
import sys
from napari_emmil.cli.main import main
cut = sys.argv.index("predict")
sys.exit(main(sys.argv[1:cut]) or main(sys.argv[cut:]))
"""


@pytest.fixture(scope="module")
def moved(local, tmp_path_factory):
    """Two processes at once each embed a shard, and then predict the same slides with one cache."""
    folder = tmp_path_factory.mktemp("shards")
    slides = [local.cohort.slides, *local.cohort.unseen]
    options = [
        "--encoder",
        local.encoding["encoder"],
        "--patch-size",
        "64",
        "--mpp",
        "1,4",
        "--locations",
        "24",
    ]

    def job(number):
        command = [sys.executable, "-c", SHARD_THEN_PREDICT, "embed", *slides, "--out", folder / "made"]
        command += [*options, "--shard", f"{number}/2"]
        command += ["predict", local.run.folder, *slides, "--out", folder / f"predicted-{number}"]
        environment = os.environ | {"EMMIL_CACHE": str(folder / "cache")}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(job, (1, 2)))
    assert [done.returncode for done in jobs] == [0, 0], [done.stderr for done in jobs]
    assert [done.stdout[:6] for done in jobs] == ["4 of 4", "5 of 5"]
    return (folder / "made").rename(folder / "moved")


@pytest.fixture
def copy(moved, tmp_path):
    return shutil.copytree(moved, tmp_path / "copy")


def test_two_processes_share_a_cache(moved, local):
    for number in (1, 2):
        assert_same_tables(moved.parent / f"predicted-{number}", local.predicted)
    assert Cache(moved.parent / "cache").usage().slides == 9
    assert not list(moved.parent.rglob("*.partial"))


def test_moved_shards_train_and_predict_as_the_slides_do(moved, local, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(encoders, "load_encoder", lambda *_, **__: pytest.fail("the encoder was loaded"))
        patch.setattr(inference, "compute", lambda *_: pytest.fail("a slide was read"))
        run = napari_emmil.train(local.cohort.labels, moved, tmp_path / "run", locations=24, **local.training)
        napari_emmil.predict(run, moved, tmp_path / "from-folder", export=["geojson"])
    assert_same_weights(run, local.run)
    assert_same_tables(tmp_path / "from-folder", local.predicted)
    assert (tmp_path / "from-folder/geojson/synthetic-01.tiff.geojson").exists()

    Cache().clear()
    napari_emmil.predict(run, [local.cohort.slides, *local.cohort.unseen], tmp_path / "from-slides")
    assert_same_tables(tmp_path / "from-slides", local.predicted)
    assert rows_of(tmp_path / "from-slides/slides.csv")[0]["role"] == "trained on"
    assert napari_emmil.retrain(run, tmp_path / "again").model.id == run.model.id


def test_the_folder_names_no_path(moved, local):
    place = str(local.cohort.slides.parent).encode()
    assert not [path for path in moved.rglob("*.*") if place in path.read_bytes()]


def test_check_sees_what_it_sees_of_the_slides(moved, local):
    found, expected = (napari_emmil.check(local.cohort.labels, each) for each in (moved, local.cohort.slides))
    assert found.to_json()["slides"] == expected.to_json()["slides"]
    assert not found.errors
    assert "too coarse" in str(expected.problems)  # for the default scale, which features do not use
    assert "too coarse" not in str(found.problems)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"patch_size": 400}, "--patch-size 64, not 400"),
        ({"mpp": [1]}, "--mpp 1,4, not 1"),
        ({"keep": ["pen"]}, "--keep nothing, not pen"),
        ({"encoder": "resnet50"}, "--encoder local, not resnet50"),
        ({"preset": "paper"}, "--preset paper learns from pixels"),
    ],
)
def test_an_option_that_contradicts_the_folder_is_refused(moved, local, tmp_path, option, words):
    with pytest.raises(EmmilError, match=words):
        napari_emmil.train(local.cohort.labels, moved, tmp_path / "run", **option)


def test_a_mixture_is_refused_by_name(copy, local, tmp_path):
    other = local.encoding | {"encoder": str(write_tiny_encoder(tmp_path / "other", seed=1))}
    slide = local.cohort.slides / "synthetic-02.tiff"
    with pytest.raises(EmmilError, match="other weights for --encoder"):
        napari_emmil.embed(slide, copy, **other)
    [odd] = napari_emmil.embed(slide, tmp_path / "odd", **other)
    shutil.copy(odd.path, copy)
    with pytest.raises(
        EmmilError, match=r"Row 3: synthetic-02.tiff was made unlike most others \(other weig"
    ):
        napari_emmil.train(local.cohort.labels, copy, tmp_path / "run")
    [answer] = napari_emmil.predict(local.run, odd.path, tmp_path / "out")
    assert answer.failed
    assert "unlike the run's features" in answer.row["note"]


def test_damage_is_noticed_and_repeating_the_command_mends_only_that(copy, local, tmp_path):
    cut, flipped = copy / "synthetic-01.tiff.emmil", copy / "synthetic-02.tiff.emmil"
    good = flipped.read_bytes()
    cut.write_bytes(cut.read_bytes()[:3000])
    flipped.write_bytes(good[:-2000] + bytes([good[-2000] ^ 1]) + good[-1999:])
    answers = napari_emmil.predict(local.run, [cut, flipped], tmp_path / "out")
    assert all(each.failed and "damaged" in each.row["note"] for each in answers)

    before = {path: path.stat().st_ino for path in copy.glob("*.emmil")}
    napari_emmil.embed(local.cohort.slides, copy, **local.encoding)
    assert {path for path, inode in before.items() if path.stat().st_ino != inode} == {cut, flipped}
    assert flipped.read_bytes() == good


def test_scales_blank_slides_and_names_that_come_again(local, tmp_path):
    slides, out = tmp_path / "slides", tmp_path / "out"
    slides.mkdir()
    write_slide(slides / "blank.tiff", np.full((256, 256, 3), 245, np.uint8), mpp=1)
    write_slide(slides / "a.tiff", texture(256, 256, 0), mpp=None)
    first, blank = napari_emmil.embed(slides, out, **local.encoding)
    assert first.path is None
    assert "--slide-mpp" in first.note
    assert str(slides) not in blank.note

    (tmp_path / "scales.csv").write_text("slide,mpp\na,0.5\n")
    napari_emmil.embed(slides, out, table=tmp_path / "scales.csv", **local.encoding)
    answer, blank = napari_emmil.predict(local.run, out, tmp_path / "predicted")
    assert (answer.summary.grid.cell_width, answer.summary.inputs.mpp) == (128, 0.5)
    assert (blank.summary, blank.failed) == (None, False)
    (tmp_path / "scales.csv").write_text("slide,mpp\na,0.25\n")
    contradicted, _ = napari_emmil.predict(local.run, out, tmp_path / "p", table=tmp_path / "scales.csv")
    assert "embedded at 0.5 µm/px, and the table says 0.25" in contradicted.row["note"]

    namesake = write_slide(tmp_path / "a.tiff", texture(256, 256, 1), mpp=1)
    assert "another slide of that name" in napari_emmil.embed(namesake, out, **local.encoding)[0].note
    shutil.copy(namesake, slides)  # scanned again
    napari_emmil.embed(slides, out, **local.encoding)
    assert napari_emmil.predict(local.run, out, tmp_path / "predicted")[0].summary.grid.cell_width == 64


def test_forgetting_a_patient_removes_their_embeddings(copy, local, tmp_path):
    napari_emmil.embed(local.cohort.slides / "synthetic-01.tiff", tmp_path / "own", **local.encoding)
    done = napari_emmil.forget(
        "synthetic-01", labels=local.cohort.labels, slides=copy, search=[copy], yes=True
    )
    assert set(done.results) == {copy, tmp_path / "own"}
    assert not list(tmp_path.rglob("synthetic-01*"))
    assert len(list(copy.glob("*.emmil"))) == 8


def test_evaluation_gives_what_the_slides_give(moved, local, tmp_path):
    for name, slides in (("folder", moved), ("slides", local.cohort.slides)):
        napari_emmil.evaluate(local.cohort.labels, slides, tmp_path / name, run=local.run)
    found, expected = (rows_of(tmp_path / name / "slides.csv") for name in ("folder", "slides"))
    assert [float(row["p_mixed"]) for row in found] == pytest.approx(
        [float(row["p_mixed"]) for row in expected], abs=1e-4
    )


@pytest.mark.parametrize("shard", ["3/2", "1", "0/0", "/4", "one/two"])
def test_a_bad_shard(shard, tmp_path, capsys):
    assert main(["embed", str(tmp_path), "--out", str(tmp_path / "out"), "--shard", shard]) == 1
    assert "Write I/N" in capsys.readouterr().err


@pytest.mark.slow
def test_a_folder_keeps_its_encoder_when_the_default_is_another(local, tmp_path):
    first, second = sorted(local.cohort.slides.iterdir())[:2]
    geometry = {"patch_size": 64, "mpp": (1, 4)}
    napari_emmil.embed(first, tmp_path / "old", encoder="resnet18", **geometry)
    (kept,), (new,) = (napari_emmil.embed(second, tmp_path / name, **geometry) for name in ("old", "new"))
    whole, cut = (read_embedded(each.path).vectors[0] for each in (kept, new))
    assert (whole.shape[1], cut.shape[1]) == (1024, 512)
    np.testing.assert_array_equal(whole[:, :512], cut)
