"""The classes of a training: those of the slides, those of patches alone, and the background."""

from collections.abc import Iterable, Sequence

from napari_emmil.errors import CohortError
from napari_emmil.text import listing, spellings, text_key

_USUAL_BACKGROUNDS = ("normal", "benign", "negative")


def background_class(classes: Sequence[str], choice: str) -> str | None:
    """The class that `choice` names. `auto` takes the first of normal, benign and negative that there is."""
    named = {text_key(name): name for name in classes}
    if choice in classes:
        return choice
    if text_key(choice) == "auto":
        return next((named[usual] for usual in _USUAL_BACKGROUNDS if usual in named), None)
    if text_key(choice) in ("none", ""):
        return None
    if text_key(choice) not in named:
        raise CohortError(
            f"The background class '{choice}' is not one of the table's classes ({listing(classes)}). "
            "Name one of them, or none."
        )
    return named[text_key(choice)]


def with_patch_classes(classes: tuple[str, ...], marked: Iterable[str]) -> tuple[str, ...]:
    """`classes`, then the names in reviewers' marks that are no slide's class."""
    known = set(map(text_key, classes))
    return classes + tuple(name for key, name in sorted(spellings(marked).items()) if key not in known)
