import numpy as np
import pytest
from PIL import Image

import napari_emmil
from tests.cohort.tables import saying, write_text
from tests.slide_files import texture, write_slide


def section(seed):
    """Sections of one block: the same outline and shading, with other nuclei."""
    pixels = 0.6 * texture(600, 800, 0, grain=120) + 0.4 * texture(600, 800, seed)
    y, x = np.ogrid[-1:1:600j, -1:1:800j]
    return np.where((x * x + y * y < 0.6)[..., None], pixels, 244).astype(np.uint8)


def check(folder, patients="pqrs"):
    names = sorted(path.name for path in folder.iterdir())
    rows = "".join(f"{name},{patient},x,1\n" for name, patient in zip(names, patients, strict=False))
    return napari_emmil.check(write_text(folder.parent / "t.csv", "slide,patient,label,mpp\n" + rows), folder)


SAVED_AGAIN = {
    "metadata": lambda path, pixels: write_slide(path.with_suffix(".tiff"), pixels, 0.51, (1, 4)),
    "svs": lambda path, pixels: write_slide(
        path.with_suffix(".svs"), pixels, 0.5, (1, 2), compression="jpeg"
    ),
    "jpeg": lambda path, pixels: Image.fromarray(pixels).save(path.with_suffix(".jpg"), quality=40),
    "halved": lambda path, pixels: Image.fromarray(pixels).reduce(2).save(path.with_suffix(".png")),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_one_picture_under_two_patients_is_an_error(tmp_path, how):
    for seed, name in enumerate("abc", 1):
        write_slide(tmp_path / f"slides/{name}.tiff", section(seed), 0.5, (1, 4))
    SAVED_AGAIN[how](tmp_path / "slides/d", section(2))
    cohort = check(tmp_path / "slides")
    assert saying(cohort, "same image") == saying(cohort, "same image as b.tiff") == [("error", 5)]
    assert saying(check(tmp_path / "slides", "pqrq"), "same image") == [("warning", 5)]


def test_blank_slides_and_a_small_difference_are_no_copies(tmp_path):
    lesion = section(1)
    lesion[300:340, 400:440] = texture(40, 40, 9)
    blanks = [np.full((600, 800, 3), shade, np.uint8) for shade in (240, 241)]
    for name, pixels in zip("abcd", [section(1), lesion, *blanks], strict=True):
        write_slide(tmp_path / f"slides/{name}.tiff", pixels)
    assert not saying(check(tmp_path / "slides"), "same image")
