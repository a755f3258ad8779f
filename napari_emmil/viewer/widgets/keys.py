"""The keys, each with the words that list it in the app."""

from collections.abc import Callable

from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QDialog, QFormLayout, QShortcut, QWidget

from napari_emmil.viewer.widgets.controls import plain_line, slot

SWITCHED_OFF = ("Ctrl+T", "Ctrl+E", "Ctrl+G")
"""With these, napari would transpose the slide or lay its maps out in a grid. They do nothing."""


class Keys:
    """They work anywhere in the window, except while text is being typed."""

    def __init__(self, window: QWidget) -> None:
        self._window = window
        self._shortcuts: dict[str, QShortcut] = {}
        self.descriptions: dict[str, str] = {}
        for key in SWITCHED_OFF:
            QShortcut(QKeySequence(key), window)

    def add(self, key: str, description: str, action: Callable[[], object]) -> None:
        """`key` is as Qt writes it: "N", "Ctrl+Z", "PgDown". Adding a key again replaces its action."""
        if old := self._shortcuts.get(key):
            old.setEnabled(False)
            old.deleteLater()
        shortcut = QShortcut(QKeySequence(key), self._window)
        shortcut.activated.connect(slot(action))
        self._shortcuts[key], self.descriptions[key] = shortcut, description

    def show_list(self) -> QDialog:
        dialog = QDialog(self._window)
        dialog.setWindowTitle("Keys")
        dialog.finished.connect(dialog.deleteLater)
        form = QFormLayout(dialog)
        form.setVerticalSpacing(2)
        for key, description in self.descriptions.items():
            name = QKeySequence(key).toString(QKeySequence.SequenceFormat.NativeText)
            form.addRow(plain_line(name, style="heading"), plain_line(description))
        dialog.show()
        return dialog
