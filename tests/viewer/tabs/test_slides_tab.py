"""The Slides tab and the Export menu, by clicks and keys."""

import json

import pytest
from PIL import Image

from tests.viewer.gui import choose_file, click, dialog_of, press, require_gui, wait_until, words

require_gui()

from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QFileDialog, QInputDialog

from napari_emmil.cohort.check import check_cohort
from napari_emmil.export.pseudonyms import pseudonym
from napari_emmil.slides.files import slide_id
from napari_emmil.store.cache import Cache
from napari_emmil.study.slides import Typed
from napari_emmil.viewer.tabs.prediction.export_menu import ExportButton
from tests.browser import Page
from tests.viewer.made_up import make_up

KEY = "a long and secret phrase"


@pytest.fixture
def tab(panel):
    tab = panel.show_tab("Slides")
    yield tab
    tab.order.setCurrentIndex(0)
    tab.labeller.header.setChecked(False)


@pytest.fixture
def made_up(tab, tmp_path):
    return make_up(tmp_path)


def wait_for_list(tab, count):
    wait_until(lambda: not tab.catalogue.busy and len(tab.catalogue.items) == count, 60)
    tab.refresh()


def load(tab, made_up):
    tab.session.cohort, tab.session.run = made_up.cohort, made_up.run
    tab.session.selection = made_up.run.model.selection
    wait_for_list(tab, 6)


def click_line(tab, row):
    table = tab.table
    click(table.viewport(), (100, table.rowViewportPosition(row) + table.rowHeight(row) / 2))


def said(tab, role=Qt.ItemDataRole.AccessibleTextRole):
    model = tab.table.model()
    return [model.index(row).data(role) for row in range(model.rowCount())]


def test_reading_through_the_cohort(tab, made_up):
    load(tab, made_up)
    wait_until(lambda: all(item.finding for item in tab.catalogue.items.values()))
    assert said(tab)[0].startswith("Patient Ames\n2 slides\nCase: tumour 95%\nDisagree: ")
    assert "&lt;b&gt;x&lt;/b&gt;" in said(tab, Qt.ItemDataRole.ToolTipRole)[3]
    tab.order.setCurrentText("Worth my time")
    click_line(tab, 0)
    session = tab.session
    assert (session.slide.name, session.result.answer.unfamiliar) == ("s5.tif", True)
    press(tab.panel, "N")
    assert (session.slide.name, tab.position.text()) == ("s3.tif", "2 of 6")
    press(tab.panel, "Down")
    assert session.slide.name == "s4.tif"
    press(tab.panel, "P")
    assert session.slide.name == "s3.tif"
    assert all(session.was_disclosed(item.slide_id) for item in tab.worklist.slides)  # opened or not
    session.blinded = True
    assert not any(word in line for line in said(tab) for word in ("tumour", "normal", "%", "Un", "Dis"))
    assert tab.table.lines[1].name == "s1.tif"


def test_labelling_a_folder_and_saving_the_table(tab, made_up, tmp_path):
    wait_for_list(tab, 0)
    click(next(b for b in tab.findChildren(QAbstractButton) if b.text().startswith("Open a folder")))
    choose_file(tab, made_up.slides)
    wait_for_list(tab, 6)
    click_line(tab, 0)
    click(tab.labeller.header)
    tab.labeller.label.setFocus()
    for key in ("n", "p", Qt.Key.Key_Return, "p", Qt.Key.Key_Return, "x"):  # while typing, these are letters
        QTest.keyClick(tab.labeller.label, key)
    click(tab.next)  # without Enter, and before any pause
    assert [tab.session.study.typed[made_up.ids[f"s{n}.tif"]].label for n in (1, 2, 3, 4)] == [
        "np",
        "p",
        "x",
        "",
    ]
    click(tab.previous)
    assert tab.labeller.label.currentText() == "x"
    assert tab.session.study.typed[made_up.ids["s4.tif"]] == Typed()
    click(tab.labeller.save)
    choose_file(tab, tmp_path / "typed")
    wait_until(lambda: "Saved 3 labels to typed.csv" in words(tab), 60)
    cohort = check_cohort(tmp_path / "typed.csv", made_up.slides)
    assert (cohort.labels, cohort.errors) == (["np", "p", "x"], [])


def test_the_table_in_use_is_not_overwritten(tab, made_up):
    load(tab, made_up)
    before = made_up.cohort.table.read_bytes()
    tab.labeller.save_table(made_up.cohort.table)
    assert "another name" in tab.session.error
    assert made_up.cohort.table.read_bytes() == before


def test_a_slide_that_does_not_open_is_passed_over(tab, made_up):
    (made_up.slides / "s2.tif").write_bytes(b"not a slide")
    tab.session.open_folder(made_up.slides)
    wait_for_list(tab, 6)
    wait_until(lambda: "Cannot be opened" in said(tab)[1], 60)
    click_line(tab, 0)
    click(tab.next)
    assert tab.session.slide.name == "s3.tif"


def test_exports_with_pseudonyms_and_none_while_blinded(tab, made_up, tmp_path):
    load(tab, made_up)
    click_line(tab, 2)
    exports = tab.panel.show_tab("Prediction").findChild(ExportButton)
    for key in ("x", KEY):
        tab.session.error = ""
        exports.pseudonyms.trigger()
        asking = dialog_of(exports, QInputDialog)
        asking.setTextValue(key)
        asking.accept()
        assert exports.pseudonyms.isChecked() == (key == KEY) == ("12 characters" not in tab.session.error)
    names = ("one.html", "case.html", "view.png", "a.geojson", "a.ome.tif", "b.ome.tif", "a.csv")
    for action, name in zip(exports.choices.values(), names, strict=True):
        action.trigger()
        assert "s4" not in dialog_of(exports, QFileDialog).selectedFiles()[0].rpartition("/")[2]
        choose_file(exports, tmp_path / name)
        wait_until(lambda name=name: f"Saved {name}" in words(exports) or tab.session.error, 60)
        assert not tab.session.error
    exports.pseudonyms.trigger()
    case = Page((tmp_path / "case.html").read_text(encoding="utf-8")).text
    assert all(pseudonym(KEY, name) in case and name not in case for name in ("Ames", "s1.tif", "s4.tif"))
    assert "The slides disagree" in case
    assert json.loads((tmp_path / "a.geojson").read_text())["features"][0]["properties"]["name"] == "tumour"
    assert Image.open(tmp_path / "view.png").width > 2000
    tab.session.blinded = True
    assert not exports.isVisible()


@pytest.mark.slow
def test_analyse_all_with_a_real_worker(tab, trained):
    paths = sorted(trained.slides.iterdir())[-2:]
    for path in paths:  # an earlier test may have analysed them
        Cache().clear(slide_id(path))
    tab.session.paths = tuple(paths)
    tab.session.use_run(trained.run)
    wait_for_list(tab, 2)
    click(tab.analyse)
    wait_until(lambda: not tab.queue.analysing_all)
    tab.refresh()
    assert sum("Model: " in line for line in said(tab)) == 2
    click(tab.next)
    assert tab.session.result
    assert not tab.session.analysis
