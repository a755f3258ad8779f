"""Roughly what a training will cost, before it starts."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import joblib

from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import SlideError
from napari_emmil.features.emmil_files import read_embedded
from napari_emmil.features.hdf5 import read_layout
from napari_emmil.features.sources import is_embedded, is_stored
from napari_emmil.settings import TABLE_1_MIN_SIZE, Settings
from napari_emmil.slides.geometry import COARSE_SPAN, Grid, PatchGeometry
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import find_tissue

# Core-seconds for one 400 px patch, reading included: between a processor with bfloat16 and one without.
_ENCODE, _CNN_SCORE, _CNN_TRAIN = 0.06, 0.032, 0.09
_COMPACT_COST = 0.3  # of the Table 1 network's, pixel for pixel
_FIT_SECONDS_PER_LOCATION = 1e-3
_START_SECONDS = 5
_EMBEDDING_BYTES = 1400  # 512 float16 values, and a share of the restained copies
_RUN_BYTES, _RUN_BYTES_PER_LOCATION = 2e6, 150
_TABLE_1_BYTES = 30e6
_SLIDES_LOOKED_AT = 4
_SURELY_ENOUGH_CELLS = 10  # times the sample


@dataclass(frozen=True)
class Estimate:
    seconds: float
    """On this machine's processor, with the default encoder and nothing cached. A GPU needs less."""
    disk_bytes: float
    """The run and its share of the cache."""


def estimate(cohort: Cohort, settings: Settings) -> Estimate:
    """From the tissue of a few slides and typical rates. Expect it to be off by a factor of two."""
    entries = cohort.entries
    looked_at = entries[:: -(-len(entries) // _SLIDES_LOOKED_AT)]
    locations = len(entries) * fmean(_locations(entry, settings) for entry in looked_at)
    scales = len(settings.mpp)
    patches = locations * (1 + (scales - 1) / COARSE_SPAN**2)
    if is_stored(entries[0].path):
        per_patch, fitting, stored = 0.0, locations * _FIT_SECONDS_PER_LOCATION, 0.0
    elif settings.preset == "paper":
        compact = settings.patch_size < TABLE_1_MIN_SIZE
        one_round = settings.epochs * (1 - 1 / settings.inner_folds) * _CNN_TRAIN + _CNN_SCORE
        per_patch = (settings.rounds + 1) * one_round * (_COMPACT_COST if compact else 1)
        fitting, stored = 0.0, 0.0 if compact else scales * _TABLE_1_BYTES
    else:
        per_patch, fitting = _ENCODE, locations * _FIT_SECONDS_PER_LOCATION
        stored = patches * _EMBEDDING_BYTES
    networks = patches * per_patch * (settings.patch_size / 400) ** 2 / joblib.cpu_count()
    disk = stored + _RUN_BYTES + locations * _RUN_BYTES_PER_LOCATION
    return Estimate(_START_SECONDS + networks + fitting, disk)


def _locations(entry: Entry, settings: Settings) -> int:
    if is_stored(entry.path):
        return min(settings.locations, _stored_locations(entry.path))
    geometry = PatchGeometry(settings.patch_size, settings.mpp)
    with suppress(SlideError), open_slide(entry.path, mpp=entry.mpp) as slide:
        grid = Grid.covering(slide.width, slide.height, slide.require_spacing(), geometry)
        if grid.rows * grid.columns < _SURELY_ENOUGH_CELLS * settings.locations:
            return min(settings.locations, len(find_tissue(slide, geometry, settings.filters).cells))
    return settings.locations


def _stored_locations(path: Path) -> int:
    with suppress(SlideError):
        return len(read_embedded(path).cells if is_embedded(path) else read_layout(path).corners)
    return 0
