"""The one unit of work: a slide, and what to make of its patches. It pickles, so any worker can do it."""

from dataclasses import dataclass, field
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Ints
from napari_emmil.errors import SlideError
from napari_emmil.features.encoders import EncoderRef, NetworkRef
from napari_emmil.features.recipe import Recipe
from napari_emmil.nets.precision import Precision, asked_precision
from napari_emmil.settings import Filter, Settings
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.ref import SlideRef


@dataclass(frozen=True)
class SlideTask:
    slide: SlideRef
    geometry: PatchGeometry
    filters: tuple[str, ...]
    network: NetworkRef | None
    """None only finds out which cells can be used."""
    sample: int
    """About how many cells training takes."""
    whole: bool
    """Whether to take every cell instead."""
    device: str
    portable: bool = False
    """For `emmil embed`: whole, with the stain shifts of the sample too, and not cached."""
    precision: Precision = field(default_factory=asked_precision)
    readout: Floats | None = field(default=None, compare=False, repr=False)
    """(width, k), to apply to the parts of each fine patch as well. It changes no embedding."""

    @classmethod
    def of(cls, slide: SlideRef, settings: Settings, network: NetworkRef | None, device: str) -> Self:
        """For every cell of the slide."""
        geometry = PatchGeometry(settings.patch_size, settings.mpp)
        return cls(slide, geometry, settings.filters, network, settings.locations, whole=True, device=device)

    @property
    def recipe(self) -> Recipe:
        """How stored features must have been made, to stand in for the slide."""
        if not isinstance(self.network, EncoderRef):
            raise SlideError(
                f"{self.slide.path} holds features, and this model reads pixels. Give the slide itself."
            )
        return Recipe(
            encoder=self.network.name,
            checksum=self.network.checksum,
            patch_size=self.geometry.size,
            mpp=self.geometry.mpp,
            keep=tuple(name for name in get_args(Filter) if name not in self.filters),
        )

    def require_recipe(self, made: Recipe) -> None:
        if differences := made.differences(self.recipe):
            raise SlideError(
                f"{self.slide.path} was made unlike the run's features ({differences}). Make it again alike."
            )


@dataclass(frozen=True, eq=False)
class Block:
    """What the networks made of one block. The tuples have one item for each scale."""

    rows: Ints
    """Its cells, as rows of those that were announced."""
    quality: NDArray[np.uint8]
    vectors: tuple[Floats, ...]
    index: tuple[Ints, ...]
    stain_shifts: tuple[Floats, ...]
