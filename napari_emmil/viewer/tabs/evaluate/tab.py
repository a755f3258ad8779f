"""The Evaluate tab: how well a model does on patients whom it has not seen."""

from functools import partial
from itertools import count
from pathlib import Path

import napari
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices

from napari_emmil.errors import EmmilError
from napari_emmil.evaluation.record import PAGE, RECORD, Evaluation, TestedSlide, read_evaluation
from napari_emmil.viewer.session.jobs import Job
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.outputs import suggest_output
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.evaluate.form import EvaluateForm
from napari_emmil.viewer.tabs.evaluate.results import Results
from napari_emmil.viewer.widgets.controls import Section, button, confirm, label, row, show_text
from napari_emmil.viewer.widgets.dialogs import pick_folder
from napari_emmil.viewer.widgets.forms import chosen_path


class EvaluateTab(Tab):
    title = "Evaluate"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.job: Job | None = None
        self.folder: Path | None = None
        """Of the evaluation on show."""
        self._reading = Latest(self.session.jobs)
        self._suggested: Path | None = None
        self.form, self.outlook, self.results = EvaluateForm(), label(), Results(self._open_slide)
        self.start = button(
            "Start evaluation",
            "Evaluate in the background. After Stop, starting again goes on from the finished folds.",
            self._start,
            primary=True,
        )
        self.to_train = button(
            "Choose the table and slides",
            "Go to the Train tab, whose table, slides and settings are used here.",
            lambda: self.panel.show_tab("Train"),
            primary=True,
        )
        parts = (self.outlook, self.to_train, self.form, self.start)
        self.setup = Section(
            "New evaluation", "Test on patients whom the model has not seen.", *parts, opened=True
        )
        self.open = button(
            "Open an evaluation…",
            "Show a finished evaluation, made here or with “emmil evaluate”.",
            lambda: pick_folder(self, "Choose an evaluation's folder", self.load),
        )
        self.report = button("Full report", "Open this evaluation's page in your web browser.", self._browse)
        self.report.hide()
        self.add(self.setup, row(self.open, self.report), self.results)
        self.body.addStretch()
        self.form.kind.currentIndexChanged.connect(lambda: self._show_plan())
        self.watch(self._show_plan, "setup", "plan", "run")
        self.watch(lambda: self.results.confusion.set_blinded(self.session.blinded), "blinded")

    def load(self, folder: Path) -> None:
        self._reading.ask(partial(read_evaluation, folder), partial(self._show, folder))

    def _show_plan(self) -> None:
        plan, run, frozen = self.session.plan, self.session.run, self.form.frozen
        cohort = plan.cohort if plan and plan.cohort and plan.cohort.entries else None
        if plan is None and self.session.planner.last:  # it is being checked again
            self.start.setEnabled(False)
            return
        for widget in (self.form, self.start):
            widget.setVisible(bool(cohort))
        self.to_train.setVisible(not cohort)
        self.start.setEnabled(self.job is None and not (frozen and run is None))
        if not (plan and plan.setup.labels and plan.setup.slides and cohort):
            show_text(self.outlook, "See how well a model does on patients whom it has not seen.")
            return
        columns = {heading.casefold(): heading for heading in ("scanner", *cohort.entries[0].columns)}
        others = [heading for heading in columns.values() if heading not in plan.preview.roles.values()]
        self.form.offer_choices(others, run.model.classes if frozen and run else cohort.classes)
        if chosen_path(self.form.out) in (None, self._suggested):
            self._suggested = _suggest(plan.setup.labels, plan.setup.slides)
            self.form.out.value = self._suggested
        counts = f"{len(cohort.entries):,} slides of {len(set(cohort.patients)):,} patients"
        if not frozen:
            how = "with the settings of the Train tab."
        else:
            how = (
                f"to test the model {run.folder.name}."
                if run
                else "but no model is loaded yet (Prediction tab)."
            )
        show_text(self.outlook, f"{plan.setup.labels.name}: {counts}, {how}")

    def _start(self) -> None:
        self._show_plan()
        if not (out := chosen_path(self.form.out)):
            return
        if (out / RECORD).exists():
            question = f"{out} already holds an evaluation. Replace it?"
            confirm(self, question, "Replace it", partial(self._evaluate, out, overwrite=True))
        else:
            self._evaluate(out, overwrite=False)

    def _evaluate(self, out: Path, *, overwrite: bool) -> None:
        if not (plan := self.session.plan):
            return
        setup = plan.setup
        options = self.form.options() | setup.table.model_dump() | {"overwrite": overwrite}
        options["device"] = setup.device
        settings = setup.settings.model_dump(exclude_unset=True)
        options |= {"run": self.session.run} if self.form.frozen else settings

        def finish(outcome: Evaluation | EmmilError) -> None:
            self.job = None
            if isinstance(outcome, Evaluation):
                self._show(out, outcome)
            else:
                self.session.report_error(outcome)
            self._show_plan()

        function = "napari_emmil:evaluate"
        arguments = setup.labels, setup.slides, out
        self.job = Job("Evaluating", function, arguments, options, on_done=finish, on_error=finish)
        self.session.error = ""
        self.session.jobs.submit(self.job)
        self._show_plan()

    def _show(self, folder: Path, evaluation: Evaluation) -> None:
        self.folder = folder
        self.results.set_evaluation(evaluation)
        self.setup.header.setChecked(False)
        self.report.show()

    def _browse(self) -> None:
        if self.folder and not QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.folder / PAGE))):
            self.session.error = f"No web browser would start. Open {self.folder / PAGE} in one."

    def _open_slide(self, slide: TestedSlide) -> None:
        """The Train tab's cohort finds a slide that has moved, as after an evaluation on a cluster."""
        entry = self.session.entry(slide.slide_id)
        with self.session.reporting():
            if not (entry or slide.path.exists()):
                raise EmmilError(
                    f"{slide.name} is no longer at {slide.path}. Choose its new folder in the Train tab."
                )
            self.session.open_slide(entry.path if entry else slide.path)


def _suggest(labels: Path, slides: Path) -> Path:
    """Where the runs go. The folder of a stopped evaluation is free, so that it is resumed."""
    parent = suggest_output(labels, slides).parent
    paths = (parent / f"{labels.stem}-evaluation-{number}" for number in count(1))
    return next(path for path in paths if not (path / RECORD).exists())
