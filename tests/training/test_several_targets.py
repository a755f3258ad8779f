"""Two targets in one study."""

import shapely

import napari_emmil
from napari_emmil.features.sources import pixels
from napari_emmil.model.study_runs import other_targets
from napari_emmil.study.reviews import Kind, Note
from tests.cohorts import PRETRAINED, rows_of
from tests.evaluation.cohorts import write_rows


def test_they_share_their_embeddings_but_neither_marks_nor_retrainings(tiny, tmp_path, monkeypatch):
    rows = [row | {"Ki67": 2.5 * number} for number, row in enumerate(rows_of(tiny.labels))]
    table, options = write_rows(tmp_path / "two.csv", rows), PRETRAINED | {"evidence": ["histogram"]}
    study = napari_emmil.init(tmp_path / "study", table, tiny.slides, **tiny.settings(**options))
    kind = napari_emmil.train(study=study)
    napari_emmil.analyse(kind, tiny.unseen[0], study=study)
    marked = kind.training.slides[0]
    other = next(name for name in kind.model.classes if name != marked.label)
    study.reviews.add([Note(marked.slide_id, Kind.CLASS, other, shapely.box(0, 0, 200, 200))], "reader")

    monkeypatch.setattr(pixels, "cache_embeddings", None)  # whatever is embedded would be cached
    number = napari_emmil.train(study=study, label_column="Ki67", target="number")
    assert napari_emmil.analyse(number, tiny.unseen[0], study=study).answer.score.interval
    assert number.model.patch_classes == ("low", "high")
    assert number.training.as_trained(study.marks(marked.slide_id), marked).digest == ""

    again = napari_emmil.retrain(number, rounds=1)
    assert again.model.scale.kind == "number"
    assert napari_emmil.retrain(kind).training.corrected_locations
    assert {name: run.folder for name, run in other_targets(study, "label").items()} == {"Ki67": again.folder}
