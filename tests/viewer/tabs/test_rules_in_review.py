import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely

from tests.viewer.gui import click, dialog_of, press, require_gui, wait_for_result, wait_until

require_gui()

from qtpy.QtWidgets import QInputDialog

from napari_emmil.study.reviews import Kind, Note
from napari_emmil.viewer.session import maps
from napari_emmil.viewer.tabs.review import patch_browser as browser
from tests.strips import CELL, SIDE, STRIP
from tests.viewer.reviewing import at_rest, choose, click_tile, drag, open_review, saved

MAKE = """
import pickle, sys
from pathlib import Path
from tests.strips import Strips
from tests.tiny_encoder import write_tiny_encoder

folder = Path(sys.argv[1])
(folder / "made").write_bytes(pickle.dumps(Strips.make(folder, write_tiny_encoder(folder / "encoder"))))
"""


@pytest.fixture(scope="module")
def strips(tmp_path_factory, private_folders):
    """Made in another process, since the window's must not load torch."""
    folder = tmp_path_factory.mktemp("strips")
    subprocess.run([sys.executable, "-c", MAKE, folder], check=True, cwd=Path(__file__).parents[3])
    return pickle.loads((folder / "made").read_bytes())


@pytest.fixture
def tab(panel, strips):
    return open_review(panel, strips.run, strips.slide(1))


def marks_of(study):
    return [mark for each in study.reviews.marked_slides() for mark in study.marks(each).marks]


def on_strip(mark):
    return STRIP.covers(mark.shape.centroid)


@pytest.mark.parametrize("key", ["X", "A"])
def test_a_mark_changes_the_map_beyond_itself_and_undo_restores_it(panel, tab, key):
    session, stored = panel.session, panel.session.result
    strip = np.s_[SIDE + 1 : SIDE + 3, 1 : SIDE + 1]
    assert np.nanmin(panel.heatmaps.maps[maps.PROBABILITY].image[strip]) > 0.5
    press(panel, "R")
    drag(panel, shapely.get_coordinates(shapely.box(CELL, STRIP.bounds[1], 6 * CELL, STRIP.bounds[3]))[:4])
    press(panel, key)
    wait_for_result(session)
    at_rest(tab)
    assert panel.heatmaps.shown.name == maps.PREVIEW
    assert panel.heatmaps.shown.image[strip].max() == 0
    assert (
        "rules out its look-alikes: 20% of the tissue on tumour slides, 0% on normal"
        in tab.reach.text.toPlainText()
    )
    assert (session.result is stored) == (key == "X")

    click(tab.reach.check)
    assert panel.heatmaps.shown.name == maps.RULED_OUT
    assert np.count_nonzero(panel.heatmaps.shown.image == 1) == 2 * SIDE
    assert (at_rest(tab).browser.gallery.patches.rows[:, 1] > SIDE).sum() == 6 * 2 * SIDE

    press(panel, "Ctrl+Z")
    wait_for_result(session)
    at_rest(tab)
    assert session.preview is None
    assert panel.heatmaps.shown.name == maps.RESEMBLANCE


@pytest.mark.slow
def test_marks_that_the_run_has_used_get_no_preview(panel, strips, tab):
    session = panel.session
    strips.mark(session.study)
    session.retrain()
    wait_until(lambda: session.previous_run and session.result, 120)
    assert "answer here" not in at_rest(tab).reach.text.toPlainText()
    assert maps.PREVIEW not in panel.heatmaps.maps
    assert np.nanmax(panel.heatmaps.maps[maps.RULED_OUT].image) == 0  # all by this model
    session.selected_cell = (2, 3)
    press(panel, "X")
    assert at_rest(tab).session.preview


def test_a_blinded_reader_gets_no_preview(panel, strips, tab):
    strips.mark(panel.session.study)
    panel.session.study_changed.emit()
    assert "answer here as it is: tumour" in at_rest(tab).reach.text.toPlainText()
    panel.session.blinded = True
    assert "answer here" not in at_rest(tab).reach.text.toPlainText()
    assert not {maps.PREVIEW, maps.RULED_OUT} & set(panel.heatmaps.maps)


def test_a_slide_can_be_closed_while_its_preview_shows(panel, tab):
    panel.session.selected_cell = (SIDE + 2, 3)
    press(panel, "X")
    at_rest(tab)
    panel.viewer.layers.clear()
    assert (panel.session.slide, panel.session.preview, panel.heatmaps.maps) == (None, None, {})


def test_look_alikes_of_one_mark_are_rejected_and_accepted_in_bulk(panel, tab):
    panel.session.selected_cell = (SIDE + 2, 3)
    press(panel, "X")
    assert "at least 5 marked patches" in at_rest(tab).reach.text.toPlainText()
    press(panel, "L")
    rejected = click_tile(at_rest(tab), 1)
    click(tab.marking.bulk.reject)
    click(tab.marking.bulk.accept)
    marks = marks_of(panel.session.study)
    assert [m for m in marks if m.kind is Kind.DISCRIMINATIVE] == [
        rejected.note(Kind.DISCRIMINATIVE, "tumour")
    ]
    assert len(marks) == len(set(marks)) == 49
    assert len({mark.slide_id for mark in marks}) >= 4
    assert all(map(on_strip, marks))
    press(panel, "Ctrl+Z")
    assert len(marks_of(panel.session.study)) == 2


def test_one_click_rules_a_kind_of_tissue_out_or_names_it(panel, tab):
    choose(tab.browser.lists, browser.KINDS)
    view = at_rest(tab).marking.bulk.kinds
    (strip,) = (place for place, kind in enumerate(view.kinds) if on_strip(kind.marks()[0]))
    click(view.rule_out[strip])
    assert all(on_strip(mark) and mark.wording == "not tumour" for mark in marks_of(panel.session.study))
    assert "“not tumour” rules out" in at_rest(tab).reach.text.toPlainText()
    press(panel, "Ctrl+Z")
    click(view.name[strip])
    dialog = dialog_of(view, QInputDialog)
    dialog.setTextValue("muscle")
    dialog.accept()
    assert {mark.wording for mark in marks_of(panel.session.study)} == {"muscle"}
    assert "“muscle” names" in at_rest(tab).reach.text.toPlainText()


def test_a_saved_region_is_reshaped_remarked_and_deleted_and_each_is_undone(panel, tab):
    session, square = panel.session, shapely.box(100, 100, 200, 200)
    inner = Note(session.slide.slide_id, Kind.CLASS, "normal", shapely.box(101, 170, 120, 190))
    tab.reviewing.save([Note(session.slide.slide_id, Kind.CLASS, "tumour", square), inner])

    def take_up():
        at_rest(tab)
        press(panel, "E")
        drag(panel, [(150, 150)])
        assert session.selected_cell is None

    def shapes():
        return [mark.shape for mark in session.study.marks(session.slide.slide_id).marks]

    take_up()
    drag(panel, [(180, 120), (250, 120), (250, 180), (180, 180)])
    drag(panel, [(80, 80), (130, 80), (130, 130), (80, 130)])
    press(panel, "E")
    wanted = square.union(shapely.box(180, 120, 250, 180)).difference(shapely.box(80, 80, 130, 130))
    assert shapes()[0].hausdorff_distance(wanted) < 2
    assert shapes()[1:] == [inner.shape]  # still on top
    take_up()
    press(panel, "X")
    assert saved(session) == [(Kind.NOT_DISCRIMINATIVE, "tumour"), (Kind.CLASS, "normal")]
    take_up()
    click(tab.marking.delete)
    assert shapes() == [inner.shape]
    for _ in range(3):
        press(panel, "Ctrl+Z")
    assert shapes() == [square, inner.shape]
    press(panel, "Ctrl+Y")
    assert shapes()[0].hausdorff_distance(wanted) < 2
    press(panel, "Ctrl+Z")
    press(panel, "Ctrl+Z")
    wait_until(lambda: not shapes(), 5)
