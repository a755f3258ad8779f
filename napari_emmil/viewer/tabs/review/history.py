"""The open slide's record, newest first."""

from itertools import groupby
from pathlib import Path

import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QListWidget, QListWidgetItem

from napari_emmil.slides.geometry import Box
from napari_emmil.viewer.session.reviewing import Reviewing, describe_action
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.review.importing import Importer
from napari_emmil.viewer.widgets.controls import Section, button, row, tooltip

_ACTION = Qt.ItemDataRole.UserRole


class History(Section):
    def __init__(self, tab: Tab, reviewing: Reviewing) -> None:
        self._tab, self._reviewing = tab, reviewing
        self.entries = QListWidget()
        self.entries.setFixedHeight(110)
        self.entries.setUniformItemSizes(True)
        self.entries.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.entries.setToolTip(
            tooltip("Everything saved about this slide. Double-click a mark to go to it.")
        )
        self.undo = button("Undo this entry", "Take back the entry that is selected above.", self._undo)
        self.bring = button("Import annotations…", "From QuPath, ASAP or ImageScope.", self._choose_file)
        tip = "Who marked or said what on this slide, and importing annotations."
        super().__init__("Record and import", tip, self.entries, row(self.undo, self.bring))
        self.importer = Importer(tab, reviewing)
        self.entries.currentRowChanged.connect(lambda place: self.undo.setEnabled(place >= 0))
        self.entries.itemDoubleClicked.connect(lambda item: self._go_to(item.data(_ACTION)))
        self.header.toggled.connect(lambda: self._refresh())
        tab.listen(reviewing.entries_changed, self._refresh)
        tab.watch(self._refresh, "slide", "hidden", "reviewer")

    def _refresh(self) -> None:
        self.entries.clear()
        self.undo.setEnabled(False)
        self.bring.setEnabled(self._tab.session.slide is not None)
        newest_first = reversed(self._reviewing.entries if self.header.isChecked() else [])
        for action, group in groupby(newest_first, lambda entry: entry.action):
            entries = list(group)
            first, said = entries[0], describe_action([entry.note for entry in entries])
            when = first.time.astimezone()
            item = QListWidgetItem(f"{when:%d %b %H:%M}  {first.reviewer}: {said}", self.entries)
            context = f"Run {first.run_id[:8]}" if first.run_id else "No run loaded"
            item.setToolTip(
                tooltip(f"{said}\n{when:%Y-%m-%d %H:%M:%S}\n{context}{', blinded' * first.blinded}")
            )
            item.setData(_ACTION, action)

    def _undo(self) -> None:
        if item := self.entries.currentItem():
            with self._tab.session.reporting():
                self._reviewing.undo(item.data(_ACTION))

    def _go_to(self, action: int) -> None:
        shapes = [entry.note.shape for entry in self._reviewing.entries if entry.action == action]
        if shapes and shapes[0] is not None:
            left, top, right, bottom = shapely.total_bounds(shapes)
            self._tab.panel.canvas.fly_to(Box(left, top, right - left, bottom - top), 2)

    def _choose_file(self) -> None:
        kinds = "Annotations (*.geojson *.json *.xml);;All files (*)"
        if path := QFileDialog.getOpenFileName(self, "Annotations of the open slide", "", kinds)[0]:
            self.importer.read(Path(path))
