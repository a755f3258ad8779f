"""Ordered targets on pixels: marks, both presets, reports and shared copies."""

import pytest
import shapely

import napari_emmil
from napari_emmil.export.answers import headline
from napari_emmil.slides.files import slide_id
from napari_emmil.study.reviews import Kind, Note
from tests.cohorts import PAPER, PRETRAINED, rows_of
from tests.evaluation.cohorts import write_rows


@pytest.fixture
def table(tiny, tmp_path):
    rows = rows_of(tiny.labels)
    names = sorted({row["label"] for row in rows})
    timed = [row | {"time": 100 * names.index(row["label"]) + n, "dead": "yes"} for n, row in enumerate(rows)]
    return write_rows(tmp_path / "times.csv", timed)


def test_marks_teach_a_risk_and_its_report_and_shared_copy_say_what_it_is(tiny, table, tmp_path):
    options = tiny.settings(**PRETRAINED, target="survival", event_column="dead")
    study = napari_emmil.init(tmp_path / "study", table, tiny.slides, **options)
    before = napari_emmil.train(study=study)
    marked = next(slide for slide in before.training.slides if slide.label == "low risk")
    study.reviews.add(
        [Note(slide_id(marked.path), Kind.CLASS, "high risk", shapely.box(0, 0, 1e4, 1e4))], "reader"
    )
    after = napari_emmil.retrain(before)
    assert after.model.patch_classes == ("low risk", "high risk")
    assert after.rounds(marked.slide_id).maps[-1].mean() < before.rounds(marked.slide_id).maps[-1].mean()
    assert "survival by “time”" in (napari_emmil.share(after).folder / "model-card.html").read_text()

    (said,) = napari_emmil.predict(after, tiny.unseen[0], tmp_path / "out", export=["html", "geojson"])
    page = next(tmp_path.glob("out/html/*.html")).read_text()
    assert headline(said.summary.answer) in page
    assert "The model expects the event in" in page


def test_the_papers_method_gives_a_number_and_admits_to_too_few_patients(tiny, table, tmp_path):
    options = PAPER | {"rounds": 0, "inner_folds": 3, "target": "number", "label_column": "time"}
    answer = napari_emmil.analyse(tiny.train(tmp_path / "run", table, **options), tiny.unseen[0]).answer
    assert answer.score.interval is None
    assert any("Too few training patients" in doubt for doubt in answer.doubts)
