"""Which patches the gallery lists, and how its selection and the slide follow each other."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from napari_emmil.arrays import Floats
from napari_emmil.errors import EmmilError
from napari_emmil.model.run import Run
from napari_emmil.review import patch_lists
from napari_emmil.review.kinds import TissueKind, kinds_of
from napari_emmil.review.patch_lists import NO_PATCHES, Patch, PatchList
from napari_emmil.review.training_tissue import Source
from napari_emmil.slides.patches import patch_box
from napari_emmil.study.marks import patch_shape
from napari_emmil.study.reviews import Note, SlideReview
from napari_emmil.study.study import Study
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.overlays.previewing import Previewing
from napari_emmil.viewer.session.state import Blinding
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.review.gallery import Gallery
from napari_emmil.viewer.tabs.review.patch_pictures import same_slide
from napari_emmil.viewer.widgets.controls import button, combo, fill, label, show_text
from napari_emmil.viewer.widgets.timers import single_shot

MOST, LEAST, ON_SLIDE, IN_COHORT, SIMILAR, ALIKE, RULED_OUT, KINDS = LISTS = (
    "Strongest evidence",
    "Weakest evidence",
    "Worth reviewing",
    "Worth reviewing in all training slides",
    "Similar training patches",
    "Look-alikes of your last mark",
    "Ruled out in training slides",
    "Kinds of tissue",
)
_ACROSS = (IN_COHORT, SIMILAR, ALIKE, RULED_OUT, KINDS)
_PROPOSED, _ALIKE = 500, 48
_SETTLE_MS = 120  # a dragged slider asks for a new order many times a second


class PatchBrowser(QWidget):
    listed = Signal()
    """The list, or the marks on it, have changed."""
    kinds_found = Signal(list)

    def __init__(self, tab: Tab, previewing: Previewing) -> None:
        super().__init__()
        self._panel, self._session, self._previewing = tab.panel, tab.session, previewing
        self.examples: Sequence[Note] = ()
        """The marks whose look-alikes are listed."""
        self.gallery = Gallery(tab.session)
        self.lists = combo(
            "The strongest (most discriminative) patches most resemble the class's slides, after smoothing.\n"
            "Kinds of tissue sum up all the evidence for a class, and may show a shortcut.\n"
            "Worth reviewing are the patches on which your mark would teach the model most.",
            lambda _: self._invalidate(),
            LISTS,
        )
        self.classes = combo("The class whose evidence to list.", self._pick_class)
        self.classes.setMinimumContentsLength(5)  # the lists' names need the room
        self.similar = button(
            "Similar", "List the training patches most like the chosen one.", self.find_similar
        )
        self.hint = label(style="hint")
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._listing, self._marking = Latest(tab.session.jobs), Latest(tab.session.jobs)
        self._subject: object = None
        self._descriptor: tuple[Run, Floats] | None = None
        self._kinds_of = ""
        self._leading = False
        self._timer = single_shot(_SETTLE_MS, self._load, self)
        choices = QHBoxLayout()
        for control, share in ((self.lists, 3), (self.classes, 2), (self.similar, 0)):
            choices.addWidget(control, share)
        self._layout = layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addLayout(choices)
        layout.addWidget(self.hint, 1)
        layout.addWidget(self.gallery, 1)
        self.gallery.moved.connect(self._visit)
        self.gallery.chosen.connect(self._enable)
        tab.watch(self._invalidate, "slide", "run", "result", "shown_class", "selection", "hidden", "blinded")
        tab.watch(self._invalidate, "reviewer", "analysis")
        tab.watch(self._follow_slide, "slide", "selected_cell")
        tab.listen(tab.session.reviews_changed, self._load_marks, max_args=0)
        tab.listen(tab.session.study_changed, self._load_marks)
        tab.listen(previewing.changed, self._follow_rules)
        tab.remember("list", self.lists)

    def add(self, widget: QWidget, stretch: int = 0) -> None:
        self._layout.addWidget(widget, stretch)

    @property
    def busy(self) -> bool:
        return self._timer.isActive() or self._listing.pending or self._marking.pending

    def chosen(self, most: int) -> list[Patch]:
        """The selected tiles, or else the patch that was clicked on the slide."""
        session = self._session
        if places := self.gallery.selected(most):
            return [self.gallery.patches[place] for place in places]
        source = self._open_source()
        if source and session.selected_cell and session.shown_class:
            return [Patch(source, session.selected_cell, session.shown_class, float("nan"))]
        return []

    def show_list(self, name: str, examples: Sequence[Note] = ()) -> None:
        """Afresh, even if it is on show."""
        self.examples = examples or self.examples
        fill(self.lists, LISTS, LISTS.index(name))
        self._subject = None
        self._invalidate()

    def step(self, by: int) -> None:
        place = 0 if self.gallery.place is None else self.gallery.place + by
        if 0 <= place < len(self.gallery.patches):
            self.gallery.select(place)
            self._visit()

    def return_to(self, mark: Note) -> None:
        """Go to the tile that the mark was made on, if it is listed."""
        patches = self.gallery.patches
        for source in patches.sources:
            if source.slide_id == mark.slide_id and mark.shape is not None:
                cell = source.grid.cell_from_point(*mark.shape.centroid.coords[0])
                place = patches.find(source.slide_id, cell)
                if place is not None and mark.shape.equals(patch_shape(source.grid, cell)):
                    self.gallery.select(place)
                    self._visit()

    def find_similar(self) -> None:
        run, result, chosen = self._session.run, self._session.visible_result, self.chosen(1)
        if run and chosen:
            descriptor = patch_lists.descriptor_of(run, chosen[0], result)
            self._descriptor = None if descriptor is None else (run, descriptor)
            self.show_list(SIMILAR)

    def _open_source(self) -> Source | None:
        session = self._session
        slide, shown = session.slide, None if session.hidden else session.result or session.unfinished
        if not (slide and shown):
            return None
        return Source.of(slide, shown.grid, session.known_label)

    def _pick_class(self, index: int) -> None:
        if self.lists.currentText() == KINDS:
            self._kinds_of = self.classes.itemText(index)
            self._invalidate()
        else:
            self._session.pick_class(self.classes.itemText(index))

    def _kinds_class(self) -> str | None:
        """The open slide's at first. It then stays, whichever example is visited."""
        model = self._session.run.model if self._session.run else None
        diseases = [name for name in model.classes if name != model.background] if model else []
        if not (model and self._kinds_of in model.classes) and self._session.shown_class in diseases:
            self._kinds_of = self._session.shown_class or ""
        return self._kinds_of if model and self._kinds_of in model.classes else next(iter(diseases), None)

    def _follow_rules(self) -> None:
        """A list that is being worked through stays as it is."""
        if self.lists.currentText() == RULED_OUT and not len(self.gallery.patches):
            self._load()

    def _invalidate(self) -> None:
        """Empty the gallery at once if it is about something else now; list again when changes settle."""
        session, kind = self._session, self.lists.currentText()
        across = kind in _ACROSS
        subject = (
            kind,
            session.run,
            session.blinded,
            session.reviewer,
            session.hidden,
            across or session.slide,
            kind == KINDS and self._kinds_class(),
        )
        names = session.run.model.patch_classes if session.run and not session.hidden else ()
        shown = session.shown_class
        if kind == KINDS and session.run:
            names, shown = session.run.model.classes, self._kinds_class()
        fill(self.classes, names, names.index(shown) if shown in names else -1)
        self.classes.setVisible(bool(names) and (kind == KINDS or not across))
        self.similar.setVisible(kind != KINDS)
        self._enable()
        if subject != self._subject:
            self._show(NO_PATCHES, "Finding patches…" if across else "")
        elif across:
            return
        self._subject = subject
        self._listing.cancel()
        self._timer.start(_SETTLE_MS if len(self.gallery.patches) else 0)

    def _load(self) -> None:
        work, run, about = self._work(), self._session.run, self._kinds_class()
        if self.lists.currentText() == KINDS and run and run.training and about:
            hidden = partial(_hidden_slides, run, self._session.study, self._session.blinding)
            self._listing.ask(lambda: kinds_of(run, about, hidden()), self._show_kinds)
        elif callable(work):
            self._listing.ask(work, partial(self._show, hint="No patch is left to show here."))
        elif not (self._session.analysis and len(self.gallery.patches)):  # keep the place while re-analysing
            self._show(NO_PATCHES, work)

    def _work(self) -> Callable[[], PatchList] | str:
        """What makes the list, or what the user must do first."""
        session, kind = self._session, self.lists.currentText()
        run, result, source = session.run, session.visible_result, self._open_source()
        study = session.study
        if run is None:
            return "Train a model, or load one. Its evidence appears here when it is ready."
        if kind in _ACROSS:
            hidden = partial(_hidden_slides, run, study, session.blinding)
            if run.training is None:
                return "This model was shared without its training patches."
            if kind == IN_COHORT:
                return lambda: patch_lists.proposed_in_cohort(run, study, _PROPOSED, hidden())
            cohort, taught, examples = self._previewing.cohort, self._previewing.taught, self.examples
            if kind == RULED_OUT:
                if not (cohort and taught and taught.learnt.rules):
                    return "Your marks rule nothing out yet."
                return lambda: cohort.reached(taught.learnt, _PROPOSED, hidden())
            if kind == ALIKE:
                if not (cohort and examples):
                    return "Mark a patch or a region, then choose Look-alikes."
                last = self._previewing.result
                return lambda: cohort.look_alikes(examples, last, _ALIKE, hidden())
            if not self._descriptor or self._descriptor[0] is not run:
                return "Click a patch of tissue on the slide or in another list, then Similar."
            descriptor = self._descriptor[1]
            return lambda: patch_lists.similar_in_cohort(run, descriptor, _ALIKE, hidden())
        if session.hidden:
            return "Blinded reading: the patches appear once you have given your verdict."
        if not (result and source and session.shown_class and session.selection):
            waiting = "The patches appear when the analysis is finished."
            return waiting if session.analysis else "Open and analyse a slide to see its patches."
        about = run.model.patch_classes.index(session.shown_class)
        if kind == ON_SLIDE:
            return partial(patch_lists.proposed_on_slide, run.model, source, result, about, study)
        sigma = session.selection.sigma
        return partial(patch_lists.by_score, run.model, source, result, about, sigma, rising=kind == LEAST)

    def _show_kinds(self, kinds: list[TissueKind]) -> None:
        show_text(self.hint, "" if kinds else "No training patch counts for this class.")
        self.kinds_found.emit(kinds)

    def _show(self, patches: PatchList, hint: str) -> None:
        self.kinds_found.emit([])
        show_text(self.hint, "" if len(patches) else hint)
        self.gallery.setVisible(not self.hint.text())
        self._marking.cancel()
        slide, cell = self._session.slide, self._session.selected_cell
        if (
            self.lists.currentText() == ON_SLIDE
            and slide
            and cell
            and (place := patches.find(slide.slide_id, cell))
        ):
            # The reviewer works down from the chosen patch, and must not skip those now ranked above it.
            patches = patches.take(np.r_[place, :place, place + 1 : len(patches)])
        self.gallery.show_patches(patches)
        if len(patches.sources) == 1:
            self._follow_slide()
        self._load_marks()
        self.listed.emit()

    def _load_marks(self) -> None:
        if len(self.gallery.patches):
            self._marking.ask(partial(self.gallery.patches.marks, self._session.study), self._show_marks)

    def _show_marks(self, marks: dict[int, Note]) -> None:
        self.gallery.show_marks(marks)
        self.listed.emit()

    def _enable(self) -> None:
        run = self._session.run
        self.similar.setEnabled(bool(run and run.training and self.chosen(1)))

    def _visit(self) -> None:
        if (place := self.gallery.place) is not None:
            self.visit(self.gallery.patches[place])

    def visit(self, patch: Patch) -> None:
        """Fly to it, on whichever slide it is."""
        session = self._session
        assert session.run
        self._leading = True
        try:
            if not session.slide or session.slide.slide_id != patch.source.slide_id:
                session.open_slide(same_slide(patch.source, session.locate(patch.source)))
            session.pick_class(patch.about)
            session.selected_cell = patch.cell
            self._panel.canvas.fly_to(
                patch_box(patch.source.grid, session.run.model.geometry, patch.cell, 0), 4
            )
        except EmmilError as error:
            session.report_error(error)
        finally:
            self._leading = False

    def _follow_slide(self) -> None:
        """Select the tile of the patch that is outlined on the slide, so that a key never marks another."""
        slide, cell = self._session.slide, self._session.selected_cell
        if not self._leading:
            self.gallery.select(self.gallery.patches.find(slide.slide_id, cell) if slide and cell else None)
        self._enable()


def _hidden_slides(run: Run, study: Study, blinding: Blinding) -> set[str]:
    reviews, slides = study.reviews.overview(), run.training.slides if run.training else ()
    return {each.slide_id for each in slides if blinding.hides(reviews.get(each.slide_id, SlideReview()))}
