"""Choosing what is drawn on the slide."""

from typing import get_args

from qtpy.QtWidgets import QSizePolicy

from napari_emmil.export.drawing.cell_maps import Tint
from napari_emmil.export.drawing.colours import TINTS
from napari_emmil.viewer.session import maps
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import Form, combo, fill, row, slider

_FILLS, _COLOURS = get_args(maps.Fill), tuple(TINTS)
_BY_CLASS = (maps.RESEMBLANCE, maps.PREVIEW, maps.PROBABILITY, maps.SMOOTHED, maps.REGION)
_BY_SCALE = (maps.PROBABILITY, maps.LIKELIEST)


class MapControls:
    def __init__(self, tab: Tab) -> None:
        self._session, self._heatmaps = tab.session, tab.panel.heatmaps
        self.map = combo(
            f"What to draw on the slide (key M). “{maps.SMOOTHED}” is the paper's discriminativeness, "
            f"and “{maps.REGION}” its discriminative region.",
            self._pick_map,
        )
        self.shown_class = combo("Whose map to draw.", self._pick_class)
        self.scale = combo("The model blends its scales. See what each finds alone.", self._pick_scale)
        self.opacity = slider("How strongly the map covers the tissue, in percent.", self._fade, 100)
        self.cutoff = slider("Tissue below this probability, in percent, is left as it is.", self._cut, 99)
        with self.cutoff.changed.blocked():
            self.cutoff.min = 1
        self.fill = combo(
            "When to tint. Otherwise there are outlines: from 10X, by default.", self._pick_fill
        )
        self.colour = combo("The colour of the tint and the outlines.", self._pick_colour)
        self.colour.setMinimumContentsLength(3)
        self.colour.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._tint = row(self.fill, self.colour)
        tip = "Replay the training (EM) on this slide: what each round trained on, and what it then found."
        self.round = slider(tip, self._replay, 1)
        steady = {"Map": self.map, "Opacity": self.opacity.native, "Round": self.round.native}
        # These come and go with the map, and must not move a slider that is being dragged.
        passing = {"Class": self.shown_class, "Cut-off": self.cutoff.native, "Fill": self._tint}
        self.native = Form((steady | passing | {"Scale": self.scale}).items())
        tab.listen(self._heatmaps.changed, self._refresh)
        tab.watch(self._refresh, "shown_map", "opacity")

    def _refresh(self) -> None:
        session, shown, rounds = self._session, self._heatmaps.shown, self._heatmaps.rounds
        names = list(self._heatmaps.maps)
        self.native.setVisible(bool(names))
        if not (names and session.run):
            return
        model, name = session.run.model, shown.name if shown else None
        fill(self.map, [*names, "None"], [*names, None].index(name))
        classes = model.patch_classes
        fill(self.shown_class, classes, classes.index(session.shown_class) if name in _BY_CLASS else -1)
        scales = [f"{maps.power_name(mpp)} alone" for mpp in model.settings.mpp]
        fill(self.scale, ["Both", *scales], 0 if session.shown_scale is None else session.shown_scale + 1)
        self.native.offer(self.shown_class, name in _BY_CLASS)
        self.native.offer(self.scale, name in _BY_SCALE and len(scales) > 1 and bool(session.result))
        self.native.offer(self.round.native, bool(rounds and len(rounds.maps) > 1))
        fill(self.fill, _FILLS, _FILLS.index(session.look.fill))
        fill(self.colour, _COLOURS, _COLOURS.index(session.look.colour))
        for field in (self.cutoff.native, self._tint):
            self.native.offer(field, bool(shown and isinstance(shown.legend, Tint)))
        with self.opacity.changed.blocked(), self.round.changed.blocked(), self.cutoff.changed.blocked():
            self.cutoff.value = round(100 * session.look.cutoff)
            self.opacity.value = round(100 * session.opacity)
            if rounds:
                self.round.max = last = max(1, len(rounds.maps) - 1)
                self.round.value = last if session.shown_round is None else session.shown_round

    def _pick_map(self, index: int) -> None:
        self._session.show_map([*self._heatmaps.maps, None][index])

    def _pick_class(self, index: int) -> None:
        self._session.pick_class(self.shown_class.itemText(index))

    def _pick_scale(self, index: int) -> None:
        self._session.shown_scale = index - 1 if index else None

    def _fade(self, percent: float) -> None:
        self._session.opacity = percent / 100

    def _cut(self, percent: float) -> None:
        self._restyle(cutoff=percent / 100)

    def _pick_fill(self, index: int) -> None:
        self._restyle(fill=_FILLS[index])

    def _pick_colour(self, index: int) -> None:
        self._restyle(colour=_COLOURS[index])

    def _restyle(self, **changes: object) -> None:
        self._session.look = self._session.look.model_copy(update=changes)

    def _replay(self, index: float) -> None:
        self._session.shown_round = int(index)
        self._session.show_map(maps.REPLAY)
