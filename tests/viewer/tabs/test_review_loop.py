"""The whole loop, with clicks and keys, and a review that is killed halfway."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.viewer.gui import click, press, require_gui, wait_for_result, wait_until, words

require_gui()

from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog, QLineEdit

from napari_emmil.model.run import Run
from napari_emmil.study.reviews import Kind
from napari_emmil.viewer.tabs.prediction.export_menu import ExportButton
from napari_emmil.viewer.tabs.review import patch_browser as browser
from napari_emmil.viewer.tabs.review.changes import CHANGED
from tests.viewer.reviewing import at_rest, choose, click_tile, open_review, saved


def type_into(line, text):
    line.clear()
    QTest.keyClicks(line, f"{text}\r")


@pytest.fixture
def training(panel, trained):
    """The Train tab, set up for the synthetic cohort."""
    tab = panel.show_tab("Train")
    own = {"encoder": str(trained.encoder), "seed": 1}  # another model, whose results no test has kept
    tab.settings_form.show(trained.run.model.settings.model_copy(update=own))
    return tab


def test_train_review_correct_retrain_compare_and_export(panel, trained, training, tmp_path):
    session = panel.session
    for box, path in [
        (training.labels, trained.labels),
        (training.slides, trained.slides),
    ]:
        type_into(box.native.findChild(QLineEdit), path)
    wait_until(training.start.isEnabled)
    click(training.start)
    wait_until(lambda: not session.training)
    first = session.run
    assert first, session.error

    slides = panel.show_tab("Slides")
    wait_until(lambda: slides.analyse.isVisible() and slides.analyse.isEnabled())
    click(slides.analyse)
    wait_until(lambda: all(item.kept for item in slides.catalogue.items.values()) and not session.jobs.busy)
    choose(slides.order, "Least confident first")
    press(panel, "N")
    doubtful = wait_for_result(session)
    assert doubtful.answer.confidence == min(
        item.finding.confidence for item in slides.catalogue.items.values()
    )

    tab = panel.show_tab("Review")
    session.pick_class(session.known_label)
    choose(tab.browser.lists, browser.ON_SLIDE)
    click_tile(at_rest(tab), 0)
    for key in "DX" * 5:
        press(panel, key)
    wait_until(lambda: tab.retrain.text() == "Retrain with 10 new marks")
    click(tab.retrain)
    wait_until(lambda: tab.changes.comparison or session.error)
    second = session.run
    assert (second.folder.parent, Run(first.folder).model) == (first.folder.parent, first.model)
    assert second.model.id != first.model.id
    assert "Marked patches used: 0 → 10" in words(tab)
    assert tab.changes.comparison.marked == 10

    wait_until(lambda: not tab.retrain.isEnabled())  # those marks are used
    after = wait_for_result(session)
    wait_until(lambda: "This slide:" in words(tab))
    click(tab.changes.draw)
    flipped = doubtful.probabilities.argmax(axis=1) != after.probabilities.argmax(axis=1)
    assert (panel.viewer.layers[CHANGED].data >= 0).sum() == flipped.sum()

    tab.verdict.header.setChecked(True)
    type_into(tab.verdict.diagnosis.lineEdit(), "<b>x</b>")
    export = panel.show_tab("Prediction").findChild(ExportButton)
    QTest.keyClick(export.menu, Qt.Key.Key_Down)
    QTest.keyClick(export.menu, Qt.Key.Key_Return)
    wait_until(lambda: export.findChild(QFileDialog), 10)
    type_into(export.findChild(QFileDialog).findChild(QLineEdit, "fileNameEdit"), tmp_path / "report.html")
    wait_until(lambda: "Saved report.html" in words(export) or session.error)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert second.model.id[:8] in page


KILLED = """
import os, sys
from pathlib import Path
from napari.settings import get_settings
from napari_emmil.model.run import Run
from napari_emmil.viewer.app import open_viewer
from napari_emmil.viewer.panel import panel_of
from tests.viewer.gui import press
from tests.viewer.reviewing import click_tile, open_review

settings, study, run, slide = map(Path, sys.argv[1:])
get_settings(settings)
panel = panel_of(open_viewer(study=study))
panel.session.jobs.warm_up = lambda *_: None  # the result is kept, so no worker is needed
click_tile(open_review(panel, Run(run), slide), 0)
for key in "DXDXD":
    press(panel, key)
os.kill(os.getpid(), 9)
"""


def test_every_correction_is_there_after_a_kill(panel, trained, tmp_path):
    command = [
        sys.executable,
        "-c",
        KILLED,
        tmp_path / "settings.yaml",
        panel.session.study.folder,
        trained.run.folder,
        trained.seen,
    ]
    assert abs(subprocess.run(command, cwd=Path(__file__).parents[3]).returncode) == 9
    tab = open_review(panel, trained.run, trained.seen)
    kinds = [Kind.DISCRIMINATIVE, Kind.NOT_DISCRIMINATIVE] * 3
    assert [kind for kind, _ in saved(panel.session)] == kinds[:5]
    assert {place: mark.kind for place, mark in tab.browser.gallery.marks.items()} == dict(
        enumerate(kinds[:5])
    )
    wait_until(lambda: tab.retrain.text() == "Retrain with 5 new marks")
