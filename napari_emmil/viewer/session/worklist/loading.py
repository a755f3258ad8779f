"""What the disk knows about listed slides. These functions run in a thread, and change nothing."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from napari_emmil.cohort.cohort import Entry
from napari_emmil.errors import EmmilError, StoreError
from napari_emmil.model.result import Summary, read_summary
from napari_emmil.model.run import Run
from napari_emmil.model.target import Case
from napari_emmil.prediction.kept_results import find_result
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.slides import Typed
from napari_emmil.study.study import Study
from napari_emmil.viewer.session.state import State
from napari_emmil.viewer.session.worklist.items import Finding, Item

_TURN_SECONDS = 0.04


class Facts(NamedTuple):
    slide_id: str = ""
    typed: Typed | None = None
    finding: Finding | None = None
    problem: str = ""


@dataclass(frozen=True)
class KeptResults:
    """Where the kept results of one run are."""

    run: Run | None
    study: Study
    folders: tuple[Path, ...]

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(state.run, state.study, state.result_folders)

    def find(self, path: Path, identity: str, row: Entry | None) -> tuple[SlideRef, Path | None]:
        """The slide with its scale and plane, and its result if one is kept."""
        slide = SlideRef(name=path.name, path=path, slide_id=identity, mpp=row.stated_mpp if row else None)
        if self.run is None:
            return self.study.resolve(slide), None
        return find_result(self.run, slide, self.study, row.columns if row else None, self.folders)

    def facts(self, item: Item) -> Facts:
        try:
            identity = item.slide_id or slide_id(item.path)
            summary = self.summary(item, identity)
            return Facts(
                identity, self.study.typed[identity], Finding.of(summary.answer) if summary else None
            )
        except EmmilError as error:
            return Facts(problem=str(error))

    def case(self, items: Sequence[Item], unlisted: int) -> Case | None:
        """`unlisted` more of the patient's slides are in the label table, but not among `items`."""
        summaries = [summary for item in items if (summary := self.summary(item, item.slide_id))]
        if not (self.run and summaries):
            return None
        missing = len(items) + unlisted - len(summaries)
        return self.run.model.target.case(summaries, missing)

    def result_path(self, item: Item, identity: str) -> Path | None:
        return self.find(item.path, identity, item.entry)[1] if self.run and identity else None

    def summary(self, item: Item, identity: str) -> Summary | None:
        try:
            path = self.result_path(item, identity)
            return read_summary(path) if path else None
        except StoreError:  # evicted meanwhile, or damaged: it is analysed again
            return None


def take_turn[Task, Found](work: Callable[[Task], Found], tasks: Iterable[Task]) -> list[tuple[Task, Found]]:
    """Do the first tasks, for a moment only, so that thumbnails and exports also get the thread."""
    done, end = [], time.monotonic() + _TURN_SECONDS
    for task in tasks:
        done.append((task, work(task)))
        if time.monotonic() > end:
            break
    return done
