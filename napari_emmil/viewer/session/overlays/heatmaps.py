"""The maps that the session's state amounts to. Each is rebuilt only when what it depends on changes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_emmil.export.areas import LEFT_OUT
from napari_emmil.export.drawing.cell_maps import (
    CellMap,
    Ramp,
    Swatches,
    Tint,
    class_map,
    finest_map,
    paint,
    paint_with_grey,
    resemblance_map,
    with_tint,
)
from napari_emmil.export.drawing.colours import DISCRIMINATIVE_COLORMAP, PROBABILITY_COLORMAP, class_colours
from napari_emmil.model.detail import Detail
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run, SlideRounds
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.viewer.session import maps
from napari_emmil.viewer.session.overlays.details import Details
from napari_emmil.viewer.session.overlays.rule_maps import preview_map, ruled_out_map
from napari_emmil.viewer.session.overlays.scores import Cut, Scores, Smoothed
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.state import Unfinished

CLASS_COLOUR, SLIDE_COLOUR = "#009e73", "#f0e442"
"""Of what passes the class threshold, and of what only the slide threshold keeps."""
_FOLLOWED = (
    *("result", "unfinished", "hidden", "selection", "extra_map", "look", "detail"),
    *("shown_class", "shown_scale", "shown_round", "preview"),
)


class Heatmaps:
    changed = Signal()

    def __init__(self, session: Session) -> None:
        self._session = session
        self.maps: dict[str, CellMap] = {}
        self.scores: Scores | None = None
        self.cut: Cut | None = None
        self.rounds: SlideRounds | None = None
        """The open slide's EM rounds, if it was trained on."""
        self._built: dict[Callable[..., Any], tuple[tuple[object, ...], Any]] = {}
        self._earlier = self._built
        self.details = Details(session)
        self._view: Box | None = None
        self._high_power = False
        session.events.shown_map.connect(self._want_detail, max_args=0)
        for field in _FOLLOWED:
            session.events[field].connect(self.update, max_args=0, priority=1)

    @property
    def shown(self) -> CellMap | None:
        """The chosen map; the resemblance while that one does not exist."""
        name = self._session.shown_map
        return None if name is None else self.maps.get(name) or self.maps.get(maps.RESEMBLANCE)

    @property
    def tint(self) -> Tint:
        return self._session.look.tint(self._high_power)

    def look_at(self, view: Box | None, high_power: bool) -> None:
        before, self._view, self._high_power = self.tint, view, high_power
        if self.tint != before:
            self.update()
        self._want_detail()

    def update(self) -> None:
        session = self._session
        run, result, so_far = session.run, session.result, session.result or session.unfinished
        self._earlier, self._built = self._built, {}
        self.scores = self.cut = self.rounds = None
        found: list[CellMap | None] = []
        if run and so_far and session.shown_class and not session.hidden:
            label = run.model.patch_classes.index(session.shown_class)
            if result:
                found += self._of_result(run, result, label)
            elif session.unfinished:
                found.append(_so_far(run, session.unfinished, label, self.tint))
        if run and (so_far or session.analysis) and session.shown_class and not session.hidden:
            found.append(self._once(preview_map, run, session.preview, session.shown_class, self.tint))
            found.append(self._once(ruled_out_map, run, result, session.preview))
        if so_far:
            found.append(self._once(_left_out, so_far))
        self.maps = {each.name: each for each in found if each}
        self._earlier = self._built
        self.changed.emit()
        self._want_detail()

    def _want_detail(self) -> None:
        self.details.look_at(self._view if self.shown and self.shown.name == maps.RESEMBLANCE else None)

    def _of_result(self, run: Run, result: SlideResult, label: int) -> list[CellMap | None]:
        session, once, name = self._session, self._once, run.model.patch_classes[label]
        assert session.selection
        self.scores = once(Scores, run, result, label)
        self.cut = once(Scores.cut, self.scores, session.selection)
        self.rounds = once(_rounds, run, result)
        replays = self.rounds and session.shown_round is not None
        return [
            once(with_tint, once(_finest, run, result, session.detail, label), self.tint),
            once(_probability, run, result, label, session.shown_scale),
            once(_likeliest, run, result, session.shown_scale),
            once(_smoothed, run, result.grid, self.scores.smoothed(session.selection.sigma), label),
            once(_region, result.grid, self.cut, name) if self.cut else None,
            once(_novelty, result),
            once(_replay, run, result, self.rounds, session.shown_round) if replays else None,
            session.extra_map,
        ]

    def _once[Built](self, build: Callable[..., Built], *inputs: object) -> Built:
        known = self._earlier.get(build)
        self._built[build] = known if known and known[0] == inputs else (inputs, build(*inputs))
        built: Built = self._built[build][1]
        return built


def _at_scale(run: Run, result: SlideResult, scale: int | None) -> tuple[NDArray[Any], str]:
    if scale is None:
        return result.probabilities, ""
    return result.by_scale[scale], f", at {maps.power_name(run.model.settings.mpp[scale])} alone"


def _so_far(run: Run, unfinished: Unfinished, label: int, tint: Tint) -> CellMap:
    image = paint_with_grey(unfinished.grid, unfinished.cells, unfinished.probabilities[:, label])
    image[(image > 0) & (image < tint.cutoff)] = np.nan  # the colour below the ramp is taken by the grey
    legend = replace(tint, grey="Not analysed yet")
    return resemblance_map(maps.RESEMBLANCE, run.model, label, unfinished.grid, image, legend=legend)


def _finest(run: Run, result: SlideResult, detail: Detail | None, label: int) -> CellMap:
    return finest_map(maps.RESEMBLANCE, run.model, replace(result, detail=detail), label)


def _probability(run: Run, result: SlideResult, label: int, scale: int | None) -> CellMap:
    probabilities, at = _at_scale(run, result, scale)
    image = paint(result.grid, result.cells, probabilities[:, label])
    return resemblance_map(maps.PROBABILITY, run.model, label, result.grid, image, at)


def _likeliest(run: Run, result: SlideResult, scale: int | None) -> CellMap:
    return class_map(maps.LIKELIEST, run.model, result, *_at_scale(run, result, scale))


def _smoothed(run: Run, grid: Grid, smoothed: Smoothed, label: int) -> CellMap:
    legend = Ramp(DISCRIMINATIVE_COLORMAP)
    return resemblance_map(maps.SMOOTHED, run.model, label, grid, smoothed.image, ", smoothed", legend)


def _region(grid: Grid, cut: Cut, name: str) -> CellMap:
    """0 where only the slide threshold keeps a cell, 1 where it passes the class threshold."""
    scores = cut.smoothed.image
    if cut.keeps_all:
        image = scores * 0
        legend = Swatches((("Background class: every patch is kept", SLIDE_COLOUR),))
    else:
        passes = (scores >= cut.thresholds.of_class).astype(np.float32)
        image = np.where(cut.thresholds.keeps(scores), passes, np.float32(np.nan))
        legend = Swatches(
            (
                ("Only the slide threshold keeps it", SLIDE_COLOUR),
                ("Passes the class threshold", CLASS_COLOUR),
            )
        )
    return CellMap(maps.REGION, f"Kept to learn “{name}” from", grid, image, legend)


def _novelty(result: SlideResult) -> CellMap:
    legend = Ramp("cividis", (0, 2), ("Familiar", "Unfamiliar"))
    image = paint(result.grid, result.cells, result.novelty)
    return CellMap(maps.NOVELTY, "Compared with the training slides", result.grid, image, legend)


def _left_out(source: SlideResult | Unfinished) -> CellMap:
    image = np.full(source.grid.shape, np.nan, np.float32)
    items: list[tuple[str, str]] = []
    for reason, colour in zip(
        LEFT_OUT, class_colours([each.name for each in LEFT_OUT]).values(), strict=True
    ):
        if (where := source.quality == reason).any():
            image[where] = len(items)
            items.append((f"{reason.title}: {where.sum() * source.grid.cell_mm2:.3g} mm²", colour))
    caption = "Left out of the analysis" if items else "Nothing was left out"
    return CellMap(maps.QUALITY, caption, source.grid, image, Swatches(tuple(items)))


def _rounds(run: Run, result: SlideResult) -> SlideRounds | None:
    rounds = run.rounds(result.summary.slide_id)
    fits = rounds and len(rounds.maps) and (rounds.cells < result.grid.shape).all()
    return rounds if fits else None


def _replay(run: Run, result: SlideResult, rounds: SlideRounds, index: int) -> CellMap:
    known = run.training_slide(result.summary.slide_id)
    assert known
    values = np.where(rounds.kept[index], rounds.maps[index], np.nan)
    caption = f"Round {index}: resembles slides labelled “{known.label}”"
    image = paint_with_grey(result.grid, rounds.cells, values)
    return CellMap(
        maps.REPLAY, caption, result.grid, image, Ramp(PROBABILITY_COLORMAP, grey="Not trained on")
    )
