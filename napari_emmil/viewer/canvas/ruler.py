"""Measuring a distance on the slide."""

import math

from qtpy.QtCore import QEvent, QLineF, QObject, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from napari_emmil.viewer import host
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas
from napari_emmil.viewer.widgets.controls import button

Point = tuple[float, float]
_TICK = 7


class Ruler(QWidget):
    """Painted over the canvas. It takes one drag, and stays on its tissue until it is put away."""

    def __init__(self, canvas: SlideCanvas) -> None:
        self._surface = host.canvas_widget(canvas.viewer)
        super().__init__(self._surface)
        self._canvas = canvas
        self._ends: tuple[Point, Point] | None = None
        self._armed = False
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent;")
        self.button = button("Ruler", "Drag on the slide to measure in mm (key U).", self.toggle)
        self.button.setCheckable(True)
        for event in (
            canvas.camera.events.zoom,
            canvas.camera.events.center,
            canvas.viewer.canvas.events.size,
        ):
            event.connect(self._redraw)
        canvas.session.events.slide.connect(self.put_away, max_args=0)
        self.put_away()

    @property
    def millimetres(self) -> float | None:
        if not self._ends:
            return None
        return math.dist(*(self._canvas.world_from_point(*end) for end in self._ends)) / 1000

    def toggle(self) -> None:
        if self._armed or self._ends:
            self.put_away()
        elif self._canvas.power:
            self._arm(True)

    def put_away(self) -> None:
        self._ends = None
        self._arm(False)
        self.button.setEnabled(self._canvas.power is not None)  # a scale is never guessed
        self.hide()

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if not isinstance(event, QMouseEvent):
            return False
        view, at = self._canvas.visible_box(), event.pos()
        step = view.width / self._surface.width(), view.height / self._surface.height()
        point = view.x + at.x() * step[0], view.y + at.y() * step[1]
        if event.type() == QEvent.Type.MouseButtonPress and event.button() == Qt.MouseButton.LeftButton:
            self._ends = point, point
        if not self._ends:
            return False
        self._ends = self._ends[0], point
        if event.type() == QEvent.Type.MouseButtonRelease and self.millimetres:  # else a second click ends it
            self._arm(False)
        self._redraw()
        return True

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if not (self._ends and (length := self.millimetres)):
            return
        view = self._canvas.visible_box()
        across, down = self.width() / view.width, self.height() / view.height
        line = QLineF(*(QPointF((x - view.x) * across, (y - view.y) * down) for x, y in self._ends))
        tick = QPointF(-line.dy(), line.dx()) * (_TICK / line.length())
        text = f"{length:.2f} mm" if length >= 1 else f"{length:.3f} mm"
        tag = QRectF(0, 0, self.fontMetrics().horizontalAdvance(text) + 12, self.fontMetrics().height() + 4)
        tag.moveBottomLeft(line.p2() + QPointF(_TICK, -_TICK) * 1.5)
        if QRectF(self.rect()).contains(line.p2()):
            tag.moveTo(min(tag.left(), self.width() - tag.width()), max(tag.top(), 0))
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for colour, width in (("white", 4), ("black", 2)):
            painter.setPen(QPen(QColor(colour), width))
            for each in (line, *(QLineF(end - tick, end + tick) for end in (line.p1(), line.p2()))):
                painter.drawLine(each)
        painter.fillRect(tag, QColor("black"))
        painter.setPen(QColor("white"))
        painter.drawText(tag, int(Qt.AlignmentFlag.AlignCenter), text)
        painter.end()

    def _arm(self, armed: bool) -> None:
        if armed != self._armed:
            self._armed = armed
            (self._surface.installEventFilter if armed else self._surface.removeEventFilter)(self)
            self._canvas.viewer.cursor.style = "cross" if armed else "standard"
        self.button.setChecked(armed or bool(self._ends))

    def _redraw(self) -> None:
        if self._ends:
            self.setGeometry(self._surface.rect())
            self.show()
            self.update()
