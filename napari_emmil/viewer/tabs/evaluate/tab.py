"""The Evaluate tab: how well a model does on patients whom it has not seen."""

from functools import partial
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices

from napari_emmil.errors import EmmilError
from napari_emmil.evaluation.record import PAGE, Comparison, Evaluation, TestedSlide, read_evaluation
from napari_emmil.progress import Event, Writing
from napari_emmil.slides.ref import SlideRef
from napari_emmil.viewer.session.jobs import Job
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.evaluate.form import EvaluateForm
from napari_emmil.viewer.tabs.evaluate.results import Results
from napari_emmil.viewer.widgets.controls import Section, button, label, row, show_text
from napari_emmil.viewer.widgets.dialogs import pick_folder


def _compared(shown: Path | None, other: Path) -> Comparison | None:
    from napari_emmil.evaluation.comparison import compare  # scikit-learn is slow to import

    return compare(shown, other)[0] if shown else None


class EvaluateTab(Tab):
    title = "Evaluate"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.folder: Path | None = None
        """Of the evaluation on show."""
        self._reading = Latest(self.session.jobs)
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
        self.compare = button(
            "Compare with…",
            "Paired differences from this evaluation to another, as of another encoder or after your marks.",
            lambda: pick_folder(self, "Choose the other evaluation's folder", self._compare_with),
        )
        self._actions = row(self.report, self.compare)
        self._actions.hide()
        self.add(self.setup, self.open, self._actions, self.results)
        self.body.addStretch()
        self._restore = [self.remember(name, control) for name, control in self.form.fields.items()]
        self.form.kind.currentIndexChanged.connect(lambda: self._show_plan())
        self.listen(self.session.checked, self._show_plan)
        self.watch(self._show_plan, "plan", "run", "evaluating")
        self.watch(self._follow_evaluation, "evaluation")
        self.watch(lambda: self.results.set_blinded(self.session.blinded), "blinded")

    def load(self, folder: Path) -> None:
        self._reading.ask(partial(read_evaluation, folder), partial(self._show, folder))

    def _follow_evaluation(self) -> None:
        if (folder := self.session.evaluation) is None:
            self._reading.cancel()
            self.folder = None
            self.results.hide()
            self._actions.hide()
            self.setup.header.setChecked(True)
        elif folder != self.folder:
            self.load(folder)

    def _show_plan(self) -> None:
        plan, run, frozen = self.session.plan, self.session.run, self.form.frozen
        cohort = plan.cohort if plan and plan.cohort and plan.cohort.entries else None
        if plan is None and self.session.planner.last:  # it is being checked again
            self.start.setEnabled(False)
            return
        for widget in (self.form, self.start):
            widget.setVisible(bool(cohort))
        self.to_train.setVisible(not cohort)
        self.start.setEnabled(self.session.evaluating is None and not (frozen and run is None))
        if not (plan and plan.setup.labels and plan.setup.slides and cohort):
            show_text(self.outlook, "See how well a model does on patients whom it has not seen.")
            return
        columns = {heading.casefold(): heading for heading in ("scanner", *cohort.entries[0].columns)}
        others = [heading for heading in columns.values() if heading not in plan.preview.roles.values()]
        classes = run.model.classes if frozen and run else cohort.classes
        self.form.offer_choices(others, () if plan.setup.table.has_values else classes)
        for restore in self._restore[1:]:
            restore()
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
        self.session.with_study(
            "To keep the evaluation, start a study.", partial(self._evaluate, self.form.options())
        )

    def _evaluate(self, options: dict[str, Any]) -> None:
        session, written = self.session, Path()
        options |= {"study": session.study, "device": session.device}
        options |= {"run": session.run} if self.form.frozen else {}

        def follow(event: Event) -> None:
            nonlocal written
            written = event.folder if isinstance(event, Writing) else written

        def finish(outcome: Evaluation | EmmilError) -> None:
            if isinstance(outcome, EmmilError):
                session.report_error(outcome)
            else:
                session.evaluation = None  # the same folder may have been scored anew
                session.evaluation = written
            session.evaluating = None

        job = Job("Evaluating", "napari_emmil:evaluate", (), options, finish, finish, follow)
        session.error, session.evaluating = "", job
        session.jobs.submit(job)

    def _show(self, folder: Path, evaluation: Evaluation) -> None:
        self.folder = self.session.evaluation = folder
        self.results.set_evaluation(evaluation)
        self.setup.header.setChecked(False)
        self._actions.show()

    def _compare_with(self, other: Path) -> None:
        self._reading.ask(partial(_compared, self.folder, other), self.results.comparison.set_comparison)

    def _browse(self) -> None:
        if self.folder and not QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.folder / PAGE))):
            self.session.error = f"No web browser would start. Open {self.folder / PAGE} in one."

    def _open_slide(self, slide: TestedSlide) -> None:
        with self.session.reporting():
            path = self.session.locate(SlideRef(name=slide.name, path=slide.path, slide_id=slide.slide_id))
            if not path.exists():
                raise EmmilError(f"{slide.name} is no longer at {path}. Choose Study > Find moved slides.")
            self.session.open_slide(path)
