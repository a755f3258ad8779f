"""No key or menu writes over a slide. napari proposes a slide's own name, and its writer empties the file."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import napari

from napari_emmil.errors import SlideError, StoreError
from napari_emmil.viewer import host

_PICTURES = (".png", ".jpg", ".jpeg")
_TIFFS = (".tif", ".tiff")
"""Files of these two kinds may as well be screenshots or figures, which the user is free to replace."""
_used_as_slides: set[Path] = set()


def protect(paths: Iterable[Path] = ()) -> None:
    """Guard napari's own ways of saving from now on, and count these files as slides whatever they hold."""
    _used_as_slides.update(path.absolute() for path in paths)
    host.check_before_saving(refuse_slide)


def refuse_slide(target: Path) -> None:
    """Raises `StoreError` if writing to `target` would replace a slide."""
    # A writer adds its suffix to a bare name, after the dialog has looked for a file to warn of.
    suffixes = ("",) if target.suffix else ("", *_TIFFS, *_PICTURES)
    for path in (Path(f"{target}{suffix}") for suffix in suffixes):
        if path.is_file() and _is_slide(path):
            raise StoreError(f"{path} is a slide, so it was left as it is. Save under another name.")


def _is_slide(path: Path) -> bool:
    from napari_emmil.slides.files import SLIDE_SUFFIXES
    from napari_emmil.slides.slide import open_slide

    suffix = path.resolve().suffix.lower()
    if _is_among(path, _used_as_slides) or (suffix in SLIDE_SUFFIXES and suffix not in _PICTURES + _TIFFS):
        return True
    viewer = napari.current_viewer()
    shown = [layer.source.path for layer in viewer.layers if getattr(layer, "rgb", False)] if viewer else []
    if suffix in SLIDE_SUFFIXES and _is_among(path, map(Path, filter(None, shown))):  # by any reader
        return True
    if suffix in _TIFFS:
        with suppress(SlideError), open_slide(path) as slide:
            return not slide.fluorescence and (slide.spacing is not None or len(slide.levels) > 1)
    return False


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    return any(other.exists() and other.samefile(path) for other in others)
