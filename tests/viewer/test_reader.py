import subprocess
import sys

import numpy as np
import pytest
import tifffile
from npe2 import PluginManager, PluginManifest

from napari_emmil.errors import SlideError
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.formats.kinds import READ_SUFFIXES
from napari_emmil.study.study import NO_STUDY
from napari_emmil.viewer import display_check as display
from napari_emmil.viewer.reader import get_reader
from tests.slide_files import texture, write_slide
from tests.viewer.gui import require_gui


def opened(path):
    try:
        from napari.components import ViewerModel
    except OSError:  # it needs no display, but stops at an OpenGL library that is there and will not load
        require_gui()
        raise
    PluginManager.instance().discover()  # as opening a window would
    (layer,) = ViewerModel().open(str(path), plugin="napari-emmil")
    return layer


def test_a_slide_opens_as_a_pyramid_in_micrometres(tmp_path):
    pixels = texture(600, 1100)
    layer = opened(write_slide(tmp_path / "A.b.TIF", pixels, (0.25, 0.5)))
    assert layer.multiscale
    assert [level.shape[1] for level in layer.data] == [1100, 550, 275]
    np.testing.assert_array_equal(np.asarray(layer.data[0]), pixels)
    np.testing.assert_allclose(layer.scale, (0.5, 0.25))
    assert [str(unit) for unit in layer.units] == ["micrometer"] * 2


def test_a_false_scale_is_not_used_but_a_remembered_one_is(tmp_path, fresh_folders):
    path = write_slide(tmp_path / "96dpi.tif", texture(100, 100), 264.58)
    layer = opened(path)
    assert (tuple(layer.scale), str(layer.units[0])) == ((1, 1), "pixel")
    NO_STUDY.typed.update(slide_id(path), mpp=0.4)
    layer = opened(path)
    assert (tuple(layer.scale), str(layer.units[0])) == ((0.4, 0.4), "micrometer")


def test_a_z_stack_offers_its_planes(tmp_path):
    planes = np.stack([texture(128, 128, seed) for seed in range(3)])
    scale = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "z.ome.tif", planes, photometric="rgb", metadata={"axes": "ZYXS", **scale})
    layer = opened(tmp_path / "z.ome.tif")
    np.testing.assert_array_equal(np.asarray(layer.data[0] if layer.multiscale else layer.data), planes)


def test_what_is_no_slide_is_left_to_others_but_a_damaged_scan_is_explained(tmp_path):
    assert get_reader(str(tmp_path)) is None
    for name in ("a.tif", "a.svs"):
        (tmp_path / name).write_bytes(b"not an image")
    assert get_reader(str(tmp_path / "a.tif")) is None
    with pytest.raises(SlideError, match=r"a\.svs cannot be opened"):
        get_reader(str(tmp_path / "a.svs"))(str(tmp_path / "a.svs"))


@pytest.mark.parametrize(
    ("name", "mpp"),
    [
        ("cmu-1-small-region.svs", 0.499),
        ("cmu-1-dicom", 0.499),
        ("os-1-detail.ome.tif", 0.227),
        ("tcga-jpeg2000-no-mpp.svs", None),
        ("breast-96dpi.tiff", None),
    ],
)
def test_real_slides(shared, fresh_folders, name, mpp):
    layer = opened(shared / "slides" / name)
    assert layer.scale[-1] == pytest.approx(mpp or 1, abs=1e-3)
    assert str(layer.units[-1]) == ("micrometer" if mpp else "pixel")


def test_the_manifest_claims_every_suffix_that_can_be_read():
    (reader,) = PluginManifest.from_distribution("napari-emmil").contributions.readers
    assert {f"*{suffix}" for suffix in READ_SUFFIXES} <= set(reader.filename_patterns)


def test_importing_the_reader_loads_nothing_heavy():
    script = "import sys, napari_emmil.viewer.reader, napari_emmil.viewer.display_check; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "sklearn", "pandas", "dask", "qtpy", "openslide"} & set(loaded.split())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_the_remedy_is_named(monkeypatch):
    monkeypatch.setattr(display, "find_spec", lambda name: True)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "xvfb-run" in display.display_problem.__wrapped__()
    monkeypatch.setattr(display, "find_spec", lambda name: None)
    assert 'pip install ".[pyqt5]"' in display.display_problem.__wrapped__()
