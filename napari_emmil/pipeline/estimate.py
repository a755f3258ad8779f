"""Roughly what a training will cost, before it starts."""

import os
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import SlideError
from napari_emmil.settings import Settings
from napari_emmil.slides.geometry import COARSE_SPAN, Grid, PatchGeometry
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue import find_tissue

# Core-seconds for one 400 px patch, on a processor with bfloat16.
_READ, _ENCODE, _CNN_SCORE, _CNN_TRAIN = 0.012, 0.043, 0.025, 0.065
_FIT_SECONDS_PER_LOCATION = 1e-3
_START_SECONDS = 10
_EMBEDDING_BYTES = 2 * 1024
_RUN_BYTES_PER_LOCATION = 150
_CNN_BYTES = 30e6
_SLIDES_LOOKED_AT = 4
_SURELY_ENOUGH_CELLS = 10  # times the sample


@dataclass(frozen=True)
class Estimate:
    seconds: float
    """On this machine's processor, with the default encoder and nothing cached. A GPU needs less."""
    disk_bytes: float
    """The run and its share of the cache."""


def estimate(cohort: Cohort, settings: Settings) -> Estimate:
    """From the tissue of a few slides and typical rates. It can be off by a factor of several."""
    entries = cohort.entries
    looked_at = entries[:: -(-len(entries) // _SLIDES_LOOKED_AT)]
    locations = len(entries) * fmean(_locations(entry, settings) for entry in looked_at)
    scales = len(settings.mpp)
    patches = locations * (1 + (scales - 1) / COARSE_SPAN**2)
    if settings.preset == "paper":
        one_round = settings.epochs * (_READ + _CNN_TRAIN) + _READ + _CNN_SCORE
        per_patch, fitting, stored = (settings.rounds + 1) * one_round, 0.0, scales * _CNN_BYTES
    else:
        per_patch, fitting = _READ + _ENCODE, locations * _FIT_SECONDS_PER_LOCATION
        stored = patches * _EMBEDDING_BYTES
    networks = patches * per_patch * (settings.patch_size / 400) ** 2 / (os.cpu_count() or 1)
    return Estimate(_START_SECONDS + networks + fitting, stored + locations * _RUN_BYTES_PER_LOCATION)


def _locations(entry: Entry, settings: Settings) -> int:
    geometry = PatchGeometry(settings.patch_size, settings.mpp)
    with suppress(SlideError), open_slide(entry.path, mpp=entry.mpp) as slide:
        grid = Grid.covering(slide.width, slide.height, slide.require_spacing(), geometry)
        if grid.rows * grid.columns < _SURELY_ENOUGH_CELLS * settings.locations:
            return min(settings.locations, len(find_tissue(slide, geometry, settings.filters).cells))
    return settings.locations
