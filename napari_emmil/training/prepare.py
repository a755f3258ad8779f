"""Looking at a slide or a cohort without running a network."""

import math
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.check import check_cohort
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.probe import SLIDE_FILES
from napari_emmil.features.sources import source_for, with_recipes_checked
from napari_emmil.progress import Reporter, silent
from napari_emmil.settings import Settings, split_options
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.slide import open_slide
from napari_emmil.study.choices import recall

LEAST_PATIENTS = 2
"""Of each class, to train: one to learn from and one to hold out."""


def info(slide: PathLike) -> dict[str, Any]:
    """A slide's size in pixels, its µm/px (None if unknown), and its numbers of levels and focal planes."""
    path = Path(slide)
    choices = recall(slide_id(path))
    with open_slide(path, mpp=choices.mpp) as opened:
        spacing = opened.spacing
        return {
            "width": opened.width,
            "height": opened.height,
            "mpp": spacing and spacing.x,
            "mpp_y": spacing and spacing.y,
            "levels": len(opened.levels),
            "planes": opened.planes,
            "plane": choices.plane,
            "scenes": opened.scenes,
            "scanner": opened.scanner,
        }


def check(labels: PathLike, slides: PathLike, *, report: Reporter = silent, **options: Any) -> Cohort:
    """The cohort that `train` would use with these options, and every problem that it has."""
    settings, table = split_options(options, Settings, TableOptions)
    return checked_cohort(Path(labels), Path(slides), settings, table, report)


def checked_cohort(
    labels: Path,
    slides: Path,
    settings: Settings,
    table: TableOptions,
    report: Reporter,
    least_patients: int | None = LEAST_PATIENTS,
) -> Cohort:
    """`least_patients` of each class are needed; None is for a cohort that nothing is trained on."""
    source = source_for(slides)
    cohort = check_cohort(
        labels,
        slides,
        table,
        known_mpp=lambda identity: recall(identity).mpp,
        needed_mpp=settings.mpp[0] if source is SLIDE_FILES else math.inf,  # features bring their own
        covariates=settings.covariates,
        folds=least_patients,
        training=least_patients is not None,
        source=source,
        report=report,
    )
    return with_recipes_checked(cohort, source, settings)
