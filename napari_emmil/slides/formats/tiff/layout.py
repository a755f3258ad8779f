"""Which pages of a TIFF are planes and channels of one resolution, and which are labels and the like."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_emmil.slides.formats.source import NOT_THE_SLIDE, unreadable_variant

_APERIO_FIELDS = re.compile(r"\|\s*(AppMag|MPP)\s*=")


@dataclass(frozen=True)
class Stack:
    """The pages of one resolution, as `pages[plane][channel]`. One page may hold several channels."""

    pages: list[list[Any]]
    image: int = 0
    """Its number among the file's images, in their order."""
    is_sublevel: bool = False
    """The file states that it is a reduction of that image."""

    @property
    def key(self) -> Any:
        """The page whose tags hold for all of them."""
        return self.pages[0][0].keyframe

    @property
    def size(self) -> tuple[int, int]:
        return int(self.key.imagewidth), int(self.key.imagelength)


def is_like_aperio(tiff: tifffile.TiffFile) -> bool:
    """Motic and others copy Aperio's layout under their own name."""
    return bool(tiff.is_svs or (not tiff.is_ome and _APERIO_FIELDS.search(tiff.pages.first.description)))


def names_its_axes(tiff: tifffile.TiffFile) -> bool:
    named = tiff.is_ome or tiff.is_imagej or tiff.is_qpi or tiff.is_shaped or tiff.is_scn
    return bool(named and not tiff.is_svs)


def from_series(tiff: tifffile.TiffFile) -> list[Stack]:
    stacks = []
    for image, series in enumerate(tiff.series):
        for level in (
            () if NOT_THE_SLIDE.search(f"{series.name}\n{series.keyframe.description}") else series.levels
        ):
            pages = list(level.pages)
            if level is series and len({page is None for page in pages}) > 1:
                raise unreadable_variant("an OME-TIFF that is spread over several files")
            # Pages run over the leading axes; the rest lie within a page.
            leading = int(np.searchsorted(np.cumprod([1, *level.shape]), len(pages)))
            numbers = np.arange(len(pages)).reshape(*level.shape[:leading], 1)
            numbers = np.moveaxis(numbers, level.axes[:leading].find("C"), -1)
            planes = [[pages[number] for number in plane] for plane in numbers.reshape(-1, numbers.shape[-1])]
            if all(page is not None for page in pages):
                is_listed = level is not series and (tiff.is_scn or tiff.is_qpi)
                stacks.append(Stack(planes, image, level.keyframe.is_subifd or is_listed))
    return stacks


def from_pages(tiff: tifffile.TiffFile) -> list[Stack]:
    """One stack for each page."""
    stacks, is_aperio = [], is_like_aperio(tiff)
    for image, top in enumerate(tiff.pages):
        for page in (top.aspage(), *(sub.aspage() for sub in top.pages or ())):
            is_picture = NOT_THE_SLIDE.search(page.description) or page.is_mask
            if not is_picture and (page.is_tiled or page.index == 0 or not is_aperio):
                stacks.append(Stack([[page]], image, page.is_subifd))
    return stacks


def as_planes(pages: list[Stack]) -> list[Stack]:
    """Pages of one shape as the planes of one level."""
    by_shape = defaultdict(list)
    for page in pages:
        by_shape[page.key.shape].append(page)
    return [
        Stack([page.pages[0] for page in same], same[0].image, same[0].is_sublevel)
        for same in by_shape.values()
    ]


def is_one_image(path: Path) -> bool:
    """Whether all its tiled pages but one are marked as reductions."""
    with suppress(Exception), tifffile.TiffFile(path, _multifile=False) as tiff:
        return sum(page.aspage().is_tiled and not page.aspage().subfiletype for page in tiff.pages) <= 1
    return True


def is_whole(path: Path) -> bool:
    """Whether the file holds every page and tile that it promises."""
    with suppress(Exception), tifffile.TiffFile(path, _multifile=False) as tiff:
        end = max(max(map(add, page.dataoffsets, page.databytecounts)) for page in tiff.pages)
        file = tiff.filehandle
        file.seek(tiff.pages.next_page_offset or 0)
        return bool(end <= file.size and file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize))
    return False
