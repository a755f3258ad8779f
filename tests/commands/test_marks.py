import json

import pytest
import shapely

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.errors import EmmilError
from napari_emmil.slides.files import slide_id
from napari_emmil.study.reviews import Kind, Note
from tests.cohorts import rows_of

SMALL, LARGE = shapely.box(10, 10, 70, 70), shapely.box(0, 0, 300, 200)


@pytest.fixture
def study(tiny, tmp_path):
    return napari_emmil.init(tmp_path / "study", tiny.labels, tiny.slides)


def annotate(path, *names):
    features = [
        {
            "type": "Feature",
            "geometry": SMALL.__geo_interface__,
            "properties": {"classification": {"name": name}},
        }
        for name in names
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def marks_of(study, slide):
    return [(mark.kind, mark.text) for mark in study.marks(slide_id(slide)).marks]


def test_files_named_after_their_slides_become_marks_once(tiny, study, tmp_path):
    annotate(tmp_path / "in/synthetic-01.geojson", "Mixed", "not round-cell")
    annotate(tmp_path / "in/synthetic-02.tiff.geojson", "artefact", "analyse here", "Tumor", "Stroma", "Dead")
    mapping = ["--class", "Tumor=mixed", "--class", "stroma=skip", "--class", "Dead=necrosis"]
    for _ in range(2):
        assert main(["marks", "import", str(study.folder), str(tmp_path / "in"), *mapping]) == 0
    first, second = sorted(tiny.slides.iterdir())[:2]
    assert marks_of(study, first) == [(Kind.CLASS, "mixed"), (Kind.NOT_DISCRIMINATIVE, "round-cell")]
    assert marks_of(study, second) == [
        (Kind.ARTEFACT, ""), (Kind.OUTLINE, ""), (Kind.CLASS, "mixed"), (Kind.CLASS, "necrosis"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [("synthetic-02", "mixd", "'mixd' mean nothing"), ("nobody", "mixed", "No slide file is named")],
)
def test_one_fault_imports_nothing(study, tmp_path, name, kind, cause):
    files = [
        annotate(tmp_path / "in/synthetic-01.geojson", "mixed"),
        annotate(tmp_path / f"in/{name}.geojson", kind),
    ]
    with pytest.raises(EmmilError, match=cause):
        napari_emmil.import_marks(study, files)
    assert not study.reviews.overview()


@pytest.mark.parametrize("with_slides", [False, True])
def test_embedded_slides_take_and_give_marks_without_complaint(tiny, tmp_path, with_slides):
    slide, events, slides = tiny.slides / "synthetic-01.tiff", [], tiny.slides if with_slides else None
    napari_emmil.embed(slide, tmp_path / "embedded", **tiny.options())
    (tmp_path / "labels.csv").write_text(f"slide,label\n{slide.name},mixed\n")
    study = napari_emmil.init(tmp_path / "own", tmp_path / "labels.csv", tmp_path / "embedded")
    file = annotate(tmp_path / "in/synthetic-01.geojson", "mixed")
    napari_emmil.import_marks(study, file, slides=slides, report=events.append)
    assert marks_of(study, slide) == [(Kind.CLASS, "mixed")]
    (exported,) = napari_emmil.export_marks(study, tmp_path / "out", slides=slides, report=events.append)
    assert (exported.path.name, events) == (f"{slide.name}.geojson", [])


def test_an_export_comes_back_in_its_order_and_lists_verdicts(tiny, study, tmp_path):
    slide, out = tiny.slides / "synthetic-01.tiff", tmp_path / "out"
    key = slide_id(slide)
    drawn = [Note(key, Kind.ARTEFACT, "", SMALL), Note(key, Kind.NOT_DISCRIMINATIVE, "mixed", LARGE)]
    study.reviews.add([*drawn, Note(key, Kind.VERDICT, "mixed"), Note(key, Kind.COMMENT, "=1+1")], "reader")
    for _ in range(2):
        assert main(["marks", "export", str(study.folder), "--out", str(out)]) == 0
    assert {path.name for path in out.iterdir()} == {"synthetic-01.tiff.geojson", "verdicts.csv"}
    (row,) = rows_of(out / "verdicts.csv")
    assert (row["slide"], row["reviewer"], row["verdict"], row["comment"]) == (
        slide.name,
        "reader",
        "mixed",
        "'=1+1",
    )

    other = napari_emmil.init(tmp_path / "other", tiny.labels, tiny.slides)
    napari_emmil.import_marks(other, out)
    assert marks_of(other, slide) == marks_of(study, slide)
    assert all(map(shapely.equals, (mark.shape for mark in other.marks(key).marks), (SMALL, LARGE)))

    annotate(out / "synthetic-01.tiff.geojson", "drawn in QuPath")
    with pytest.raises(EmmilError, match="would replace synthetic-01"):
        napari_emmil.export_marks(study, out)
