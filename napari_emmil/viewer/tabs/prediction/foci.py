"""The open slide's foci, with their sizes. A click goes to one."""

import numpy as np
from qtpy.QtCore import Qt

from napari_emmil.export.foci import HEADINGS, MEANING, focus_name, focus_rows
from napari_emmil.slides.geometry import Box
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import Section, fill_table, table

_ROOM = 2.5


class FociList(Section):
    def __init__(self, tab: Tab) -> None:
        self._panel, self._session = tab.panel, tab.session
        self.table = table(f"Click a focus to go to it. {MEANING}", ["", *HEADINGS], narrow=[0, 1, 3])
        self.table.setCursor(Qt.CursorShape.PointingHandCursor)
        self.table.cellClicked.connect(lambda row, _: self._go(row))
        super().__init__(
            "Foci", "Touching patches that stand out, the largest first.", self.table, opened=True
        )
        tab.watch(self._refresh, "result", "hidden")

    def _refresh(self) -> None:
        run, result = self._session.run, self._session.visible_result
        self.setVisible(bool(run and result and result.summary.foci))
        if run and result and (foci := result.summary.foci):
            self.set_title(f"{len(foci)} {'focus' if len(foci) == 1 else 'foci'} like {foci[0].label}")
            fill_table(
                self.table, [(focus_name(n), *row) for n, row in enumerate(focus_rows(run.model, result))]
            )

    def _go(self, number: int) -> None:
        if (result := self._session.visible_result) and result.focus_numbers is not None:
            boxes = result.grid.boxes_from_cells(result.cells[result.focus_numbers == number])
            start, end = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
            self._session.selected_cell = result.summary.foci[number].cell
            self._panel.canvas.fly_to(Box(*np.r_[start, end - start].tolist()), _ROOM)
