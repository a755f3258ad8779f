"""Why this answer: the regression's terms, and the places that they come from."""

import math
from functools import partial

import numpy as np
from qtpy.QtCore import QSize
from qtpy.QtGui import QIcon, QPixmap
from qtpy.QtWidgets import QCheckBox, QGridLayout, QSizePolicy, QWidget

from napari_emmil.arrays import Pixels
from napari_emmil.export.answers import headline
from napari_emmil.export.drawing.cell_maps import CellMap, Swatches, paint
from napari_emmil.export.drawing.colours import CYANS, YELLOWS, class_colours
from napari_emmil.model.explanation import (
    Explanation,
    Region,
    Term,
    cell_log_odds,
    explain,
    telling_regions,
)
from napari_emmil.slides.geometry import Box
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import Section, button, label, row, tooltip
from napari_emmil.viewer.widgets.plots import Bar, Bars
from napari_emmil.viewer.widgets.thumbnails import as_image

INFLUENCE = "For and against"
_REGIONS = 3
_MOST_PARTS = 8
_SIDE = 92
_SOME, _MUCH = 0.15, 0.5  # of what the weightiest patches add


class WhyThisAnswer(Section):
    def __init__(self, tab: Tab) -> None:
        self._panel, self._session = tab.panel, tab.session
        self.explanation: Explanation | None = None
        self.regions: tuple[list[Region], list[Region]] = [], []
        self._finding = Latest(tab.session.jobs)
        self.heading, self.total = label(), label(style="heading")
        self.bars = Bars(
            "The terms of the slide's logistic regression, in log-odds, each with its share of the weight. "
            "Plus favours the answer; +0.7 doubles its odds. The terms add up to the total. For a grade or a "
            "number they are in its own units, and for a risk +0.7 doubles the hazard."
        )
        self.detailed = QCheckBox("Every term")
        self.detailed.setToolTip(tooltip("List the single features within each kind of evidence."))
        self.detailed.toggled.connect(lambda: self._refresh())
        self.draw = button(
            "Show as a map", "Colour each patch by what it adds for or against.", self._show_map
        )
        places = QWidget()
        grid = QGridLayout(places)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(4)
        self.sides = [label(), label()]
        tip = "Go to this region. The number is what it adds to the total."
        self.places = [
            [button("", tip, partial(self._go, side, n)) for n in range(_REGIONS)] for side in (0, 1)
        ]
        self._picturing = Latest(tab.session.jobs)
        for side, title in enumerate(self.sides):
            grid.addWidget(title, 2 * side, 0, 1, _REGIONS)
            for rank, widget in enumerate(self.places[side]):
                widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
                widget.setIconSize(QSize(_SIDE, _SIDE))
                widget.setFixedHeight(_SIDE + 8)
                grid.addWidget(widget, 2 * side + 1, rank)
                grid.setColumnStretch(rank, 1)
        parts = self.heading, self.bars, self.total, places, row(self.detailed, self.draw)
        super().__init__("Why this answer", "What counted for the answer, and against it.", *parts)
        self.header.toggled.connect(lambda: self._refresh())
        tab.watch(self._refresh, "result", "hidden")

    def _refresh(self) -> None:
        run, result = self._session.run, self._session.visible_result
        self._finding.cancel()
        self._show_regions(([], []))
        self.setVisible(result is not None)
        if not (run and result and self.header.isChecked()):
            self.explanation = None
            return
        self.explanation = why = explain(run.model, result.answer)
        winner, runner_up = run.model.classes[why.winner], run.model.classes[why.runner_up]
        self.heading.setText(f"Evidence for {winner} (+) rather than {runner_up} (−):")
        self.sides[0].setText(f"Regions that count most for {winner}")
        self.sides[1].setText(f"Regions that count most for {runner_up}")
        odds = math.exp(min(why.log_odds, 20))
        in_words = "over 1,000" if odds > 1000 else f"{odds:.1f}" if odds < 10 else f"{odds:.0f}"
        self.total.setText(f"Total {signed(why.log_odds)}: odds of {in_words} to 1")
        if scale := run.model.scale:
            what = {"ordinal": "grade", "number": f"“{scale.columns[0]}”", "survival": "risk"}[scale.kind]
            self.heading.setText(f"What raises (+) and lowers (−) the {what}:")
            self.sides[0].setText("Regions that raise it most")
            self.sides[1].setText("Regions that lower it most")
            self.total.setText(f"Total {signed(why.log_odds, why.digits)}: {headline(result.answer)}")
        colours = class_colours(run.model.classes)
        self.bars.set_bars(
            _bars(why, (colours[winner], colours[runner_up]), detailed=self.detailed.isChecked())
        )
        self._finding.ask(
            partial(telling_regions, result, cell_log_odds(result, why), _REGIONS), self._show_regions
        )

    def _show_regions(self, regions: tuple[list[Region], list[Region]]) -> None:
        digits = self.explanation.digits if self.explanation else 2
        pro, contra = ([each for each in found if round(each.log_odds, digits)] for found in regions)
        self.regions = pro, contra
        for title, widgets, found in zip(self.sides, self.places, self.regions, strict=True):
            title.setVisible(bool(found))
            for rank, widget in enumerate(widgets):
                widget.setVisible(rank < len(found))
                widget.setIcon(QIcon())
        self._picture_regions()

    def _picture_regions(self) -> None:
        """Each button shows its region's strongest patch."""

        def show(pictures: list[Pixels]) -> None:
            for (widget, _), pixels in zip(shown, pictures, strict=True):
                widget.setIcon(QIcon(QPixmap.fromImage(as_image(pixels))))

        self._picturing.cancel()
        shown = [
            pair for side in zip(self.places, self.regions, strict=True) for pair in zip(*side, strict=False)
        ]
        if shown and (slide := self._session.slide) and (result := self._session.result):
            for widget, region in shown:
                widget.setToolTip(
                    tooltip(f"Go to this region, which adds {region.log_odds:+.2g} to the total.")
                )
            boxes = result.grid.boxes_from_cells(np.array([region.cell for _, region in shown])).tolist()
            self._picturing.ask(
                lambda: [slide.reader.read(Box(*box), (2 * _SIDE,) * 2) for box in boxes], show
            )

    def _go(self, side: int, rank: int) -> None:
        region = self.regions[side][rank]
        self._session.selected_cell = region.cell
        self._panel.canvas.fly_to(region.box, 1.3)

    def _show_map(self) -> None:
        session, why = self._session, self.explanation
        if session.run and (result := session.visible_result) and why:
            values = cell_log_odds(result, why)
            reach = float(np.percentile(np.abs(values), 99.5)) or 1.0
            model = session.run.model
            pro, contra = (f"for {model.classes[label]}" for label in (why.winner, why.runner_up))
            pro, contra = ("raises it", "lowers it") if model.scale else (pro, contra)
            meanings = f"Much: {pro}", f"A little: {pro}", f"A little: {contra}", f"Much: {contra}"
            legend = Swatches(tuple(zip(meanings, (*CYANS, *YELLOWS[::-1]), strict=True)))
            steps = np.digitize(values / reach, (-_MUCH, -_SOME, _SOME, _MUCH))
            image = paint(result.grid, result.cells, np.array([3, 2, np.nan, 1, 0])[steps])
            session.extra_map = CellMap(
                INFLUENCE, "What each patch adds to the answer", result.grid, image, legend
            )
            session.shown_map, session.overlays = INFLUENCE, True


def signed(value: float, digits: int = 2) -> str:
    return f"{value:+.{digits}f}".replace("-", "−")


def _bars(why: Explanation, colours: tuple[str, str], *, detailed: bool) -> list[Bar]:
    rows: list[tuple[str, float, str]] = []
    for term, shown in zip(why.terms, _rounded(why), strict=True):
        rows.append((term.name, term.log_odds, f"{signed(shown, why.digits)}  ({why.share(term):.0%})"))
        parts = _largest(term.parts) if detailed and len(term.parts) > 1 else []
        rows += [(f"    {part.name}", part.log_odds, signed(part.log_odds, why.digits)) for part in parts]
    reach = max(abs(value) for _, value, _ in rows) or 1
    return [Bar(name, value / reach, text, colours[value < 0]) for name, value, text in rows]


def _largest(parts: tuple[Term, ...]) -> list[Term]:
    ranked = sorted(parts, key=lambda part: -abs(part.log_odds))
    rest = ranked[_MOST_PARTS:]
    return ranked[:_MOST_PARTS] + [Term(f"{len(rest)} more", sum(part.log_odds for part in rest))] * bool(
        rest
    )


def _rounded(why: Explanation) -> list[float]:
    """In such a way that the figures shown add up to the total shown."""
    totals = np.cumsum([0, *(term.log_odds for term in why.terms)])
    return [float(step) for step in np.diff(np.round(totals, why.digits))]
