import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from napari_emmil.mil.bags import InstanceMark
from napari_emmil.slides.geometry import Grid, Spacing
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.marks import Marks, cells_under, patch_shape
from napari_emmil.study.reviews import Kind, Note

CLASSES = ("normal", "GBM", "LGG", "normal brain")


def grid_of(width, height=None):
    return Grid(int(800 // (height or width)), int(800 // width), width, height or width, Spacing(0.5, 0.5))


GRID = grid_of(100)
CELLS = np.argwhere(np.ones(GRID.shape))


def on(cell, kind, text=""):
    return Note("a1", kind, text, patch_shape(GRID, cell))


def under(shape, grid):
    return set(zip(*cells_under(shape, grid), strict=True))


@given(st.floats(-100, 900), st.floats(-100, 900), st.floats(150, 400), st.floats(30, 90), st.floats(30, 90))
def test_a_ring_marks_the_cells_whose_centres_lie_in_it(x, y, radius, width, height):
    grid, centre = grid_of(width, height), shapely.Point(x, y)
    found = under(centre.buffer(radius, 256) - centre.buffer(radius / 3, 256), grid)
    cells = np.argwhere(np.ones(grid.shape))
    distances = np.hypot((cells[:, 1] + 0.5) * width - x, (cells[:, 0] + 0.5) * height - y)
    for cell, distance in zip(cells, distances, strict=True):
        if min(abs(distance - radius), abs(distance - radius / 3)) > 0.1:
            assert (tuple(cell) in found) == (radius / 3 < distance < radius)


def test_a_patch_mark_outlives_a_change_of_patch_size():
    shape = patch_shape(GRID, (3, 5))
    assert under(shape, GRID) == {(3, 5)}
    assert under(shape, grid_of(50)) == {(6, 10), (6, 11), (7, 10), (7, 11)}
    assert under(shape, grid_of(200)) == {(1, 2)}
    assert under(shapely.box(900, 0, 950, 50), GRID) == set()


@pytest.mark.parametrize(
    ("marks", "label", "expected"),
    [
        ([(Kind.DISCRIMINATIVE, "gbm ")], "GBM", InstanceMark.KEEP),
        ([(Kind.DISCRIMINATIVE, "GBM")], "LGG", 1),
        ([(Kind.DISCRIMINATIVE, "a class that is gone")], "GBM", None),
        ([(Kind.NOT_DISCRIMINATIVE, "GBM")], "GBM", InstanceMark.DROP),
        ([(Kind.NOT_DISCRIMINATIVE, "GBM")], "LGG", None),
        ([(Kind.NOT_DISCRIMINATIVE, "GBM")], "normal", InstanceMark.KEEP),
        ([(Kind.NOT_DISCRIMINATIVE, "a class that is gone")], "normal", None),
        ([(Kind.CLASS, "Normal  Brain")], "GBM", 3),
        ([(Kind.CLASS, "GBM"), (Kind.NOT_DISCRIMINATIVE, "GBM")], "LGG", None),
        ([(Kind.CLASS, "normal"), (Kind.NOT_DISCRIMINATIVE, "GBM")], "LGG", 0),
        ([(Kind.CLASS, "LGG"), (Kind.NOT_DISCRIMINATIVE, "GBM")], "normal", 2),
        ([(Kind.DISCRIMINATIVE, "GBM"), (Kind.ARTEFACT, "")], "GBM", InstanceMark.EXCLUDE),
        ([(Kind.ARTEFACT, ""), (Kind.DISCRIMINATIVE, "GBM")], "GBM", InstanceMark.KEEP),
    ],
)
def test_what_marks_mean_depends_on_the_label(marks, label, expected):
    corrections = Marks(tuple(on((0, 1), *mark) for mark in marks))
    marked = corrections.instance_marks(GRID, CELLS, CLASSES, CLASSES.index(label), 0)
    assert (
        marked is None
        if expected is None
        else marked.tolist() == [InstanceMark.FREE, expected, *[InstanceMark.FREE] * 62]
    )


def test_outlines_add_up_and_only_tissue_is_relabelled():
    quality = np.full(GRID.shape, Quality.TISSUE, np.uint8)
    quality[0, 0], quality[7, 7] = Quality.PEN, Quality.GLASS
    outlines = [Note("a1", Kind.OUTLINE, "", shapely.box(0, y, 200, y + 100)) for y in (0, 300)]
    masked = Marks((on((3, 1), Kind.ARTEFACT), *outlines)).mask(quality, GRID)
    assert np.argwhere(masked == Quality.TISSUE).tolist() == [[0, 1], [3, 0]]
    assert masked[[0, 7, 3, 5], [0, 7, 1, 5]].tolist() == [
        Quality.PEN,
        Quality.GLASS,
        Quality.ARTEFACT,
        Quality.OUTSIDE,
    ]


def test_only_marks_that_change_the_analysed_tissue_spoil_a_result():
    artefact = on((2, 2), Kind.ARTEFACT)
    alone = Marks((artefact,))
    beside, over = (Marks((artefact, on(cell, Kind.CLASS, "GBM"))) for cell in [(2, 3), (2, 2)])
    assert Marks((on((2, 2), Kind.CLASS, "GBM"),)).exclusions == ""
    assert "" != alone.exclusions == beside.exclusions != over.exclusions
    assert len({alone.digest, beside.digest, over.digest}) == 3


def test_single_patches_survive_when_a_large_region_is_thinned():
    region = Note("a1", Kind.CLASS, "GBM", shapely.box(0, 0, 800, 600))
    marks = region, on((7, 7), Kind.NOT_DISCRIMINATIVE, "GBM"), on((7, 0), Kind.ARTEFACT)
    assert Marks(marks).taught(GRID, CELLS, 100).tolist() == [*range(48), 63]
    few = Marks(marks).taught(GRID, CELLS, 8)
    assert (len(few), few[-1]) == (8, 63)
    assert np.ptp(few[:-1]) > 24


@pytest.mark.parametrize(
    ("kind", "merge", "label", "stated", "expected"),
    [
        (Kind.NOT_DISCRIMINATIVE, {"od": "LGG", "OA": "LGG"}, "LGG", "OD", "LGG"),
        (Kind.NOT_DISCRIMINATIVE, {"od": "LGG", "OA": "LGG"}, "LGG", "OA", "OD"),  # it may well be OA
        (Kind.NOT_DISCRIMINATIVE, {"od": "LGG", "OA": "LGG"}, "normal", "normal", "LGG"),
        (Kind.CLASS, {"od": "LGG", "OA": "LGG"}, "LGG", "OA", "LGG"),
        (Kind.DISCRIMINATIVE, {"OD": "OA", "OA": "OD"}, "OD", "OA", "OD"),  # made on the merged run
    ],
)
def test_a_merge_renames_a_mark_only_where_it_stays_true(kind, merge, label, stated, expected):
    marks = Marks((Note("a", kind, "OD", shapely.box(0, 0, 1, 1)),))
    assert marks.merged(merge, label, stated).marks[0].text == expected
