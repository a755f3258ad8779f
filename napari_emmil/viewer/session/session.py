"""What the user can do. Widgets and layers show the state, and call these methods; it knows no Qt."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, SlideError, StoppedError, StoreError
from napari_emmil.export.maps import class_of_interest
from napari_emmil.features.events import CellsScored, TissueFound
from napari_emmil.features.sources.choose import source_of
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.model.run import Run
from napari_emmil.prediction.kept_results import RESULTS_FOLDER
from napari_emmil.progress import Event
from napari_emmil.slides.files import find_slides, slide_id
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.slide import open_slide
from napari_emmil.study.setup import Setup
from napari_emmil.training.events import RoundFinished
from napari_emmil.viewer.session.jobs import YIELD_SECONDS, Job, Priority
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.planner import Planner
from napari_emmil.viewer.session.state import OpenSlide, State, Unfinished
from napari_emmil.viewer.session.worklist.loading import KeptResults
from napari_emmil.viewer.session.worklist.worklist import Worklist

_NO_PICTURE = "“Analyse all” gives its answer. To see it, add the folder of the scans in the Train tab."


class Session(State):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._inputs: object = None
        self._picked_class: str | None = None
        self._listing = Latest(self.jobs)
        self.planner, self.worklist = Planner(self), Worklist(self)
        self.jobs.failed.connect(self.report_error)
        self.reviews_changed.connect(self._follow_marks)
        self.events.cohort.connect(self._follow_inputs, priority=1)
        self.study_changed.connect(self._follow_inputs, priority=1)

    def set_up(self, setup: Setup, *, save: bool = True) -> None:
        """Keep it in the study, if there is one, and check it."""
        self.planner.set_up(setup, save=save)

    def choose_table(self, labels: Path | None, slides: Path | None) -> None:
        """With the loaded model's own table, its settings come along."""
        setup, run = self.setup, self.run
        if labels and labels != setup.labels:
            setup = replace(setup, labels=labels, table=TableOptions())
        if run and run.training and run.training.labels == labels:
            setup = replace(setup, settings=run.model.settings)
            with self.reporting():
                if own_copy := run.encoder_folder:
                    setup = setup.updated(encoder=str(own_copy))
        self.set_up(replace(setup, slides=(slides,) if slides else setup.slides))

    def clear(self) -> None:
        """Let go of all that belongs to a study."""
        self._listing.cancel()
        self.close_slide()
        self.use_run(None)
        self.planner.set_up(Setup(), save=False)
        self.cohort = self.folder = self.evaluation = None
        self.paths = self.result_folders = ()
        self.choices = {}

    def find_result(self, path: Path, identity: str) -> tuple[SlideRef, Path | None]:
        """The slide with its scale and plane, and its kept result."""
        return KeptResults.of(self).find(path, identity, self.entry(identity))

    def open_slide(self, path: Path) -> None:
        """Show a slide, with its kept result; if it has none and a run is loaded, analyse it."""
        if not source_of(path).has_pixels:
            raise SlideError(f"{path.name} holds features and no picture. {_NO_PICTURE}")
        reader = open_slide(path)
        slide, _ = self.find_result(path, slide_id(path))
        if slide.mpp or slide.plane:
            reader.close()
            reader = slide.open()
        self._change_slide(OpenSlide(**vars(slide), reader=reader))

    def open_folder(self, folder: Path, *, with_cohort: bool = False) -> None:
        """List its slides. It is also the one to train on, until a table is chosen."""

        def show(paths: list[Path]) -> None:
            if not paths:
                remedy = "Choose a folder with scanner files, such as .svs or .ndpi."
                return self.report_error(SlideError(f"{folder} holds no slides. {remedy}"))
            if not with_cohort:
                self.error = ""
                if not (self.setup.labels and self.setup.slides):
                    self.set_up(replace(self.setup, slides=(folder,)))
            self.folder, self.paths = folder, tuple(paths)
            return self.worklist.catalogue.include_cohort(with_cohort)

        self._listing.ask(partial(find_slides, folder), show)

    def open_slides(self, paths: Sequence[Path]) -> None:
        """List them all, and show the first."""
        if paths:
            self.paths = tuple(dict.fromkeys([*self.paths, *paths]))
            self.open_slide(paths[0])

    def add_results(self, folder: Path) -> None:
        """Use what `emmil predict` wrote into a folder, on any machine."""
        results = (folder if folder.name == RESULTS_FOLDER else folder / RESULTS_FOLDER).absolute()
        if not results.is_dir():
            raise StoreError(f"{folder} holds no results. Choose the folder that 'emmil predict' wrote.")
        self.result_folders = (*self.result_folders, results)
        self.refresh()

    def close_slide(self) -> None:
        self._change_slide(None)

    def tell(self, *, mpp: float | None = None, plane: int | None = None) -> None:
        """Remember the open slide's scale or the focal plane to analyse, and open it again with that."""
        if self.slide:
            self.study.typed.update(self.slide.slide_id, mpp=mpp, plane=plane)
            self.open_slide(self.slide.path)

    def pick_class(self, name: str) -> None:
        """Show this class for as long as the slide is open."""
        self.shown_class = self._picked_class = name

    def show_map(self, name: str | None) -> None:
        self.shown_map, self.overlays = name, True

    def use_run(self, run: Run | None, previous: Run | None = None) -> None:
        self._clear_result()
        self.jobs.stop_all(Priority.BACKGROUND)
        self.error, self.shown_class, self._picked_class, self.shown_scale = "", None, None, None
        self.selection = run.model.selection if run else None
        self.history = run.model.history if run else ()
        self.previous_run, self.run = previous, run
        self.refresh()
        if run:
            self.jobs.warm_up(run.folder, run.model.id)

    def with_study(self, reason: str, action: Callable[[], object]) -> None:
        """Act at once in a study. With none, offer to start one for that `reason`, and act if one is."""
        if self.study.folder:
            action()
        else:
            self.study_wanted.emit(reason, action)

    def train(self) -> None:
        """A new run of the study, from its set-up."""
        self._train("Training", "napari_emmil:train", (self.setup.labels, self.setup.slides), {})

    def retrain(self, **settings: object) -> None:
        """A new run of the study like the loaded one, from today's table and marks."""
        if self.run:
            self._train("Retraining", "napari_emmil:retrain", (self.run,), settings)

    def _train(self, title: str, function: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        def start() -> None:
            given = options | {"study": self.study, "device": self.device}
            self.start_training(Job(title, function, arguments, given), previous=self.run)

        if not self.training:
            self.with_study("To keep the model, start a study.", start)

    def start_training(self, job: Job, previous: Run | None = None) -> None:
        def advance(event: Event) -> None:
            if isinstance(event, RoundFinished):
                self.history = (*self.history[: event.summary.index], event.summary)

        def finish(outcome: Run | EmmilError) -> None:
            if isinstance(outcome, Run):
                is_same = previous and previous.folder == outcome.folder  # nothing had changed
                self.use_run(outcome, self.previous_run if is_same else previous)
            else:
                self.history = self.run.model.history if self.run else ()
                self.report_error(outcome)
            self.training = None

        job.on_event = advance
        job.on_done = job.on_error = finish
        self.error, self.history, self.training = "", (), job
        self.jobs.submit(job)

    def refresh(self) -> None:
        """Show the open slide's kept result, or else analyse it."""
        self._clear_result()
        if not (slide := self.slide):
            return
        with self.reporting():
            self._inputs = self._read_inputs(slide)
            now, kept = self.find_result(slide.path, slide.slide_id)
            if (now.mpp, now.plane) != (slide.mpp, slide.plane):
                self._change_slide(OpenSlide(**vars(now), reader=now.open()))
                return
            if kept:
                self._show(read_result(kept))
        if self.result is None and slide.reader.spacing:
            self.analyse()

    def analyse(self) -> None:
        if not (self.slide and self.run) or self.analysis:
            return
        self.no_answer = ""
        job = self._analysis_job(self.slide.path, self.slide.slide_id, Priority.OPEN_SLIDE)
        job.on_event = partial(self._advance, job)
        self.analysis = job
        self.jobs.submit(job)

    def analyse_in_background(self, slides: Sequence[tuple[Path, str]], *, first: bool = False) -> None:
        """Queue (path, slide id) pairs behind all other work. `analysed` announces each."""
        for path, identity in slides if self.run else ():
            self.jobs.submit(self._analysis_job(path, identity, Priority.BACKGROUND), first=first)

    def _analysis_job(self, path: Path, identity: str, priority: Priority) -> Job:
        assert self.run
        job = self.answering(self.run, path, identity, priority)
        job.on_done = job.on_error = partial(self._finish, job, self.run, path)
        return job

    def answering(self, run: Run, path: Path, identity: str, priority: Priority) -> Job:
        """A job, not yet submitted, that gives any run's result for a slide."""
        row = self.entry(identity)
        options: dict[str, Any] = {"study": self.study, "device": self.device}
        options |= {"mpp": row.stated_mpp, "covariates": dict(row.columns)} if row else {}
        function = "napari_emmil:analyse"
        return Job(f"Analysing {path.name}", function, (run, path), options, priority=priority)

    def _advance(self, job: Job, event: Event) -> None:
        if job is not self.analysis or not self.run:
            return
        if isinstance(event, TissueFound):
            blank = np.full((len(event.cells), len(self.run.model.patch_classes)), np.nan, np.float32)
            self.shown_class = self.shown_class or self._class_to_expect()
            self.unfinished = Unfinished(event.grid, event.quality, event.cells, blank)
        elif isinstance(event, CellsScored) and self.unfinished:
            self.unfinished.probabilities[event.indices] = event.probabilities
            self.cells_scored.emit()

    def _finish(self, job: Job, run: Run, path: Path, outcome: SlideResult | EmmilError) -> None:
        if job is self.analysis:
            if isinstance(outcome, SlideResult):
                self._show(outcome)
            elif not isinstance(outcome, StoppedError):
                self.no_answer = str(outcome)
            self.unfinished = self.analysis = None
        if run is self.run and not isinstance(outcome, StoppedError):
            self.analysed.emit(path, outcome)

    def _show(self, result: SlideResult) -> None:
        """It opens on the evidence for the answer, whatever the slide's label."""
        assert self.run
        model = self.run.model
        self.shown_class = self._picked_class or model.classes[class_of_interest(model, result.answer)]
        self.result = result

    def _class_to_expect(self) -> str:
        """While there is no answer yet. Never the background, which has nothing to localise."""
        assert self.run
        model = self.run.model
        return next(
            c for c in (self.known_label, *model.classes) if c in model.classes and c != model.background
        )

    def _change_slide(self, slide: OpenSlide | None) -> None:
        self._clear_result()
        self.error, self.shown_class, self._picked_class = "", None, None
        self.slide = slide
        self.refresh()

    def _clear_result(self) -> None:
        job, self.analysis = self.analysis, None
        if job:
            self.jobs.stop(job, YIELD_SECONDS)
        self.selected_cell = self.extra_map = self.shown_round = self.unfinished = self.result = None
        self.no_answer = ""

    def _read_inputs(self, slide: OpenSlide) -> tuple[object, ...]:
        """All that a study or a table brings to the open slide's result."""
        typed, row = self.study.typed[slide.slide_id], self.entry(slide.slide_id)
        cells = row.columns if row and self.run and self.run.model.covariates else None
        return (
            typed.mpp,
            typed.plane,
            self.study.marks(slide.slide_id).exclusions,
            row and row.stated_mpp,
            cells,
        )

    def _follow_marks(self, of_slide: str) -> None:
        if self.slide and self.slide.slide_id == of_slide:
            self._follow_inputs()

    def _follow_inputs(self) -> None:
        with self.reporting():
            if self.slide and self._read_inputs(self.slide) != self._inputs:
                slide, cell = self.slide, self.selected_cell
                self._picked_class = self.shown_class if cell else self._picked_class
                self.refresh()
                self.selected_cell = cell if self.slide is slide else None
