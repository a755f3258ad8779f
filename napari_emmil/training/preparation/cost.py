"""Roughly what a training will cost, before it starts."""

from dataclasses import dataclass
from statistics import fmean

import joblib

from napari_emmil.cohort.cohort import Cohort
from napari_emmil.features.sources.choose import source_of
from napari_emmil.nets.encoders.arithmetic import seconds_per_patch
from napari_emmil.settings import TABLE_1_MIN_SIZE, Settings
from napari_emmil.slides.geometry import COARSE_SPAN

# Core-seconds for one 400 px patch, on AVX2. A processor with bfloat16 needs about half.
_READ, _CNN_SCORE, _CNN_TRAIN = 0.009, 0.045, 0.17
_RESTAINED_PATCHES = 48  # of a slide, at most
_COMPACT_COST = 0.3  # of the Table 1 network's, pixel for pixel
_FIT_SECONDS_PER_LOCATION = 1e-3
_START_SECONDS = 5
_EMBEDDING_BYTES = 1100  # of the default encoder: 512 float16 values, and their place
_RUN_BYTES, _RUN_BYTES_PER_LOCATION = 2e6, 150
_TABLE_1_BYTES = 30e6
_SLIDES_LOOKED_AT = 4


@dataclass(frozen=True)
class Estimate:
    seconds: float
    """On this machine's processor, with nothing cached. A GPU needs less."""
    disk_bytes: float
    """The run and its share of the cache."""
    knows_encoder: bool = True
    """If not, the time is that of the default one."""


def estimate(cohort: Cohort, settings: Settings) -> Estimate:
    """From the tissue of a few slides and typical rates. Expect it to be off by a factor of two."""
    entries = cohort.entries
    source = source_of(entries[0].path)
    looked_at = entries[:: -(-len(entries) // _SLIDES_LOOKED_AT)]
    locations = len(entries) * fmean(
        min(settings.locations, source.locations(each, settings)) for each in looked_at
    )
    scales = len(settings.mpp)
    patches = locations * (1 + (scales - 1) / COARSE_SPAN**2)
    area, knows_encoder = (settings.patch_size / 400) ** 2, True
    if not source.has_pixels:
        per_patch, fitting, stored = 0.0, locations * _FIT_SECONDS_PER_LOCATION, 0.0
    elif settings.preset == "paper":
        compact = settings.patch_size < TABLE_1_MIN_SIZE
        one_round = settings.epochs * (1 - 1 / settings.inner_folds) * _CNN_TRAIN + _CNN_SCORE
        per_patch = (settings.rounds + 1) * one_round * area * (_COMPACT_COST if compact else 1)
        fitting, stored = 0.0, 0.0 if compact else scales * _TABLE_1_BYTES
    else:
        encoding = seconds_per_patch(settings.encoder, settings.patch_size)
        knows_encoder = encoding is not None
        usual = seconds_per_patch(Settings().encoder, settings.patch_size) or 0
        per_patch, fitting = _READ * area + (encoding or usual), locations * _FIT_SECONDS_PER_LOCATION
        patches += min(patches / 3, len(entries) * _RESTAINED_PATCHES)
        stored = patches * _EMBEDDING_BYTES
    networks = patches * per_patch / joblib.cpu_count()
    disk = stored + _RUN_BYTES + locations * _RUN_BYTES_PER_LOCATION
    return Estimate(_START_SECONDS + networks + fitting, disk, knows_encoder)
