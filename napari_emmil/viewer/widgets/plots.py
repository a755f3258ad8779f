"""Small plots in the theme's colours, quick enough to repaint while a slider moves."""

from collections.abc import Sequence
from typing import NamedTuple

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_emmil.viewer.widgets.controls import ACCENT, ink, tooltip

LEFT = int(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
RIGHT = int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)


class Plot(QWidget):
    """Subclasses implement `draw`, whose painter has the theme's text colour as its pen."""

    def __init__(self, tip: str, height: int = 0) -> None:
        super().__init__()
        self.setToolTip(tooltip(tip))
        self.setFixedHeight(height)

    @property
    def line_height(self) -> int:
        return int(self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter = QPainter(self)
        painter.setPen(ink(self))
        try:
            self.draw(painter)
        finally:
            painter.end()

    def draw(self, painter: QPainter) -> None:
        raise NotImplementedError

    def write(self, painter: QPainter, area: QRectF, text: str, align: int = LEFT) -> None:
        """One line of plain text, shortened to fit."""
        fitted = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(area.width()))
        painter.drawText(area, int(align), fitted)


class Bar(NamedTuple):
    name: str
    value: float
    """From 0 to 1, or from −1 to 1 in a plot that has a negative bar."""
    text: str
    colour: str = ACCENT


class Bars(Plot):
    """Horizontal bars, each under its name and its value in words."""

    def __init__(self, tip: str) -> None:
        super().__init__(tip)
        self.bars: Sequence[Bar] = ()

    def set_bars(self, bars: Sequence[Bar]) -> None:
        self.bars = bars
        self.setFixedHeight(len(bars) * (self.line_height + 12))
        self.setAccessibleDescription(", ".join(f"{bar.name} {bar.text}" for bar in bars))
        self.update()

    def draw(self, painter: QPainter) -> None:
        line, width = self.line_height, self.width()
        zero = width / 2 if any(bar.value < 0 for bar in self.bars) else 0
        for index, bar in enumerate(self.bars):
            top = index * (line + 12)
            taken = self.fontMetrics().horizontalAdvance(bar.text) + 6
            self.write(painter, QRectF(0, top, width - taken, line), bar.name)
            self.write(painter, QRectF(0, top, width, line), bar.text, RIGHT)
            painter.fillRect(QRectF(0, top + line + 1, width, 7), ink(self, 35))
            filled = QRectF(zero, top + line + 1, bar.value * (width - zero), 7)
            painter.fillRect(filled.normalized(), QColor(bar.colour))


class Curve(Plot):
    """One value by EM round, under its title and its latest value."""

    def __init__(self, title: str, tip: str, *, share: bool) -> None:
        super().__init__(tip, 96)
        self.title, self._share = title, share
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance(title) + 12)
        self.values: Sequence[float] = ()

    def set_values(self, values: Sequence[float]) -> None:
        self.values = values
        self.update()

    def draw(self, painter: QPainter) -> None:
        line, width, values = self.line_height, self.width(), self.values
        self.write(painter, QRectF(0, 0, width, line), self.title)
        area = QRectF(0, line + 2, width, self.height() - 2 * line - 4)
        painter.fillRect(area, ink(self, 20))
        if not values:
            return
        below = QRectF(0, area.bottom() + 2, width, line)
        latest = f"{values[-1]:.0%}" if self._share else f"{values[-1]:.2f}"
        self.write(painter, below, f"{latest} in round {len(values) - 1}")
        area.adjust(5, 5, -5, -5)
        top, step = 1 if self._share else max(values) or 1, area.width() / max(1, len(values) - 1)
        points = [
            QPointF(area.left() + index * step, area.bottom() - value / top * area.height())
            for index, value in enumerate(values)
        ]
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor("#3d9bd6"), 2))
        painter.drawPolyline(QPolygonF(points))
        for point in points:
            painter.drawEllipse(point, 1.5, 1.5)
