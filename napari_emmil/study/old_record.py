"""What the first release kept for all of a user's work. Studies adopt it; only `forget` changes it."""

from collections.abc import Iterable
from contextlib import suppress

from napari_emmil.errors import StoreError
from napari_emmil.progress import Notice, Reporter
from napari_emmil.slides.ref import SlideRef
from napari_emmil.store.folders import data_folder, restrict
from napari_emmil.study.reviews import REVIEWS_FILE, Reviews
from napari_emmil.study.slides import TypedSlides
from napari_emmil.study.study import NO_STUDY, Study
from napari_emmil.text import listing


def old_reviews() -> Reviews:
    path = data_folder() / REVIEWS_FILE
    restrict(path)
    return Reviews(path)


def old_labels() -> TypedSlides:
    folder = data_folder() / "labels"
    restrict(folder)
    return TypedSlides(folder)


def unadopted(study: Study) -> set[str]:
    """The ids of the slides with reviews or labels in the old record, and with none in the study."""
    reviewed = old_reviews().overview().keys() - study.reviews.overview().keys()
    return reviewed | {each for each in old_labels().ids() if not study.typed[each].label}


def adopt(study: Study) -> int:
    """Copy the record and the remembered scales, and return how many slides they are about.

    What the study has of its own wins, and adopting twice adds nothing.
    """
    reviews, stores = old_reviews(), (old_labels(), NO_STUDY.typed)
    study.reviews.adopt(reviews)
    for store in stores:
        for slide_id in store.ids():
            old, own = (each[slide_id].model_dump(exclude_defaults=True) for each in (store, study.typed))
            study.typed.update(slide_id, **old | own)
    return len(set(reviews.overview()).union(*(store.ids() for store in stores)))


def name_ignored_marks(study: Study, slides: Iterable[SlideRef], report: Reporter) -> None:
    """For a command with no study, whose answers those marks once changed."""
    with suppress(StoreError):  # a damaged record must not stop work that does not use it
        reviews = {} if study.folder else old_reviews().overview()
        if names := [
            each.name for each in slides if each.slide_id in reviews and reviews[each.slide_id].marks
        ]:
            report(
                Notice(
                    f"Marks count only in a study, so the earlier ones on these slides are ignored: "
                    f"{listing(names, most=50)}. To use them, run emmil init STUDY --adopt-reviews, and give "
                    "--study STUDY."
                )
            )
