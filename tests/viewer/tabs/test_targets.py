"""Grades, numbers and survival in the window."""

from tests.viewer.gui import choose_file, click, require_gui, wait_for_result, wait_until, words

require_gui()


import shutil
import subprocess
import sys

import pytest

import napari_emmil
from napari_emmil.export.answers import headline
from napari_emmil.viewer.tabs.prediction.explanation import WhyThisAnswer
from tests.outcomes import GRADES, QUICK, TARGETS


def test_the_form_asks_what_a_number_is_and_the_study_keeps_the_answer(panel, outcomes, monkeypatch):
    session, tab = panel.session, panel.show_tab("Train")
    monkeypatch.setattr(session.jobs, "warm_up", lambda *_: None)
    fields = tab.table_form.fields

    def choose(**values):
        for name, value in values.items():
            fields[name].value = value
        wait_until(lambda: session.plan and session.plan.setup.table == tab.table_form.options())
        return session.plan

    tab.labels.value, tab.slides.value = outcomes.labels, outcomes.slides
    choose()
    assert not choose(label_column="OS months").estimate
    assert "Set “Target” to number" in words(tab)
    assert choose(target="survival", time_column="OS months", event_column="status").estimate
    assert session.study.setup.table.event_column == "status"
    plan = choose(target="ordinal", label_column="grade", order=", ".join(GRADES))
    assert (plan.cohort.classes, plan.setup.table.time_column) == (GRADES, None)


@pytest.mark.parametrize("kind", ["number", "survival"])
def test_an_evaluation_shows_its_plot(panel, outcomes, tmp_path, kind):
    options = QUICK | TARGETS[kind] | {"folds": 2, "test_folds": 1}
    evaluation = napari_emmil.evaluate(outcomes.labels, outcomes.slides, tmp_path / "out", **options)
    tab = panel.show_tab("Evaluate")
    tab.load(tmp_path / "out")
    wait_until(lambda: tab.folder)
    values, first = tab.results.values, next(iter(evaluation.shown[0].groups[0].figures.values()))
    assert f"{first.value:.3f}" in words(tab.results)
    assert "Accuracy" not in words(tab.results)
    shown = values.scatter if kind == "number" else values.curves
    assert shown.isVisible()
    assert len(shown.lines) == (1 if kind == "number" else 2)
    assert values.hazards.isVisible() == (kind == "survival")

    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    click(tab.compare)
    choose_file(tab, tmp_path / "copy")
    wait_until(tab.results.comparison.isVisible)
    assert "From “out” to “copy”" in words(tab.results)
    assert tab.results.comparison.table.item(0, 3).text() == "0.000 to 0.000"


def test_a_slide_shows_its_number_and_the_terms_that_add_up_to_it(panel, trained, tmp_path):
    rows = [line.split(",")[0] for line in trained.labels.read_text().splitlines()[1:]]
    (tmp_path / "ki67.csv").write_text(
        "slide,value\n" + "".join(f"{s},{n * 2.5}\n" for n, s in enumerate(rows))
    )
    options = ["--encoder", trained.encoder, "--patch-size", trained.patch_size, "--target", "number"]
    options += ["--mpp", ",".join(map(str, trained.mpp)), "--p1", 30, "--p2", 30, "--rounds", 1]
    # In another process: PyTorch's compiler cannot be imported beside OpenGL.
    command = [
        "train",
        tmp_path / "ki67.csv",
        "--slides",
        trained.slides,
        "--out",
        tmp_path / "run",
        *options,
    ]
    subprocess.run([sys.executable, "-m", "napari_emmil", *map(str, command)], check=True)
    run = napari_emmil.Run(tmp_path / "run")
    session, tab = panel.session, panel.show_tab("Prediction")
    session.use_run(run)
    session.open_slide(trained.unseen[0])
    answer = wait_for_result(session).answer
    why = tab.findChild(WhyThisAnswer)
    why.header.setChecked(True)
    assert " to " in headline(answer)
    assert headline(answer) in words(tab.answer)
    assert "What raises (+) and lowers (−) the “value”" in words(why)
    assert why.explanation.log_odds == pytest.approx(answer.score.value)
    assert session.shown_class == "high"

    for number, each in enumerate((trained.run, run), start=1):
        shutil.copytree(each.folder, session.study.folder / "runs" / f"run-{number}")
    session.use_run(trained.run)
    others = tab.others.table
    wait_until(lambda: others.isVisible() and headline(answer) in others.item(0, 1).text())
    assert (others.rowCount(), others.item(0, 0).text()) == (1, "Value")
    session.blinded = True
    assert not others.isVisible()
    session.blinded = False
    wait_until(others.isVisible)
    click(others.viewport(), (5, 5))
    assert session.run.model.id == run.model.id
