import shutil

import numpy as np
import pytest
import shapely

from napari_emmil.evaluation.folds import FoldResult
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.synthetic.cohort import draw_demo_cohort, draw_demo_slide
from napari_emmil.study.reviews import Kind, Note
from tests.cohorts import rows_of

FROM_THE_DATA = {"p1": None, "p2": None, "evidence": ()}


def teach(study, slide):
    marks = [(Kind.CLASS, "necrosis", (0, 0, 250, 200)), (Kind.ARTEFACT, "", (250, 0, 330, 130))]
    study.reviews.add(
        [Note(slide_id(slide), kind, text, shapely.box(*box)) for kind, text, box in marks], "reviewer"
    )


def test_nothing_about_a_tested_patient_changes_the_folds_model(cohort, evaluated, tmp_path, study):
    slides = shutil.copytree(cohort.slides, tmp_path / "slides")

    def north_fold(name, rows):
        options = {"fold_column": "site", "test_folds": 1, "covariates": ["age"], **FROM_THE_DATA}
        evaluated(rows, slides, tmp_path / name, study=study, **options)
        (path,) = (tmp_path / name).glob("*/*-1.json")
        return FoldResult.model_validate_json(path.read_bytes())

    before = north_fold("before", cohort.rows)
    assert before.model.search
    changed = [dict(row) for row in cohort.rows]
    for number, row in enumerate(changed[:6]):
        row |= {"label": "mixed", "age": f"word {number}"}
        draw_demo_slide(slides / row["slide"], "round-cell", seed=100 + number, side=7)
        teach(study, slides / row["slide"])
    after = north_fold("after", changed)
    assert after.model == before.model  # its id is a checksum of every weight
    assert after.predictions.keys().isdisjoint(before.predictions)

    teach(study, slides / changed[6]["slide"])
    assert north_fold("trained", changed).model.patch_classes == (*before.model.classes, "necrosis")


@pytest.mark.slow
def test_shuffled_labels_cannot_be_learned(evaluated, tmp_path):
    drawn = draw_demo_cohort(tmp_path / "larger", per_class=12, side=6, unseen_side=6)
    rows = rows_of(drawn.labels)

    def auroc(labels):
        table = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
        evaluation = evaluated(table, drawn.slides, overwrite=True, inner_folds=2, **FROM_THE_DATA)
        return evaluation.scorings[0].groups[0].figures["auroc"].value

    labels = [row["label"] for row in rows]
    assert auroc(labels) > 0.8
    assert 0.4 < np.mean([auroc(np.random.default_rng(seed).permutation(labels)) for seed in range(10)]) < 0.6
