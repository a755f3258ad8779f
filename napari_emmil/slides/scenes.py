"""The tissue scenes of a file, laid side by side as one slide."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_emmil.arrays import Ints
from napari_emmil.slides.formats.rescans import Likeness
from napari_emmil.slides.formats.source import Source, if_credible
from napari_emmil.slides.geometry import Box, Grid

_PREVIEW_COARSENESS = 4.5  # a 10X region beside a 40X one is a scene; an overview of the glass is far coarser
_FINEST_PREVIEW_MPP = 1.2
_GAP_UM, _GAP_PIXELS = 1000, 2048  # no patch reaches across it


class Placed(NamedTuple):
    source: Source
    box: Box
    """In the level-0 pixels of the largest scene."""


def place_scenes(images: Sequence[Source], origin: Source | None = None) -> list[Placed]:
    """The images that are neither previews nor rescans, in their order.

    The largest, or else `origin`, lies at (0, 0) and gives the unit. Only the file decides the rest, never
    a typed scale, because marks are kept in these coordinates.
    """
    scenes = _without_previews(images)
    main, *others = sorted(scenes, key=lambda image: (image is not origin, -math.prod(_size(image))))
    spacing = if_credible(main.header.stated_spacing)
    seen, sizes = [Likeness(main, spacing)], {id(main): _size(main)}
    for image in others:
        likeness = Likeness(image, spacing)
        is_mask = image.header.fluorescence and not main.header.fluorescence
        if not is_mask and not any(map(likeness.repeats, seen)):
            seen.append(likeness)
            own, (width, height) = if_credible(image.header.stated_spacing), _size(image)
            across, down = (own.x / spacing.x, own.y / spacing.y) if own and spacing else (1, 1)
            sizes[id(image)] = width * across, height * down
    gap = _GAP_UM / spacing.x if spacing else _GAP_PIXELS
    boxes = dict(zip(sizes, _in_rows(list(sizes.values()), gap), strict=True))
    return [Placed(image, boxes[id(image)]) for image in scenes if id(image) in boxes]


def once_a_plane(images: Sequence[Source], plane: int) -> Source | None:
    """Version 0.1 took pages of one size for planes, so marks may lie on the scene of a remembered number."""
    largest = max(map(_size, images), key=math.prod)
    twins = [image for image in images if _size(image) == largest and image.header.planes == 1]
    return twins[plane] if 0 < plane < len(twins) else None


def _size(image: Source) -> tuple[float, float]:
    return image.header.levels[0].width, image.header.levels[0].height


def _without_previews(images: Sequence[Source]) -> list[Source]:
    images = [image for image in images if not image.header.is_preview]
    spacings = [if_credible(image.header.stated_spacing) for image in images]
    finest = min((spacing.x for spacing in spacings if spacing), default=math.inf)
    coarsest = max(_PREVIEW_COARSENESS * finest, _FINEST_PREVIEW_MPP)
    return [image for image, own in zip(images, spacings, strict=True) if not own or own.x <= coarsest]


def _in_rows(sizes: list[tuple[float, float]], gap: float) -> list[Box]:
    most_width = 1.5 * math.sqrt(sum((width + gap) * (height + gap) for width, height in sizes))
    boxes, x, y, bottom = [], 0, 0, 0.0
    for width, height in sizes:
        if x and x + width > most_width:
            x, y = 0, math.ceil(bottom + gap)
        boxes.append(Box(x, y, width, height))
        x, bottom = math.ceil(x + width + gap), max(bottom, y + height)
    return boxes


def scene_of(cells: Ints, grid: Grid, scenes: Sequence[Box]) -> Ints:
    """The nearest, since a cell may hang over its scene's edge; of two that hold it, the more central."""
    boxes, centres = np.array(scenes, float), grid.centres_from_cells(cells)
    best, least = np.zeros(len(cells), np.int64), np.full(len(cells), np.inf)
    for index, (corner, size) in enumerate(zip(boxes[:, :2], boxes[:, 2:], strict=True)):
        off = np.abs(centres - corner - size / 2)
        distance = (off - size / 2).clip(0).sum(axis=1) + (off / size).max(axis=1).clip(max=1)
        best[distance < least] = index
        least = np.minimum(least, distance)
    return best
