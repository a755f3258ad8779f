"""The kinds of tissue behind a class's evidence, each with its examples. One click rules one out."""

from collections.abc import Callable, Sequence
from functools import partial

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QPixmap
from qtpy.QtWidgets import QFrame, QGridLayout, QPushButton, QScrollArea, QSizePolicy, QWidget

from napari_emmil.review.kinds import TissueKind
from napari_emmil.review.patch_lists import Patch
from napari_emmil.text import counted
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.tabs.review.patch_pictures import PatchReader, Place
from napari_emmil.viewer.widgets.controls import button, column, label, row
from napari_emmil.viewer.widgets.thumbnails import Thumbnails

_ACROSS, _DOWN, _SIDE = 4, 2, 80


class KindsView(QScrollArea):
    def __init__(
        self,
        session: Session,
        visit: Callable[[Patch], object],
        rule_out: Callable[[TissueKind], object],
        name: Callable[[TissueKind], object],
    ) -> None:
        super().__init__()
        self._visit, self._rule_out, self._name = visit, rule_out, name
        self.kinds: Sequence[TissueKind] = ()
        self.rule_out: list[QPushButton] = []
        self.name: list[QPushButton] = []
        self._tiles: dict[Place, QPushButton] = {}
        self.reader = PatchReader(session.locate)
        self.thumbnails = Thumbnails(session.jobs, self.reader.read, self._draw)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumHeight(150)
        self.setSizePolicy(
            QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored
        )  # or it pushes Retrain off

    def show_kinds(self, kinds: Sequence[TissueKind]) -> None:
        self.kinds, self.rule_out, self.name, self._tiles = kinds, [], [], {}
        self.thumbnails.drop_requests()
        content = column(*map(self._card, kinds))
        if layout := content.layout():
            layout.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setWidget(content)
        for place in self._tiles:
            self._draw(place)

    def _card(self, kind: TissueKind) -> QWidget:
        about, examples = kind.about, kind.examples
        marks = f"Marks its {counted(len(examples), 'most typical patch')}"
        self.rule_out.append(
            button(
                f"It is not {about}",
                f"{marks} as not {about}, which rules out their look-alikes on every slide.",
                partial(self._rule_out, kind),
            )
        )
        self.name.append(button("Name it…", f"{marks} as a class of your choice.", partial(self._name, kind)))
        self.rule_out[-1].setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.name[-1].setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        tiles = QWidget()
        grid = QGridLayout(tiles)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        for number in range(min(len(examples), _ACROSS * _DOWN)):
            patch = examples[number]
            tile = button(
                "", f"{patch.source.name}\nClick to see it on the slide.", partial(self._visit, patch)
            )
            tile.setIconSize(QSize(_SIDE, _SIDE))
            tile.setFixedHeight(_SIDE)
            tile.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            tile.setStyleSheet("QPushButton { padding: 0; background: transparent; }")
            grid.addWidget(tile, *divmod(number, _ACROSS))
            self._tiles[patch.source, patch.cell, examples.geometry] = tile
        return column(label(str(kind), style="heading"), tiles, row(self.rule_out[-1], self.name[-1]))

    def _draw(self, place: Place) -> None:
        if tile := self._tiles.get(place):
            pictures = self.thumbnails.get(place)
            if isinstance(pictures, tuple):
                tile.setIcon(QIcon(QPixmap.fromImage(pictures[0])))
            elif pictures:
                tile.setText("Cannot\nbe read")
