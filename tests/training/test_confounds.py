"""What gives a label away without the disease, and what is no evidence. The features are synthetic."""

from dataclasses import replace

import numpy as np
import pytest

import napari_emmil
from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import CohortError
from napari_emmil.evaluation.report.wording import summary_lines
from napari_emmil.model.run import write_run
from napari_emmil.training.confounds import find_confounds
from tests.cohorts import rows_of
from tests.training.planted import MPP, QUICK, Planter

LABELS = np.arange(60) % 2
HISTOGRAM = {"evidence": ["histogram"]}


def confounds(scores, *, area=100, colour=0, scanner=0, site=0):
    """By name. The arguments are each slide's value, or one for all."""
    area, colour, scanner, site = np.broadcast_arrays(area, colour, scanner, site, LABELS)[:4]
    entries = tuple(
        Entry(
            name=str(row),
            path=None,
            slide_id=str(row),
            label="ab"[label],
            patient=str(row),
            scanner=str(scanner[row]),
            columns={"Hospital": str(site[row])},
        )
        for row, label in enumerate(LABELS)
    )
    positive = 1 / (1 + np.exp(-scores))
    colours = [(200 + each, 100, 150) for each in colour]
    found = find_confounds(Cohort(entries, ("a", "b")), None, area, colours, np.c_[1 - positive, positive])
    return {each.name: each for each in found}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["site", "scanner", "area"])
def test_a_model_is_confounded_only_if_it_adds_nothing(name, seed):
    rng = np.random.default_rng(seed)
    group = np.where(np.arange(60) < 8, 1 - LABELS, LABELS)
    values = {name: 100 * 4**group * rng.uniform(0.9, 1.1, 60) if name == "area" else group}
    noise = rng.normal(size=60)
    shortcut, real = (confounds(6 * truth + noise, **values) for truth in (group, LABELS))
    assert [each.name.split()[-1] for each in shortcut.values() if each.is_grave] == [name]
    assert not any(each.explains for each in real.values())
    assert 0.75 < max(each.auroc for each in real.values()) < 0.95


def test_colour_gives_only_a_note_and_a_useless_model_is_not_confounded():
    noise = np.random.default_rng(0).normal(size=(3, 60))
    colour = confounds(6 * LABELS + noise[0], colour=20 * LABELS + noise[1])["mean colour"]
    assert (colour.auroc, colour.is_grave) == (1, False)
    assert "immunostain" in colour.warning
    assert not any(
        each.explains for each in confounds(noise[0], area=np.exp(noise[1]), site=noise[2] > 0).values()
    )


def test_a_site_that_equals_the_label_is_said_first_and_flags_every_answer(tmp_path):
    planter = Planter(tmp_path)
    for _ in range(14):
        planter.add("normal", 6, columns={"where": "north"})
        planter.add("tumour", 6, shift=1, columns={"where": "south"})
    assert not planter.analyse(planter.train("unaware", **HISTOGRAM), 6, shift=1).answer.uncertain
    answer = planter.analyse(planter.train(site_column="where", **HISTOGRAM), 6, shift=1).answer
    assert answer.uncertain
    assert "the site alone" in answer.doubts[0]
    with pytest.raises(CohortError, match="no column 'wear'"):
        planter.train("misspelt", site_column="wear")

    table = planter.table().rename(columns={"where": "site"})
    evaluation = napari_emmil.evaluate(
        table, tmp_path / "features", tmp_path / "out", folds=2, **QUICK | HISTOGRAM
    )
    lines = summary_lines(evaluation)
    assert "The site alone gives away the label (AUROC 1.00" in lines[0]
    assert any("tissue area 0.50, scanner 0.50, site 1.00" in line for line in lines)
    assert "site 1.00" in (tmp_path / "out" / "evaluation.html").read_text(encoding="utf-8")


def test_more_of_the_same_tissue_is_no_sure_tumour(tmp_path):
    planter = Planter(tmp_path)
    for _ in range(12):
        planter.add("normal", 4)
        planter.add("tumour", 16)
    run = planter.train()
    assert [each.name for each in run.model.confounds if each.is_grave] == ["tissue area"]
    assert planter.analyse(run, 16).answer.uncertain


def test_the_colour_of_slides_is_tested(pretrained_run, tiny):
    assert "mean colour" in [each.name for each in pretrained_run.model.confounds]
    red, green, blue = napari_emmil.analyse(pretrained_run, tiny.unseen[0]).summary.colour
    assert 100 < green < min(red, blue) < 240


def test_prevalence_moves_the_probabilities_and_not_the_conformal_set(tmp_path):
    planter = Planter(tmp_path)
    for index in range(50):
        rare = index % 5 == 0
        planter.add("rare" if rare else "usual", 4, shift=planter.rng.normal(rare, 0.2))
    shares = ((), ["rare=50%"], ["Rare=0.001"])
    runs = [planter.train(f"run{n}", prevalence=each, **HISTOGRAM) for n, each in enumerate(shares)]
    assert runs[0].model.prevalence == pytest.approx((0.2, 0.8))
    slide = planter.slide(4, shift=1.2)
    own, even, low = (napari_emmil.analyse(run, slide, mpp=MPP).answer for run in runs)
    odds = [each.probabilities[0] / each.probabilities[1] for each in (own, even, low)]
    assert np.divide(odds, odds[1]) == pytest.approx([1 / 4, 1, 1 / 999])
    assert own.plausible == even.plausible == low.plausible == ("rare",)
    assert (low.prediction, low.uncertain, even.uncertain) == ("usual", True, False)


def test_a_wild_covariate_decides_nothing_is_named_and_stops_no_batch(tmp_path):
    planter = Planter(tmp_path)
    for index in range(12):
        planter.add("normal", 5, columns={"age": 40 + 2 * index})
        planter.add("tumour", 5, (3, 3), columns={"age": 55 + 2 * index})
    run = planter.train(covariates=["age"], **HISTOGRAM)
    copy = planter.slide(5)
    for age in ("999", "21900", ">89"):
        (tmp_path / "ages.csv").write_text(f"slide,age,mpp\n{copy.name},{age},{MPP}\n")
        napari_emmil.predict(run, copy, tmp_path / "out", table=tmp_path / "ages.csv")
        (row,) = rows_of(tmp_path / "out" / "slides.csv")
        unknown = napari_emmil.analyse(run, copy, mpp=MPP, covariates={"age": ""}).answer
        assert float(row["p_tumour"]) == pytest.approx(unknown.probabilities[1])
        assert f"age '{age}'" in row["note"]

    unlimited = {"covariates": (replace(run.model.covariates[0], limits=None),), "id": "01d" * 8}
    (tmp_path / "old").mkdir()
    write_run(tmp_path / "old", run.model.model_copy(update=unlimited), run.weights(), None)
    for age, wild in (("50", False), ("999", True)):
        old = napari_emmil.analyse(napari_emmil.Run(tmp_path / "old"), copy, mpp=MPP, covariates={"age": age})
        assert any("value of age" in doubt for doubt in old.answer.doubts) == wild
