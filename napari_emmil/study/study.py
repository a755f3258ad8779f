"""A study: one folder for a set-up, what people entered about its slides, and what was made of them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from napari_emmil.arrays import PathLike
from napari_emmil.errors import SlideError, StoreError
from napari_emmil.slides.files import find_slides, slide_id
from napari_emmil.slides.ref import SlideRef
from napari_emmil.store.files import writing
from napari_emmil.store.folders import cache_folder
from napari_emmil.study.index import SlideIndex
from napari_emmil.study.ledger import drop_outputs, note_output
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import REVIEWS_FILE, Reviews
from napari_emmil.study.setup import SETUP_FILE, Setup, earlier_place, read_setup, settle, write_setup
from napari_emmil.study.slides import TypedSlides

BOOKMARK_FILE = "window.json"
"""Where the user left off in the viewer. It names the last slide."""
Output = Literal["run", "evaluation"]


@dataclass(frozen=True)
class Study:
    """Only a handle: it pickles, and each question reads the disk.

    With no folder it stands for work outside any study. That has no marks, but remembers scales and planes.
    """

    folder: Path | None = None

    @staticmethod
    def open(study: "Study | PathLike | None") -> "Study":
        if study is None or isinstance(study, Study):
            return study or NO_STUDY
        path = Path(study).resolve()
        folder = path.parent if path.name == SETUP_FILE else path
        if not (folder / SETUP_FILE).is_file():
            raise StoreError(
                f"{study} is not a study: it has no {SETUP_FILE}. Choose a study's folder, or start one."
            )
        if earlier := earlier_place(folder):
            settle(folder, moved_alone=SlideIndex(folder).is_left_at(earlier))
            drop_outputs([] if earlier.exists() else [earlier])
        read_setup(folder)  # a wrong edit is named at once
        note_output(folder)
        return Study(folder)

    @staticmethod
    def around(output: Path) -> "Study":
        """The study among whose runs or evaluations that folder lies, if any."""
        home = output.resolve().parent.parent
        return Study.open(home if (home / SETUP_FILE).is_file() else None)

    @staticmethod
    def create(folder: PathLike, setup: Setup | None = None) -> "Study":
        """The folder may hold other things, such as the table and the slides."""
        path = Path(folder).resolve()
        if (path / SETUP_FILE).exists():
            raise StoreError(f"{folder} is a study already. Open it, or choose another folder.")
        if (path / REVIEWS_FILE).exists():
            raise StoreError(f"{folder} holds the {REVIEWS_FILE} of other work. Choose another folder.")
        with writing(path):
            path.mkdir(0o700, parents=True, exist_ok=True)
        write_setup(path, setup or Setup())
        return Study.open(path)

    @property
    def setup(self) -> Setup:
        return read_setup(self.folder) if self.folder else Setup()

    def save(self, setup: Setup) -> None:
        write_setup(self._own_folder, setup)

    def follow_move(self, given: Setup, slide_ids: Iterable[str]) -> Setup:
        """A table or slides given in place of its own, which have gone, take that place for good.

        `slide_ids` are of the given cohort. Another cohort, given while a drive is away, changes nothing.
        """
        stored = moved = self.setup
        if (known := self.index.names()) and known.keys().isdisjoint(slide_ids):
            return given
        if stored.labels and not stored.labels.exists():
            moved = replace(moved, labels=given.labels)
        if stored.with_moved_slides(()).slides != stored.slides:
            moved = moved.with_moved_slides(given.slides)
            given = replace(given, slides=moved.slides)
        if moved != stored:
            with suppress(StoreError):  # a backup may be read-only
                self.save(moved)
        return given

    @property
    def reviews(self) -> Reviews:
        return Reviews(self.folder and self.folder / REVIEWS_FILE)

    @property
    def typed(self) -> TypedSlides:
        # Beside the cached work, but never evicted, so a cluster that shares the cache shares the scales.
        return TypedSlides(self.folder / "typed" if self.folder else cache_folder() / "scales")

    @property
    def index(self) -> SlideIndex:
        return SlideIndex(self.folder)

    def marks(self, slide_id: str) -> Marks:
        saved = [each for each in self.reviews.entries(slide_id) if each.note.shape is not None]
        return Marks(tuple(each.note for each in saved), tuple(each.action for each in saved))

    def resolve[Ref: SlideRef](self, slide: Ref, recorded: float | None = None) -> Ref:
        """The slide with the scale and the plane at which it is read. A scale is never guessed.

        The first of these wins: the one that it came with, from a table or an argument; the one typed for it;
        the one `recorded` in a run that trained on it, or in a results folder; the file's own.
        """
        typed = self.typed[slide.slide_id]
        return replace(slide, mpp=slide.mpp or typed.mpp or recorded, plane=typed.plane)

    def locate(self, slides: Sequence[SlideRef]) -> list[Path]:
        """Where each is now, if it has moved to one of the study's folders, under any name."""
        lost = {slide.slide_id: slide.shown.name for slide in slides if not slide.shown.exists()}
        seen = self.index.paths() if lost else {}
        found = {each: seen[each] for each in lost.keys() & seen if seen[each].exists()}
        folders = self.setup.slides if len(found) < len(lost) else ()
        files, names = (
            [path for each in folders if each.is_dir() for path in find_slides(each)],
            set(lost.values()),
        )
        for path in sorted(files, key=lambda path: path.name not in names):
            with suppress(SlideError):
                if len(found) < len(lost) and (identity := slide_id(path)) in lost:
                    found.setdefault(identity, path)
        return [found.get(slide.slide_id, slide.shown) for slide in slides]

    def outputs(self, kind: Output) -> list[Path]:
        """Its numbered folders of that kind, finished or not, oldest first."""
        found: Iterable[Path] = self.folder.glob(f"{kind}s/{kind}-*") if self.folder else ()
        return sorted((path for path in found if _number(path)), key=_number)

    def output_for(self, kind: Output, suits: Callable[[Path], bool] = lambda _: False) -> Path:
        """The last of `outputs` if it `suits`, so that a repeated command resumes. Otherwise a new one."""
        earlier = self.outputs(kind)
        if earlier and suits(earlier[-1]):
            return earlier[-1]
        return self._own_folder / f"{kind}s" / f"{kind}-{_number(earlier[-1]) + 1 if earlier else 1}"

    def results_of(self, run: Path, run_id: str) -> Path:
        """Where `predict` writes by default."""
        own = run.resolve().parent.parent == self.folder
        return self._own_folder / "results" / (run.name if own else f"{run.name}-{run_id[:8]}")

    @property
    def _own_folder(self) -> Path:
        if self.folder is None:
            raise StoreError(
                "There is no study to keep this in. Give a study with --study, or a folder with --out."
            )
        return self.folder


NO_STUDY = Study()


def _number(output: Path) -> int:
    digits = output.name.partition("-")[2]
    return int(digits) if digits.isdecimal() else 0
