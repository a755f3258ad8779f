"""Finds one picture that was saved twice: compressed again, in another format, or at a smaller size.

Only slides of one shape are looked at. Thumbnails propose pairs, and the finest pixels decide, because
sections of one block share an outline but no nuclei.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.errors import SlideError
from napari_emmil.progress import Progress, Reporter
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide, open_slide

_SIDE = 48  # of a thumbnail
_ALIKE = 0.95  # the correlation of two thumbnails
_RIVALS = 3  # pairs that are examined for each slide
_SPOTS, _SPOT_SIDE, _SPOT_ZOOM = 4, 48, 2  # halving a spot averages away the noise of compression
_SAME = 0.8  # the correlation of two spots
_FLAT = 4  # grey levels
_THREADS = 4


class Picture(NamedTuple):
    path: Path
    slide_id: str
    width: int
    height: int


def find_copies(pictures: Sequence[Picture], report: Reporter) -> list[tuple[int, int]]:
    """Pairs of indices, the lower first."""
    pairs: set[tuple[int, int]] = set()
    groups = list(_of_one_shape(pictures))
    total, done = sum(map(len, groups)), 0
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for group in groups:
            thumbnails = []
            for thumbnail in pool.map(_thumbnail, [pictures[index] for index in group]):
                thumbnails.append(thumbnail)
                report(Progress("Looking for copies", done := done + 1, total))
            pairs |= {(group[one], group[other]) for one, other in _alike(np.array(thumbnails))}
        proposed = sorted(pairs)
        same = pool.map(lambda pair: _is_same(pictures[pair[0]], pictures[pair[1]]), proposed)
        return [pair for pair, is_same in zip(proposed, same, strict=True) if is_same]
    finally:
        pool.shutdown(cancel_futures=True)


def _of_one_shape(pictures: Sequence[Picture]) -> Iterator[list[int]]:
    """Groups of several whose sides have one ratio, to within the pixel that each side was rounded to."""
    spans = sorted(
        ((p.width - 1) / (p.height + 1), (p.width + 1) / max(p.height - 1, 1), index)
        for index, p in enumerate(pictures)
    )
    groups: list[list[int]] = []
    reach = -1.0
    for low, high, index in spans:
        if low > reach:
            groups.append([])
        groups[-1].append(index)
        reach = max(reach, high)
    return (sorted(group) for group in groups if len(group) > 1)


@lru_cache(maxsize=20_000)  # the window checks again at each edit
def _thumbnail(picture: Picture) -> Pixels:
    with suppress(SlideError), open_slide(picture.path) as slide:
        whole = slide.view(Box(0, 0, slide.width, slide.height), (_SIDE, _SIDE))
        return _grey(whole).astype(np.uint8)
    return np.zeros((_SIDE, _SIDE), np.uint8)


def _alike(thumbnails: Pixels) -> Iterator[tuple[int, int]]:
    vectors = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
    for start in range(0, len(vectors), 256):
        for one, likeness in enumerate(vectors[start : start + 256] @ vectors.T, start):
            likeness[one] = 0
            for other in np.argsort(-likeness)[:_RIVALS].tolist():
                if likeness[other] > _ALIKE:
                    yield min(one, other), max(one, other)


@lru_cache(maxsize=60_000)
def _is_same(one: Picture, other: Picture) -> bool:
    """Whether they agree where their thumbnails differ most, and in the darkest tissue."""
    first, second = (_thumbnail(picture).astype(np.int16).ravel() for picture in (one, other))
    places = [*np.argsort(-np.abs(first - second))[:_SPOTS], *np.argsort(first + second)[:_SPOTS]]
    side = _SPOT_SIDE * _SPOT_ZOOM / min(one.width, other.width)
    detailed = 0
    with suppress(SlideError), open_slide(one.path) as a, open_slide(other.path) as b:
        for place in places:
            row, column = divmod(int(place), _SIDE)
            x, y = (_spot(slide, (column + 0.5) / _SIDE, (row + 0.5) / _SIDE, side) for slide in (a, b))
            if max(x.std(), y.std()) < _FLAT:
                continue
            if 2 * (x * y).sum() < _SAME * (x * x + y * y).sum():
                return False
            detailed += 1
        return detailed > 0
    return False


def _spot(slide: Slide, x: float, y: float, side: float) -> Floats:
    """The fine detail around a point. Lengths are shares of the slide's."""
    pixels = min(side * slide.width, slide.width, slide.height)
    left = np.clip(x * slide.width - pixels / 2, 0, slide.width - pixels)
    top = np.clip(y * slide.height - pixels / 2, 0, slide.height - pixels)
    grey = _grey(slide.read(Box(left, top, pixels, pixels), (_SPOT_SIDE, _SPOT_SIDE)))
    blocks = grey.reshape(_SPOT_SIDE // 8, 8, _SPOT_SIDE // 8, 8)
    return np.asarray(blocks - blocks.mean(axis=(1, 3), keepdims=True))


def _grey(pixels: Pixels) -> Floats:
    return np.asarray(pixels @ np.array([0.299, 0.587, 0.114], np.float32))
