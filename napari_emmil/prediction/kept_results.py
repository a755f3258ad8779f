"""Whether a result that was computed earlier still holds. No torch, so the viewer can ask."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from napari_emmil.errors import StoreError
from napari_emmil.features.sources.pixels import pixels_key
from napari_emmil.model.record import Model
from napari_emmil.model.result import Inputs, SlideResult, Summary, read_result, read_summary
from napari_emmil.model.run import Run
from napari_emmil.nets.precision import Precision, asked_precision
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.cache import Cache
from napari_emmil.store.files import digest
from napari_emmil.study.marks import Marks
from napari_emmil.study.study import Study
from napari_emmil.text import column_key

RESULTS_FOLDER = "results"
"""In the output of `predict`."""


@dataclass(frozen=True)
class ResultKey:
    """All that a result rests on. A kept one holds if it has the same."""

    run_id: str
    slide_id: str
    inputs: Inputs

    @classmethod
    def of(
        cls,
        model: Model,
        slide: SlideRef,
        marks: Marks,
        columns: Mapping[str, str],
        precision: Precision | None = None,
    ) -> Self:
        """Of a resolved slide, and its row of a table. The precision defaults to that asked for here."""
        cells = covariate_cells(model, columns)
        inputs = Inputs(
            mpp=slide.mpp,
            plane=slide.plane,
            exclusions=marks.exclusions,
            covariates=cells,
            precision=precision or asked_precision(),
        )
        return cls(model.id, slide.slide_id, inputs)

    @property
    def digest(self) -> str:
        """It also changes when a release reads slides differently."""
        return digest(self.run_id, self.slide_id, pixels_key(), self.inputs.model_dump())

    @property
    def cache_path(self) -> Path:
        return Cache().path(self.slide_id, f"result-{self.digest}")

    def is_kept_at(self, path: Path) -> bool:
        summary = _summary(path)
        return summary is not None and self._fits(summary)

    def kept_result(self, in_batch: Path | None = None) -> SlideResult | None:
        """From the cache, or else from the slide's own file in a batch, where its id may be coded."""
        cached = self.cache_path
        for path in filter(None, (cached, in_batch)):
            with suppress(StoreError):
                result = read_result(path)
                if path == in_batch and result.summary.slide_id == path.stem:
                    result = result.with_id(self.slide_id)
                if self._fits(result.summary) and Quality.UNREADABLE not in result.quality:  # it may read now
                    Cache().used(cached)
                    return result
        return None

    def _fits(self, summary: Summary) -> bool:
        return self == ResultKey(summary.run_id, summary.slide_id, summary.inputs)


def portable_result_path(folder: Path, slide_id: str) -> Path:
    return folder / f"{slide_id}.safetensors"


def covariate_cells(model: Model, columns: Mapping[str, str]) -> dict[str, str]:
    """The cells of a table row that the model reads; empty where the row has none."""
    cells = {column_key(heading): cell for heading, cell in columns.items()}
    return {each.name: cells.get(column_key(each.name), "") for each in model.covariates}


def find_result(
    run: Run,
    slide: SlideRef,
    study: Study,
    columns: Mapping[str, str] | None = None,
    folders: Sequence[Path] = (),
) -> tuple[SlideRef, Path | None]:
    """The slide resolved, and its result if one is kept. `slide.mpp` is its table's scale, if it has one.

    The `results` folders of `predict` that the user opened come first. They stand in for the table
    and the precision that they were made with, and outside a study for its marks and planes too.
    The cache never stands in for anything.
    """
    marks = study.marks(slide.slide_id)
    for path in (portable_result_path(folder, slide.slide_id) for folder in folders):
        if summary := _summary(path):
            made = summary.inputs
            as_made = study.resolve(slide, made.mpp)
            if study.folder is None:
                as_made = replace(as_made, plane=as_made.plane or made.plane)
            cells = made.covariates if columns is None else columns
            key = ResultKey.of(run.model, as_made, marks, cells, made.precision)
            if study.folder is None:
                key = replace(key, inputs=key.inputs.model_copy(update={"exclusions": made.exclusions}))
            if key.is_kept_at(path):
                return as_made, path
    slide = study.resolve(slide, run.trained_mpp(slide.slide_id))
    key = ResultKey.of(run.model, slide, marks, columns or {})
    return slide, key.cache_path if key.is_kept_at(key.cache_path) else None


def _summary(path: Path) -> Summary | None:
    with suppress(StoreError):
        return read_summary(path) if path.exists() else None
    return None
