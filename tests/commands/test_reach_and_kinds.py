import json

import h5py
import numpy as np
import pytest
import shapely
from PIL import Image

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.review.reach import MarkedCohort
from napari_emmil.slides.files import slide_id
from napari_emmil.study.reviews import LEFT_OUT, Kind
from tests.features.test_foreign_features import CUT, MPP, QUICK, SIDE, lattice, write_features
from tests.slide_files import texture, write_slide
from tests.strips import FOCUS, STRIP


def test_a_kind_of_tissue_is_listed_pictured_and_ruled_out_by_command(strips, study, tmp_path, capsys):
    def kinds(*more):
        return main(["marks", "kinds", str(study.folder), "--run", str(strips.run.folder), *map(str, more)])

    assert kinds("--out", tmp_path / "kinds") == 0
    assert capsys.readouterr().out.count("of the evidence for “tumour”, on 6 slides") == 2
    greens = [np.asarray(Image.open(tmp_path / f"kinds/kind-{n}.png"))[:150, :150, 1].mean() for n in (1, 2)]
    assert sorted(greens) == pytest.approx([80, 105], abs=4)
    assert kinds("--rule-out", 3) == 1
    assert not study.reviews.marked_slides()
    assert kinds("--rule-out", 1 + np.argmin(greens)) == 0
    assert "20% of the tissue on tumour slides, 0% on normal slides" in capsys.readouterr().out
    assert napari_emmil.analyse(strips.train(study), strips.unseen[0, 1]).answer.prediction == "normal"


def test_the_reach_warns_when_nothing_else_would_tell_the_class(strips, study):
    strips.mark(study)
    (safe,) = napari_emmil.reach(study, run=strips.run)
    assert (safe.tissue, safe.remark) == ({"normal": 0, "tumour": 0.2}, "")
    strips.mark(study, shape=FOCUS)
    (both,) = napari_emmil.reach(study, run=strips.run)
    assert both.evidence["tumour"] > 0.9
    assert "may be the disease itself" in both.remark


def test_a_place_that_is_left_out_teaches_no_rule(strips, study):
    strips.mark(study, kind=Kind.ARTEFACT, text=LEFT_OUT, shape=STRIP)
    assert napari_emmil.reach(study, run=strips.run) == []


@pytest.mark.parametrize("layout", ["TRIDENT", "STAMP", "CLAM"])
@pytest.mark.usefixtures("fresh_folders")
def test_marks_on_slides_reach_a_training_on_their_features(tmp_path, layout):
    corners = lattice(0, 0, 10, 8)
    strip = corners[:, 1] >= 6 * SIDE
    for n in range(13):  # the last is new: normal, but with the strip
        path = write_features(tmp_path / "features" / f"s{n}.h5", layout, corners, False, seed=n)
        with h5py.File(path, "r+") as file:
            rows = file["feats" if layout == "STAMP" else "features"]
            shifts = np.zeros(rows.shape)
            shifts[(corners < 3 * SIDE).all(axis=1), :3] = 3 * (n % 2)
            shifts[strip, 6:] = 4 * (n % 2 or n == 12)
            rows[...] = rows[...] + shifts
        write_slide(tmp_path / "slides" / f"s{n}.tiff", np.tile(texture(128, 128, n), (8, 10, 1)), mpp=MPP)
    rows = (f"s{n},{('normal', 'tumour')[n % 2]}\n" for n in range(12))
    (tmp_path / "labels.csv").write_text("".join(["slide,label\n", *rows]))
    folders, options = [tmp_path / "features", tmp_path / "slides"], QUICK | (CUT if layout == "CLAM" else {})
    study = napari_emmil.init(tmp_path / "study", labels=tmp_path / "labels.csv", slides=folders, **options)
    first = napari_emmil.train(study=study)
    outline = shapely.geometry.mapping(shapely.box(0, 6 * SIDE, 10 * SIDE, 8 * SIDE))
    feature = {
        "type": "Feature",
        "geometry": outline,
        "properties": {"classification": {"name": "not tumour"}},
    }
    for n in (1, 3, 5):
        (tmp_path / f"s{n}.geojson").write_text(json.dumps(feature))
    napari_emmil.import_marks(study, list(tmp_path.glob("*.geojson")))

    cohort = MarkedCohort(first, study)
    patch = cohort.reached(cohort.learn(), 1)[0]
    with patch.source.open() as slide:
        assert (slide.width, patch.cell[0] >= 6) == (10 * SIDE, True)
    run = napari_emmil.retrain(first)
    assert run.training.corrected_locations == 60
    new = napari_emmil.analyse(run, tmp_path / "slides/s12.tiff", study=study)
    assert (new.answer.prediction, new.answer.role, len(new.ruled_cells)) == ("normal", "new", 20)
    assert new.summary.slide_id == slide_id(tmp_path / "slides/s12.tiff")
    assert napari_emmil.analyse(run, tmp_path / "features/s7.h5").answer.out_of_fold
