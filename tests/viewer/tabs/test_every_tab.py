"""What must hold in all six tabs at once."""

import os
import re
import sys
from pathlib import Path

from tests.viewer.gui import require_gui, settle, wait_for_result, wait_until, words

require_gui()

from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSlider,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QPlainTextEdit,
    QScrollBar,
    QShortcut,
)

from napari_emmil.model.run import Run
from napari_emmil.viewer.panel import TABS
from napari_emmil.viewer.widgets.controls import Section
from napari_emmil.viewer.widgets.keys import SWITCHED_OFF
from tests.viewer.reviewing import at_rest

CONTROLS = (QAbstractButton, QAbstractItemView, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit)


def test_an_empty_tab_says_what_to_do(panel):
    panel.tab("Evaluate").setup.header.setChecked(True)  # a finished evaluation folds it
    advice = (
        "Open a folder",
        "Open a slide",
        "Train a model",
        "Load or train",
        "Choose a table",
        "Choose the",
    )
    for title, wanted in zip(TABS, advice, strict=True):
        tab = panel.show_tab(title)
        wait_until(lambda tab=tab, wanted=wanted: wanted in words(tab), 30)


def test_every_control_has_a_tooltip(panel):
    def explained(widget):
        """A control may be a part of another, or share a tooltip with its own row."""
        return widget.toolTip() or (widget not in parts and explained(widget.parentWidget()))

    parts = [*map(panel.tab, TABS), panel.toolbar]
    found = [each for part in parts for each in part.findChildren((*CONTROLS, QPlainTextEdit))]
    controls = [each for each in found if not isinstance(each, QScrollBar) and each.window() is panel.window]
    assert len(controls) > 100
    assert [each for each in controls if not explained(each)] == []


def test_every_key_is_listed_in_the_app_and_the_manual(panel, pytestconfig):
    shortcuts = (each for each in panel.window.children() if isinstance(each, QShortcut))
    bound = {each.key().toString() for each in shortcuts if each.isEnabled()} - {"Ctrl+Shift+P", ""}
    bound -= set(SWITCHED_OFF)
    dialog = panel.keys.show_list()
    listed = set(words(dialog).splitlines())
    dialog.close()
    manual = (pytestconfig.rootpath / "docs/walkthrough.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE)
    assert bound == {key.strip("`") for row in rows for key in row.split()}
    assert sys.platform == "darwin" or bound <= listed


def test_nothing_is_clipped_with_every_section_unfolded(panel, trained):
    panel.session.use_run(trained.run)
    panel.session.open_slides([trained.seen])
    wait_for_result(panel.session)
    for tab in map(panel.show_tab, TABS):
        folded = [section.header for section in tab.findChildren(Section) if not section.header.isChecked()]
        for header in folded:
            header.setChecked(True)
        settle()
        spare = tab.scroller.viewport().width() - tab.scroller.widget().width()
        for header in folded:
            header.setChecked(False)
        assert spare >= 0, tab.title
    assert (panel.window.width(), panel.window.height()) == (1366, 768)


def test_a_run_touches_none_of_the_paths_that_it_names_until_asked(panel, trained, monkeypatch):
    touched, listening = [], [True]

    def note(path):
        if listening and isinstance(path, str | Path) and Path(path).is_relative_to(trained.labels.parent):
            touched.append(Path(path))

    def outside():
        own = (trained.run.folder, trained.unseen[0])
        return [path for path in touched if not any(map(path.is_relative_to, own))]

    sys.addaudithook(lambda event, given: event in ("open", "os.scandir", "os.listdir") and note(given[0]))
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: note(path) or stat(path, **options))
    try:
        panel.session.use_run(Run(trained.run.folder))
        panel.session.open_slides(trained.unseen[:1])
        wait_for_result(panel.session)
        for title in TABS:
            panel.show_tab(title)
            settle()
        review = at_rest(panel.show_tab("Review"))
        assert [path for path in outside() if path not in trained.unseen[0].parents] == []
        review.browser.lists.setCurrentText("Worth reviewing in all training slides")
        wait_until(lambda: any(path.parent == trained.slides for path in outside()), 30)
    finally:
        listening.clear()  # an audit hook cannot be removed
        panel.tab("Review").browser.lists.setCurrentIndex(0)
