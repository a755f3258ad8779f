"""The whole slide in small, with the part that is in view."""

from qtpy.QtCore import QRectF
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPen

from napari_emmil.arrays import Pixels
from napari_emmil.slides.geometry import Box
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas
from napari_emmil.viewer.widgets.controls import ACCENT
from napari_emmil.viewer.widgets.plots import Plot
from napari_emmil.viewer.widgets.thumbnails import as_image

SIDE = 150


class Minimap(Plot):
    def __init__(self, canvas: SlideCanvas) -> None:
        super().__init__("The whole slide. Click or drag to move there.")
        self._canvas = canvas
        self._picture = QImage()
        self._area = Box(0, 0, 1, 1)

    def set_picture(self, area: Box, pixels: Pixels) -> None:
        self._area, self._picture = area, as_image(pixels)
        self.setFixedSize(self._picture.size())
        self.update()

    def draw(self, painter: QPainter) -> None:
        painter.drawImage(0, 0, self._picture)
        painter.setPen(QColor("grey"))  # in any theme, it must stand out from glass
        painter.drawRect(self.rect().adjusted(0, 0, -1, -1))
        view, area = self._canvas.visible_box(), self._area
        across, down = self.width() / area.width, self.height() / area.height
        frame = QRectF(
            (view.x - area.x) * across, (view.y - area.y) * down, view.width * across, view.height * down
        )
        painter.setPen(QPen(QColor(ACCENT), 2))
        painter.drawRect(frame.adjusted(-1, -1, 1, 1) & QRectF(self.rect()).adjusted(1, 1, -1, -1))

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        assert event
        x, y, width, height = self._area
        across, down = event.pos().x() / self.width(), event.pos().y() / self.height()
        self._canvas.centre_on(x + min(max(across, 0), 1) * width, y + min(max(down, 0), 1) * height)

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        self.mousePressEvent(event)
