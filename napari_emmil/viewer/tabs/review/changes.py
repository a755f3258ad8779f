"""What retraining changed: in the cohort, on the marked patches and on the open slide."""

from dataclasses import replace
from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget

from napari_emmil.cohort.cohort import Entry
from napari_emmil.export.answers import headline
from napari_emmil.export.drawing.cell_maps import CellMap, Swatches, paint
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.model.run import Run
from napari_emmil.review.compare_runs import Comparison, changed_cells, compare_runs
from napari_emmil.slides.ref import SlideRef
from napari_emmil.text import counted, percent
from napari_emmil.viewer.session.jobs import Job
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.worklist.loading import KeptResults
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import Section, button, label, row, show_text, tooltip

CHANGED = "Changed by retraining"
_LISTED, _NAMED = 200, 20
_TITLES = {"p1": "Slide threshold", "p2": "Class threshold", "sigma": "Smoothing"}


class Changes(Section):
    def __init__(self, tab: Tab) -> None:
        self._tab, self._session = tab, tab.session
        self.comparison: Comparison | None = None
        self._earlier: SlideResult | None = None
        self._comparing, self._fetching = Latest(tab.session.jobs), Latest(tab.session.jobs)
        self.summary = label(
            tip="Each training slide is judged by models that did not learn its patient's labels. These "
            "slides steered the training, so this is no test: use the Evaluate tab for that."
        )
        self.slides = QListWidget()
        self.slides.setFixedHeight(110)
        self.slides.setWordWrap(True)
        self.slides.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.slides.setToolTip(tooltip("The training slides that moved most. Click one to open it."))
        self.slides.itemClicked.connect(lambda item: self._open(self.slides.row(item)))
        self.here = label()
        self.draw = button(
            "Show on the slide", "Colour the patches whose most likely class changed.", self._show_map
        )
        self.back = button("Use the other run", "Both runs stay on disk. Switch between them.", self._switch)
        tip = "This run beside the one that it was retrained from."
        super().__init__("What changed", tip, self.summary, self.slides, self.here, row(self.draw, self.back))
        tab.watch(self._compare, "run", "previous_run")
        tab.watch(self._fetch_earlier, "result", "hidden", "previous_run")
        tab.watch(self._refresh, "blinded")

    def _compare(self) -> None:
        old, new = self._session.previous_run, self._session.run
        self._comparing.cancel()
        self._show(None)
        if old and new and old is not new and old.training and new.training and _asks(old) == _asks(new):
            self._comparing.ask(partial(compare_runs, old, new, self._session.study), self._show)

    def _show(self, comparison: Comparison | None) -> None:
        self.comparison = comparison
        self.header.setChecked(comparison is not None)
        self._refresh()

    def _refresh(self) -> None:
        session, comparison = self._session, self.comparison
        self.setVisible(comparison is not None)
        self.slides.clear()
        if comparison and session.run and session.previous_run:
            names = f"{session.previous_run.folder.name} → {session.run.folder.name}"
            self.summary.setText("\n".join([names, *summarise(comparison, blinded=session.blinded)]))
            for change in () if session.blinded else comparison.slides[:_LISTED]:
                was, now = change.predictions
                odds = f"{change.slide.label} {' → '.join(map(percent, change.of_label))}"
                self.slides.addItem(f"{change.slide.name}: {odds}" + f", now called {now}" * (was != now))
        self.slides.setVisible(bool(self.slides.count()))

    def _fetch_earlier(self) -> None:
        old, slide = self._session.previous_run, self._session.slide
        self._fetching.cancel()
        self._show_earlier(None)
        if old and slide and self._session.visible_result:
            kept, row = replace(KeptResults.of(self._session), run=old), self._session.entry(slide.slide_id)
            self._fetching.ask(partial(_kept_result, kept, slide, row), self._show_earlier)

    def _show_earlier(self, earlier: SlideResult | None) -> None:
        self._earlier, result = earlier, self._session.visible_result
        answers = [each.answer for each in (earlier, result) if each]
        said = " → ".join(map(headline, answers))
        show_text(self.here, f"This slide: {said}" if earlier else "")
        self.draw.setEnabled(result is not None and (earlier is None or earlier.grid == result.grid))

    def _show_map(self) -> None:
        session = self._session
        old, new, result = session.previous_run, session.run, session.visible_result
        if not (old and new and result and session.slide):
            return
        if self._earlier is None:
            inputs = result.summary.inputs.model_dump(include={"mpp", "covariates"})
            inputs |= {"study": session.study, "device": session.device}
            call = "napari_emmil:analyse", (old, session.slide.path), inputs
            session.jobs.submit(
                Job("Analysing with the other run", *call, partial(self._show_map_late, result))
            )
            return
        rows = changed_cells(old.model, self._earlier, new.model, result)
        colours = class_colours(new.model.patch_classes)
        session.extra_map = CellMap(
            CHANGED,
            f"{counted(len(rows), 'patch')} changed class in retraining",
            result.grid,
            paint(result.grid, result.cells[rows], np.argmax(result.probabilities[rows], axis=1)),
            Swatches(tuple((f"Now {name}", colour) for name, colour in colours.items())),
        )
        session.shown_map, session.overlays = CHANGED, True

    def _show_map_late(self, result: SlideResult, earlier: SlideResult) -> None:
        if result is self._session.visible_result:
            self._show_earlier(earlier)
            if self.draw.isEnabled():
                self._show_map()

    def _open(self, place: int) -> None:
        if self.comparison:
            with self._tab.session.reporting():
                self._session.open_slide(self._session.locate(self.comparison.slides[place].slide.ref))

    def _switch(self) -> None:
        self._session.use_run(self._session.previous_run, self._session.run)


def _asks(run: Run) -> str:
    """A grade and a risk have nothing to compare."""
    return run.model.scale.kind if run.model.scale else "classes"


def summarise(comparison: Comparison, *, blinded: bool) -> list[str]:
    lines = ["Marked patches used: {:,} → {:,}".format(*comparison.corrected)]
    lines += [
        f"{_TITLES.get(name, name)}: {' → '.join(map(_plain, pair))}"
        for name, pair in comparison.settings.items()
        if name not in ("corrections", "evidence")  # the first line says the one, and the next the other
    ]
    lines += ["It weighs other kinds of evidence now."] * ("evidence" in comparison.settings)
    if comparison.relabelled:
        lines.append(f"Labels changed: {len(comparison.relabelled):,}")
        for name, was_called, called in () if blinded else comparison.relabelled[:_NAMED]:
            lines.append(f"    {name}: {was_called or 'not used'} → {called or 'not used'}")
        if not blinded and len(comparison.relabelled) > _NAMED:
            lines.append(f"    and {len(comparison.relabelled) - _NAMED:,} more")
    if comparison.new_classes:
        lines.append(f"New classes for patches: {', '.join(comparison.new_classes)}")
    if comparison.marked:
        was, now = comparison.agreeing
        lines.append(f"Marked patches that it gets right: {was:,} → {now:,} of {comparison.marked:,}")
        lines.append("(Each slide is judged without its own marks.)")
    if comparison.patches_changed is not None:
        lines.append(f"Training patches that changed class: {comparison.patches_changed:.1%}")
    if comparison.accuracy:
        flipped = sum(len(set(change.predictions)) > 1 for change in comparison.slides)
        lines.append(f"Training slides with another answer: {flipped:,} of {len(comparison.slides):,}")
        lines.append(
            "Training slides called right (not a test): {:.0%} → {:.0%}".format(*comparison.accuracy)
        )
    return lines


def _plain(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_plain, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _kept_result(kept: KeptResults, slide: SlideRef, row: Entry | None) -> SlideResult | None:
    _, path = kept.find(slide.path, slide.slide_id, row)
    return read_result(path) if path else None
