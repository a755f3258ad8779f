"""Sorts the pages of a TIFF into images, each with its reductions. Where tags leave doubt, pixels decide."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

from napari_emmil.slides.formats.levels import LEAST_DOWNSAMPLE, Step, covers, step_by_size, step_by_spacing
from napari_emmil.slides.formats.rescans import Likeness
from napari_emmil.slides.formats.source import if_credible
from napari_emmil.slides.formats.tiff.layout import (
    Stack,
    as_planes,
    from_pages,
    from_series,
    is_like_aperio,
    names_its_axes,
)
from napari_emmil.slides.formats.tiff.source import OpenTiff, TiffSource
from napari_emmil.slides.formats.trust import smallest_agrees

_LEAST_SCENE_SHARE = 1 / 64
_LEAST_UNSCALED_SHARE, _LARGEST_PREVIEW = 1 / 4, 2048


@dataclass
class _Image:
    base: Stack
    reductions: list[tuple[Stack, Step]] = field(default_factory=list)


def tiff_images(file: OpenTiff, plane: int) -> list[TiffSource]:
    """In the order of the file."""
    stacks = (
        from_series(file.tiff) if names_its_axes(file.tiff) else _with_planes(file, from_pages(file.tiff))
    )
    largest, *others = sorted(stacks, key=lambda stack: -math.prod(stack.size))
    images = [_Image(largest)]
    for stack in others:
        # A reduction most often follows its own image.
        near = sorted(images, key=lambda image: (image.base.image > stack.image, -image.base.image))
        if not any(_attach(file, stack, image) for image in near) and not _is_flagged(file, stack):
            images.append(_Image(stack))
    sources = []
    for image in sorted(images, key=lambda image: image.base.image):
        if image.base is largest or not _is_preview(file, image.base, largest):
            sources.append(TiffSource(file, image.base, image.reductions, plane))
        else:
            with suppress(Exception):  # nothing is lost with a preview that cannot be read
                preview = TiffSource(file, image.base)
                preview.header = replace(preview.header, is_preview=True)
                sources.append(preview)
    return sources


def _with_planes(file: OpenTiff, pages: list[Stack]) -> list[Stack]:
    """Pages of one size are focal planes if they show the same cells, and otherwise scenes."""
    stacks = as_planes(pages)
    stack = max((each for each in stacks if len(each.pages) > 1), key=lambda each: each.size, default=None)
    if stack is None or is_like_aperio(file.tiff) or stack.key.samplesperpixel < 3:
        return stacks
    spacing = if_credible(file.metadata.spacing(stack))
    planes = [Likeness(TiffSource(file, stack, plane=plane), spacing) for plane in range(len(stack.pages))]
    return stacks if all(planes[i].repeats(planes[i - 1]) for i in range(1, len(planes))) else pages


def _is_flagged(file: OpenTiff, stack: Stack) -> bool:
    """Whether the file says that it is no scan of its own."""
    return bool(stack.is_sublevel or stack.key.subfiletype & 1 or is_like_aperio(file.tiff))


def _attach(file: OpenTiff, stack: Stack, image: _Image) -> bool:
    """Whether it is a reduction of that image, which gets it as a level if it is of use as one."""
    base, last = image.base, image.reductions[-1][0] if image.reductions else image.base
    is_alike = (
        list(map(len, stack.pages)) == list(map(len, base.pages))
        and (stack.key.samplesperpixel, stack.key.dtype) == (base.key.samplesperpixel, base.key.dtype)
        and (stack.image == base.image or not stack.is_sublevel)
    )
    if not is_alike or stack.size == last.size:
        return False
    if not (step := _step(file, stack, image)):
        return False
    is_level = (
        stack.is_sublevel or stack.key.subfiletype == 1 or (stack.key.is_tiled and not file.tiff.is_ome)
    )
    if is_level and step[0] >= LEAST_DOWNSAMPLE * (image.reductions[-1][1][0] if image.reductions else 1):
        image.reductions.append((stack, step))
    return True


def _step(file: OpenTiff, stack: Stack, image: _Image) -> Step | None:
    base, tile = image.base, (stack.key.tilewidth, stack.key.tilelength)

    def agrees(step: Step) -> bool | None:
        finer = [each for each in image.reductions if each[1][0] < step[0]][-1:]
        return smallest_agrees(TiffSource(file, base, [*finer, (stack, step)]))

    is_flagged, by_size = _is_flagged(file, stack), step_by_size(base.size, stack.size)
    stated = step_by_spacing(base.size, stack.size, tile, *map(file.metadata.spacing, (base, stack)))
    if stated and (is_flagged or stated == by_size or agrees(stated) is not False):
        return stated
    if by_size and by_size[0] >= LEAST_DOWNSAMPLE and (is_flagged or agrees(by_size) is not False):
        return by_size
    is_padded = stack.key.is_tiled and not stack.size[0] % tile[0] and not stack.size[1] % tile[1]
    halvings = [(2**power, 2**power) for power in range(1, 11)] if is_padded else []
    return next(
        (step for step in halvings if covers(base.size, stack.size, tile, step) and agrees(step)), None
    )


def _is_preview(file: OpenTiff, stack: Stack, largest: Stack) -> bool:
    """For an image with no scale to judge it by. Scanners tile what they scan, but not their photographs."""
    if if_credible(file.metadata.spacing(stack)):
        return False
    share = math.prod(stack.size) / math.prod(largest.size)
    if largest.key.is_tiled and not stack.key.is_tiled:
        return True
    if if_credible(file.metadata.spacing(largest)):
        return share < _LEAST_UNSCALED_SHARE and max(stack.size) <= _LARGEST_PREVIEW
    return share < _LEAST_SCENE_SHARE and max(stack.size) <= _LARGEST_PREVIEW
