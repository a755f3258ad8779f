"""The napari reader. napari calls it for every file that might be ours, so it imports late and little."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari

from napari_emmil.errors import SlideError
from napari_emmil.viewer.slide_guard import protect

if TYPE_CHECKING:
    from napari_emmil.slides.slide import Slide

LayerData = tuple[Any, dict[str, Any], str]
SCANNER_SUFFIXES = (
    ".svs",
    ".ndpi",
    ".mrxs",
    ".scn",
    ".bif",
    ".vms",
    ".vmu",
    ".svslide",
    ".vsi",
    ".isyntax",
    ".kfb",
)
"""Files that can only be whole-slide images."""
SLIDE_KEY = "emmil_slide"
"""In a slide layer's metadata: the path that it shows."""


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Offer to read one slide file, or a folder that holds one DICOM series."""
    from napari_emmil.slides.slide import open_slide

    protect()
    if not isinstance(path, str):
        return None
    try:
        return partial(read_slide, opened=open_slide(path))
    except SlideError:
        # A damaged scanner file is ours to explain. Other readers may know the remaining kinds better.
        return read_slide if Path(path).suffix.lower() in SCANNER_SUFFIXES else None


def read_slide(path: str | Path, opened: "Slide | None" = None) -> list[LayerData]:
    from napari_emmil.slides.slide import open_slide

    slide = opened or open_slide(path)
    protect([slide.path])
    if slide.spacing is None:
        from napari_emmil.slides.files import slide_id
        from napari_emmil.study.study import NO_STUDY

        if mpp := NO_STUDY.typed[slide_id(slide.path)].mpp:
            slide = open_slide(path, mpp=mpp)
    if viewer := napari.current_viewer():
        show_scale_bar(viewer)
    return [slide_layer(slide)]


def slide_layer(slide: "Slide") -> LayerData:
    """A lazy pyramid, in µm if the scale is known. A z-stack gets a leading axis of focal planes."""
    from napari_emmil.slides.pyramid import lazy_pyramid
    from napari_emmil.slides.slide import open_slide

    options: dict[str, Any] = {
        "name": slide.path.name,
        "rgb": True,
        "multiscale": True,
        "cache": False,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "metadata": {SLIDE_KEY: slide.path},
        **placement(slide),
    }
    if slide.planes == 1:
        return lazy_pyramid(slide), options, "image"
    planes = [open_slide(slide.path, plane=plane) for plane in range(slide.planes)]
    options |= {
        "scale": (1, *options["scale"]),
        "units": ("pixel", *options["units"]),
        "axis_labels": ("Focal plane", "y", "x"),
    }
    return lazy_pyramid(*planes), options, "image"


def placement(slide: "Slide") -> dict[str, Any]:
    """`scale` and `units` for a layer whose data coordinates are level-0 (row, column)."""
    if slide.spacing is None:
        return {"scale": (1.0, 1.0), "units": ("pixel", "pixel")}
    return {"scale": (slide.spacing.y, slide.spacing.x), "units": ("µm", "µm")}


def show_scale_bar(viewer: "napari.Viewer") -> None:
    bar = viewer.canvas.overlays.scale_bar
    # These first: napari builds the bar when it is shown, and then redraws it for every change.
    bar.box, bar.position = True, "bottom_left"  # its notifications cover the other corner
    bar.visible = True
