"""The colour of each kind of mark: on the slide, on a tile and on its button."""

from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap

from napari_emmil.study.reviews import Kind

# Bright enough to stand out on H&E and on the heatmaps, and to carry black text.
COLOURS = {
    Kind.DISCRIMINATIVE: "#ff7a29",
    Kind.NOT_DISCRIMINATIVE: "#56c8ff",
    Kind.CLASS: "#2ee6a8",
    Kind.ARTEFACT: "#909090",
    Kind.OUTLINE: "#f0e442",
}


def swatch(kind: Kind) -> QIcon:
    picture = QPixmap(16, 10)  # the rest is a gap before the button's text
    picture.fill(QColor("transparent"))
    with QPainter(picture) as painter:
        painter.fillRect(0, 0, 10, 10, QColor(COLOURS[kind]))
    return QIcon(picture)
