"""The listed slides and what is known about each, filled in from disk a little at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_emmil.cohort.cohort import Cohort
from napari_emmil.errors import EmmilError
from napari_emmil.model.result import SlideResult
from napari_emmil.model.target import Case
from napari_emmil.study.reviews import SlideReview
from napari_emmil.study.slides import Typed
from napari_emmil.text import text_key
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.state import State
from napari_emmil.viewer.session.worklist.items import UNREVIEWED, Finding, Item, list_items
from napari_emmil.viewer.session.worklist.loading import Facts, KeptResults, take_turn

_MOST_IN_A_TURN = 400


class Catalogue:
    changed = Signal()
    reset = Signal()
    """The slides, the run or what is hidden changed, so no earlier order holds."""

    def __init__(self, session: State) -> None:
        self._session = session
        self.items: dict[Path, Item] = {}
        self.patients: dict[str, list[Item]] = {}
        """The slides of each patient who has several, by the patient's `text_key`."""
        self.patient_of: dict[Item, str] = {}
        self.unlisted: Counter[str] = Counter()
        """By patient, how many slides of the label table are not listed, or have no file."""
        self.with_cohort = True
        self.touched: set[Item] = set()
        """Slides whose place in an order may have changed. The worklist empties it."""
        self._cases: dict[str, Case | None] = {}
        self._judged: set[str] = set()
        """Whose case is up to date. The others keep their old one meanwhile, so that no line jumps."""
        self._reviews: dict[str, SlideReview] = {}
        self._unsaved: dict[str, Typed] = {}
        """By slide id, what was typed with no study."""
        self._unsurveyed: dict[Item, None] = {}
        self._listing, self._surveying = Latest(session.jobs), Latest(session.jobs)
        events = session.events
        events.paths.connect(self._relist, max_args=0)
        events.cohort.connect(lambda: self.include_cohort(True), max_args=0)
        for signal in (events.run, events.result_folders):
            signal.connect(self._start_over, max_args=0)
        for signal in (events.blinded, events.reviewer):
            signal.connect(self._on_blinding, max_args=0)
        session.study_changed.connect(self._on_study)
        events.analysis.connect(self._on_analysis, max_args=0)
        events.slide.connect(self._on_opened, max_args=0)
        events.result.connect(self._on_result, max_args=0)
        session.analysed.connect(self._on_analysed, max_args=2)
        session.reviews_changed.connect(self._on_reviewed, max_args=1)
        self._relist()

    @property
    def busy(self) -> bool:
        return self._listing.pending or self._surveying.pending

    @property
    def current(self) -> Item | None:
        """The open slide, if it is listed."""
        return self.items.get(self._session.slide.path.absolute()) if self._session.slide else None

    @property
    def kept(self) -> KeptResults:
        return KeptResults.of(self._session)

    def include_cohort(self, include: bool) -> None:
        """Whether the label table's slides are listed beside those that the user opened."""
        self.with_cohort = include
        self._relist()

    def case(self, patient: str) -> Case | None:
        """None while any of the patient's slides is hidden, since the case label would give it away."""
        found = self._cases.get(patient)
        hidden = found and self._session.blinded and any(item.hidden for item in self.patients[patient])
        return None if hidden else found

    def open_case(self) -> list[Item]:
        """The open slide and its patient's others, unless blinded reading hides one of them."""
        patient = self.patient_of.get(self.current) if self.current else None
        items = self.patients[patient] if patient else []
        return [] if any(item.hidden for item in items) else items

    def hurry(self, items: Iterable[Item]) -> None:
        """Survey these first: they are on screen."""
        if wanted := {item: None for item in items if item in self._unsurveyed}:
            self._unsurveyed = wanted | self._unsurveyed

    def type_in(self, item: Item, typed: Typed) -> None:
        identity, values = item.slide_id, typed.model_dump(include={"label", "patient"})
        self._session.enter(
            lambda study: study.typed.update(identity, **values), "To save labels, start a study."
        )
        item.typed = typed
        if self._session.study.folder is None:
            self._unsaved[identity] = typed
        self._touch(item)
        self._regroup()
        self._continue()

    def _on_study(self) -> None:
        self._unsaved.clear()
        for item in self.items.values():
            item.typed = None
        self._reviews = {}
        self._start_over()
        self._relist()

    def _relist(self) -> None:
        def adopt(found: tuple[list[Item], dict[str, SlideReview]]) -> None:
            self.items, self._reviews = {item.path: item for item in found[0]}, found[1]
            self.unlisted = _unlisted(cohort, self.items, with_cohort=with_cohort) if cohort else Counter()
            self._start_over(forget=False)
            self._on_opened()

        def work() -> tuple[list[Item], dict[str, SlideReview]]:
            entries = cohort.entries if cohort and with_cohort else ()
            items = list_items([*paths, *(entry.shown for entry in entries)], cohort, old)
            try:
                return items, reviews.overview()
            except EmmilError:  # the Review tab explains it; the slides can still be listed
                return items, {}

        paths, cohort, with_cohort, old = (
            self._session.paths,
            self._session.cohort,
            self.with_cohort,
            self.items,
        )
        reviews = self._session.study.reviews
        self._listing.ask(work, adopt)

    def _start_over(self, forget: bool = True) -> None:
        self._surveying.cancel()
        if forget:
            for item in self.items.values():
                item.kept, item.problem, item.surveyed = None, "", False
        self._unsurveyed = {item: None for item in self.items.values() if not item.surveyed}
        self._cases.clear()
        self._judged.clear()
        for item in self.items.values():
            self._annotate(item)
        self._regroup()
        self.reset.emit()
        self._continue()

    def _on_blinding(self) -> None:
        for item in self.items.values():
            self._hide(item)
        self.reset.emit()

    def _annotate(self, item: Item) -> None:
        session = self._session
        item.trained = session.run.training_slide(item.slide_id) if session.run else None
        item.review = self._reviews.get(item.slide_id, UNREVIEWED)
        self._hide(item)
        self._touch(item)

    def _touch(self, item: Item) -> None:
        self.touched.update(self.patients.get(self.patient_of.get(item, ""), [item]))

    def _hide(self, item: Item) -> None:
        item.hidden = self._session.blinding.hides(item.review)

    def _regroup(self) -> None:
        groups = defaultdict(list)
        for item in self.items.values():
            if patient := item.patient:
                groups[text_key(patient)].append(item)
        old, self.patients = self.patients, {key: items for key, items in groups.items() if len(items) > 1}
        self.patient_of = {item: key for key, items in self.patients.items() for item in items}
        self._cases = {key: case for key, case in self._cases.items() if self.patients.get(key) == old[key]}
        self._judged &= self._cases.keys()
        if self.patients != old:
            self._surveying.cancel()
            self.touched.update(self.items.values())

    def _on_opened(self) -> None:
        if (slide := self._session.slide) and (item := self.current):
            patient = item.patient
            if item.slide_id != slide.slide_id:  # not yet surveyed, or replaced under the same name
                item.slide_id, item.typed, item.kept = slide.slide_id, None, None
                self._annotate(item)
            with suppress(EmmilError):  # the survey reports it
                item.typed = self._unsaved.get(slide.slide_id) or self._session.study.typed[slide.slide_id]
            item.problem, item.opens = "", True
            if item.patient != patient:
                self._regroup()
            self._on_result()
            self._recheck(item)

    def _on_analysis(self) -> None:
        """The open slide is analysed only if no result holds, as after a new scale or an outline."""
        if self._session.analysis and (item := self.current) and item.kept:
            item.kept = None
            self._recheck(item)

    def _on_result(self) -> None:
        if (result := self._session.result) and (item := self.current):
            self._on_analysed(item.path, result)

    def _on_analysed(self, path: Path, outcome: SlideResult | EmmilError) -> None:
        if item := self.items.get(path.absolute()):
            if isinstance(outcome, SlideResult):
                item.kept, item.problem = Finding.of(outcome.answer), ""
            else:
                item.kept, item.problem = None, str(outcome)
            self._recheck(item)

    def _on_reviewed(self, slide_id: str) -> None:
        self._reviews[slide_id] = self._session.study.reviews.of_slide(slide_id)
        for item in self.items.values():
            if item.slide_id == slide_id:
                self._annotate(item)
        self.changed.emit()

    def _recheck(self, item: Item) -> None:
        self._surveying.cancel()  # what is being read now may be older than this news
        self._touch(item)
        self._judged.discard(self.patient_of.get(item, ""))
        self._unsurveyed = {item: None} | self._unsurveyed
        self._continue()

    def _continue(self) -> None:
        """Start the next turn: slides first, because they say who the patients are."""
        if not self._surveying.pending:
            kept, patients, unlisted = self.kept, self.patients, self.unlisted
            unjudged = (key for key in patients if key not in self._judged)
            if items := list(islice(self._unsurveyed, _MOST_IN_A_TURN)):
                self._take_turn(kept.facts, items, self._keep_facts)
            elif kept.run and (keys := list(islice(unjudged, _MOST_IN_A_TURN))):
                self._take_turn(lambda key: kept.case(patients[key], unlisted[key]), keys, self._keep_cases)
        self.changed.emit()

    def _take_turn(self, work: Callable[[Any], Any], tasks: list[Any], keep: Callable[[Any], None]) -> None:
        def finish(found: object) -> None:
            keep(found)
            self._continue()

        self._surveying.ask(partial(take_turn, work, tasks), finish)

    def _keep_cases(self, found: list[tuple[str, Case | None]]) -> None:
        self._cases.update(found)
        self.touched.update(item for patient, _ in found for item in self.patients[patient])
        self._judged.update(patient for patient, _ in found)

    def _keep_facts(self, found: list[tuple[Item, Facts]]) -> None:
        moved = False
        for item, facts in found:
            del self._unsurveyed[item]
            patient = item.patient
            item.slide_id, item.typed = (
                facts.slide_id or item.slide_id,
                item.typed or self._unsaved.get(facts.slide_id) or facts.typed,
            )
            item.kept, item.problem = item.kept or facts.finding, item.problem or facts.problem
            item.surveyed = True
            self._annotate(item)
            moved |= item.patient != patient
        if moved:
            self._regroup()


def _unlisted(cohort: Cohort, listed: Container[Path], *, with_cohort: bool) -> Counter[str]:
    files = [*cohort.unused, *(() if with_cohort else ((e.patient, e.shown) for e in cohort.entries))]
    patients = (patient for patient, path in files if path.absolute() not in listed)
    return Counter(map(text_key, (*patients, *cohort.lacking)))
