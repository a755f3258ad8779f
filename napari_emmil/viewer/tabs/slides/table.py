"""The list itself. Lines are equally high and painted on demand, so their number costs nothing."""

from typing import Any

from psygnal import Signal
from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QFont, QImage, QPainter
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QStyledItemDelegate, QTableView

from napari_emmil.errors import EmmilError
from napari_emmil.export.drawing.colours import rgb
from napari_emmil.features.sources.choose import source_of
from napari_emmil.slides.slide import open_slide
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.worklist.catalogue import Catalogue
from napari_emmil.viewer.session.worklist.items import Item
from napari_emmil.viewer.session.worklist.sorting import Heading, Line
from napari_emmil.viewer.tabs.slides.wording import Wording, case_wording, slide_wording
from napari_emmil.viewer.widgets.controls import ACCENT, WARNING, ink, tooltip
from napari_emmil.viewer.widgets.thumbnails import Thumbnails, as_image

_GAP, _THUMBNAIL_PIXELS = 4, 112
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter


class SlideTable(QTableView):
    picked = Signal(object)
    stepped = Signal(int)
    """An arrow key asks for the next (1) or previous (-1) slide."""

    def __init__(self, session: Session, catalogue: Catalogue) -> None:
        super().__init__()
        self._session, self._catalogue = session, catalogue
        self.lines: list[Line] = []
        self._rows = _Rows(self)
        canvas, across, down = self.viewport(), self.horizontalHeader(), self.verticalHeader()
        assert canvas and across is not None and down is not None  # noqa: PT018
        self._canvas, self._down = canvas, down
        self._thumbnails = Thumbnails(session.jobs, _thumbnail, self._on_thumbnail)
        self.setModel(self._rows)
        self.setItemDelegate(_Delegate(self))
        self.setToolTip(tooltip("Click a slide to open it. The arrow keys go up and down."))
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setAutoScroll(False)
        across.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        across.hide()
        down.hide()
        self.clicked.connect(self._pick)

    def show_lines(self, lines: list[Line]) -> None:
        self._down.setDefaultSectionSize(3 * self.fontMetrics().height() + 3 * _GAP)
        self._rows.replace(lines)
        first = max(self.rowAt(0), 0)
        on_screen = lines[first : first + self.height() // self._down.defaultSectionSize() + 2]
        self._thumbnails.drop_requests()
        self._catalogue.hurry(line for line in on_screen if isinstance(line, Item))
        self._canvas.update()

    def reveal(self, item: Item | None) -> None:
        if item and item in self.lines:
            place = self.lines.index(item)
            for row in (max(place - 1, 0), place):  # with the patient's heading, if there is one
                self.scrollTo(self._rows.index(row))

    def wording(self, line: Line) -> Wording:
        if isinstance(line, Heading):
            return case_wording(self._catalogue, line.patient)
        grouped = line in self._catalogue.patient_of
        return slide_wording(line, has_model=bool(self._session.run), grouped=grouped)

    def draw(self, painter: QPainter, area: QRect, line: Line) -> None:
        if isinstance(line, Heading) or line in self._catalogue.patient_of:
            area = area.adjusted(0, 2 * _GAP * isinstance(line, Heading), 0, 0)
            painter.fillRect(QRect(area.left(), area.top(), 3, area.height()), ink(self, 130))
            area = area.adjusted(3, 0, 0, 0)
        if isinstance(line, Heading):
            painter.fillRect(area, ink(self, 30))
        elif line is self._catalogue.current:
            painter.fillRect(area, QColor(*rgb(ACCENT), 95))
        painter.fillRect(QRect(area.left(), area.bottom(), area.width(), 1), ink(self, 35))
        area = area.adjusted(_GAP, _GAP, -_GAP, -_GAP)
        if isinstance(line, Item):
            self._draw_thumbnail(painter, QRect(area.topLeft(), QSize(area.height(), area.height())), line)
            area.setLeft(area.left() + area.height() + 2 * _GAP)
            if line.finding or line.label:
                self._session.disclose(line.slide_id)
        self._draw_words(painter, area, self.wording(line))

    def keyPressEvent(self, event: Any) -> None:
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self.stepped.emit(1 if event.key() == Qt.Key.Key_Down else -1)
        else:
            event.ignore()

    def scrollContentsBy(self, dx: int, dy: int) -> None:
        self._thumbnails.drop_requests()
        super().scrollContentsBy(dx, dy)
        self._canvas.update()

    def _on_thumbnail(self, item: Item) -> None:
        if isinstance(error := self._thumbnails.get(item), EmmilError):
            item.opens, item.problem = False, str(error)
        self._canvas.update()

    def _draw_thumbnail(self, painter: QPainter, square: QRect, item: Item) -> None:
        image = self._thumbnails.get(item) if source_of(item.path).has_pixels else None
        if not isinstance(image, QImage):
            painter.fillRect(square, ink(self, 25))
            return
        target = QRect(
            square.topLeft(), image.size().scaled(square.size(), Qt.AspectRatioMode.KeepAspectRatio)
        )
        target.moveCenter(square.center())
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(target, image)

    def _draw_words(self, painter: QPainter, area: QRect, words: Wording) -> None:
        step, bold = self.fontMetrics().height() + 1, QFont(self.font())
        bold.setBold(True)
        first, second, third = (
            QRect(area.left(), area.top() + n * step, area.width(), step) for n in range(3)
        )
        painter.setFont(self.font())
        _take_right(painter, first, words.status, ink(self, 210))
        # One flag to a line, or they would crowd out the answer.
        for index, flag in enumerate(words.flags):
            _take_right(painter, (second, first, third)[index], flag, None)
        fits = painter.fontMetrics().horizontalAdvance(words.answer) <= second.width()
        _write(
            painter,
            second,
            words.answer if fits else words.answer.removeprefix("Model: "),
            ink(self),
            Qt.TextElideMode.ElideMiddle,
        )
        _write(painter, third if words.answer else second, words.details, ink(self, 190))
        painter.setFont(bold)
        _write(painter, first, words.title, ink(self), Qt.TextElideMode.ElideMiddle)

    def _pick(self, index: QModelIndex) -> None:
        line = self.lines[index.row()]
        self.picked.emit(self.lines[index.row() + 1] if isinstance(line, Heading) else line)


def _thumbnail(item: Item) -> QImage:
    with open_slide(item.path) as slide:
        return as_image(slide.thumbnail(_THUMBNAIL_PIXELS))


def _write(
    painter: QPainter, area: QRect, text: str, colour: QColor, cut: Any = Qt.TextElideMode.ElideRight
) -> None:
    painter.setPen(colour)
    painter.drawText(area, _LEFT, painter.fontMetrics().elidedText(" ".join(text.split()), cut, area.width()))


def _take_right(painter: QPainter, area: QRect, text: str, colour: QColor | None) -> None:
    """Write at the right end, and shorten `area` by that much. No colour means a warning badge."""
    if not text:
        return
    width = painter.fontMetrics().horizontalAdvance(text) + 2 * _GAP
    badge = QRect(area.right() - width + 1, area.top(), width, area.height() - 1)
    if colour is None:
        painter.fillRect(badge, QColor(WARNING))
    painter.setPen(colour or QColor("black"))
    painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, text)
    area.setRight(badge.left() - _GAP)


class _Rows(QAbstractListModel):
    def __init__(self, table: SlideTable) -> None:
        super().__init__(table)
        self._table = table

    def replace(self, lines: list[Line]) -> None:
        """Rows come and go at the end only: a reset would lose the scroll position and a click under way."""
        old, new = len(self._table.lines), len(lines)
        if new > old:
            self.beginInsertRows(QModelIndex(), old, new - 1)
        elif new < old:
            self.beginRemoveRows(QModelIndex(), new, old - 1)
        self._table.lines = lines
        if new > old:
            self.endInsertRows()
        elif new < old:
            self.endRemoveRows()

    def rowCount(self, parent: Any = None) -> int:
        return len(self._table.lines)

    def data(self, index: QModelIndex, role: int = 0) -> str | None:
        if role not in (Qt.ItemDataRole.ToolTipRole, Qt.ItemDataRole.AccessibleTextRole):
            return None
        text = self._table.wording(self._table.lines[index.row()]).tooltip
        return tooltip(text) if role == Qt.ItemDataRole.ToolTipRole else text


class _Delegate(QStyledItemDelegate):
    def __init__(self, table: SlideTable) -> None:
        super().__init__(table)
        self._table = table

    def paint(self, painter: Any, option: Any, index: QModelIndex) -> None:
        painter.save()
        self._table.draw(painter, option.rect, self._table.lines[index.row()])
        painter.restore()
