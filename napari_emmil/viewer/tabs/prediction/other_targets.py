"""The open slide's answers for the study's other targets. A click goes over to that target's model."""

from functools import partial

from qtpy.QtCore import Qt

from napari_emmil.errors import EmmilError
from napari_emmil.export.answers import headline
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.model.study_runs import other_targets, trained_target
from napari_emmil.viewer.session.jobs import YIELD_SECONDS, Job, Priority
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import Section, fill_table, table


class OtherTargets(Section):
    def __init__(self, tab: Tab) -> None:
        self._session, self._listing = tab.session, Latest(tab.session.jobs)
        self._runs: dict[str, Run] = {}
        self._jobs: dict[str, Job] = {}
        self._answers: dict[str, str] = {}
        self.table = table("Click a target to see its map and its reasons.", ["Target", "Answer"], narrow=[0])
        self.table.setCursor(Qt.CursorShape.PointingHandCursor)
        self.table.cellClicked.connect(lambda row, _: self._session.use_run([*self._runs.values()][row]))
        tip = "From the newest model of each other column that this study was trained on."
        super().__init__("Other targets", tip, self.table, opened=True)
        tab.watch(self._list, "run")
        tab.watch(self._ask, "result", "hidden")

    def _list(self) -> None:
        self._listing.cancel()
        self._use({})
        if (run := self._session.run) and run.training:
            find = partial(other_targets, self._session.study, trained_target(run.training))
            self._listing.ask(find, self._use)

    def _use(self, runs: dict[str, Run]) -> None:
        self._runs = runs
        self._ask()

    def _ask(self) -> None:
        """Only once the slide has its own answer, whose embeddings then serve the others."""
        session, stale = self._session, self._jobs
        self._jobs, self._answers = {}, {}
        for job in stale.values():
            session.jobs.stop(job, YIELD_SECONDS)
        if (slide := session.slide) and session.visible_result:
            for name, run in self._runs.items():
                job = session.answering(run, slide.path, slide.slide_id, Priority.BACKGROUND)
                job.on_done = job.on_error = partial(self._finish, name, job)
                self._jobs[name], self._answers[name] = job, "…"
                session.jobs.submit(job, first=True)
        self._show()

    def _finish(self, name: str, job: Job, outcome: SlideResult | EmmilError) -> None:
        if self._jobs.get(name) is job:
            del self._jobs[name]
            self._answers[name] = _said(outcome)
            self._show()

    def _show(self) -> None:
        self.setVisible(bool(self._answers))
        fill_table(self.table, list(self._answers.items()))


def _said(outcome: SlideResult | EmmilError) -> str:
    """A flag comes first, so that a narrow panel cannot cut it off."""
    if isinstance(outcome, EmmilError):
        return f"No answer. {outcome}"
    answer = outcome.answer
    return "Unfamiliar: " * answer.unfamiliar + "Uncertain: " * answer.uncertain + headline(answer)
