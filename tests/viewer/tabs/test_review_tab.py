import json

import numpy as np
import pytest
import shapely

from tests.viewer.gui import click, press, require_gui, settle, wait_for_result, wait_until, words

require_gui()

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QInputDialog, QLabel

from napari_emmil.review.patch_lists import similar_in_cohort
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.viewer.canvas.mark_layers import MARKS
from napari_emmil.viewer.tabs.prediction.explanation import INFLUENCE, WhyThisAnswer
from napari_emmil.viewer.tabs.review import patch_browser as browser
from napari_emmil.viewer.tabs.review.marking import NEW_CLASS
from tests.viewer.reviewing import at_rest, choose, click_tile, drag, open_review, saved


@pytest.fixture
def tab(panel, trained):
    return open_review(panel, trained.run, trained.unseen[0])


def shape_of(result, cell):
    x, y, width, height = result.grid.boxes_from_cells(np.array([cell]))[0]
    return shapely.box(x, y, x + width, y + height)


def test_the_gallery_ranks_patches_and_a_click_goes_to_one(panel, tab):
    session, gallery = panel.session, tab.browser.gallery
    result, column = session.result, session.run.model.classes.index(session.shown_class)
    scores = result.smoothed(session.selection.sigma)[:, column]
    own = result.probabilities[np.argsort(-scores, kind="stable"), column]
    assert gallery.patches.scores.tolist() == own.tolist()  # as under the cursor, and on the map
    choose(tab.browser.lists, browser.LEAST)
    patch = click_tile(at_rest(tab), 0)
    assert patch.cell == tuple(result.cells[scores.argmin()]) == session.selected_cell
    seen, shape = panel.canvas.visible_box(), shape_of(result, patch.cell)
    assert (seen.x + seen.width / 2, seen.y + seen.height / 2) == pytest.approx(shape.centroid.coords[0])

    wait_until(lambda: gallery.pictures(patch))
    fine, coarse = gallery.pictures(patch)
    x, y, right, bottom = shape.bounds
    truth = session.slide.reader.read(type(seen)(x, y, right - x, bottom - y), (fine.width(),) * 2)
    assert [QColor(fine.pixel(n, 40)).getRgb()[:3] for n in range(100)] == list(map(tuple, truth[40, :100]))
    assert coarse != fine


def test_keys_mark_move_on_show_on_the_slide_and_undo(panel, tab):
    session, gallery = panel.session, tab.browser.gallery
    about, first = session.shown_class, click_tile(tab, 0)
    choose(tab.marking.other, "spindle-cell")
    for key in "DXC":
        press(panel, key)
    assert saved(session) == [
        (Kind.DISCRIMINATIVE, about),
        (Kind.NOT_DISCRIMINATIVE, about),
        (Kind.CLASS, "spindle-cell"),
    ]
    entries = panel.session.study.reviews.entries(session.slide.slide_id)
    for place, entry in enumerate(entries):
        assert entry.note.shape.equals(shape_of(session.result, gallery.patches[place].cell))
        assert (entry.reviewer, entry.run_id) == (session.reviewer, session.run.model.id)
    assert sorted(at_rest(tab).browser.gallery.marks) == [0, 1, 2]
    assert "not one" in tab.report.text()
    assert not tab.retrain.isEnabled()

    for _ in range(2):
        press(panel, "Ctrl+Z")
    assert gallery.place == 1  # the patch whose mark was taken back
    press(panel, "Ctrl+Y")
    assert saved(session)[1:] == [(Kind.NOT_DISCRIMINATIVE, about)]
    for key in ("Ctrl+T", "Ctrl+Z"):
        press(panel, key)
    assert (panel.viewer.dims.ndisplay, panel.viewer.dims.order) == (2, (0, 1))
    assert list(at_rest(tab).browser.gallery.marks) == [0]
    drawn = shapely.multipoints(panel.viewer.layers[MARKS].data[:, 0, ::-1]).convex_hull
    assert shape_of(session.result, first.cell).contains(drawn)
    assert drawn.area > shape_of(session.result, first.cell).area / 2
    session.close_slide()
    wait_until(lambda: MARKS not in panel.viewer.layers, 30)


def test_a_key_marks_the_patch_that_is_outlined(panel, trained, tab):
    session = panel.session
    choose(tab.browser.lists, browser.IN_COHORT)
    proposed = click_tile(at_rest(tab), 1)
    assert (session.slide.slide_id, session.selected_cell) == (proposed.source.slide_id, proposed.cell)
    session.open_slide(trained.unseen[0])
    press(panel, "D")
    assert panel.session.study.reviews.overview() == {}
    session.selected_cell = cell = tuple(session.result.cells[7].tolist())
    press(panel, "D")
    (entry,) = panel.session.study.reviews.entries(session.slide.slide_id)
    assert entry.note.shape.equals(shape_of(session.result, cell))


def test_a_drawn_outline_and_an_artefact_limit_the_analysis(panel, trained):
    tab, session = open_review(panel, trained.run, trained.unseen[1]), panel.session
    whole, (width, height) = session.result, (session.slide.reader.width, session.slide.reader.height)
    corners = [(x * width, y * height) for x, y in [(0.1, 0.1), (0.5, 0.1), (0.5, 0.9), (0.1, 0.9)]]
    press(panel, "R")
    drag(panel, corners)
    press(panel, "O")
    (outline,) = panel.session.study.reviews.entries(session.slide.slide_id)
    assert outline.note.shape.hausdorff_distance(shapely.Polygon(corners)) < 0.01 * width
    inside = shapely.contains_xy(outline.note.shape, whole.grid.centres_from_cells(whole.cells))
    assert wait_for_result(session).cells.tolist() == whole.cells[inside].tolist() != []
    assert panel.canvas.camera.mouse_pan

    patch = click_tile(at_rest(tab), 2)
    following = tab.browser.gallery.patches[3].cell
    press(panel, "A")
    assert wait_for_result(session).quality[patch.cell] == Quality.ARTEFACT
    gallery = at_rest(tab).browser.gallery
    assert gallery.patches[gallery.place].cell == following == session.selected_cell


def test_similar_patches_are_the_nearest_in_training(panel, trained, tab):
    patch, result = click_tile(tab, 4), panel.session.result
    click(tab.browser.similar)
    descriptor = result.descriptors[result.cells.tolist().index(list(patch.cell))]
    nearest = at_rest(tab).browser.gallery.patches[0]
    assert nearest == similar_in_cohort(trained.run, descriptor, 1)[0]


def test_blinded_reading_shows_nothing_until_the_verdict(panel, trained):
    session, tab = panel.session, panel.show_tab("Review")
    seen = slide_id(trained.seen)
    others = [
        Note(seen, Kind.VERDICT, "hint one"),
        Note(seen, Kind.CLASS, "mixed", shapely.box(0, 0, 99, 99)),
    ]
    panel.session.study.reviews.add(others, "another reader")
    tab.verdict.header.setChecked(True)
    click(tab.verdict.blinded)
    assert session.blinded
    open_review(panel, trained.run, trained.seen)
    tab.history.header.setChecked(True)
    for kind in browser.LISTS:
        choose(tab.browser.lists, kind)
        assert len(at_rest(tab).browser.gallery.patches) == 0
    shown = words(tab) + words(panel.tab("Prediction")).replace(", ".join(trained.run.model.classes), "")
    shown = shown.replace(trained.seen.name, "")
    assert not [word for word in (*trained.run.model.classes, "hint one") if word in shown]
    assert tab.history.entries.count() == 0
    assert MARKS not in panel.viewer.layers or not len(panel.viewer.layers[MARKS].data)

    for still_blind in (True, False):
        tab.verdict.diagnosis.clearEditText()
        QTest.keyClicks(tab.verdict.diagnosis.lineEdit(), " Round-Cell")
        click(tab.verdict.save)
        choose(tab.browser.lists, browser.IN_COHORT)
        assert {source.slide_id for source in at_rest(tab).browser.gallery.patches.sources} == {seen}
        assert "hint one" in words(tab)
        verdict = panel.session.study.reviews.of_slide(seen).verdicts[session.reviewer]
        assert (verdict.note.text, verdict.blinded) == ("round-cell", still_blind)
        press(panel, "Ctrl+Z")
        assert len(at_rest(tab).browser.gallery.patches) == 0


@pytest.mark.parametrize("reader", ["the same", "another"])
def test_a_verdict_is_not_blinded_for_a_reader_who_was_shown_the_answer(panel, tab, reader):
    session, first = panel.session, panel.session.reviewer
    tab.verdict.header.setChecked(True)
    click(tab.verdict.blinded)
    if reader == "another":
        tab.reviewing.set_reviewer(reader, blinded=True)
    assert ("will not count as blinded" in words(tab)) == (reader == "the same")
    QTest.keyClicks(tab.verdict.diagnosis.lineEdit(), "mixed")
    click(tab.verdict.save)
    counted = session.study.reviews.blinded_verdicts()
    session.reviewer = first
    assert counted == ({session.slide.slide_id: {reader: "mixed"}} if reader == "another" else {})


def test_typed_text_stays_text_and_a_comment_stays_with_its_slide(panel, trained, tab):
    first = panel.session.slide.slide_id
    click_tile(tab, 0)
    choose(tab.marking.other, NEW_CLASS)
    dialog = tab.findChild(QInputDialog)
    dialog.setTextValue(" <b>x</b> ")
    dialog.accept()
    click(tab.marking.buttons[Kind.CLASS])
    tab.verdict.header.setChecked(True)
    QTest.keyClicks(tab.verdict.comment, "<b>x</b> =1+1\r")
    showing = [each for each in at_rest(tab).findChildren(QLabel) if "<b>x</b>" in each.text()]
    assert {each.textFormat() for each in showing} == {Qt.TextFormat.PlainText}
    tab.history.header.setChecked(True)
    assert "&lt;b&gt;x&lt;/b&gt;" in tab.history.entries.item(1).toolTip()
    QTest.keyClicks(tab.verdict.comment, "unfinished")
    panel.session.open_slide(trained.unseen[2])
    assert saved(panel.session, first) == [
        (Kind.CLASS, "<b>x</b>"),
        (Kind.COMMENT, "<b>x</b> =1+1"),
        (Kind.COMMENT, "unfinished"),
    ]
    assert list(panel.session.study.reviews.overview()) == [first]


def test_qupath_classes_are_confirmed_before_import(panel, tab, tmp_path):
    importer, path = tab.history.importer, tmp_path / "marks.geojson"
    features = [
        {"type": "Feature", "geometry": shapely.box(0, 0, n, n).__geo_interface__, "properties": properties}
        for n, properties in [
            (300, {"classification": {"name": "MIXED"}}),
            (200, {}),
            (99, {"classification": "Rund"}),
        ]
    ]
    path.write_text(json.dumps(features)[:-9])
    importer.read(path)
    wait_until(lambda: "marks.geojson is damaged" in panel.session.error)
    path.write_text(json.dumps(features))
    importer.read(path)
    wait_until(lambda: importer.dialog)
    choose(importer.dialog.choices["Rund"], "Class: round-cell")
    click(importer.dialog.confirm)
    assert saved(panel.session) == [(Kind.CLASS, "mixed"), (Kind.CLASS, "round-cell")]
    tab.history.header.setChecked(True)
    at_rest(tab).history.entries.setCurrentRow(0)
    click(tab.history.undo)
    assert saved(panel.session) == []


def test_asap_annotations_are_imported(panel, tab, tmp_path):
    corners = "".join(f'<Coordinate X="{x}" Y="{y}"/>' for x, y in [(9, 9), (90, 9), (9, 90)])
    drawn = f'<Annotation Type="Polygon" PartOfGroup="not mixed">{corners}</Annotation>'
    (path := tmp_path / "a.xml").write_text(
        f"<ASAP_Annotations><Annotations>{drawn}</Annotations></ASAP_Annotations>"
    )
    (importer := tab.history.importer).dialog = None
    importer.read(path)
    wait_until(lambda: importer.dialog)
    click(importer.dialog.confirm)
    assert saved(panel.session) == [(Kind.NOT_DISCRIMINATIVE, "mixed")]


def test_why_this_answer_adds_up_and_leads_to_its_regions(panel, tab):
    session, why = panel.session, panel.show_tab("Prediction").findChild(WhyThisAnswer)
    why.header.setChecked(True)
    wait_until(lambda: why.regions[0])
    second, first = sorted(session.result.answer.probabilities)[-2:]
    shown = [float(bar.text.split()[0].replace("−", "-")) for bar in why.bars.bars]
    assert sum(shown) == pytest.approx(round(np.log(first / second), 2))
    wait_until(lambda: not why.places[0][0].icon().isNull())
    click(why.places[0][0])
    assert session.selected_cell == why.regions[0][0].cell
    click(why.draw)
    assert panel.viewer.layers[INFLUENCE].visible
    session.blinded = True
    settle()
    assert not why.isVisible()
    assert INFLUENCE not in panel.viewer.layers or not panel.viewer.layers[INFLUENCE].visible
    session.blinded = False
    click(why.draw)
    panel.viewer.layers.clear()  # as when the window closes
    assert session.slide is None
