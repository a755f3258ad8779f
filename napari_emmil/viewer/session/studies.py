"""Starting, opening and leaving a study, so that the window is as it was left."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from napari_emmil.arrays import PathLike
from napari_emmil.errors import EmmilError
from napari_emmil.evaluation.record import RECORD
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.run import INDEX, Run
from napari_emmil.slides.files import slide_id
from napari_emmil.study.old_record import adopt
from napari_emmil.study.setup import SETUP_FILE, Setup, portable_path
from napari_emmil.study.study import NO_STUDY, Output, Study
from napari_emmil.viewer.session.bookmark import (
    Bookmark,
    OpenedSlide,
    note_recent,
    read_bookmark,
    write_bookmark,
)
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.worklist.items import natural_key


class Studies:
    """Its methods raise `EmmilError`, and then leave the session as it was."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._saved = Bookmark()
        self._awaited: OpenedSlide | None = None
        """The last slide, while it has moved or its row of the table is yet to be read."""
        self._last: OpenedSlide | None = None
        session.events.slide.connect(self._note_slide, max_args=0)
        session.events.cohort.connect(self._open_awaited, max_args=0)
        session.events.paths.connect(self._open_awaited, max_args=0)

    def open(self, given: Study | PathLike, *, with_slide: bool = True) -> None:
        session, study = self._session, Study.open(given)
        if study == session.study:
            return
        setup = study.setup
        self._leave(study)
        self._enter(study, setup)
        if study.folder:
            self._restore(study.folder, read_bookmark(study.folder), with_slide)
        if gone := [folder for folder in setup.slides if not folder.is_dir()]:
            remedy = "Connect its drive, or choose Study > Find moved slides."
            session.error = f"The slides are no longer in {gone[0]}. {remedy}"

    def close(self) -> None:
        self.open(NO_STUDY)

    def create(self, folder: Path, *, adopting: bool = False) -> None:
        """Work that had no study goes into it. Beside another study, it starts empty."""
        session, carries_on = self._session, self._session.study.folder is None
        if not carries_on:
            self._require_idle()
        setup = session.setup if carries_on else Setup()
        study = Study.create(folder, setup)
        if adopting:
            adopt(study)
        if carries_on:
            self._take_scales(study)
            self._save_entries(study)
        else:
            self._leave(study)
        self._enter(study, setup)
        self.save()

    def adopt_old_record(self) -> None:
        session = self._session
        adopt(session.study)
        session.study_changed.emit()

    def find_moved(self, folder: Path) -> None:
        """The slides are now in that folder. They are known by their content, whatever their names."""
        session = self._session
        session.error = ""
        session.set_up(session.setup.with_moved_slides([folder]))
        if session.setup.labels is None:
            session.open_folder(folder)

    def suggest_folder(self) -> Path:
        """Beside the table, unless that is among the slides or belongs to the open study."""
        session = self._session
        labels, slides = session.setup.labels, session.setup.slides
        stem = Path.home() / "emmil-studies" / "study"
        if session.study.folder:
            stem = session.study.folder.with_name("study")
        elif labels and not any(map(labels.is_relative_to, slides)):
            stem = labels.with_name(f"{labels.stem}-study")
        places = (Path(f"{stem}-{number}") if number > 1 else stem for number in count(1))
        return next(place for place in places if not os.path.lexists(place))

    def save(self) -> None:
        """The bookmark, if it has changed. All else is saved as it is entered."""
        if (home := self._session.study.folder) and (bookmark := self._bookmark(home)) != self._saved:
            self._saved = bookmark
            write_bookmark(home, bookmark)

    def _require_idle(self) -> None:
        if job := self._session.training or self._session.evaluating:
            raise EmmilError(f"{job.title} is under way in this study. Wait for it, or press Stop.")

    def _leave(self, successor: Study) -> None:
        session = self._session
        self._require_idle()
        session.leaving.emit()
        self.save()
        self._save_entries(successor)
        self._awaited = self._last = None
        session.clear()

    def _enter(self, study: Study, setup: Setup) -> None:
        session, self._saved = self._session, Bookmark()
        session.study = study
        session.set_up(setup, save=False)
        session.study_changed.emit()
        if study.folder:
            note_recent(study.folder)

    def _save_entries(self, study: Study) -> None:
        session = self._session
        while session.unsaved:
            session.unsaved[0](study)
            session.unsaved = session.unsaved[1:]

    def _take_scales(self, study: Study) -> None:
        """Those of the slides at hand, so that starting a study changes no answer."""
        session = self._session
        at_hand = {item.slide_id for item in session.worklist.catalogue.items.values()}
        at_hand.update(
            each.slide_id
            for each in (*(session.cohort.entries if session.cohort else ()), session.slide)
            if each
        )
        for identity in at_hand.intersection(NO_STUDY.typed.ids()):
            study.typed.update(identity, **NO_STUDY.typed[identity].model_dump(include={"mpp", "plane"}))

    def _bookmark(self, home: Path) -> Bookmark:
        def kept(path: Path | None) -> str | None:
            return portable_path(path, home) if path else None

        session, slide = self._session, self._last or self._awaited
        run, evaluation = kept(session.run.folder) if session.run else None, kept(session.evaluation)
        newest = self._saved.newest
        return Bookmark(
            run=run,
            previous_run=kept(session.previous_run.folder) if session.previous_run else None,
            evaluation=evaluation,
            newest=(_later("run", newest[0], run), _later("evaluation", newest[1], evaluation)),
            slide=slide and slide.model_copy(update={"path": kept(Path(slide.path))}),
            folder=kept(session.folder),
            result_folders=tuple(portable_path(each, home) for each in session.result_folders),
            selection=vars(session.selection) if session.selection else None,
            shown_map=session.shown_map,
            opacity=session.opacity,
            look=session.look,
            device=session.device,
            choices=dict(session.choices),
        )

    def _restore(self, home: Path, bookmark: Bookmark, with_slide: bool) -> None:
        def place(text: str) -> Path:
            return Path(os.path.normpath(home / text))

        session = self._session
        runs, evaluations = (
            _finished(session.study, "run", INDEX),
            _finished(session.study, "evaluation", RECORD),
        )
        newest = runs[-1] if runs else None, evaluations[-1] if evaluations else None
        self._saved = bookmark.model_copy(update={"newest": newest})
        if newest[0] not in (bookmark.newest[0], bookmark.run, bookmark.previous_run):
            earlier = runs[-2] if len(runs) > 1 else None
            bookmark = bookmark.model_copy(
                update={"run": newest[0], "previous_run": earlier, "selection": None}
            )
        evaluation = bookmark.evaluation if newest[1] == bookmark.newest[1] else newest[1]
        session.device, session.choices = bookmark.device, dict(bookmark.choices)
        session.evaluation = place(evaluation) if evaluation else None
        session.result_folders = tuple(map(place, bookmark.result_folders))
        if bookmark.opacity is not None:
            session.shown_map, session.opacity = bookmark.shown_map, bookmark.opacity
            session.look = bookmark.look
        if bookmark.run:
            with session.reporting():
                run, previous = Run(place(bookmark.run)), None
                with suppress(EmmilError):  # the user may have deleted it
                    previous = Run(place(bookmark.previous_run)) if bookmark.previous_run else None
                session.use_run(run, previous)
                with suppress(TypeError):
                    session.selection = Selection(**bookmark.selection or vars(run.model.selection))
        if bookmark.folder and place(bookmark.folder).is_dir():
            session.open_folder(place(bookmark.folder), with_cohort=True)
        if bookmark.slide and with_slide:
            self._awaited = bookmark.slide.model_copy(update={"path": str(place(bookmark.slide.path))})
            self._open_awaited()

    def _note_slide(self) -> None:
        """One that is closed stays the last, since napari closes its layers before its window."""
        if slide := self._session.slide:
            self._last = OpenedSlide(path=str(slide.path.absolute()), slide_id=slide.slide_id, mpp=slide.mpp)
            self._awaited = None

    def _open_awaited(self) -> None:
        session, wanted = self._session, self._awaited
        if wanted is None or session.slide:
            return
        entry, path = session.entry(wanted.slide_id), Path(wanted.path)
        path = entry.shown if entry else next((p for p in session.paths if p.name == path.name), path)
        with suppress(EmmilError):  # it stays awaited
            needs_row = bool(session.run and session.run.model.covariates)
            needs_row |= session.find_result(path, wanted.slide_id)[0].mpp != wanted.mpp
            if (
                not (needs_row and session.setup.labels and not session.cohort)
                and slide_id(path) == wanted.slide_id
            ):
                error = session.error
                session.open_slide(path)
                session.error = session.error or error
                if not entry and session.setup.labels is None:
                    session.paths = tuple(dict.fromkeys([*session.paths, path]))


def is_study(folder: Path) -> bool:
    return os.path.isfile(folder / SETUP_FILE)  # noqa: PTH113 (False, too, on a drive that refuses)


def _later(kind: Output, known: str | None, shown: str | None) -> str | None:
    own = (each for each in (known, shown) if each and each.startswith(f"{kind}s/{kind}-"))
    return max(own, key=natural_key, default=None)


def _finished(study: Study, kind: Output, sign: str) -> list[str]:
    """As the bookmark has them."""
    return [f"{each.parent.name}/{each.name}" for each in study.outputs(kind) if (each / sign).exists()]
