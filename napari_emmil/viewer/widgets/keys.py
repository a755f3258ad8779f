"""The keys, each with the words that list it in the app."""

from collections.abc import Callable

from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QAbstractItemView,
    QAbstractSlider,
    QAbstractSpinBox,
    QAction,
    QComboBox,
    QDialog,
    QFormLayout,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QShortcut,
    QWidget,
)

from napari_emmil.viewer.widgets.controls import plain_line, slot

SWITCHED_OFF = ("Ctrl+T", "Ctrl+E", "Ctrl+G")
"""With these, napari would transpose the slide or lay its maps out in a grid. They do nothing."""
ARROWS = {"Left": (-1, 0), "Right": (1, 0), "Up": (0, -1), "Down": (0, 1)}
_NEED_ARROWS = (QAbstractItemView, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit, QPlainTextEdit)


class Keys:
    """In our own window they work anywhere but in a text box. In plain napari, only within our tabs."""

    def __init__(self, window: QWidget) -> None:
        self._window = window
        self._shortcuts: dict[str, QShortcut] = {}
        self._everywhere = self._active = False
        self._taken: list[tuple[QAction, list[QKeySequence]]] = []
        self._followers: dict[str, Callable[[], object]] = {}
        self.descriptions: dict[str, str] = {}

    def take_over(self) -> None:
        self._everywhere = True
        self.follow_focus(False)
        for key in SWITCHED_OFF:
            QShortcut(QKeySequence(key), self._window)

    def follow_focus(self, in_a_tab: bool, focused: QWidget | None = None) -> None:
        self._active = in_a_tab or self._everywhere
        for key, shortcut in self._shortcuts.items():
            shortcut.setEnabled(self._active and not (key in ARROWS and isinstance(focused, _NEED_ARROWS)))

    def add(self, key: str, description: str, action: Callable[[], object]) -> None:
        """`key` is as Qt writes it: "N", "Ctrl+Z", "PgDown". Adding a key again replaces its action."""
        if old := self._shortcuts.get(key):
            old.setEnabled(False)
            old.deleteLater()
        shortcut = QShortcut(QKeySequence(key), self._window)
        shortcut.setEnabled(self._active)
        for each in filter(None, (action, self._followers.get(key))):
            shortcut.activated.connect(slot(each))
        self._shortcuts[key], self.descriptions[key] = shortcut, description
        self.take_from_menus()

    def share(self, key: str, description: str, action: Callable[[], object]) -> None:
        """Add a key that keeps this action when a tab gives it another."""
        self.add(key, description, action)
        self._followers[key] = action

    def take_from_menus(self) -> None:
        """napari's windows share their menus' entries, so ours has their keys only while it is in front."""
        ours = list(map(QKeySequence, self._shortcuts))
        for menu in self._window.findChildren(QMenu) if self._everywhere else ():
            for entry in menu.actions():
                if any(key in ours for key in entry.shortcuts()):
                    self._taken.append((entry, entry.shortcuts()))
                    entry.setShortcuts([])

    def give_back(self) -> None:
        while self._taken:
            entry, keys = self._taken.pop()
            entry.setShortcuts(keys)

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
