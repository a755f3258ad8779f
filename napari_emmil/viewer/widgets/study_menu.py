"""The Study menu, and the dialog that starts a study."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAction, QCheckBox, QDialog, QMenu, QVBoxLayout, QWidget

from napari_emmil.errors import EmmilError, StoreError
from napari_emmil.study.old_record import unadopted
from napari_emmil.study.study import NO_STUDY, Study
from napari_emmil.text import counted
from napari_emmil.viewer.session.bookmark import recent_studies
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.studies import Studies, is_study
from napari_emmil.viewer.widgets.controls import button, confirm, label, row, show_text, slot, tooltip
from napari_emmil.viewer.widgets.dialogs import pick_folder
from napari_emmil.viewer.widgets.forms import chosen_path, path_box, show_path

NEW_TIP = "A study is a folder that keeps your table's set-up, your marks and your models together."
OPEN_TIP = "Choose a study's folder, and go on where you left off."
_OLD_RECORD = "Marks, verdicts and labels that you entered before there were studies. They are copied."


class StudyMenu(QMenu):
    def __init__(self, window: QWidget, session: Session, studies: Studies) -> None:
        super().__init__("Study", window)
        self._window, self._session, self._studies = window, session, studies
        self.dialog: NewStudyDialog | None = None
        self.setToolTipsVisible(True)
        self.aboutToShow.connect(self.fill)
        session.study_wanted.connect(self.ask_new)
        self._add("New study…", NEW_TIP, self.ask_new)  # macOS shows no empty menu

    def fill(self) -> None:
        study = self._session.study
        self.clear()
        self._add("New study…", NEW_TIP, self.ask_new)
        self._add("Open study…", OPEN_TIP, self.ask_open)
        self.addSeparator()
        for folder in recent_studies():
            if folder != study.folder and is_study(folder):
                self._add(f"{folder.name} ({folder.parent.name})", str(folder), partial(self.open, folder))
        if study.folder:
            self.addSeparator()
            self._add("Find moved slides…", "Choose the folder where the slides are now.", self._ask_moved)
            if count := _count_old(study):
                self._add(
                    f"Adopt earlier reviews of {counted(count, 'slide')}…", _OLD_RECORD, self._ask_adopt
                )
            self._add("Close study", "Look at slides without one.", partial(self.open, NO_STUDY))

    def ask_new(self, reason: str = "", then: Callable[[], object] | None = None) -> None:
        """`then` is called once the study exists."""
        if self.dialog is None:
            self.dialog = dialog = NewStudyDialog(self._window, self._studies, reason, then)
            dialog.finished.connect(lambda: setattr(self, "dialog", None))
            dialog.open()

    def ask_open(self) -> None:
        pick_folder(self._window, "Choose a study's folder", self.open)

    def open(self, study: Path | Study) -> None:
        with self._session.reporting():
            self._studies.open(study)

    def _ask_moved(self) -> None:
        pick_folder(self._window, "Where are the slides now?", self._studies.find_moved)

    def _ask_adopt(self) -> None:
        def adopt() -> None:
            with self._session.reporting():
                self._studies.adopt_old_record()

        question = f"{_OLD_RECORD} Outlines and artefacts among them will change this study's answers."
        confirm(self._window, question, "Adopt them", adopt)

    def _add(self, text: str, tip: str, action: Callable[[], object]) -> None:
        entry = QAction(text.replace("&", "&&"), self)
        entry.setToolTip(tooltip(tip))
        entry.triggered.connect(slot(action))
        self.addAction(entry)


class NewStudyDialog(QDialog):
    def __init__(
        self, parent: QWidget, studies: Studies, reason: str, then: Callable[[], object] | None
    ) -> None:
        super().__init__(parent)
        self._studies, self._then = studies, then
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("New study")
        self.setMinimumWidth(520)
        self.folder = path_box("Folder", "A new folder, or the one that holds your table.", folder=True)
        show_path(self.folder, studies.suggest_folder())
        count = _count_old(NO_STUDY)
        self.adopt = QCheckBox(f"Adopt my earlier reviews of {counted(count, 'slide')}")
        self.adopt.setToolTip(tooltip(_OLD_RECORD))
        self.problem = label(style="warning")
        self.ok = button("Start the study", "Make that folder a study.", self._create, primary=True)
        self.cancel = button("Not now", "Go on without one.", self.reject)
        layout = QVBoxLayout(self)
        layout.setSpacing(8)
        layout.addWidget(label(reason or "Where shall the study be kept?", style="heading"))
        layout.addWidget(label(f"{NEW_TIP} You can move it, copy it and back it up."))
        for widget in (self.folder.native, self.adopt, self.problem, row(self.cancel, self.ok)):
            layout.addWidget(widget)
        self.adopt.setVisible(bool(count))
        self.problem.hide()
        self.ok.setDefault(True)  # only now that it is in the dialog, or Enter presses the first button

    def _create(self) -> None:
        try:
            if (folder := chosen_path(self.folder)) is None:
                raise StoreError("Choose a folder for the study.")
            self._studies.create(folder, adopting=self.adopt.isChecked())
        except EmmilError as error:
            show_text(self.problem, str(error))
        else:
            self.accept()
            if self._then:
                self._then()


def _count_old(study: Study) -> int:
    with suppress(StoreError):  # a damaged record has nothing to offer
        return len(unadopted(study))
    return 0
