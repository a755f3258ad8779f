import shutil

import numpy as np
import pytest
import zarr

from napari_emmil.slides.files import expand_slides, find_slides, slide_id
from napari_emmil.slides.slide import open_slide
from tests.slides.vendor_files import difference, reduced, section, whole

PIXELS = section(400, 520)


@pytest.mark.parametrize(
    ("name", "version"), [("a.ome.zarr", "0.4"), ("a.zarr", "0.5"), ("a.zarr", "0.6"), ("a.ozx", "0.5")]
)
def test_written_by_ngff_zarr(tmp_path, name, version):
    ngff = pytest.importorskip("ngff_zarr")
    planes = np.stack([PIXELS, PIXELS[::-1]])
    units = dict.fromkeys("zyx", "nanometer")
    image = ngff.to_ngff_image(planes, list("zyxc"), {"z": 1, "y": 500, "x": 250}, axes_units=units)
    pyramid = ngff.to_multiscales(image, [{"x": 2, "y": 2, "z": 1}], ngff.Methods.DASK_BIN_SHRINK, chunks=200)
    ngff.to_ngff_zarr(tmp_path / name, pyramid, version=version)
    assert expand_slides([tmp_path]) == [tmp_path / name]
    with open_slide(tmp_path / name, plane=1) as slide:
        assert (slide.spacing, slide.planes, len(slide.levels), slide.fluorescence) == (
            (0.25, 0.5),
            2,
            2,
            False,
        )
        assert np.array_equal(whole(slide), planes[1])
        assert difference(slide.read(slide.bounds, (260, 200)), reduced(planes[1], 2)) < 1


def add_image(group, pixels, unit="micrometer", **attributes):
    array = group.create_array(
        "0", shape=(1, 3, 1, *pixels.shape[:2]), chunks=(1, 1, 1, 256, 256), dtype="u1"
    )
    array[0, :, 0] = np.moveaxis(pixels, 2, 0)
    scale = [{"type": "scale", "scale": [1, 1, 1, 1.0, 1.0]}]
    axes = [{"name": axis, **({"unit": unit} if axis in "yx" and unit else {})} for axis in "tczyx"]
    pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}
    group.attrs.update({"multiscales": [pyramid], **attributes})


def test_series_as_bio_formats_lays_them_out(tmp_path):
    root, other = zarr.open_group(tmp_path / "a.zarr", zarr_format=2), section(300, 200, 1)
    for number, pixels in enumerate([PIXELS, other, section(500, 600, 2)]):
        add_image(root.create_group(str(number)), pixels)
    root.create_group("OME")
    images = "".join(f'<Image Name="{name}"/>' for name in ("a", "b", "macro image"))
    (tmp_path / "a.zarr/OME/METADATA.ome.xml").write_text(f'<OME xmlns="urn:ome">{images}</OME>')
    with open_slide(tmp_path / "a.zarr") as slide:
        assert slide.scenes == 2
        assert np.array_equal(slide.read(slide.scene_boxes[1], (200, 300)), other)


def test_no_unit_is_no_scale_and_an_unwritten_chunk_is_glass(tmp_path):
    pixels = PIXELS[..., ::-1].copy()
    pixels[:256, :256] = 0
    shown = {"channels": [{"color": colour} for colour in ("0000FF", "00ff00", "FF0000")]}
    add_image(zarr.open_group(tmp_path / "case"), pixels, unit=None, omero=shown)
    assert find_slides(tmp_path) == [tmp_path / "case"]
    with open_slide(tmp_path / "case") as slide:
        assert slide.spacing is None
        assert (whole(slide)[:256, :256] == 255).all()
        assert np.array_equal(whole(slide)[256:], PIXELS[256:])


def test_a_store_is_known_by_its_content(tmp_path):
    add_image(group := zarr.open_group(tmp_path / "a.zarr"), PIXELS)
    copy = shutil.copytree(tmp_path / "a.zarr", tmp_path / "b.zarr")
    assert slide_id(copy) == slide_id(tmp_path / "a.zarr")
    group["0"][0, 1, 0, 300, 300] = 0
    assert slide_id(copy) != slide_id(tmp_path / "a.zarr")
