"""An evaluation's main figures, ROC curves and reliability plot, in the theme's colours."""

from collections.abc import Sequence
from itertools import zip_longest

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QGridLayout, QWidget

from napari_emmil.evaluation.record import Figures
from napari_emmil.evaluation.report.wording import MAIN, MEASURES, interval_text, value_text
from napari_emmil.viewer.widgets.controls import ink, label, tooltip
from napari_emmil.viewer.widgets.plots import RIGHT, Plot

Line = tuple[str, Sequence[tuple[float, float]]]
"""A colour, and points between 0 and 1."""
_INTERVAL = "The 95% interval, from resampling the patients."
_CENTRE = Qt.AlignmentFlag.AlignCenter


class MainFigures(QWidget):
    def __init__(self) -> None:
        super().__init__()
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(0)
        self._rows = [(label(), label(style="heading"), label(tip=_INTERVAL)) for _ in MAIN]
        for place, widgets in enumerate(self._rows):
            for column, widget in enumerate(widgets):
                grid.addWidget(widget, place, column)
        for column, stretch in enumerate((5, 2, 5)):
            grid.setColumnStretch(column, stretch)

    def set_figures(self, figures: Figures, measures: Sequence[str]) -> None:
        for (title, value, interval), name in zip_longest(self._rows, measures):
            for widget in (title, value, interval):
                widget.setVisible(bool(name))
            if name:
                title.setText(MEASURES[name].title)
                value.setText(value_text(figures.get(name)))
                interval.setText(f"95%: {interval_text(figures[name])}" if name in figures else "")
                for widget in (title, value):
                    widget.setToolTip(tooltip(MEASURES[name].meaning))


class SquarePlot(Plot):
    """Lines in the unit square, over its diagonal."""

    def __init__(self, title: str, across: str, up: str, tip: str, *, dots: bool) -> None:
        super().__init__(tip, 190)
        self._title, self._across, self._up, self._dots = title, across, up, dots
        self.lines: Sequence[Line] = ()
        self.ends = ("0", "1", "1")
        """What is written at the left, the right and the top."""
        self.joined = self.diagonal = True

    def set_lines(self, lines: Sequence[Line]) -> None:
        self.lines = lines
        self.update()

    def draw(self, painter: QPainter) -> None:
        line = self.line_height
        area = QRectF(line + 2, line + 2, self.width() - line - 4, self.height() - 2 * line - 4)
        self.write(painter, QRectF(area.left(), 0, area.width(), line), self._title, _CENTRE)
        below = QRectF(area.left(), area.bottom() + 2, area.width(), line)
        self.write(painter, below, self.ends[0])
        self.write(painter, below, self.ends[1], RIGHT)
        self.write(painter, below, self._across, _CENTRE)
        self.write(painter, QRectF(0, area.top(), line, line), self.ends[2], _CENTRE)
        painter.save()
        painter.translate(0, area.bottom())
        painter.rotate(-90)
        self.write(painter, QRectF(0, 0, area.height(), line), self._up, _CENTRE)
        painter.restore()

        painter.fillRect(area, ink(self, 20))
        area.adjust(4, 4, -4, -4)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(ink(self, 110), 1, Qt.PenStyle.DotLine))
        if self.diagonal:
            painter.drawLine(area.bottomLeft(), area.topRight())
        for colour, values in self.lines:
            points = [area.bottomLeft() + QPointF(x * area.width(), -y * area.height()) for x, y in values]
            painter.setPen(QPen(QColor(colour), 2))
            if self.joined:
                painter.drawPolyline(QPolygonF(points))
            for point in points if self._dots else ():
                painter.drawEllipse(point, 1.5, 1.5)
