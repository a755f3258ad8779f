"""The formats in which one slide's result can be exported."""

from pathlib import Path
from typing import get_args

from napari_emmil.errors import EmmilError
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.settings import ExportFormat
from napari_emmil.slides.slide import Slide
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import SlideReview

_SUFFIXES = {
    "geojson": ".geojson",
    "ome-tiff": ".ome.tif",
    "html": ".html",
    "png": ".png",
    "detail": ".ome.tif",
}
FORMATS = get_args(ExportFormat)
DETAILED = frozenset({"geojson", "html", "png", "detail"})
"""The formats that use a result's detail."""


def export_path(format: str, folder: Path, name: str) -> Path:
    if format not in FORMATS:
        raise EmmilError(f"There is no export format '{format}'. Choose from {', '.join(FORMATS)}.")
    return folder / format / (name + _SUFFIXES[format])


def slide_outputs(folder: Path, name: str) -> list[Path]:
    """Every file that `predict` may write under a slide's name; the patch table is the first."""
    return [folder / "patches" / f"{name}.csv", *(export_path(each, folder, name) for each in FORMATS)]


def export_slide(
    format: str,
    folder: Path,
    name: str,
    run: Run,
    result: SlideResult,
    slide: Slide | None,
    review: SlideReview | None = None,
    marks: Marks | None = None,
) -> Path:
    """Write folder/<format>/<name>.<suffix>, and return that path."""
    path = export_path(format, folder, name)
    # Imported here: each writer brings a heavy library.
    if format == "geojson":
        from napari_emmil.export.geojson import write_geojson

        write_geojson(path, run, result, marks=marks)
    elif format == "ome-tiff":
        from napari_emmil.export.ometiff import write_ome_tiff

        write_ome_tiff(path, run, result)
    elif format == "detail":
        from napari_emmil.export.ometiff import write_detail

        write_detail(path, run, result)
    elif slide is None:
        raise EmmilError(f"The format {format} shows the slide, and {name} has only features.")
    elif format == "html":
        from napari_emmil.export.html.report import Section, write_report

        write_report(path, run.model, [Section.of(name, run.model, result, slide, review, marks)])
    else:
        from napari_emmil.export.figure import write_figure

        write_figure(path, run.model, result, slide, marks=marks)
    return path
