"""The Train tab: from a label table and a folder of slides to a model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import napari
from qtpy.QtWidgets import QPlainTextEdit

from napari_emmil.cohort.cohort import Problem
from napari_emmil.errors import EmmilError
from napari_emmil.features.cohorts import has_pixels
from napari_emmil.features.sources.choose import source_of
from napari_emmil.nets.encoders.known import model_of
from napari_emmil.study.setup import Setup
from napari_emmil.text import listing
from napari_emmil.viewer.session.jobs import Job
from napari_emmil.viewer.session.training_plan import Plan
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.train.cohort_view import CohortView
from napari_emmil.viewer.tabs.train.command_line import training_command
from napari_emmil.viewer.tabs.train.settings_form import SettingsForm
from napari_emmil.viewer.tabs.train.table_form import TableForm
from napari_emmil.viewer.widgets.controls import (
    Section,
    button,
    column,
    duration,
    label,
    row,
    show_text,
    tooltip,
)
from napari_emmil.viewer.widgets.dialogs import pick_folder
from napari_emmil.viewer.widgets.forms import chosen_path, form_of, path_box, show_path
from napari_emmil.viewer.widgets.plots import Curve
from napari_emmil.viewer.widgets.remedies import in_window_words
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
        self._pause = single_shot(_TYPING_MILLISECONDS, self._hand_over, self)

        self.labels = path_box(
            "Label table", "A CSV or Excel file with one diagnosis for each slide or patient."
        )
        self.slides = path_box(
            "Slide folder", "Its subfolders are searched too. Nothing is written there.", folder=True
        )
        self.more_folders = label(tip="The study's study.toml lists its folders.", style="hint")
        self.add_scans = button(
            "Add the folder of their scans…",
            "These files hold features and no picture. With the scans too, you can see maps and mark tissue.",
            partial(pick_folder, self, "Choose the folder of the scans", self._add_folder),
        )
        paths = column(form_of([self.labels, self.slides]), self.more_folders, self.add_scans)
        self.table_form, self.settings_form, self.cohort_view = TableForm(), SettingsForm(), CohortView()
        self.outlook = label(tip="A rough estimate, for an empty cache.")
        self.start = button(
            "Start training", "Train in the background. The window stays usable.", self._start, primary=True
        )
        self.curves = {
            "loss": Curve("Loss", "The training loss after each round.", share=False),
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
                "Choose the tab and columns; turn labels into classes; correct a slide.",
                self.table_form.native,
            ),
            Section("Settings", "The defaults suit most cohorts.", self.settings_form.native),
            Section("As a command", "The same training, for a terminal or a cluster.", self.command, copy),
        )
        # What a check changes stands below the boxes, which must stay where the user is typing.
        self.add(
            paths,
            *self.sections[:2],
            self.settings_form.questions,
            self.cohort_view,
            self._progress,
            self.sections[2],
        )
        self.body.addStretch()
        for widget in (self.cohort_view.first_problem, self.outlook, self.settings_form.quick, self.start):
            self.foot.addWidget(widget)

        for form in (self.labels, self.slides, self.table_form, self.settings_form):
            form.changed.connect(self._edited)
        self.listen(self.session.leaving, self._finish_typing)
        self.watch(self._show_setup, "setup", "device")
        self.listen(self.session.checked, self._adopt)
        self.watch(self._adopt, "plan")
        self.listen(self.session.jobs.changed, self._show_notices)
        self.watch(self._show_check, "blinded")
        self.watch(self._show_notices, "blinded")
        self.watch(self._show_plan, "training", "study")
        self.watch(self._show_history, "history", "training")

    def release(self) -> None:
        self._finish_typing()
        super().release()

    def _finish_typing(self) -> None:
        if self._pause.isActive():
            self._hand_over()

    def _edited(self) -> None:
        if not self._filling:
            self._pause.start()
            self._planner.withdraw()

    def _hand_over(self) -> None:
        self._pause.stop()
        session, slides = self.session, chosen_path(self.slides)
        folders = tuple(dict.fromkeys([slides, *session.setup.slides[1:]])) if slides else ()
        try:
            options = self.table_form.options(), self.settings_form.settings()
        except EmmilError as error:
            self.cohort_view.refuse(error)
        else:
            self._typed = Setup(chosen_path(self.labels), folders, *options)
            device = self.settings_form["device"].value
            session.set_up(self._typed)
            session.device = device

    def _add_folder(self, folder: Path) -> None:
        setup = self.session.setup
        self.session.set_up(replace(setup, slides=tuple(dict.fromkeys([*setup.slides, folder]))))

    def _show_setup(self) -> None:
        if (setup := self.session.setup) is not self._typed:
            self._pause.stop()
            self._filling = True
            show_path(self.labels, setup.labels)
            show_path(self.slides, setup.slides[0] if setup.slides else None)
            self.table_form.show_options(setup.table)
            self.settings_form.show(setup.settings)
            self._filling, self._typed = False, setup
        with self.settings_form.changed.blocked():
            self.settings_form["device"].value = self.session.device
        show_text(self.more_folders, f"And {listing(setup.slides[1:])}" if setup.slides[1:] else "")
        if setup.labels is None:
            self.add_scans.hide()
            self.cohort_view.describe(None, ())
            self.settings_form.questions.offer(())
        self._show_plan()

    def _adopt(self) -> None:
        if plan := self.session.plan:
            self._show_check()
            entries = plan.cohort.entries if plan.cohort else ()
            self.add_scans.setVisible(not all(source_of(each.shown).has_pixels for each in entries))
            if plan.cohort:
                self.settings_form.questions.offer(plan.cohort.classes)
            if plan.preview.columns and "label" not in plan.preview.roles:
                self.sections[0].header.setChecked(True)
        self._show_plan()

    def _show_check(self) -> None:
        """The list of slides and the wording of problems name labels, which a blinded reader must not see."""
        if plan := self._planner.last:
            blinded = self.session.blinded
            self.table_form.show(replace(plan.preview, slides=[], unused=[]) if blinded else plan.preview)
            problems = [Problem(each.severity, None, _HIDDEN) if blinded else each for each in plan.problems]
            self.cohort_view.describe(plan.cohort, problems)

    def _show_plan(self) -> None:
        session, plan = self.session, self.session.plan
        self.start.setEnabled(bool(plan and plan.estimate) and session.training is None)
        self.settings_form.quick.setVisible(_may_be_quicker(self._planner.last))
        self.sections[2].setVisible(bool(session.setup.labels and session.setup.slides))
        if plan and plan.setup.labels and plan.setup.slides:
            self.command.setPlainText(training_command(plan.setup, session.study, session.device))
        if not (chosen_path(self.labels) and chosen_path(self.slides)):
            show_text(self.outlook, _INTRODUCTION)
        elif plan is None:
            show_text(self.outlook, "Checking the table and the slides…" if self._planner.busy else "")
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
        show_text(self.notices, "" if self.session.blinded else "\n".join(map(in_window_words, notices[-3:])))

    def _copy(self) -> None:
        self.command.selectAll()
        self.command.copy()

    def _start(self) -> None:
        for section in (*self.sections, self.settings_form.questions):  # so that the curves are in view
            section.header.setChecked(False)
        self.session.train()


def _outlook(plan: Plan) -> str:
    if plan.estimate is None:
        return ""
    megabytes = plan.estimate.disk_bytes / 1e6
    size = f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{max(1, megabytes):.0f} MB"
    doubt = (
        "" if plan.estimate.knows_encoder else " This encoder's size is unknown, so it may take far longer."
    )
    return f"Roughly {duration(plan.estimate.seconds)} without a GPU, and {size} of disk.{doubt}"


def _may_be_quicker(plan: Plan | None) -> bool:
    """Stored features and foundation models have their own scales."""
    return bool(plan and plan.cohort and has_pixels(plan.cohort) and not model_of(plan.setup.settings))
