"""A result's detail. What the analysis did not leave in the cache is read anew, and comes out the same."""

from collections.abc import Sequence
from dataclasses import replace

from napari_emmil.arrays import Ints
from napari_emmil.features.parts import Parts
from napari_emmil.features.sources.pixels import cache_parts, cached_parts
from napari_emmil.mil.threads import serial_blas
from napari_emmil.model.detail import Detail
from napari_emmil.model.result import SlideResult
from napari_emmil.prediction.analyse import Request
from napari_emmil.progress import Reporter, silent

WHY_NO_DETAIL = "detail takes the slide itself, and a pretrained encoder with no class token"


def serve_parts(request: Request, cells: Ints, report: Reporter = silent) -> Parts | None:
    """Of at least those cells; None where the model or the file gives no detail."""
    if (task := request.detail_task).readout is None:
        return None
    kept = cached_parts(task)
    missing = cells[kept.rows_of(cells) < 0] if kept else cells
    if not len(missing):
        return kept
    from napari_emmil.features.from_pixels import compute_parts  # PyTorch takes over a second to import

    with serial_blas():
        found = compute_parts(task, missing, report)
    if not found:
        return None
    parts = Parts.joined([kept, found]) if kept else found
    cache_parts(task, parts)
    return parts


def serve_many(wanted: Sequence[tuple[Request, Ints]], report: Reporter = silent) -> list[Parts | None]:
    return [serve_parts(request, cells, report) for request, cells in wanted]


def with_detail(result: SlideResult, parts: Parts | None) -> SlideResult:
    if parts is None:
        return result
    detail = Detail.of(result.cells, result.by_scale, result.summary.scale_weights, parts)
    return replace(result, detail=detail)
