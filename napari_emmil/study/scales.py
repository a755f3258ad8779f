"""The scale and the focal plane that a slide is analysed at. A scale is never guessed."""

from pathlib import Path

from napari_emmil.slides.files import slide_id as identity_of
from napari_emmil.slides.slide import open_slide
from napari_emmil.study.choices import recall, remember


def scale_for(path: Path, slide_id: str, given: float | None, fallback: float | None = None) -> float | None:
    """The µm/px that replaces the file's, or None to use the file's own.

    `given` is meant for this slide and always counts. `fallback` is meant for a whole batch, and counts only
    where the file has no scale. Only a file with no scale has the user's remembered.
    """
    if given or fallback:
        with open_slide(path, mpp=given or fallback):  # refuses a scale that no microscope has
            pass
        with open_slide(path) as slide:
            if slide.spacing is None:
                remember(slide_id, mpp=given or fallback)
    return given or recall(slide_id).mpp


def choose_plane(path: Path, plane: int) -> None:
    """Remember the plane of a z-stack, as the viewer does. Other slides in the batch have no choice."""
    with open_slide(path) as slide:
        is_stack = slide.planes > 1
    if is_stack:
        with open_slide(path, plane=plane):  # refuses one that is not there
            remember(identity_of(path), plane=plane)
