import numpy as np
import pytest

from napari_emmil.evaluation.folds import FoldResult
from napari_emmil.evaluation.report.wording import VARIANTS
from napari_emmil.features import from_pixels as inference
from tests.cohorts import rows_of
from tests.workers.dask_processes import running_cluster

NORTH = {"fold_column": "site", "test_folds": 1, "evidence": ["histogram"], "p1": 60, "p2": 60}


def answers(folder, variant=None):
    (path,) = folder.glob("*/*-1.json")
    fold = FoldResult.model_validate_json(path.read_bytes())
    if variant:
        return np.array([fold.variants[key][variant] for key in sorted(fold.variants)])
    return np.array([fold.predictions[key].summary.answer.probabilities for key in sorted(fold.predictions)])


def test_each_variant_is_what_its_own_settings_would_give(cohort, evaluated, tmp_path):
    ages = {"mixed": "30", "round-cell": "50", "spindle-cell": "70"}
    rows = [row | {"age": ages[row["label"]]} for row in cohort.rows]
    evaluation = evaluated(rows, compare=True, covariates=["age"], **NORTH)
    variants = {each.name: each for each in evaluation.scorings[0].variants}
    assert list(variants) == [
        *VARIANTS,
        "Image alone",
        "Covariates alone",
        "This model, image and covariates",
    ]
    assert variants["Covariates alone"].figures["accuracy"].value == 1
    assert variants["Chance"].figures["auroc"] == (0.5, 0.5, 0.5)
    assert variants["NM-LBP"].figures["auroc"].value > 0.7
    own = evaluation.scorings[0].groups[0].figures["auroc"]
    assert variants["Chance"].differences["auroc"] == pytest.approx(
        (0.5 - own.value, 0.5 - own.high, 0.5 - own.low)
    )
    assert {row["variant"] for row in rows_of(tmp_path / "out" / "comparison.csv")} == set(variants)

    alone = {
        "EM-CNN-LR": {},
        "CNN-LR": {"rounds": 0},
        "NS-CNN-LR": {"sigma": 0},
        "EM-CNN-LR, one scale": {"mpp": cohort.mpp[:1]},
    }
    for name, settings in alone.items():
        evaluated(out=tmp_path / name, **NORTH | settings)
        assert answers(tmp_path / "out", name) == pytest.approx(answers(tmp_path / name), abs=2e-3), name
    for name in list(alone)[1:]:
        assert answers(tmp_path / name) != pytest.approx(answers(tmp_path / "EM-CNN-LR"), abs=2e-3), name
    assert answers(tmp_path / "out", "Image alone") == pytest.approx(answers(tmp_path / "EM-CNN-LR"))


@pytest.mark.slow
def test_under_the_papers_preset_the_model_is_em_cnn_lr(evaluated, tmp_path):
    evaluation = evaluated(preset="paper", epochs=1, compare=True, **NORTH)
    assert [each.name for each in evaluation.scorings[0].variants] == [*VARIANTS, "This model"]
    assert answers(tmp_path / "out", "EM-CNN-LR") == pytest.approx(answers(tmp_path / "out"))
    assert answers(tmp_path / "out", "CNN-LR") != pytest.approx(answers(tmp_path / "out"))


@pytest.mark.slow
def test_a_cluster_gives_the_local_answers(evaluated, tmp_path, fresh_folders):
    (tmp_path / "cluster").mkdir()
    with running_cluster(tmp_path / "cluster", workers=1) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "compute", lambda *_: pytest.fail("the client read a slide's patches"))
        evaluated(out=tmp_path / "spread", scheduler=cluster.address, compare=True, **NORTH)
    evaluated(compare=True, **NORTH)
    for name in (None, *list(VARIANTS)[1:]):
        assert answers(tmp_path / "spread", name) == pytest.approx(answers(tmp_path / "out", name), abs=1e-5)
