"""The Thresholds tab: P1, P2 and σ redraw the discriminative region, with no network run."""

from dataclasses import replace
from functools import partial

import napari
from qtpy.QtWidgets import QTableWidget

from napari_emmil.mil.thresholds import SIGMAS
from napari_emmil.viewer.session.maps import REGION, SMOOTHED
from napari_emmil.viewer.session.overlays.scores import Cut, Scores
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.thresholds.histogram import ScoreHistogram
from napari_emmil.viewer.widgets.controls import (
    Section,
    button,
    column,
    combo,
    fill,
    fill_table,
    label,
    row,
    show_text,
    slider,
    table,
)

_SLIDERS = {
    "p1": (
        "P1: slide-level percentile",
        "Patches above this percentile of their own slide are always kept.",
        100,
        1,
    ),
    "p2": (
        "P2: class-level percentile",
        "Patches above this percentile of all held-out slides of the class are kept too.",
        100,
        1,
    ),
    "sigma": (
        "σ: smoothing, in patches",
        "The width of the Gaussian that smooths the scores. 0 is none.",
        SIGMAS[-1],
        SIGMAS[1],
    ),
}


class ThresholdsTab(Tab):
    title = "Thresholds"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._heatmaps = self.panel.heatmaps
        self._prepared: Scores | None = None
        self.hint = label()
        self.shown_class = combo("The class whose discriminative patches to find.", self._pick_class)
        self.histogram, self.kept = ScoreHistogram(), label()
        self.kept.setFixedHeight(
            3 * self.fontMetrics().height() + 4
        )  # or the sliders would move under the mouse
        self._of_slide = column(self.shown_class, self.histogram, self.kept)
        self.sliders, parts = {}, []
        for name, (title, tip, high, step) in _SLIDERS.items():
            self.sliders[name] = slider(tip, partial(self._move, name), high, step)
            parts += [label(title, tip), self.sliders[name].native]
        self.retrain = button(
            "Retrain with these values",
            "Train a second model on the same slides; this one stays. Not possible for a shared copy.",
            self._retrain,
            primary=True,
        )
        self.reset = button("Reset", "Go back to the values that this model was trained with.", self._reset)
        self.trials: QTableWidget = table(
            "Click a setting to try it.", ("P1 slide", "P2 class", "Log loss", ""), narrow=(0, 1, 3)
        )
        self.trials.cellClicked.connect(self._try)
        caveat = (
            "Lower is better. These scores chose the setting, so they flatter it: "
            "they are not the model's accuracy."
        )
        self.search = Section(
            "How P1 and P2 were chosen", "The search over the training patients.", label(caveat), self.trials
        )
        effect = label(
            "The map changes at once. The slide's answer changes only when you retrain.", style="hint"
        )
        self._of_run = column(*parts, effect, row(self.retrain, self.reset), self.search)
        self.add(self.hint, self._of_slide, self._of_run)
        self.body.addStretch()
        self.listen(self._heatmaps.changed, self._show_cut)
        self.watch(self._show_cut, "run")
        self.watch(self._show_search, "run")
        self.watch(self._show_selection, "selection", "run", "training")

    def _show_cut(self) -> None:
        session, cut = self.session, self._heatmaps.cut
        self._of_slide.setVisible(self._heatmaps.scores is not None)
        self.histogram.cut = cut
        self.histogram.update()
        if session.run is None:
            show_text(self.hint, "Load or train a model, then open a slide, to see what the thresholds keep.")
        elif self._heatmaps.scores is None:
            show_text(self.hint, "The histogram appears with the open slide's answer.")
        else:
            show_text(self.hint, "")
            classes = session.run.model.patch_classes
            fill(self.shown_class, classes, classes.index(session.shown_class))
            self.kept.setText(_describe(cut))

    def _show_selection(self) -> None:
        run, selection = self.session.run, self.session.selection
        self._of_run.setVisible(run is not None)
        if not (run and selection):
            return
        for name, control in self.sliders.items():
            with control.changed.blocked():
                control.value = getattr(selection, name)
        self.reset.setEnabled(selection != run.model.selection)
        self.retrain.setEnabled(run.training is not None and self.session.training is None)

    def _show_search(self) -> None:
        model = self.session.run.model if self.session.run else None
        self.search.setVisible(bool(model and model.search))
        if model:
            chosen = (0, 0) if model.declined_em else (model.selection.p1, model.selection.p2)
            rows = [
                (
                    f"{t.p1:g}" if t.p1 or t.p2 else "no EM",
                    f"{t.p2:g}" if t.p1 or t.p2 else "",
                    f"{t.log_loss:.3f} ± {t.standard_error:.3f}",
                    "chosen" * ((t.p1, t.p2) == chosen),
                )
                for t in model.search
            ]
            fill_table(self.trials, rows)

    def _move(self, name: str, value: float) -> None:
        if name == "sigma":
            self._prepare_sigmas()
        self._choose(**{name: float(value)})
        self._show_selection()

    def _choose(self, **values: float) -> None:
        session = self.session
        if session.selection:
            session.selection = replace(session.selection, **values)
            session.show_map(SMOOTHED if session.shown_map == SMOOTHED and "sigma" in values else REGION)

    def _prepare_sigmas(self) -> None:
        """Smooth ahead of the slider, nearest values first."""
        scores, selection = self._heatmaps.scores, self.session.selection
        if scores and selection and scores is not self._prepared:
            self._prepared = scores
            ahead = sorted(SIGMAS, key=lambda sigma: abs(sigma - selection.sigma))
            self.session.jobs.in_thread(lambda: list(map(scores.smoothed, ahead)), lambda _: None)

    def _try(self, index: int) -> None:
        if self.session.run:
            trial = self.session.run.model.search[index]
            self._choose(p1=trial.p1, p2=trial.p2)

    def _pick_class(self, index: int) -> None:
        self.session.pick_class(self.shown_class.itemText(index))
        self.session.show_map(REGION)

    def _reset(self) -> None:
        if self.session.run:
            self._choose(**vars(self.session.run.model.selection))

    def _retrain(self) -> None:
        self.session.retrain(**vars(self.session.selection))


def _describe(cut: Cut | None) -> str:
    if cut is None:
        return "No slide has this label, so it has no thresholds."
    if cut.keeps_all:
        return "This is the background class. It has nothing to localise, so all its patches are kept."
    thresholds = cut.thresholds
    kept, passing = (cut.smoothed.share_from(value) for value in (thresholds.binding, thresholds.of_class))
    if thresholds.of_class <= thresholds.of_slide:
        return f"{kept:.0%} of the tissue is kept. The class threshold binds: all that is kept passes it."
    return (
        f"{kept:.0%} of the tissue is kept, and {passing:.0%} passes the class threshold. "
        "The slide threshold binds: it keeps a share of any slide, a normal one too."
    )
