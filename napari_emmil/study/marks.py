"""What a slide's marks mean for one grid of cells. Marks are shapes, so they suit any patch size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from napari_emmil.arrays import Ints, Mask
from napari_emmil.mil.bags import InstanceMark
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.files import digest
from napari_emmil.study.reviews import LEFT_OUT, Kind, Note
from napari_emmil.text import spellings, text_key

TEACHING = (Kind.DISCRIMINATIVE, Kind.NOT_DISCRIMINATIVE, Kind.CLASS)
_SCENE_MARGIN = 0.3  # of the way to the next scene


@dataclass(frozen=True)
class Marks:
    """The standing marks of one slide, oldest first. Where they overlap, the later one wins."""

    marks: tuple[Note, ...] = ()
    actions: tuple[int, ...] = field(default=(), compare=False)
    """For each mark, if known, a number that it shares with those saved at the same time, on any slide."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The names in "another class" marks."""
        return tuple(sorted(spellings(mark.text for mark in self.marks if mark.kind is Kind.CLASS).values()))

    @cached_property
    def digest(self) -> str:
        """Of everything that affects training; empty if nothing does."""
        return _digest(self.marks)

    @cached_property
    def exclusions(self) -> str:
        """A digest of what limits analysis; empty if nothing does."""
        return _digest(self._limits)

    def merged(self, merge: Mapping[str, str], label: str, stated_label: str = "") -> Self:
        """With labels renamed by `merge`, which made the slide's `stated_label` its `label`."""
        classes = set(map(text_key, merge.values()))  # marks about these may come from a merged run
        names = {text_key(old): new for old, new in merge.items() if text_key(old) not in classes}

        def renamed(mark: Note) -> Note:
            old = text_key(mark.text)
            new = names.get(old, mark.text)
            # "Not X" on a slide of Y is no "not X or Y".
            is_sibling = text_key(new) == text_key(label) and old != text_key(stated_label)
            return mark if mark.kind is Kind.NOT_DISCRIMINATIVE and is_sibling else replace(mark, text=new)

        return replace(self, marks=tuple(map(renamed, self.marks))) if names else self

    def without_classes(self, names: Iterable[str]) -> Self:
        """Without the marks that speak of those classes."""
        keys = set(map(text_key, names))
        kept = [
            row for row, m in enumerate(self.marks) if not (m.kind in TEACHING and text_key(m.text) in keys)
        ]
        if len(kept) == len(self.marks):
            return self
        actions = tuple(self.actions[row] for row in kept) if self.actions else ()
        return replace(self, marks=tuple(self.marks[row] for row in kept), actions=actions)

    def mask(self, quality: NDArray[np.uint8], grid: Grid) -> NDArray[np.uint8]:
        """A copy of the (rows, columns) quality map that shows artefacts and tissue outside the outlines."""
        if not self._limits:
            return quality.copy()
        limits = self._limit_map(grid)
        return np.where(quality == Quality.TISSUE, limits, quality)

    def instance_marks(
        self, grid: Grid, cells: Ints, patch_classes: Sequence[str], label: int, background: int | None = None
    ) -> Ints | None:
        """For the (n, 2) cells of a slide with that label, `InstanceMark`s or classes; None if all free."""
        if not self.marks:
            return None
        known = {text_key(name): index for index, name in enumerate(patch_classes)}
        ruled = np.full(grid.shape, InstanceMark.FREE, np.int32)
        for mark in self.marks:
            if mark.kind not in TEACHING:
                continue
            where, about = cells_under(mark.shape, grid), known.get(text_key(mark.text), InstanceMark.FREE)
            if mark.kind is not Kind.NOT_DISCRIMINATIVE:
                ruled[where] = InstanceMark.KEEP if about == label else about
            elif about == label:
                ruled[where] = InstanceMark.DROP
            elif about != InstanceMark.FREE:
                # "Not X" takes back an earlier "X". Only on a background slide is the label confirmed.
                rest = InstanceMark.KEEP if label == background else InstanceMark.FREE
                ruled[where] = np.where(np.isin(ruled[where], (about, InstanceMark.FREE)), rest, ruled[where])
        ruled[self._limit_map(grid) != Quality.TISSUE] = InstanceMark.EXCLUDE
        marked: Ints = ruled[cells[:, 0], cells[:, 1]]
        return marked if (marked != InstanceMark.FREE).any() else None

    def latest(self, grid: Grid, cells: Ints) -> Ints:
        """For each cell, the index in `marks` of its last mark other than an outline, or -1."""
        if not self.marks:
            return np.full(len(cells), -1)
        return _last_marks(self.marks, grid)[cells[:, 0], cells[:, 1]]

    def batches(self, grid: Grid, cells: Ints) -> Ints:
        """For each cell, the action of its last mark, or 0."""
        if not self.actions:
            return np.zeros(len(cells), np.int64)
        return np.array([*self.actions, 0])[self.latest(grid, cells)]

    def taught(self, grid: Grid, cells: Ints, most: int) -> Ints:
        """Sorted indices of marked cells, for a training sample to include.

        Beyond `most`, large regions are thinned evenly, and single patches are the last to go.
        """
        latest = self.latest(grid, cells)
        marked = np.flatnonzero(_of_kinds(self.marks, TEACHING)[latest])
        marked = marked[np.argsort(latest[marked], kind="stable")]
        sizes = np.unique(latest[marked], return_counts=True)[1]
        turns = np.concatenate([[], *(np.random.default_rng(0).permutation(size) for size in sizes)])
        first: Ints = marked[np.argsort(turns, kind="stable")[:most]]
        return np.sort(first)

    @cached_property
    def _limits(self) -> tuple[Note, ...]:
        """Outlines, artefacts, and the marks that overrule part of an earlier artefact."""
        chosen = _of_kinds(self.marks, (Kind.OUTLINE, Kind.ARTEFACT))[:-1]
        artefacts = np.flatnonzero(_of_kinds(self.marks, (Kind.ARTEFACT,)))
        if len(artefacts):
            shapes = np.array([mark.shape for mark in self.marks])
            found, other = shapely.STRtree(shapes).query(shapes[artefacts], "intersects")
            earlier = artefacts[found]
            chosen[other[(other > earlier) & ~shapely.touches(shapes[earlier], shapes[other])]] = True
        return tuple(self.marks[index] for index in np.flatnonzero(chosen))

    def _limit_map(self, grid: Grid) -> NDArray[np.uint8]:
        outlines = [mark for mark in self._limits if mark.kind is Kind.OUTLINE]
        limits = np.full(grid.shape, Quality.OUTSIDE if outlines else Quality.TISSUE, np.uint8)
        for outline in outlines:
            limits[cells_under(outline.shape, grid)] = Quality.TISSUE
        limits[_of_kinds(self._limits, (Kind.ARTEFACT,))[_last_marks(self._limits, grid)]] = Quality.ARTEFACT
        return limits


def patch_shape(grid: Grid, cell: Sequence[int] | Ints) -> BaseGeometry:
    """The shape that marks one (row, column)."""
    x, y, width, height = grid.boxes_from_cells(np.array([cell]))[0]
    return shapely.box(x, y, x + width, y + height)


def scene_mark(slide_id: str, scenes: Sequence[Box], number: int) -> Note:
    """The mark that leaves out a scene, counted from 1. It spares whatever may belong to another."""
    boxes = [shapely.box(x, y, x + width, y + height) for x, y, width, height in scenes]
    own, others = boxes.pop(number - 1), shapely.union_all(boxes)
    # A margin takes in the cells that hang over its edge.
    shape = own.buffer(own.distance(others) * _SCENE_MARGIN, join_style="mitre").difference(others)
    return Note(slide_id, Kind.ARTEFACT, LEFT_OUT, own if shape.is_empty else shape)


def cells_under(shape: BaseGeometry | None, grid: Grid) -> tuple[Ints, Ints]:
    """Rows and columns of the cells whose centres it covers, or else of the one cell that it lies in."""
    assert shape is not None
    left, top, right, bottom = shape.bounds
    first, last = grid.cell_from_point(left + 1, top + 1), grid.cell_from_point(right - 1, bottom - 1)
    if first == last:  # most marks are one patch, to within the pixel that its edges were rounded to
        return _only(first, grid)
    window = [
        np.arange(max(a, 0), min(b + 1, size)) for a, b, size in zip(first, last, grid.shape, strict=True)
    ]
    x, y = (window[1] + 0.5) * grid.cell_width, (window[0][:, None] + 0.5) * grid.cell_height
    shape = shapely.force_2d(shape)  # a copy: threads share marks, but cannot share a prepared shape
    shapely.prepare(shape)
    rows, columns = np.nonzero(shapely.contains_xy(shape, x, y))
    if len(rows):
        return window[0][rows], window[1][columns]
    return _only(grid.cell_from_point(*shape.representative_point().coords[0]), grid)


def _only(cell: tuple[int, int], grid: Grid) -> tuple[Ints, Ints]:
    row, column = cell
    count = int(0 <= row < grid.rows and 0 <= column < grid.columns)
    return np.full(count, row), np.full(count, column)


def _last_marks(marks: Sequence[Note], grid: Grid) -> Ints:
    last = np.full(grid.shape, -1, np.int32)
    for index, mark in enumerate(marks):
        if mark.kind is not Kind.OUTLINE:
            last[cells_under(mark.shape, grid)] = index
    return last


def _of_kinds(marks: Sequence[Note], kinds: Sequence[Kind]) -> Mask:
    """One more than there are marks, so that the index -1, no mark, gives False."""
    return np.array([*(mark.kind in kinds for mark in marks), False])


def _digest(marks: Sequence[Note]) -> str:
    parts = [(mark.kind, text_key(mark.text), shapely.to_wkb(mark.shape, hex=True)) for mark in marks]
    return digest(parts) if parts else ""
