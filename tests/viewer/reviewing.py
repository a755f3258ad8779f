"""Driving the Review tab in tests."""

from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from tests.viewer.gui import click, settle, wait_for_result, wait_until


def at_rest(tab):
    settle()
    wait_until(
        lambda: not (tab.browser.busy or tab.reviewing.loading.pending or tab.mark_layer.tracing.pending)
    )
    return tab


def open_review(panel, run, slide):
    tab = panel.show_tab("Review")
    tab.browser.lists.setCurrentIndex(0)
    panel.session.use_run(run)
    panel.session.open_slide(slide)
    wait_for_result(panel.session)
    return at_rest(tab)


def choose(box, text):
    """Pick from a drop-down list with the arrow keys."""
    box.setFocus()
    steps = box.findText(text) - box.currentIndex()
    for _ in range(abs(steps)):
        QTest.keyClick(box, Qt.Key.Key_Down if steps > 0 else Qt.Key.Key_Up)
    assert box.currentText() == text


def click_tile(tab, place):
    gallery = tab.browser.gallery
    gallery.scrollTo(gallery.index_of(place))
    middle = gallery.visualRect(gallery.index_of(place)).center()
    click(gallery.viewport(), (middle.x(), middle.y()))
    return gallery.patches[place]


def saved(session, slide_id=None):
    return [
        (entry.note.kind, entry.note.text)
        for entry in session.study.reviews.entries(slide_id or session.slide.slide_id)
    ]
