"""The formats in which one slide's result can be exported."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from napari_emmil.errors import EmmilError

if TYPE_CHECKING:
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
    path = export_path(format, folder, name)
    # Imported here: the command line reads FORMATS, and each writer brings a heavy library.
    if format == "geojson":
        from napari_emmil.export.geojson import write_geojson

        write_geojson(path, run, result)
    elif format == "ome-tiff":
        from napari_emmil.export.ometiff import write_ome_tiff

        write_ome_tiff(path, run, result)
    elif format == "html":
        from napari_emmil.export.report import Section, write_report

        write_report(path, run.model, [Section.of(name, run.model, result, slide)])
    else:
        from napari_emmil.export.figure import write_figure

        write_figure(path, run.model, result, slide)
    return path
