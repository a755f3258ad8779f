"""Every way of saving, aimed at a real TIFF, whose bytes must stay as they are."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.viewer.gui import choose_file, press, require_gui, settle

require_gui()

from napari._qt.dialogs.screenshot_dialog import ScreenshotDialog
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QFileDialog

from napari_emmil.errors import StoreError
from napari_emmil.export.ometiff import write_ome_tiff
from napari_emmil.slides.geometry import Spacing
from napari_emmil.viewer.slide_guard import refuse_slide
from napari_emmil.viewer.widgets.dialogs import pick_target
from tests.export.planted import plant
from tests.slide_files import texture, write_slide


@pytest.fixture
def scan(tmp_path):
    path = write_slide(tmp_path / "scan.tif", texture(600, 600), 0.5, (1, 4))
    before = path.read_bytes()
    yield path
    assert path.read_bytes() == before


def test_ctrl_s_opens_no_dialog_and_says_what_is_saved(panel, scan, monkeypatch):
    asked = []
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: asked.append(1) or ("", ""))
    panel.session.open_slide(scan)
    for _ in range(2):  # Qt takes turns among rival shortcuts
        notification_manager.records.clear()
        press(panel, "Ctrl+S")
        assert "saved" in notification_manager.records[-1].message
    assert not asked


@pytest.mark.parametrize("selected", [True, False])
@pytest.mark.parametrize("name", ["scan.tif", "scan", "link.tif"])
def test_save_layers_refuses_the_slide(panel, scan, monkeypatch, selected, name):
    scan.with_name("link.tif").symlink_to(scan)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(scan.with_name(name)), ""))
    panel.session.open_slide(scan)
    with pytest.raises(StoreError, match="is a slide"):
        panel.viewer.window._qt_viewer._save_layers_dialog(selected)


def test_screenshots_refuse_a_slide_that_is_not_even_open_but_replace_a_screenshot(panel, scan):
    window = panel.viewer.window
    for save in (window.screenshot, window._qt_viewer.screenshot):
        with pytest.raises(StoreError, match="is a slide"):
            ScreenshotDialog(save).save_function(str(scan))
        for name in ("view.tif", "view.png"):
            save(str(scan.with_name(name)), flash=False)


def test_our_exports_refuse_a_listed_picture_but_replace_their_own_files(panel, tmp_path):
    picture, picked = tmp_path / "biopsy.png", []
    Image.fromarray(texture(64, 64)).save(picture)
    panel.session.paths = (picture,)
    pick_target(panel.window, panel.session, "Figure", "figure.png", "PNG", picked.append)
    choose_file(panel.window, picture)
    settle()
    assert not picked
    assert "biopsy.png is a slide" in panel.session.error
    planted = plant(tmp_path)
    fine = replace(planted.result.grid, spacing=Spacing(0.05, 0.05))  # so that the maps' scale is credible
    result = replace(planted.result, summary=planted.result.summary.model_copy(update={"grid": fine}))
    write_ome_tiff(tmp_path / "maps.ome.tif", planted.run, result)
    refuse_slide(tmp_path / "maps.ome.tif")


def test_a_picture_that_naparis_own_reader_opened_is_safe_but_a_mask_can_be_saved(panel, tmp_path):
    bare, mask = tmp_path / "bare.tif", tmp_path / "mask.tif"
    tifffile.imwrite(bare, texture(64, 64), photometric="rgb")
    tifffile.imwrite(mask, np.zeros((64, 64), np.int32))
    before, layers = bare.read_bytes(), panel.viewer.layers
    try:
        panel.viewer.open(str(bare), plugin="napari")
        with pytest.raises(StoreError, match="is a slide"):
            layers.save(str(bare), selected=True)
        (labels,) = panel.viewer.open(str(mask), plugin="napari", layer_type="labels")
        labels.data[0, 0] = 7
        layers.save(str(mask), selected=True)
    finally:
        layers.clear()
    assert (bare.read_bytes(), tifffile.imread(mask)[0, 0]) == (before, 7)


PLAIN = """
import gc, sys
import napari, pytest
from napari.settings import get_settings
from qtpy.QtWidgets import QAction, QShortcut
from napari_emmil.errors import StoreError

def process():
    readers = dict(get_settings().plugins.extension2reader)
    return sys.getswitchinterval(), gc.get_freeze_count(), list(gc.callbacks), readers

def keys(window):
    shortcuts = [each.key().toString() for each in window.findChildren(QShortcut) if each.isEnabled()]
    return {*shortcuts, *(each.shortcut().toString() for each in window.findChildren(QAction))}

viewer = napari.Viewer()
window = viewer.window._qt_window
before = process(), keys(window)
viewer.open(sys.argv[1], plugin="napari-emmil")
with pytest.raises(StoreError):
    viewer.layers.save(sys.argv[1], selected=True)
_, tab = viewer.window.add_plugin_dock_widget("napari-emmil", "Slides")
assert (process(), keys(window)) == before
tab.panel.keys.follow_focus(True)
assert "N" in keys(window)
viewer.close()

from napari_emmil.viewer.app import open_viewer
viewer = open_viewer()
assert all(now != was for now, was in zip(process(), before[0]))
viewer.close()
assert process() == before[0]
"""


def test_in_plain_napari_the_slide_is_safe_and_nothing_else_changes(scan, tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_CONFIG", str(tmp_path / "napari.yaml"))
    subprocess.run([sys.executable, "-c", PLAIN, scan], check=True)
