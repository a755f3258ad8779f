"""What the user can do. Widgets and layers show the state, and call these methods; it knows no Qt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, StoppedError, StoreError
from napari_emmil.export.maps import class_of_interest
from napari_emmil.features.events import CellsScored, TissueFound
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.model.run import Run
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, covariate_cells, kept_path
from napari_emmil.progress import Event
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.slide import open_slide
from napari_emmil.study.choices import recall, remember
from napari_emmil.study.corrections import corrections_of
from napari_emmil.training.events import RoundFinished
from napari_emmil.viewer.session.jobs import YIELD_SECONDS, Job, Priority
from napari_emmil.viewer.session.outputs import free_folder
from napari_emmil.viewer.session.planner import Planner
from napari_emmil.viewer.session.state import OpenSlide, State, Unfinished
from napari_emmil.viewer.session.worklist.worklist import Worklist


class Session(State):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._exclusions = ""
        self._picked_class: str | None = None
        self._corrected_scales: dict[str, float] = {}
        self.planner, self.worklist = Planner(self), Worklist(self)
        self.jobs.failed.connect(self.report_error)
        self.reviews_changed.connect(self._follow_exclusions)
        self.events.cohort.connect(self._follow_cohort, priority=1)

    def choose_table(self, labels: Path | None, slides: Path | None) -> None:
        """With the loaded model's own table, its settings come along."""
        setup, run = self.setup, self.run
        if labels and labels != setup.labels:
            setup = replace(setup, labels=labels, table=TableOptions())
        if run and run.training and run.training.labels == labels:
            setup = replace(setup, settings=run.model.settings)
            with self.reporting():
                if own_copy := run.encoder_folder:
                    setup = replace(
                        setup, settings=setup.settings.model_copy(update={"encoder": str(own_copy)})
                    )
        self.setup = replace(setup, slides=slides or setup.slides)

    def open_slide(self, path: Path) -> None:
        """Show a slide, with its kept result; if it has none and a run is loaded, analyse it."""
        reader = open_slide(path)
        identity = slide_id(path)
        choices = recall(identity)
        trained = self.run.training_slide(identity) if self.run else None
        mpp = self._table_mpp(identity) or choices.mpp or (trained.mpp if trained else None)
        typed = reader.spacing is None and mpp is not None
        if mpp or choices.plane:
            reader.close()
            reader = open_slide(path, mpp=mpp, plane=choices.plane)
        self._change_slide(OpenSlide(reader, identity, mpp, typed, choices.plane))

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
        if self.result is None:
            self.refresh()

    def close_slide(self) -> None:
        self._change_slide(None)

    def tell(self, *, mpp: float | None = None, plane: int | None = None) -> None:
        """Remember the open slide's scale or the focal plane to analyse, and open it again with that."""
        if self.slide:
            remember(self.slide.id, mpp=mpp, plane=plane)
            if mpp:
                self._corrected_scales[self.slide.id] = mpp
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

    def retrain(self, **settings: object) -> None:
        """Train again into a new folder beside the run, with the present corrections, and load that."""
        if (run := self.run) is None or self.training:
            return
        job = Job("Retraining", "napari_emmil:retrain", (run, free_folder(run.folder)), settings)
        self.start_training(job, previous=run)

    def start_training(self, job: Job, previous: Run | None = None) -> None:
        def advance(event: Event) -> None:
            if isinstance(event, RoundFinished):
                self.history = (*self.history[: event.summary.index], event.summary)

        def finish(outcome: Run | EmmilError) -> None:
            if isinstance(outcome, Run):
                self.use_run(outcome, previous)
            else:
                self.report_error(outcome)
            self.training = None

        job.on_event = advance
        job.on_done = job.on_error = finish
        self.error, self.history, self.training = "", (), job
        self.jobs.submit(job)

    def refresh(self) -> None:
        """Show the open slide's kept result, or else analyse it."""
        self._clear_result()
        if not (self.slide and self.run):
            return
        try:
            self._exclusions = corrections_of(self.slide.id).exclusions
            given = self._given(self.slide.id)
            if kept := kept_path(self.run, self.slide.id, folders=self.result_folders, **given):
                self._show(read_result(kept))
        except EmmilError as error:
            self.report_error(error)
        if self.result is None and self.slide.reader.spacing:
            self.analyse()

    def analyse(self) -> None:
        if not (self.slide and self.run) or self.analysis:
            return
        self.no_answer = ""
        job = self._analysis_job(self.slide.path, self.slide.id, Priority.OPEN_SLIDE)
        job.on_event = partial(self._advance, job)
        self.analysis = job
        self.jobs.submit(job)

    def analyse_in_background(self, slides: Sequence[tuple[Path, str]], *, first: bool = False) -> None:
        """Queue (path, slide id) pairs behind all other work. `analysed` announces each."""
        for path, identity in slides if self.run else ():
            self.jobs.submit(self._analysis_job(path, identity, Priority.BACKGROUND), first=first)

    def _analysis_job(self, path: Path, identity: str, priority: Priority) -> Job:
        run, options = self.run, self._given(identity)
        assert run
        function = "napari_emmil:analyse"
        job = Job(f"Analysing {path.name}", function, (run, path), options, priority=priority)
        job.on_done = job.on_error = partial(self._finish, job, run, path)
        return job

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

    def _given(self, identity: str) -> dict[str, Any]:
        """What the label table adds to a slide, as the options of `analyse`."""
        assert self.run
        entry = self.entry(identity)
        covariates = covariate_cells(self.run.model, entry.columns) if entry else None
        return {"mpp": self._table_mpp(identity), "covariates": covariates}

    def _table_mpp(self, identity: str) -> float | None:
        row = self.entry(identity)
        return self._corrected_scales.get(identity) or (row.mpp if row else None)

    def _follow_exclusions(self, of_slide: str) -> None:
        if (
            self.slide
            and self.slide.id == of_slide
            and corrections_of(of_slide).exclusions != self._exclusions
        ):
            cell, self._picked_class = self.selected_cell, self.shown_class
            self.refresh()
            self.selected_cell = cell

    def _follow_cohort(self) -> None:
        """A table that arrives after the slide may bring its scale or its covariates."""
        if not (self.slide and self.entry(self.slide.id)):
            return
        try:
            if self._table_mpp(self.slide.id) not in (None, self.slide.mpp):
                self.open_slide(self.slide.path)
            elif self.run and self.run.model.covariates:
                self.refresh()
        except EmmilError as error:
            self.report_error(error)
