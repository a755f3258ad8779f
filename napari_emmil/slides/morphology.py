"""Hand-made descriptions of H&E patches, for the paper's baseline without a network (NM-LBP)."""

# mypy: allow-untyped-calls

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.color import hed_from_rgb, rgb2gray
from skimage.feature import local_binary_pattern
from skimage.filters import threshold_otsu
from skimage.segmentation import find_boundaries, watershed

from napari_emmil.arrays import Floats, Ints, Pixels

_RINGS = ((8, 1), (16, 2))  # points, and radius in pixels
_NUCLEUS_UM2 = (6, 400)
_SMOOTHING_UM, _LEAST_GAP_UM = 0.7, 5.0
_LEAST_HAEMATOXYLIN = 0.2  # optical density; without a floor, Otsu's threshold finds nuclei in bare stroma
_DENSITY = -np.log(np.maximum(np.arange(256), 1) / 255).astype(np.float32)


def describe(patches: Pixels, nuclei_at: float | None = None) -> NDArray[np.float32]:
    """(n, features): each patch's texture, and its nuclei if its µm/px is given."""
    rows = [
        np.r_[texture(each), nuclear_morphology(each, nuclei_at) if nuclei_at else []] for each in patches
    ]
    return np.array(rows, np.float32)


def texture(patch: Pixels) -> Floats:
    """Histograms of the rotation-invariant uniform local binary patterns (Ojala et al. 2002)."""
    grey = (rgb2gray(patch) * 255).round().astype(np.uint8)
    histograms = []
    for points, radius in _RINGS:
        codes = local_binary_pattern(grey, points, radius, "uniform")[radius:-radius, radius:-radius]
        histograms.append(np.bincount(codes.astype(int).ravel(), minlength=points + 2) / codes.size)
    return np.concatenate(histograms)


def nuclear_morphology(patch: Pixels, mpp: float) -> Floats:
    """Nuclei per mm², then the means and the deviations of the measures of `measure_nuclei`."""
    haematoxylin = _DENSITY[patch] @ hed_from_rgb[:, 0].astype(np.float32)
    nuclei = measure_nuclei(_segment(haematoxylin, mpp), haematoxylin, mpp)
    nuclei = nuclei[(nuclei[:, 0] >= _NUCLEUS_UM2[0]) & (nuclei[:, 0] <= _NUCLEUS_UM2[1])]
    if not len(nuclei):
        return np.zeros(1 + 2 * nuclei.shape[1])
    per_mm2 = len(nuclei) / (haematoxylin.size * mpp**2 / 1e6)
    return np.concatenate([[per_mm2], nuclei.mean(axis=0), nuclei.std(axis=0)])


def measure_nuclei(labels: Ints, stain: Floats, mpp: float) -> Floats:
    """By nucleus: area (µm²), length (µm), eccentricity, compactness, and its stain's mean and deviation.

    scikit-image's `regionprops` agrees, but visits the nuclei one by one and takes many times as long.
    """
    rows, columns = inside = np.nonzero(labels)
    _, nucleus, pixels = np.unique(labels[inside], return_inverse=True, return_counts=True)

    def mean(values: Floats | Ints) -> Floats:
        return np.bincount(nucleus, values) / pixels

    y, x, own = (each - mean(each)[nucleus] for each in (rows, columns, stain[inside]))
    middle, reach = mean(y * y + x * x) / 2, np.hypot(mean(y * y - x * x) / 2, mean(x * y))
    outline = pixels * mean(find_boundaries(labels, mode="inner")[inside])
    return np.column_stack(
        [
            pixels * mpp**2,
            4 * np.sqrt(middle + reach) * mpp,
            np.sqrt(2 * reach / np.maximum(middle + reach, 1e-9)),
            pixels / np.maximum(outline, 1) ** 2,
            mean(stain[inside]),
            np.sqrt(mean(own * own)),
        ]
    )


def _segment(haematoxylin: Floats, mpp: float) -> Ints:
    """A threshold finds the nuclei, and a watershed parts those that touch."""
    smooth = ndimage.gaussian_filter(haematoxylin, _SMOOTHING_UM / mpp)
    dark = smooth > max(threshold_otsu(smooth), _LEAST_HAEMATOXYLIN)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(dark), 1)
    centres = dark & (depth == ndimage.maximum_filter(depth, 2 * round(_LEAST_GAP_UM / mpp / 2) + 1))
    labels: Ints = watershed(-depth, ndimage.label(centres, np.ones((3, 3)))[0], mask=dark)
    return labels
