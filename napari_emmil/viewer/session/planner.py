"""Keeps the session's plan and cohort in step with its set-up."""

from functools import partial

from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.state import State
from napari_emmil.viewer.session.training_plan import Plan, make_plan


class Planner:
    def __init__(self, state: State) -> None:
        self._state = state
        self._checking = Latest(state.jobs)
        self.last: Plan | None = None
        """The newest plan, which stays on show while an edit is checked."""
        state.events.setup.connect(self.check, max_args=0, priority=1)
        state.events.slide.connect(self._follow_scale, max_args=0)

    @property
    def busy(self) -> bool:
        return self._checking.pending

    def withdraw(self) -> None:
        """The set-up is being edited, so nothing may start from it."""
        self._checking.cancel()
        self._state.plan = None

    def check(self, *, afresh: bool = False) -> None:
        """The slides are opened again only if the table's preview changed, unless `afresh`."""
        setup = self._state.setup
        if setup.labels is None:
            self._checking.cancel()
            self.last = None
        else:
            self._checking.ask_at_length(
                partial(make_plan, setup, None if afresh else self.last), self._adopt
            )
        self._state.plan = None

    def _adopt(self, plan: Plan) -> None:
        state, self.last = self._state, plan
        if plan.cohort:
            state.cohort = plan.cohort
        state.plan = plan
        if plan.estimate:
            state.jobs.warm_up()

    def _follow_scale(self) -> None:
        slide = self._state.slide
        entry = self._state.entry(slide.id) if slide else None
        if self.last and slide and slide.typed_scale and entry and entry.mpp != slide.mpp:
            self.check(afresh=True)
