"""The Train tab: from a label table and a folder of slides to a model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import napari
from qtpy.QtWidgets import QPlainTextEdit

from napari_emmil.cohort.cohort import Problem
from napari_emmil.errors import EmmilError
from napari_emmil.model.run import INDEX
from napari_emmil.viewer.session.jobs import Job
from napari_emmil.viewer.session.outputs import free_folder, suggest_output
from napari_emmil.viewer.session.training_plan import Plan, Setup
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.train.cohort_view import CohortView
from napari_emmil.viewer.tabs.train.command_line import training_command
from napari_emmil.viewer.tabs.train.settings_form import SettingsForm
from napari_emmil.viewer.tabs.train.table_form import TableForm
from napari_emmil.viewer.widgets.controls import (
    Section,
    button,
    column,
    confirm,
    duration,
    label,
    row,
    show_text,
    tooltip,
)
from napari_emmil.viewer.widgets.forms import chosen_path, form_of, path_box, show_path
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
        self._planner = self.session.planner
        self._typed: Setup | None = None
        self._filling = False
        self._started: Job | None = None
        self._suggested: Path | None = None
        self._pause = single_shot(_TYPING_MILLISECONDS, self._hand_over, self)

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
        self.sections = (
            Section(
                "Columns and labels",
                "Choose the tab and columns; merge or leave out labels.",
                self.table_form.native,
            ),
            Section("Settings", "The defaults suit most cohorts.", self.settings_form.native),
            Section("As a command", "The same training, for a terminal or a cluster.", self.command, copy),
        )
        self.add(paths, self.cohort_view, self.outlook, self.start, self._progress, *self.sections)
        self.body.addStretch()

        self.labels.changed.connect(lambda: None if self._filling else self.table_form.clear())
        for form in (self.labels, self.slides, self.table_form, self.settings_form):
            form.changed.connect(self._edited)
        self.out.changed.connect(self._show_plan)
        self.watch(self._show_setup, "setup")
        self.watch(self._adopt, "plan")
        self.listen(self.session.jobs.changed, self._show_notices)
        self.watch(self._show_check, "blinded")
        self.watch(self._show_notices, "blinded")
        self.watch(self._show_plan, "training")
        self.watch(self._show_history, "history", "training")

    def release(self) -> None:
        if self._pause.isActive():
            self._hand_over()
        super().release()

    def _edited(self) -> None:
        if not self._filling:
            self._pause.start()
            self._planner.withdraw()

    def _hand_over(self) -> None:
        self._pause.stop()
        paths, device = map(chosen_path, (self.labels, self.slides)), self.settings_form["device"].value
        try:
            self._typed = Setup(
                next(paths), next(paths), self.table_form.options(), self.settings_form.settings(), device
            )
        except EmmilError as error:
            self.cohort_view.refuse(error)
        else:
            self.session.setup = self._typed

    def _show_setup(self) -> None:
        if (setup := self.session.setup) is not self._typed:
            self._pause.stop()
            self._filling = True
            show_path(self.labels, setup.labels)
            show_path(self.slides, setup.slides)
            self.table_form.show_options(setup.table)
            self.settings_form.show(setup.settings)
            self.settings_form["device"].value = setup.device
            self._filling = False
        if setup.labels is None:
            self.cohort_view.describe(None, ())
        self._show_plan()

    def _adopt(self) -> None:
        if plan := self.session.plan:
            self._show_check()
            if plan.cohort:
                self.settings_form.offer_backgrounds(plan.cohort.classes)
            if plan.estimate and plan.setup.labels and plan.setup.slides:
                if chosen_path(self.out) in (None, self._suggested):
                    self.out.value = self._suggested = suggest_output(plan.setup.labels, plan.setup.slides)
            elif plan.preview.columns and "label" not in plan.preview.roles:
                self.sections[0].header.setChecked(True)
        self._show_plan()

    def _show_check(self) -> None:
        """The list of slides and the wording of problems name labels, which a blinded reader must not see."""
        if plan := self._planner.last:
            blinded = self.session.blinded
            self.table_form.show(replace(plan.preview, slides=[]) if blinded else plan.preview)
            problems = [Problem(each.severity, None, _HIDDEN) if blinded else each for each in plan.problems]
            self.cohort_view.describe(plan.cohort, problems)

    def _show_plan(self) -> None:
        plan, out = self.session.plan, chosen_path(self.out)
        ready = plan and plan.estimate and plan.setup.slides and out
        self.start.setEnabled(bool(ready) and self.session.training is None)
        self.command.clear()
        if plan and (setup := plan.setup).labels and setup.slides and out:
            command = training_command(
                setup.labels, setup.slides, out, setup.settings, setup.table, device=setup.device
            )
            self.command.setPlainText(command)
        # While an edit is checked, the boxes below must stay where the user is typing.
        self.outlook.setMinimumHeight(self.outlook.height() if plan is None and self._planner.last else 0)
        if not (chosen_path(self.labels) and chosen_path(self.slides)):
            show_text(self.outlook, _INTRODUCTION)
        elif plan is None:
            show_text(self.outlook, "Checking the table and the slides…" if self._planner.busy else " ")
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
        shown = set(map(str, self._planner.last.problems)) if self._planner.last else set()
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
        if self.session.plan:
            setup = self.session.plan.setup
            options = setup.settings.model_dump(exclude_unset=True) | setup.table.model_dump()
            options |= {"device": setup.device, "overwrite": overwrite}
            arguments = setup.labels, setup.slides, out
            self.session.start_training(Job("Training", "napari_emmil:train", arguments, options))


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
