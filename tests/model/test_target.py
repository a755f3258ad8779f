from types import SimpleNamespace

import numpy as np
import pytest

from napari_emmil.errors import CohortError
from napari_emmil.model.answer import Answer
from napari_emmil.model.target import Classification, usual_background
from napari_emmil.settings import Settings

CLASSES = ("met", "none found")


def target(found=None, classes=CLASSES, **settings):
    return Classification.of(classes, Settings(**settings), found)


def slide(*probabilities, classes=CLASSES, sure=True, unfamiliar=False, locations=100):
    probabilities = (*probabilities, 1 - sum(probabilities))
    prediction = classes[np.argmax(probabilities)]
    answer = Answer(
        prediction=prediction,
        probabilities=probabilities,
        plausible=(prediction,) if sure else classes,
        unfamiliar=unfamiliar,
        role="new",
        out_of_fold=False,
        features=(0,),
        terms=(np.log(probabilities).tolist(),),
        intercept=(0,) * len(classes),
    )
    return SimpleNamespace(answer=answer, locations=locations)


def said(case):
    return case.prediction, case.uncertain


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (target(background_class="None Found"), ("met", False)),
        (target(case_rule="any:MET"), ("met", False)),
        (target(background_class="none found", case_rule="average"), ("none found", False)),
        (target("none found", case_rule="average"), ("none found", False)),
        (target("none found"), ("met", True)),
        (target(), ("none found", True)),
        (target("none found", background_class="none"), ("none found", True)),
    ],
)
def test_one_positive_slide_among_negative_ones(rule, expected):
    assert said(rule.case([slide(0.02)] * 4 + [slide(0.95)])) == expected
    assert said(rule.case([slide(0.02)] * 4)) == ("none found", False)
    assert said(rule.case([slide(0.02)] * 4, missing=1)) == ("none found", True)


def test_a_sure_positive_slide_needs_no_others_and_a_negative_case_needs_all():
    rule = target(case_rule="any:met")
    doubtful, odd = slide(0.3, sure=False), slide(0.02, unfamiliar=True)
    positive = rule.case([doubtful, odd, slide(0.95)], missing=2)
    assert (positive.deciding, positive.uncertain, positive.unfamiliar) == (2, False, False)
    assert rule.case([slide(0.02), doubtful]).uncertain
    assert rule.case([slide(0.02), odd]).unfamiliar


def test_an_average_weighs_log_odds_by_area_and_is_unsure_when_close():
    rule = target(case_rule="average")
    case = rule.case([slide(0.9, locations=300), slide(0.1)])
    assert case.probabilities == pytest.approx((0.75, 0.25))
    assert rule.case([slide(0.9), slide(0.2)]).uncertain


def test_among_several_classes_only_the_named_one_decides():
    classes = ("GBM", "OA", "OD")
    rule = target(classes=classes, case_rule="any:GBM")
    gbm, oa, od = (slide(*each, classes=classes) for each in ((0.9, 0.05), (0.2, 0.7), (0.01, 0.04)))
    assert said(rule.case([od, od, gbm])) == ("GBM", False)
    assert (rule.case([oa, od, od]).prediction, rule.case([oa, od, od]).deciding) == ("OD", None)
    assert rule.case_labels(["OD", "GBM"]) == {"GBM"}
    assert target(classes=classes, background_class="OD").case([gbm, oa, od]).uncertain


def test_what_the_names_suggest():
    assert usual_background(["Benign", "cancer", "Normal"]) == "Normal"
    assert usual_background(["Metastasis", "No metastasis"]) == "No metastasis"
    assert usual_background(["negative", "positive"]) is None
    assert usual_background(["lobular", "no special type"]) is None


@pytest.mark.parametrize(
    "settings",
    [
        {"background_class": "cortex"},
        {"case_rule": "any:cortex"},
        {"case_rule": "any:met", "background_class": "met"},
    ],
)
def test_a_rule_that_does_not_fit_the_classes_is_refused(settings):
    with pytest.raises(CohortError, match="--"):
        target(**settings)


def test_prevalence_is_the_patients_shares_unless_stated():
    rule = target(classes=("a", "b", "c"))
    assert rule.prevalence([], [10, 30, 60]) == pytest.approx((0.1, 0.3, 0.6))
    assert rule.prevalence(["A=40 %"], [10, 30, 60]) == pytest.approx((0.4, 0.2, 0.4))
    for stated in (["a=10"], ["0.1"], ["d=0.1"], ["a=0.6", "b=0.6"], ["a=0.1", "b=0.1", "c=0.1"]):
        with pytest.raises(CohortError, match="--prevalence"):
            rule.prevalence(stated, [1, 1, 1])
