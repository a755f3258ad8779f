"""The formats in which one slide's result can be exported."""

from pathlib import Path

from napari_emmil.errors import EmmilError
from napari_emmil.slides.slide import Slide
from napari_emmil.store.results import SlideResult
from napari_emmil.store.runs import Run

SUFFIXES = {"geojson": ".geojson", "ome-tiff": ".ome.tif", "html": ".html", "png": ".png"}
FORMATS = tuple(SUFFIXES)


def export_path(format: str, folder: Path, name: str) -> Path:
    if format not in FORMATS:
        raise EmmilError(f"There is no export format '{format}'. Choose from {', '.join(FORMATS)}.")
    return folder / format / (name + SUFFIXES[format])


def export_slide(format: str, folder: Path, name: str, run: Run, result: SlideResult, slide: Slide) -> Path:
    """Write folder/<format>/<name>.<suffix>, and return that path."""
    raise NotImplementedError(export_path(format, folder, name))
