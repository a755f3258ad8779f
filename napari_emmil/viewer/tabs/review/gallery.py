"""Patches as tiles, each at both scales. A table, because Qt's list view visits every row to lay it out."""

from typing import Any, cast

from psygnal import Signal
from qtpy.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, QRect, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPen, QResizeEvent
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QScrollBar,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
    QWidget,
)

from napari_emmil.errors import EmmilError
from napari_emmil.export.drawing.colours import MARK_COLOURS
from napari_emmil.review.patch_lists import NO_PATCHES, Patch, PatchList
from napari_emmil.slides.patches import patch_box
from napari_emmil.study.reviews import Note
from napari_emmil.text import percent
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.tabs.review.patch_pictures import PatchReader
from napari_emmil.viewer.widgets.controls import ACCENT, ink, tooltip
from napari_emmil.viewer.widgets.plots import LEFT, RIGHT
from napari_emmil.viewer.widgets.thumbnails import Thumbnails

_LEAST_SIDE = 80
_PAD = 4


class Gallery(QTableView):
    moved = Signal()
    """The user went to a tile, or clicked the present one again."""
    chosen = Signal()
    """The selection changed, by whatever means."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.patches = NO_PATCHES
        self.marks: dict[int, Note] = {}
        self.columns = 1
        self._tiles = _Tiles(self)
        self._by_program = False
        self.setModel(self._tiles)
        self.setItemDelegate(_Painter(self))
        self._canvas, self.bar = cast(QWidget, self.viewport()), cast(QScrollBar, self.verticalScrollBar())
        self._headers = [cast(QHeaderView, each) for each in (self.horizontalHeader(), self.verticalHeader())]
        self._selection = cast(QItemSelectionModel, self.selectionModel())
        self.reader = PatchReader(session.locate)
        self.thumbnails = Thumbnails(session.jobs, self.reader.read, lambda _: self._canvas.update())
        for header in self._headers:
            header.hide()
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setStyleSheet("QTableView { background: transparent; border: none; }")
        self.setMinimumHeight(150)
        self.setToolTip(tooltip("Click a patch to see it on the slide. Ctrl or Shift selects several."))
        self.bar.valueChanged.connect(lambda: self._scrolled())
        self._selection.currentChanged.connect(lambda: None if self._by_program else self.moved.emit())
        self._selection.selectionChanged.connect(lambda: self.chosen.emit())

    def show_patches(self, patches: PatchList) -> None:
        self.thumbnails.drop_requests()
        self.thumbnails.drop_failures()
        self.reader.close()
        self._lay_out(patches, None)
        self.show_marks({})
        self.scrollToTop()

    def pictures(self, patch: Patch) -> tuple[QImage, ...] | EmmilError | None:
        return self.thumbnails.get((patch.source, patch.cell, self.patches.geometry))

    def show_marks(self, marks: dict[int, Note]) -> None:
        self.marks = marks
        self._canvas.update()

    @property
    def place(self) -> int | None:
        """The present tile's position in the list."""
        return self.place_of(self.currentIndex())

    def place_of(self, index: QModelIndex) -> int | None:
        place = index.row() * self.columns + index.column()
        return place if index.isValid() and place < len(self.patches) else None

    def index_of(self, place: int) -> QModelIndex:
        return self._tiles.index(*divmod(place, self.columns))

    def selected(self, most: int) -> list[int]:
        """Positions in the list; no more than `most`, so that selecting everything stays cheap."""
        places: set[int] = set()
        for area in self._selection.selection():
            rows = range(area.top(), area.bottom() + 1)[: most + 1]
            places.update(r * self.columns + c for r in rows for c in range(area.left(), area.right() + 1))
        return sorted(place for place in places if place < len(self.patches))[:most]

    def select(self, place: int | None) -> None:
        """Without announcing a move."""
        self._by_program = True
        model = self._selection
        model.clear()
        if place is not None:
            model.setCurrentIndex(self.index_of(place), model.SelectionFlag.ClearAndSelect)
            self.scrollTo(self.index_of(place))
        self._by_program = False

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        before = self.place
        super().mousePressEvent(event)
        if before is not None and self.place == before:
            self.moved.emit()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        if self._columns_for(self.patches) != self.columns:
            self._lay_out(self.patches, self.place if self.selected(1) else None)
        self._size_tiles()

    def _columns_for(self, patches: PatchList) -> int:
        return max(1, int(self._canvas.width()) // (len(patches.geometry.mpp) * _LEAST_SIDE + 2 * _PAD))

    def _lay_out(self, patches: PatchList, place: int | None) -> None:
        self._tiles.beginResetModel()
        self.patches, self.columns = patches, self._columns_for(patches)
        self._tiles.endResetModel()
        self._size_tiles()
        self.select(place)
        self.chosen.emit()

    def _size_tiles(self) -> None:
        width = self._canvas.width() // self.columns
        side = (width - 2 * _PAD) // len(self.patches.geometry.mpp)
        self._headers[0].setDefaultSectionSize(width)
        self._headers[1].setDefaultSectionSize(side + self.fontMetrics().height() + 2 * _PAD)

    def _scrolled(self) -> None:
        self.thumbnails.drop_requests()
        self._canvas.update()


class _Tiles(QAbstractTableModel):
    def __init__(self, gallery: Gallery) -> None:
        super().__init__(gallery)
        self._gallery = gallery

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return -(-len(self._gallery.patches) // self._gallery.columns)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return self._gallery.columns

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        place = self._gallery.place_of(index)
        if place is None or role not in (Qt.ItemDataRole.ToolTipRole, Qt.ItemDataRole.AccessibleTextRole):
            return None
        patch, geometry = self._gallery.patches[place], self._gallery.patches.geometry
        pictures = self._gallery.pictures(patch)
        widths = " and ".join(f"{geometry.size * mpp:,.0f}" for mpp in geometry.mpp)
        text = (
            f"{patch.source.name}\nResembles slides labelled {patch.about}: {percent(patch.score)}\n"
            f"{pictures if isinstance(pictures, EmmilError) else f'{widths} µm across'}"
        )
        return tooltip(text) if role == Qt.ItemDataRole.ToolTipRole else text


class _Painter(QStyledItemDelegate):
    def __init__(self, gallery: Gallery) -> None:
        super().__init__(gallery)
        self._gallery = gallery

    def paint(self, painter: QPainter | None, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        gallery = self._gallery
        if painter is None or (place := gallery.place_of(index)) is None:
            return
        patch, line = gallery.patches[place], gallery.fontMetrics().height()
        selected = bool(option.state & QStyle.StateFlag.State_Selected)
        inner = option.rect.adjusted(_PAD, _PAD, -_PAD, -_PAD + 2)
        pictures, caption = inner.adjusted(0, 0, 0, -line - 2), inner.adjusted(0, inner.height() - line, 0, 0)
        painter.save()
        if selected:
            painter.fillRect(option.rect, QColor(ACCENT))
        painter.setPen(QColor("white") if selected else ink(gallery))
        score = f"{percent(patch.score)} {patch.about}"
        self._write(painter, caption, self._fitting(caption, score, percent(patch.score)), LEFT)
        if len(gallery.patches.sources) > 1:
            rest = caption.adjusted(gallery.fontMetrics().horizontalAdvance(score) + 8, 0, 0, 0)
            painter.setOpacity(0.7)
            self._write(painter, rest, f"slide: {patch.source.label}", RIGHT)
            painter.setOpacity(1)
        self._draw_pictures(painter, pictures, patch)
        if mark := gallery.marks.get(place):
            strip = pictures.adjusted(0, pictures.height() - line, 0, 0)
            painter.fillRect(strip, QColor(MARK_COLOURS[mark.kind]))
            painter.setPen(QColor("black"))
            strip.adjust(3, 0, -3, 0)
            self._write(painter, strip, self._fitting(strip, f"Marked: {mark.wording}", mark.wording), LEFT)
        painter.restore()

    def _fitting(self, area: QRect, text: str, shorter: str) -> str:
        return text if self._gallery.fontMetrics().horizontalAdvance(text) <= area.width() else shorter

    def _draw_pictures(self, painter: QPainter, area: QRect, patch: Patch) -> None:
        geometry = self._gallery.patches.geometry
        pictures = self._gallery.pictures(patch)
        if not isinstance(pictures, tuple):
            painter.fillRect(area, ink(self._gallery, 25))
            self._write(
                painter, area, "Cannot be read" if pictures else "", int(Qt.AlignmentFlag.AlignCenter)
            )
            return
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        side = area.height()
        fine = patch_box(patch.source.grid, geometry, patch.cell, 0)
        for scale, picture in enumerate(pictures):
            left = area.left() + scale * (side + 1)
            painter.drawImage(QRect(left, area.top(), side, side), picture)
            if scale:  # where the fine patch lies in its context
                box = patch_box(patch.source.grid, geometry, patch.cell, scale)
                x, y = (fine.x - box.x) / box.width * side, (fine.y - box.y) / box.height * side
                size = side * fine.width / box.width
                painter.setPen(QPen(QColor("black"), 1))
                painter.drawRect(QRectF(left + x, area.top() + y, size, size))

    def _write(self, painter: QPainter, area: QRect, text: str, align: int) -> None:
        fitted = self._gallery.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, area.width())
        painter.drawText(area, align, fitted)
