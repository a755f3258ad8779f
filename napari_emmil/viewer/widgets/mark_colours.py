"""The colour of a kind of mark, on its button."""

from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap

from napari_emmil.export.drawing.colours import MARK_COLOURS
from napari_emmil.study.reviews import Kind


def swatch(kind: Kind) -> QIcon:
    picture = QPixmap(16, 10)  # the rest is a gap before the button's text
    picture.fill(QColor("transparent"))
    with QPainter(picture) as painter:
        painter.fillRect(0, 0, 10, 10, QColor(MARK_COLOURS[kind]))
    return QIcon(picture)
