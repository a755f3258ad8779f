"""The Train tab: from a label table and a folder of slides to a model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import napari
from qtpy.QtWidgets import QPlainTextEdit

from napari_emmil.cohort.cohort import Problem
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.model.run import INDEX
from napari_emmil.progress import Event
from napari_emmil.viewer.session.jobs import Job
from napari_emmil.viewer.session.outputs import free_folder, suggest_output
from napari_emmil.viewer.session.training_plan import Plan, Request, make_plan
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.train.cohort_view import CohortView
from napari_emmil.viewer.tabs.train.command_line import training_command
from napari_emmil.viewer.tabs.train.settings_form import SettingsForm
from napari_emmil.viewer.tabs.train.table_form import TableForm, chosen_path, form_of, path_box
from napari_emmil.viewer.widgets.controls import (
    Fold,
    button,
    column,
    confirm,
    duration,
    label,
    row,
    show_text,
    tooltip,
)
from napari_emmil.viewer.widgets.plots import Curve
from napari_emmil.viewer.widgets.timers import single_shot

_TYPING_MILLISECONDS = 350
_HIDDEN = "The check found something, which is not shown in blinded reading (Review tab)."
_INTRODUCTION = (
    "Choose a table of diagnoses and the folder of its slides. "
    "The table needs the columns “slide” and “label”, and should have “patient”."
)


class TrainTab(Tab):
    title = "Train"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.plan: Plan | None = None
        """What the form amounts to; None while it is incomplete, or being checked."""
        self._latest: Plan | None = None
        self._request: Request | None = None
        self._started: Job | None = None
        self._suggested: Path | None = None
        self._pause = single_shot(_TYPING_MILLISECONDS, self._check, self)

        self.labels = path_box(
            "Label table", "A CSV or Excel file with one diagnosis for each slide or patient."
        )
        self.slides = path_box(
            "Slide folder", "Its subfolders are searched too. Nothing is written there.", folder=True
        )
        self.out = path_box("Save model in", "A new folder for the trained model (the run).", folder=True)
        paths = form_of([self.labels, self.slides, self.out])
        self.table_form, self.settings_form, self.cohort_view = TableForm(), SettingsForm(), CohortView()
        self.outlook = label(tip="A rough estimate, for the default encoder and an empty cache.")
        self.start = button(
            "Start training", "Train in the background. The window stays usable.", self._start, primary=True
        )
        self.curves = {
            "loss": Curve("Loss", "The training loss after each EM round.", share=False),
            "kept_share": Curve(
                "Tissue kept", "The share of patches that each round trained on.", share=True
            ),
            "validation_accuracy": Curve(
                "Validation accuracy",
                "Balanced, from the maps alone, on held-out training patients. It guided the training, "
                "so it is no test result.",
                share=True,
            ),
        }
        self.notices = label()
        tip = "The trained model is loaded. Go to the list of slides."
        self.next_step = button(
            "See what the model says", tip, lambda: self.panel.show_tab("Slides"), primary=True
        )
        self._progress = column(row(*self.curves.values()), self.notices, self.next_step)
        self.command = QPlainTextEdit()
        self.command.setReadOnly(True)
        self.command.setFixedHeight(110)
        self.command.setToolTip(tooltip("The same training, for a terminal or a cluster."))
        copy = button("Copy", "Copy the command.", self._copy)
        self.folds = (
            Fold(
                "Columns and labels",
                "Choose the tab and columns; merge or leave out labels.",
                self.table_form.native,
            ),
            Fold("Settings", "The defaults suit most cohorts.", self.settings_form.native),
            Fold("As a command", "The same training, for a terminal or a cluster.", self.command, copy),
        )
        self.add(paths, self.cohort_view, self.outlook, self.start, self._progress, *self.folds)
        self.body.addStretch()

        self.labels.changed.connect(self.table_form.clear)
        for form in (self.labels, self.slides, self.table_form, self.settings_form):
            form.changed.connect(self._edited)
        self.out.changed.connect(self._show_plan)
        self.listen(self.session.events.slide, self._recheck_scale, 0)
        self.listen(self.session.jobs.changed, self._show_notices)
        self.watch(self._show_check, "blinded")
        self.watch(self._show_notices, "blinded")
        self.watch(self._show_plan, "training")
        self.watch(self._show_history, "history", "training")

    def choose(self, labels: Path | None, slides: Path | None) -> None:
        """Fill in the form. With the loaded model's own table, its settings come along."""
        for box, path in ((self.labels, labels), (self.slides, slides)):
            if path:
                box.value = path
        run = self.session.run
        if run and run.training and run.training.labels == labels:
            self.settings_form.show(run.model.settings)
            with self.panel.reporting():
                if own_copy := run.encoder_folder:
                    self.settings_form["encoder"].value = str(own_copy)

    def release(self) -> None:
        self._pause.stop()
        self._request = None
        super().release()

    def _edited(self) -> None:
        self.plan = self._request = None
        self._pause.start()
        self._show_plan()

    def _recheck_scale(self) -> None:
        slide = self.session.slide
        entry = self.session.entry(slide.id) if slide else None
        if slide and slide.typed_scale and entry and entry.mpp != slide.mpp:
            self._latest = None
            self._edited()

    def _check(self) -> None:
        labels, slides = chosen_path(self.labels), chosen_path(self.slides)
        if labels is None:
            self._latest = None
            self.cohort_view.describe(None, ())
            return
        try:
            request = Request(labels, slides, self.table_form.options(), self.settings_form.settings())
        except EmmilError as error:
            self.cohort_view.refuse(error)
            return

        def give_way(event: Event) -> None:
            if self._request is not request:
                raise StoppedError

        self._request = request
        self.session.jobs.in_thread(partial(make_plan, request, self._latest, give_way), self._adopt)
        self._show_plan()

    def _adopt(self, plan: Plan) -> None:
        if plan.request is not self._request:
            return
        self.plan = self._latest = plan
        self._show_check()
        if plan.cohort:
            self.settings_form.offer_backgrounds(plan.cohort.classes)
            self.session.cohort = plan.cohort
        if plan.estimate and plan.request.slides:
            self.session.jobs.warm_up()
            if chosen_path(self.out) in (None, self._suggested):
                self.out.value = self._suggested = suggest_output(plan.request.labels, plan.request.slides)
        elif plan.preview.columns and "label" not in plan.preview.roles:
            self.folds[0].header.setChecked(True)
        self._show_plan()

    def _show_check(self) -> None:
        """The list of slides and the wording of problems name labels, which a blinded reader must not see."""
        if plan := self._latest:
            blinded = self.session.blinded
            self.table_form.show(replace(plan.preview, slides=[]) if blinded else plan.preview)
            problems = [Problem(each.severity, None, _HIDDEN) if blinded else each for each in plan.problems]
            self.cohort_view.describe(plan.cohort, problems)

    def _show_plan(self) -> None:
        plan, out = self.plan, chosen_path(self.out)
        ready = plan and plan.estimate and plan.request.slides and out
        self.start.setEnabled(bool(ready) and self.session.training is None)
        self.command.clear()
        if plan and plan.request.slides and out:
            request, device = plan.request, self.settings_form["device"].value
            command = training_command(
                request.labels, plan.request.slides, out, request.settings, request.table, device=device
            )
            self.command.setPlainText(command)
        # While an edit is checked, the boxes below must stay where the user is typing.
        self.outlook.setMinimumHeight(self.outlook.height() if plan is None and self._latest else 0)
        if not (chosen_path(self.labels) and chosen_path(self.slides)):
            show_text(self.outlook, _INTRODUCTION)
        elif plan is None:
            show_text(self.outlook, "Checking the table and the slides…" if self._request else " ")
        else:
            show_text(self.outlook, _outlook(plan))

    def _show_history(self) -> None:
        self._progress.setVisible(bool(self.session.history or self.session.training))
        self.next_step.setVisible(bool(self._started and self.session.run and not self.session.training))
        for name, curve in self.curves.items():
            values = [getattr(summary, name) for summary in self.session.history]
            curve.set_values([value for value in values if value is not None])
            curve.setVisible(None not in values)

    def _show_notices(self) -> None:
        """The cohort's problems, which training repeats, are on show already."""
        self._started = self.session.training or self._started
        shown = set(map(str, self._latest.problems)) if self._latest else set()
        notices = [text for text in self._started.notices if text not in shown] if self._started else []
        show_text(self.notices, "" if self.session.blinded else "\n".join(notices[-3:]))

    def _copy(self) -> None:
        self.command.selectAll()
        self.command.copy()

    def _start(self) -> None:
        out = chosen_path(self.out)
        assert out
        if out == self._suggested and (out / INDEX).exists():
            self.out.value = self._suggested = out = free_folder(out)
        if (out / INDEX).exists():
            question = f"{out} already holds a trained model. Replace it?"
            confirm(self, question, "Replace it", partial(self._train, out, overwrite=True))
        else:
            self._train(out, overwrite=False)

    def _train(self, out: Path, *, overwrite: bool) -> None:
        if self.plan:
            request = self.plan.request
            options = request.settings.model_dump(exclude_unset=True) | request.table.model_dump()
            options |= {"device": self.settings_form["device"].value, "overwrite": overwrite}
            arguments = request.labels, request.slides, out
            self.session.start_training(
                Job("Training", "napari_emmil.training.train:train", arguments, options)
            )


def _outlook(plan: Plan) -> str:
    if plan.estimate is None:
        return ""
    megabytes = plan.estimate.disk_bytes / 1e6
    size = f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{max(1, megabytes):.0f} MB"
    text = f"Roughly {duration(plan.estimate.seconds)} without a GPU, and {size} of disk."
    return (
        f"{text} “{plan.background}” is the background: it has nothing to localise."
        if plan.background
        else text
    )
