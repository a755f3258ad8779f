"""What the visible map's colours mean, in a corner of the canvas."""

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter

from napari_emmil.export.drawing.cell_maps import GREY, CellMap, Ramp, Tint
from napari_emmil.slides.geometry import Box
from napari_emmil.viewer.canvas.heatmap_layers import colormap
from napari_emmil.viewer.widgets.plots import RIGHT, Plot

_WIDTH, _MARGIN = 260, 8
_WRAPPED = int(Qt.TextFlag.TextWordWrap)


class Legend(Plot):
    def __init__(self) -> None:
        super().__init__("What the colours mean. Tissue that was not analysed is never coloured.")
        self._caption, self._caption_height = "", 0
        self._ramp: Ramp | None = None
        self._items: list[tuple[str, str]] = []
        self.setFixedWidth(_WIDTH)

    def describe(self, cell_map: CellMap, view: Box) -> None:
        caption, legend = cell_map.caption_in(view), cell_map.legend
        if isinstance(legend, Tint) and legend.outlined:
            ramp, items = None, [(legend.line_meaning, legend.line_colour)]
        elif isinstance(legend, Ramp):
            ramp, items = legend, [(legend.grey, GREY)]
        else:
            ramp, items = None, list(legend.items)
        items = [item for item in items if item[0]]
        if (caption, ramp, items) == (self._caption, self._ramp, self._items):
            return
        self._caption, self._ramp, self._items = caption, ramp, items
        text = self.fontMetrics().boundingRect(0, 0, _WIDTH - 2 * _MARGIN, 0, _WRAPPED, self._caption)
        self._caption_height = text.height() + 3
        rows = len(items) + 2 * bool(ramp)
        self.setFixedHeight(2 * _MARGIN + self._caption_height + rows * self.line_height - 2)
        self.setAccessibleDescription(", ".join([self._caption, *(meaning for meaning, _ in items)]))
        self.update()

    def draw(self, painter: QPainter) -> None:
        line = self.line_height
        painter.fillRect(self.rect(), self.palette().window())
        area = QRectF(_MARGIN, _MARGIN - 2, _WIDTH - 2 * _MARGIN, self._caption_height)
        painter.drawText(area, _WRAPPED, self._caption)
        area = QRectF(area.left(), area.bottom(), area.width(), line)
        if self._ramp:
            gradient = QLinearGradient(area.topLeft(), area.topRight())
            places = np.linspace(0.001, 1, 16)
            for place, colour in zip(places, colormap(self._ramp).map(places), strict=True):
                gradient.setColorAt(place, QColor.fromRgbF(*colour))
            painter.fillRect(area.adjusted(0, 2, 0, -2), gradient)
            area.translate(0, line)
            self.write(painter, area, self._ramp.ends[0])
            self.write(painter, area, self._ramp.ends[1], RIGHT)
            area.translate(0, line)
        for meaning, colour in self._items:
            painter.fillRect(QRectF(area.left(), area.top() + 2, line - 4, line - 4), QColor(colour))
            self.write(painter, area.adjusted(line + 2, 0, 0, 0), meaning)
            area.translate(0, line)
