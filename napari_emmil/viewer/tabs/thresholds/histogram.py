"""The open slide's smoothed scores, with both thresholds."""

import numpy as np
from qtpy.QtCore import QLineF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen

from napari_emmil.viewer.session.overlays.heatmaps import CLASS_COLOUR, SLIDE_COLOUR
from napari_emmil.viewer.session.overlays.scores import BINS, Cut
from napari_emmil.viewer.widgets.controls import ink
from napari_emmil.viewer.widgets.plots import LEFT, RIGHT, Plot


class ScoreHistogram(Plot):
    def __init__(self) -> None:
        super().__init__(
            "How many patches have each smoothed score (square-root heights), coloured as on the slide. "
            "The lower threshold binds, and is drawn solid.",
            150,
        )
        self.cut: Cut | None = None

    def draw(self, painter: QPainter) -> None:
        if self.cut is None:
            return
        line, width, thresholds = self.line_height, self.width() - 1, self.cut.thresholds
        area = QRectF(0, 2 * line + 2, width, self.height() - 3 * line - 4)
        painter.fillRect(area, ink(self, 20))
        heights = np.sqrt(self.cut.smoothed.counts / self.cut.smoothed.counts.max()) * area.height()
        step = width / BINS
        bars = [QRectF(i * step, area.bottom() - h, step - 1, h) for i, h in enumerate(heights.tolist()) if h]
        spans = [
            (0, thresholds.binding, ink(self, 90)),
            (thresholds.binding, thresholds.of_class, QColor(SLIDE_COLOUR).darker(110)),
            (thresholds.of_class, 1, QColor(CLASS_COLOUR)),
        ]
        painter.save()
        painter.setPen(Qt.PenStyle.NoPen)
        for start, stop, colour in [(0, 1, spans[1][2])] if self.cut.keeps_all else spans:
            painter.setClipRect(QRectF(start * width, 0, (stop - start) * width, self.height()))
            painter.setBrush(colour)
            painter.drawRects(*bars)
        painter.restore()
        axis = QRectF(0, area.bottom() + 2, width, line)
        self.write(painter, axis, "0%")
        self.write(painter, axis, "resemblance to the class", Qt.AlignmentFlag.AlignCenter)
        self.write(painter, axis, "100%", RIGHT)
        marks = (("Slide threshold", thresholds.of_slide), ("Class threshold", thresholds.of_class))
        for row, (name, value) in enumerate(() if self.cut.keeps_all else marks):
            x, binds = value * width, value == thresholds.binding
            painter.setPen(QPen(ink(self), 1, Qt.PenStyle.SolidLine if binds else Qt.PenStyle.DashLine))
            painter.drawLine(QLineF(x, area.top() - 3, x, area.bottom()))
            painter.drawLine(QLineF(x, row * line + 2, x, (row + 1) * line))
            beside = (
                QRectF(x + 5, row * line, width - x, line)
                if value < 0.5
                else QRectF(0, row * line, x - 5, line)
            )
            self.write(painter, beside, f"{name} {value:.1%}", LEFT if value < 0.5 else RIGHT)
