"""The Export menu of the Prediction tab."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QAction, QInputDialog, QLineEdit, QMenu, QPushButton, QVBoxLayout, QWidget

from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.export.pseudonyms import require_strong
from napari_emmil.features.parts import Parts
from napari_emmil.viewer.session.details import gather_parts
from napari_emmil.viewer.session.maps import RESEMBLANCE
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.prediction.export_snapshot import Snapshot
from napari_emmil.viewer.widgets.controls import button, label, row, tooltip
from napari_emmil.viewer.widgets.dialogs import pick_target

Writer = Callable[[Snapshot, Path], None]
_CASE = "Report on the patient's slides"
_KINDS: dict[str, tuple[Writer, str, str]] = {
    "Report on this slide": (
        Snapshot.report,
        ".html",
        "One page to print or send, with verdicts and comments.",
    ),
    _CASE: (Snapshot.case_report, "-case.html", "The case label, and a page for each analysed slide."),
    "Figure of this view": (
        Snapshot.figure,
        ".png",
        "The slide beside the map on show, at 300 dpi, with no identifier.",
    ),
    "Regions for QuPath": (Snapshot.regions, ".geojson", "GeoJSON. Drop it on the slide in QuPath."),
    "Heatmaps as an image": (Snapshot.heatmaps, ".ome.tif", "OME-TIFF with its scale, one pixel a patch."),
    "Detail as an image": (Snapshot.detail, "-detail.ome.tif", "OME-TIFF of each class's finest map."),
    "Table of patches": (Snapshot.patches, ".csv", "Each patch's place and probabilities, as CSV."),
}
_BY_PATCH = (Snapshot.heatmaps, Snapshot.patches)


class ExportButton(QWidget):
    def __init__(self, tab: Tab) -> None:
        super().__init__()
        self._tab, self._session = tab, tab.session
        self._key = ""
        self._written = Path()
        self.menu = QMenu(self)
        self.menu.setToolTipsVisible(True)
        self.choices = {kind: QAction(f"{kind}…", self) for kind in _KINDS}
        self.menu.addActions(list(self.choices.values()))
        for kind, action in self.choices.items():
            action.setToolTip(tooltip(_KINDS[kind][2]))
            action.triggered.connect(partial(self._ask_where, kind))
        self.menu.addSeparator()
        self.pseudonyms = QAction("Use pseudonyms…", self)
        self.menu.addAction(self.pseudonyms)
        self.pseudonyms.setCheckable(True)
        self.pseudonyms.setToolTip(
            tooltip("Replace the names of slides and patients with codes that only your key reproduces.")
        )
        self.pseudonyms.triggered.connect(self._ask_key)
        self.menu.aboutToShow.connect(
            lambda: self.choices[_CASE].setVisible(bool(self._session.worklist.catalogue.open_case()))
        )
        self.button = QPushButton("Export")
        self.button.setToolTip(tooltip("Save a report, a figure, or the maps for another program."))
        self.button.setMenu(self.menu)
        self.message = label()
        self.reveal = button("Show", "Open the folder that holds the file.", self._reveal)
        self.reveal.setFixedWidth(60)
        self._outcome = row(self.message, self.reveal)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.button)
        layout.addWidget(self._outcome)
        tab.watch(self._refresh, "result", "hidden")

    def _refresh(self) -> None:
        self.setVisible(bool(self._session.visible_result))
        self._outcome.hide()

    def _ask_where(self, kind: str, _checked: bool = False) -> None:
        """The snapshot is taken first, so the file shows what was on screen when the user asked."""
        write, suffix, _ = _KINDS[kind]
        case = self._session.worklist.catalogue.open_case() if kind == _CASE else []
        panel = self._tab.panel
        snapshot = Snapshot.of(
            self._session, panel.canvas.visible_box(), panel.heatmaps.shown, case, self._key
        )
        stem = "figure" if write is Snapshot.figure else snapshot.file_stem  # a figure names nobody
        name = str(self._written.parent / (stem + suffix))
        pick_target(self, self._session, kind, name, kind, partial(self._export, write, snapshot))

    def _export(self, write: Writer, snapshot: Snapshot, path: Path) -> None:
        def start(parts: dict[str, Parts], note: str = "") -> None:
            jobs.in_thread(partial(write, replace(snapshot, parts=parts), path), partial(finish, note), fail)

        def do_without(error: EmmilError) -> None:
            """A computer that lacks the encoder can still export what a cluster found."""
            if isinstance(error, StoppedError):
                fail(error)
            else:
                start({}, f", but by patch and not in detail. {error}")

        def finish(note: str, _: None) -> None:
            self._written = path
            self.message.setText(f"Saved {path.name}{note}")
            self.reveal.show()

        def fail(error: EmmilError) -> None:
            self._outcome.hide()
            self._session.report_error(error)

        self.message.setText(f"Writing {path.name}…")
        self.reveal.hide()
        self._outcome.show()
        jobs, shown = self._session.jobs, snapshot.shown
        if write in _BY_PATCH or (write is Snapshot.figure and shown and shown.name != RESEMBLANCE):
            start({})
        else:
            gather_parts(jobs, partial(snapshot.wanted_parts, self._session.device), start, do_without)

    def _reveal(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._written.parent)))

    def _ask_key(self, wanted: bool) -> None:
        self._use_key("")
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
        self._key = ""
        if key.strip():
            with self._session.reporting():
                require_strong(key)
                self._key = key
        self.pseudonyms.setChecked(bool(self._key))
        self.button.setText("Export with pseudonyms" if self._key else "Export")
