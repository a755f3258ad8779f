from types import SimpleNamespace

import pytest

from napari_emmil.evaluation.evaluate import evaluate
from napari_emmil.slides.synthetic.cohort import draw_demo_cohort
from tests.cohorts import rows_of
from tests.evaluation.cohorts import QUICK, write_rows
from tests.tiny_encoder import write_tiny_encoder


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Twelve synthetic slides in three classes. Each of two sites has two patients of each class."""
    folder = tmp_path_factory.mktemp("evaluated")
    drawn = draw_demo_cohort(folder, per_class=4, side=6, unseen_side=6)
    rows = [
        row | {"site": "north" if number < 6 else "south", "age": str(40 + number * 7 % 30)}
        for number, row in enumerate(rows_of(drawn.labels))
    ]
    write_rows(drawn.labels, rows)
    encoder = str(write_tiny_encoder(folder / "encoder"))
    settings = {"patch_size": drawn.patch_size, "mpp": drawn.mpp, "encoder": encoder, "device": "cpu"}
    return SimpleNamespace(**vars(drawn), rows=rows, settings=settings)


@pytest.fixture
def evaluated(cohort, tmp_path):
    """Evaluates quickly into tmp_path/out."""

    def call(rows=None, slides=cohort.slides, out=tmp_path / "out", **options):
        labels = write_rows(tmp_path / "labels.csv", rows or cohort.rows)
        folds = {} if "fold_column" in options else {"folds": 2}
        return evaluate(labels, slides, out, **cohort.settings | QUICK | folds | options)

    return call
