import numpy as np
import pytest
from PIL import Image, ImageFilter

from napari_emmil.slides.synthetic.section import draw_section
from napari_emmil.slides.tissue.quality import Quality, screen_patches


@pytest.fixture(scope="module")
def tissue():
    return draw_section(512, 512, 0.5, np.random.default_rng(0)).crop((160, 160, 352, 352))


def patches(image, mpp, blur_um=0.0, contrast=1.0):
    """Four patches of 96 µm, with a camera's noise."""
    size = round(96 / mpp)
    scanned = image.resize((2 * size,) * 2, Image.BICUBIC).filter(ImageFilter.GaussianBlur(blur_um / mpp))
    pixels = 240 + contrast * (np.asarray(scanned) - 240.0)
    pixels = (pixels + np.random.default_rng(0).normal(size=pixels.shape)).round().astype(np.uint8)
    return pixels.reshape(2, size, 2, size, 3).swapaxes(1, 2).reshape(4, size, size, 3)


@pytest.mark.parametrize("mpp", [0.25, 0.5, 0.97])
@pytest.mark.parametrize(
    ("blur_um", "expected"),
    [(0, Quality.TISSUE), (0.7, Quality.TISSUE), (3, Quality.BLUR), (6, Quality.BLUR)],
)
def test_focus_is_judged_in_micrometres(tissue, mpp, blur_um, expected):
    assert (screen_patches(patches(tissue, mpp, blur_um), mpp) == expected).all()


@pytest.mark.parametrize("contrast", [0, 0.1])
def test_pale_or_featureless_tissue_is_not_blurred(tissue, contrast):
    assert (screen_patches(patches(tissue, 0.5, contrast=contrast), 0.5) == Quality.TISSUE).all()


def test_blur_filter_can_be_switched_off(tissue):
    assert (screen_patches(patches(tissue, 0.5, 4), 0.5, {"pen", "blood", "edge"}) == Quality.TISSUE).all()


def test_patches_that_cannot_show_focus_pass(tissue):
    blurred = patches(tissue, 0.5, 4)
    assert (screen_patches(blurred[:, :16, :16], 0.5) == Quality.TISSUE).all()
    assert (screen_patches(blurred, 8.0) == Quality.TISSUE).all()
    assert screen_patches(blurred[:0], 0.5).shape == (0,)


def test_every_quality_has_its_own_title():
    assert len({quality.title for quality in Quality}) == len(Quality)
