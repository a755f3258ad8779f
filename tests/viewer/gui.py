"""Driving the window in tests. A test module that needs Qt calls `require_gui()` before it imports any."""

import os
import time

import pytest

from napari_emmil.viewer.display_check import display_problem

raised = []
"""What Qt's slots have raised during the present test."""


def require_gui():
    if problem := display_problem():
        if os.environ.get("EMMIL_REQUIRE_GUI") == "1":
            pytest.fail(problem, pytrace=False)
        pytest.skip(problem, allow_module_level=True)


def settle():
    """Handle the events that are pending."""
    from qtpy.QtCore import QEvent
    from qtpy.QtWidgets import QApplication

    for _ in range(3):
        QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # as a running event loop would


def wait_until(condition, seconds=300, step=settle):
    deadline = time.monotonic() + seconds
    while not condition():
        if raised:
            raise raised[0]
        assert time.monotonic() < deadline, "gave up waiting"
        step()
        time.sleep(0.01)
    step()


def wait_for_result(session):
    wait_until(lambda: session.result or session.no_answer or session.error)
    assert session.result, session.no_answer or session.error
    return session.result


def click(widget, at=None):
    """A left click, in the middle or at (x, y)."""
    from qtpy.QtCore import QPoint, Qt
    from qtpy.QtTest import QTest

    settle()
    assert widget.isVisible()
    assert widget.isEnabled()
    point = QPoint(*map(int, at)) if at else widget.rect().center()
    QTest.mouseClick(widget, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier, point)
    settle()


def press(panel, key):
    """Type a key such as "N" or "Ctrl+Z" into the window."""
    from qtpy.QtGui import QKeySequence
    from qtpy.QtTest import QTest

    panel.window.activateWindow()
    wait_until(panel.window.isActiveWindow, 10)
    QTest.keySequence(panel.window.focusWidget() or panel.window, QKeySequence(key))
    settle()


def dialog_of(widget, kind):
    settle()
    (dialog,) = (each for each in widget.findChildren(kind) if each.isVisible())
    return dialog


def choose_file(widget, path):
    """In the file dialog that is open, agreeing to replace a file that exists."""
    from qtpy.QtWidgets import QFileDialog, QLineEdit

    dialog = dialog_of(widget, QFileDialog)
    dialog.setOption(QFileDialog.Option.DontConfirmOverwrite)
    dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
    dialog.accept()


def words(widget):
    """All that the visible labels, buttons and bar plots of a widget say."""
    from qtpy.QtWidgets import QAbstractButton, QLabel, QWidget

    return "\n".join(
        child.text() if isinstance(child, QLabel | QAbstractButton) else child.accessibleDescription()
        for child in widget.findChildren(QWidget)
        if child.isVisibleTo(widget)
    )
