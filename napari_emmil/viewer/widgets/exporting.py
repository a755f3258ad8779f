"""An Export button: its menu, the choice of pseudonyms, and what became of the last file."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QAction, QInputDialog, QLineEdit, QMenu, QPushButton, QVBoxLayout, QWidget

from napari_emmil.errors import EmmilError
from napari_emmil.export.pseudonyms import Pseudonyms, require_strong
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.widgets.controls import button, label, row, slot, tooltip


class Exporter(QWidget):
    def __init__(self, session: Session, title: str, tip: str) -> None:
        super().__init__()
        self._session, self._title = session, title
        self.folder = Path()
        """Where the last file went."""
        self.choices: dict[str, QAction] = {}
        self.menu = QMenu(self)
        self.menu.setToolTipsVisible(True)
        self._line = self.menu.addSeparator()
        self.pseudonyms = QAction("Use pseudonyms…", self)
        self.menu.addAction(self.pseudonyms)
        self.pseudonyms.setCheckable(True)
        self.pseudonyms.setToolTip(
            tooltip("Replace the names of slides and patients with codes that only your key reproduces.")
        )
        self.pseudonyms.triggered.connect(self._ask_key)
        self.button = QPushButton(title)
        self.button.setToolTip(tooltip(tip))
        self.button.setMenu(self.menu)
        self.message = label()
        self.reveal = button("Show", "Open the folder that holds it.", self._reveal)
        self.reveal.setFixedWidth(60)
        self.outcome = row(self.message, self.reveal)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.button)
        layout.addWidget(self.outcome)
        self.outcome.hide()

    def offer(self, name: str, tip: str, action: Callable[[], object]) -> None:
        self.choices[name] = entry = QAction(f"{name}…", self)
        entry.setToolTip(tooltip(tip))
        entry.triggered.connect(slot(action))
        self.menu.insertAction(self._line, entry)

    def begin(self, name: str) -> None:
        self.message.setText(f"Writing {name}…")
        self.reveal.hide()
        self.outcome.show()

    def finish(self, folder: Path, message: str) -> None:
        self.folder = folder
        self.message.setText(message)
        self.reveal.show()

    def fail(self, error: EmmilError) -> None:
        self.outcome.hide()
        self._session.report_error(error)

    def show_pseudonyms(self) -> None:
        """Call it when the session's change: one key serves every export."""
        coded = bool(self._session.pseudonyms.key)
        self.pseudonyms.setChecked(coded)
        self.button.setText(self._title + " with pseudonyms" * coded)

    def _reveal(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.folder)))

    def _ask_key(self, wanted: bool) -> None:
        self._session.pseudonyms = Pseudonyms()
        self.show_pseudonyms()
        if wanted:
            dialog = QInputDialog(self)
            dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            dialog.setWindowTitle("Pseudonyms")
            dialog.setLabelText(
                "A secret phrase of at least 12 characters. The same phrase always gives the same codes.\n"
                "It is not stored. Reviewers' names and comments stay as typed."
            )
            dialog.setTextEchoMode(QLineEdit.EchoMode.Password)
            dialog.textValueSelected.connect(self._use_key)
            dialog.open()

    def _use_key(self, key: str) -> None:
        with self._session.reporting():
            require_strong(key)
            self._session.pseudonyms = Pseudonyms(key)
