"""Measuring and moving on the slide."""

import math

import pytest
import tifffile

from tests.slide_files import texture
from tests.viewer.gui import press, require_gui, settle

require_gui()

from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

from napari_emmil.viewer import host


def open_picture(panel, path, **scale):
    tifffile.imwrite(path, texture(600, 800, 0), photometric="rgb", metadata={"axes": "YXS", **scale})
    panel.session.open_slides([path])
    settle()


def test_the_ruler_measures_in_mm_even_with_oblong_pixels(panel, tmp_path):
    open_picture(panel, tmp_path / "a.ome.tif", PhysicalSizeX=0.5, PhysicalSizeY=0.55)
    ruler, surface = panel.toolbar.ruler, host.canvas_widget(panel.viewer)
    panel.canvas.set_power(20)  # 0.5 µm for each pixel of the screen
    view = panel.canvas.visible_box()
    press(panel, "U")
    QTest.mousePress(surface, Qt.MouseButton.LeftButton, pos=QPoint(200, 200))
    QTest.mouseRelease(surface, Qt.MouseButton.LeftButton, pos=QPoint(500, 300))
    assert panel.canvas.visible_box() == view
    press(panel, "4")
    assert ruler.isVisible()
    assert ruler.millimetres == pytest.approx(math.hypot(300, 100) * 0.5 / 1000, rel=0.005)
    press(panel, "Esc")
    assert (ruler.isVisible(), ruler.button.isChecked()) == (False, False)


def test_a_slide_with_no_scale_is_not_measured(panel, tmp_path):
    open_picture(panel, tmp_path / "a.ome.tif")
    press(panel, "U")
    assert (panel.toolbar.ruler.button.isEnabled(), panel.toolbar.ruler.button.isChecked()) == (False, False)


def test_arrows_move_on_the_slide_unless_a_control_needs_them(panel, tmp_path):
    open_picture(panel, tmp_path / "a.ome.tif", PhysicalSizeX=0.5, PhysicalSizeY=0.5)
    panel.canvas.set_power(40)
    before = panel.canvas.visible_box()
    press(panel, "Right")
    press(panel, "Up")
    moved = panel.canvas.visible_box()
    assert moved[:2] == pytest.approx((before.x + before.width / 4, before.y - before.height / 4))
    for _ in range(12):
        press(panel, "Left")
    edge = panel.canvas.visible_box()
    assert edge.x + edge.width / 2 == pytest.approx(0, abs=1e-6)
    order = panel.show_tab("Slides").order
    order.setFocus()
    press(panel, "Down")
    assert (order.currentIndex(), panel.canvas.visible_box()) == (1, edge)
    order.setCurrentIndex(0)
