import numpy as np
import pytest
from skimage import draw, measure

from napari_emmil.slides.morphology import describe, measure_nuclei, nuclear_morphology

STROMA, NUCLEUS = (235, 170, 200), (80, 50, 140)


def drawn(*ellipses):
    labels = np.zeros((100, 100), int)
    for number, (*shape, turn) in enumerate(ellipses, start=1):
        labels[draw.ellipse(*shape, rotation=turn)] = number
    return labels, np.where(labels[..., None], NUCLEUS, STROMA).astype(np.uint8)


def test_measures_agree_with_regionprops():
    labels, _ = drawn((20, 20, 8, 8, 0), (60, 50, 5, 16, 0.6))
    stain = np.random.default_rng(0).random(labels.shape)
    expected = [
        (
            each.area / 4,
            each.axis_major_length / 2,
            each.eccentricity,
            each.intensity_mean,
            each.intensity_std,
        )
        for each in measure.regionprops(labels, stain)
    ]
    assert measure_nuclei(labels, stain, 0.5)[:, [0, 1, 2, 4, 5]] == pytest.approx(
        np.array(expected), abs=1e-6
    )


def test_touching_nuclei_are_counted_apart_and_stroma_has_none():
    _, patch = drawn((30, 30, 8, 8, 0), (30, 44, 8, 8, 0), (70, 70, 8, 8, 0))
    per_mm2, area, *_ = nuclear_morphology(patch, 0.5)
    assert per_mm2 * 0.05**2 == pytest.approx(3)
    assert area == pytest.approx(np.pi * 4**2, rel=0.1)
    assert not nuclear_morphology(drawn()[1], 0.5).any()


def test_turning_a_patch_barely_changes_its_description():
    _, patch = drawn((20, 20, 8, 8, 0), (60, 50, 5, 9, 0.6))
    patch += np.random.default_rng(0).integers(20, size=patch.shape, dtype=np.uint8)
    upright, turned = describe(np.stack([patch, np.rot90(patch)]), nuclei_at=0.5)
    assert turned == pytest.approx(upright, rel=0.02, abs=0.005)
