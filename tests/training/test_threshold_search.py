"""EM runs where it earns its place, and only there."""

import pytest

import napari_emmil
from napari_emmil.export.html.facts import model_facts
from napari_emmil.model.record import EM_DECLINED
from napari_emmil.progress import Notice
from tests.training.planted import Planter

OPEN = {"p1": None, "p2": None, "evidence": ["histogram", "tails"], "background_class": "none"}


def test_em_is_declined_where_every_patch_tells_a_little_and_can_still_be_asked_for(tmp_path):
    planter, events = Planter(tmp_path), []
    for number in range(60):
        planter.add("AB"[number % 2], 5, shift=0.5 * (number % 2) + planter.rng.normal(0, 0.3))
    run = planter.train(report=events.append, **OPEN)
    assert run.model.declined_em
    assert Notice(EM_DECLINED) in events
    assert EM_DECLINED in model_facts(run.model).values()
    assert (run.model.search[0].p1, run.model.search[0].p2) == (0, 0)
    assert 0 < run.class_threshold(1, 50, 1) < 1
    assert napari_emmil.retrain(run, tmp_path / "again").model.declined_em
    asked = napari_emmil.retrain(run, tmp_path / "asked", p1=50, p2=50).model
    assert asked.history[-1].kept_share == pytest.approx(0.6, abs=0.15)


def test_em_is_kept_for_a_focal_lesion(tmp_path):
    planter = Planter(tmp_path)
    for number in range(30):
        planter.add("AB"[number % 2], 10, (3, 3) if number % 2 else (0, 0))
    model = planter.train(**OPEN | {"background_class": "A", "rounds": 1}).model
    assert not model.declined_em
    assert model.selection.p1 >= 70
