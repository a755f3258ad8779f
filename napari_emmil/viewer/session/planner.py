"""Keeps the session's plan and cohort in step with its set-up, and with the files that it names."""

from functools import partial
from pathlib import Path

from napari_emmil.study.setup import SETUP_FILE, Setup
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.state import State
from napari_emmil.viewer.session.training_plan import Plan, Stamps, make_plan, stamps_of


class Planner:
    def __init__(self, state: State) -> None:
        self._state = state
        self._checking, self._looking = Latest(state.jobs), Latest(state.jobs)
        self._setup_stamps: Stamps = {}
        self.last: Plan | None = None
        """The newest plan, which stays on show while an edit is checked."""
        state.events.slide.connect(self._follow_scale, max_args=0)

    @property
    def busy(self) -> bool:
        return self._checking.pending

    def set_up(self, setup: Setup, *, save: bool) -> None:
        state = self._state
        self._looking.cancel()
        state.setup = setup
        if folder := state.study.folder:
            with state.reporting():
                if save:
                    state.study.save(setup)
        self._setup_stamps = stamps_of([folder / SETUP_FILE] if folder else [])
        self.check()

    def withdraw(self) -> None:
        """The set-up is being edited, so nothing may start from it."""
        self._checking.cancel()
        self._looking.cancel()
        self._state.plan = None

    def check(self, *, afresh: bool = False) -> None:
        """The slides are opened again only if what is read from the table has changed, unless `afresh`."""
        state = self._state
        self.withdraw()
        if state.setup.labels:
            work = partial(make_plan, state.setup, state.study, None if afresh else self.last)
            self._checking.ask_at_length(work, self._adopt)
        elif self.last:
            self.last = state.cohort = None
        state.checked.emit()

    def follow_files(self) -> None:
        """Call it now and then. Looking suits a network drive, and a program that saves by renaming."""
        state = self._state
        is_edited = state.plan is None and state.setup.labels is not None
        if not (is_edited or self._looking.pending):
            known = self._setup_stamps | (state.plan.stamps if state.plan else {})
            if known:
                self._looking.ask(partial(stamps_of, list(known)), partial(self._compare, known))

    def _compare(self, known: Stamps, now: Stamps) -> None:
        state = self._state
        changed: set[Path] = {path for path in known if known[path] != now[path]}
        if changed:
            state.error = ""  # it may be about what has just been mended
        if changed & self._setup_stamps.keys():
            self._setup_stamps = {path: now[path] for path in self._setup_stamps}
            with state.reporting():
                self.set_up(state.study.setup, save=False)
        elif changed:
            self.check()

    def _adopt(self, plan: Plan) -> None:
        state, self.last = self._state, plan
        state.cohort = plan.cohort
        state.plan = plan
        state.checked.emit()
        if plan.estimate:
            state.jobs.warm_up()

    def _follow_scale(self) -> None:
        slide = self._state.slide
        entry = self._state.entry(slide.slide_id) if slide else None
        if self.last and slide and entry and (entry.mpp, entry.plane) != (slide.mpp, slide.plane):
            typed = self._state.study.typed[slide.slide_id]
            if (entry.mpp, entry.plane) != (entry.stated_mpp or typed.mpp, typed.plane):
                self.check(afresh=True)
