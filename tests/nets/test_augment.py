import numpy as np
from skimage.color import hed_from_rgb, rgb_from_hed

from napari_emmil.nets import augment as module
from napari_emmil.nets.augment import STAIN_DEVIATION, augment, scale_stains
from tests.nets.plain import patches


def amounts(pixels):
    return -np.log(pixels / 255) @ hed_from_rgb


def stained(haematoxylin, eosin, shape):
    colour = np.rint(255 * np.exp(-np.array([haematoxylin, eosin, 0]) @ rgb_from_hed)).astype(np.uint8)
    return np.broadcast_to(colour, (*shape, 3))


def test_each_stain_is_scaled_by_its_own_factor():
    scaled = scale_stains(stained(0.6, 0.4, (2, 3, 3)), np.array([[1.5, 1.0], [1.0, 0.5]]))
    np.testing.assert_allclose(amounts(scaled[:, 1, 1]), [[0.9, 0.4, 0], [0.6, 0.2, 0]], atol=0.02)


def test_glass_stays_white_and_factors_of_one_change_nothing():
    assert (scale_stains(np.full((4, 4, 3), 255, np.uint8), np.array([1.4, 0.6])) == 255).all()
    np.testing.assert_array_equal(scale_stains(patches(2, 16), np.ones(2)), patches(2, 16))


def test_stain_factors_are_independent_with_mean_one():
    varied = augment(stained(0.6, 0.6, (1500, 2, 2)), 2, np.random.default_rng(0))
    factors = amounts(varied[:, 0, 0])[:, :2] / 0.6
    np.testing.assert_allclose(factors.mean(0), 1, atol=0.02)
    np.testing.assert_allclose(factors.std(0), STAIN_DEVIATION, rtol=0.1)
    assert abs(np.corrcoef(factors.T)[0, 1]) < 0.1


def test_every_crop_rotation_and_mirror_image_occurs_and_nothing_else(monkeypatch):
    monkeypatch.setattr(module, "STAIN_DEVIATION", 0)
    patch = np.random.default_rng(0).integers(1, 256, (10, 10, 3), np.uint8)
    crops = [patch[row : row + 8, column : column + 8] for row in range(3) for column in range(3)]
    expected = {
        np.rot90(side, k).tobytes() for crop in crops for side in (crop, crop[::-1]) for k in range(4)
    }
    varied = augment(np.stack([patch] * 800), 8, np.random.default_rng(1))
    assert {one.tobytes() for one in varied} == expected
