"""A file that `emmil embed` wrote, which stands in for its slide."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_emmil.cohort.probe import Probe
from napari_emmil.errors import SlideError
from napari_emmil.features.block_order import Focus
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.emmil_files import read_embedded, read_header, read_origin
from napari_emmil.features.encoders import ENCODER_FOLDER
from napari_emmil.features.recipe import Recipe
from napari_emmil.features.sources.source import SAME_SCALE, FeatureSource
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.progress import Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.study import Study


class EmmilSource(FeatureSource):
    def slide_path(self, path: Path) -> Path:
        return path.with_suffix("")

    def slide_id(self, path: Path) -> str:
        return read_origin(path).slide_id

    def probe(self, path: Path) -> Probe:
        origin = read_origin(path)
        return Probe(origin.slide_id, origin.spacing, origin.scanner)

    def resolve[Ref: SlideRef](
        self, slide: Ref, study: Study, *, recorded: float | None = None, fallback: float | None = None
    ) -> Ref:
        """Its scale was fixed when it was embedded, so another one is refused."""
        origin, given = read_origin(slide.path), study.resolve(slide).mpp
        if given and not np.allclose(given, origin.spacing, SAME_SCALE):
            raise SlideError(
                f"{slide.path} was embedded at {origin.spacing.x:g} µm/px, and the table says {given:g}. "
                "Correct the table, or embed it again with --table."
            )
        return replace(slide, mpp=origin.mpp, plane=origin.plane)

    def bounds(self, slide: SlideRef) -> Box:
        """It reaches to the end of the grid, since only its corner is stored."""
        header = read_header(slide.path)
        (x, y), grid = header.bounds_origin, header.grid
        return Box(x, y, grid.columns * grid.cell_width - x, grid.rows * grid.cell_height - y)

    def scenes(self, slide: SlideRef) -> Sequence[Box]:
        return read_header(slide.path).scenes

    def recipe(self, slide: SlideRef, settings: Settings) -> Recipe:
        return read_origin(slide.path).recipe

    def allows_int8(self, path: Path) -> bool:
        return read_origin(path).int8

    def encoder_folder(self, path: Path) -> Path | None:
        folder = path.absolute().parents[: read_origin(path).depth + 1][-1] / ENCODER_FOLDER
        return folder if folder.is_dir() and not any(p.is_symlink() for p in folder.iterdir()) else None

    def locations(self, slide: SlideRef, settings: Settings) -> int:
        with suppress(SlideError):
            return len(read_embedded(slide.path).cells)
        return 0

    def embeddings(
        self, task: SlideTask, report: Reporter, focus: Focus, on_block: Callable[[Block], None] | None
    ) -> Embeddings:
        path = task.slide.path
        task.require_recipe(read_origin(path).recipe)
        whole = read_embedded(path)
        if whole.header.slide_id != task.slide.slide_id:
            raise SlideError(f"{path} was replaced while it was in use. Repeat the command.")
        if task.whole:
            return whole
        # As from the slide, where the sample is drawn before blur shows.
        found = np.argwhere(np.isin(whole.quality, (Quality.TISSUE, Quality.BLUR)))
        drawn = np.zeros(whole.quality.shape, bool)
        drawn[*found[sample_cells(found, task.sample)].T] = True
        return whole.only(np.flatnonzero(drawn[*whole.cells.T])).compact()
