"""Driving the Review tab in tests."""

from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from tests.viewer.gui import click, settle, wait_for_result, wait_until


def at_rest(tab):
    settle()
    pending = (tab.reviewing.loading, tab.mark_layer.tracing)
    wait_until(lambda: not (tab.browser.busy or tab.previewing.busy or any(each.pending for each in pending)))
    wait_until(lambda: not tab.reach.unveiling.isActive())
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


def drag(panel, points):
    """With the left button, through level-0 points."""
    canvas, seen = panel.viewer.window._qt_viewer.canvas.native, panel.canvas.visible_box()
    kinds = [QEvent.Type.MouseButtonPress, *[QEvent.Type.MouseMove] * (len(points) - 1)]
    left, none = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton
    for kind, (x, y) in zip([*kinds, QEvent.Type.MouseButtonRelease], [*points, points[-1]], strict=True):
        at = QPointF((x - seen.x) / seen.width * canvas.width(), (y - seen.y) / seen.height * canvas.height())
        changed = none if kind == QEvent.Type.MouseMove else left
        held = none if kind == QEvent.Type.MouseButtonRelease else left
        QApplication.sendEvent(
            canvas, QMouseEvent(kind, at, at, changed, held, Qt.KeyboardModifier.NoModifier)
        )
        QTest.qWait(40)  # napari drops moves that come faster
        settle()
