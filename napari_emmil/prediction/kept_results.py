"""Finding a result that was computed earlier and still holds. No torch, so the viewer can ask."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.model.result import Inputs, read_summary
from napari_emmil.model.run import Run
from napari_emmil.slides.patches import READING_VERSION
from napari_emmil.slides.tissue.find import TISSUE_VERSION
from napari_emmil.store.cache import Cache
from napari_emmil.study.choices import recall
from napari_emmil.study.corrections import corrections_of
from napari_emmil.text import column_key

RESULTS_FOLDER = "results"
"""In the output of `predict`."""


def cached_result_path(cache: Cache, run: Run, slide_id: str) -> Path:
    return cache.path(slide_id, f"result-{run.model.id}-{READING_VERSION}-{TISSUE_VERSION}")


def portable_result_path(folder: Path, slide_id: str) -> Path:
    return folder / f"{slide_id}.safetensors"


def covariate_cells(run: Run, columns: Mapping[str, str]) -> dict[str, str]:
    """The cells of a table row that the run reads; empty where the row has none."""
    cells = {column_key(heading): cell for heading, cell in columns.items()}
    return {each.name: cells.get(column_key(each.name), "") for each in run.model.covariates}


def kept_path(
    run: Run,
    slide_id: str,
    *,
    folders: Sequence[Path] = (),
    mpp: float | None = None,
    covariates: Mapping[str, str] | None = None,
) -> Path | None:
    """A result in the cache or in the `results` folders of `predict`, unless what it rests on has changed.

    A scale or covariates that were given where the result was made, and are unknown here, do not spoil it.
    """
    places = [
        cached_result_path(Cache(), run, slide_id),
        *(portable_result_path(f, slide_id) for f in folders),
    ]
    for path in filter(Path.exists, places):
        with suppress(StoreError):
            summary, choices = read_summary(path), recall(slide_id)
            given = summary.inputs.covariates if covariates is None else covariates
            now = Inputs(
                mpp=mpp or choices.mpp or summary.inputs.mpp,
                plane=choices.plane,
                exclusions=corrections_of(slide_id).exclusions,
                covariates=covariate_cells(run, given),
            )
            if (summary.run_id, summary.slide_id, summary.inputs) == (run.model.id, slide_id, now):
                return path
    return None
