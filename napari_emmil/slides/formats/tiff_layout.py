"""Which pages of a TIFF are the slide's levels, planes and channels, and which are labels and the like."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile

_NOT_THE_SLIDE = re.compile(r"^(label|macro|overview|thumbnail)\b", re.IGNORECASE | re.MULTILINE)
_LEAST_DOWNSAMPLE = 1.2


@dataclass(frozen=True)
class Stack:
    """The pages of one resolution, as `pages[plane][channel]`. One page may hold several channels."""

    pages: list[list[Any]]
    image: int = 0
    """Its number among the images of an OME-TIFF."""
    name: str = ""
    is_sublevel: bool = False

    @property
    def key(self) -> Any:
        """The page whose tags hold for all of them."""
        return self.pages[0][0].keyframe

    @property
    def size(self) -> tuple[int, int]:
        return int(self.key.imagewidth), int(self.key.imagelength)


def find_pyramid(tiff: tifffile.TiffFile) -> list[Stack]:
    """The largest image and its reductions, finest first."""
    has_axes = tiff.is_ome or tiff.is_imagej or tiff.is_qpi or tiff.is_shaped
    stacks = _from_series(tiff) if has_axes and not tiff.is_svs else _from_pages(tiff)
    stacks = [stack for stack in stacks if not _NOT_THE_SLIDE.search(stack.name)]
    base, *others = sorted(stacks, key=lambda stack: -stack.size[0] * stack.size[1])
    pyramid = [base]
    for stack in others:
        if _is_reduction(stack, base, tiff) and pyramid[-1].size[0] >= _LEAST_DOWNSAMPLE * stack.size[0]:
            pyramid.append(stack)
    return pyramid


def other_images(tiff: tifffile.TiffFile, base: Stack) -> list[Stack]:
    """The full resolution of each further image of an OME-TIFF that is not named as a label or the like."""
    stacks = _from_series(tiff) if tiff.is_ome and not tiff.is_svs else []
    finest = {stack.image: stack for stack in reversed(stacks) if stack.image != base.image}
    return [stack for stack in finest.values() if not _NOT_THE_SLIDE.search(stack.name)]


def _from_series(tiff: tifffile.TiffFile) -> list[Stack]:
    stacks = []
    for image, series in enumerate(tiff.series):
        for level in series.levels:
            pages = list(level.pages)
            # Pages run over the leading axes; the rest lie within a page.
            leading = int(np.searchsorted(np.cumprod([1, *level.shape]), len(pages)))
            numbers = np.arange(len(pages)).reshape(*level.shape[:leading], 1)
            numbers = np.moveaxis(numbers, level.axes[:leading].find("C"), -1)
            planes = [[pages[number] for number in plane] for plane in numbers.reshape(-1, numbers.shape[-1])]
            if all(page is not None for page in pages):
                stacks.append(Stack(planes, image, series.name, level.keyframe.is_subifd))
    return stacks


def _from_pages(tiff: tifffile.TiffFile) -> list[Stack]:
    """Pages of one size are the planes of one level."""
    by_shape = defaultdict(list)
    for top in tiff.pages:
        for page in (top.aspage(), *(sub.aspage() for sub in top.pages or ())):
            is_picture = _NOT_THE_SLIDE.search(page.description) or page.is_mask
            if not is_picture and (page.is_tiled or page.index == 0 or not tiff.is_svs):
                by_shape[page.shape].append([page])
    return [Stack(planes, is_sublevel=planes[0][0].is_subifd) for planes in by_shape.values()]


def _is_reduction(stack: Stack, base: Stack, tiff: tifffile.TiffFile) -> bool:
    (width, height), (full_width, full_height) = stack.size, base.size
    rounding = 2 * (full_width + full_height)
    same_picture = (
        abs(width * full_height - height * full_width) <= rounding
        and list(map(len, stack.pages)) == list(map(len, base.pages))
        and (stack.key.samplesperpixel, stack.key.dtype) == (base.key.samplesperpixel, base.key.dtype)
    )
    if stack.is_sublevel:
        return same_picture and stack.image == base.image
    return same_picture and bool(stack.key.subfiletype == 1 or (stack.key.is_tiled and not tiff.is_ome))
