"""From an empty napari to a clicked patch, by the Plugins menu. A script, so that its process is its own."""

import json
import sys
from importlib import import_module
from pathlib import Path

import napari
import numpy as np
import psutil
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractItemView, QMenu, QSlider

from tests.viewer.gui import click, settle, wait_for_result, wait_until, words


def from_menu(viewer, title):
    menus = viewer.window.plugins_menu.findChildren(QMenu)
    (action,) = [action for menu in menus for action in menu.actions() if action.text() == title]
    action.trigger()
    settle()
    return viewer.window.dock_widgets[f"{title} (napari-emmil)"]


def workers():
    """Python's own resource tracker stays until the process ends."""
    return [each for each in psutil.Process().children() if "resource_tracker" not in str(each.cmdline())]


def main(labels, slides, encoder, slide, out):
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    train = from_menu(viewer, "Train")
    session = train.session
    train.labels.value, train.slides.value = labels, slides
    typed = {"encoder": encoder, "patch_size": 64, "fine": 1, "coarse": 4, "rounds": 2, "inner_folds": 2}
    typed |= {"p1": 30, "p2": 30}
    for name, value in typed.items():
        QTest.keyClicks(train.settings_form[name].native, str(value))
    wait_until(train.start.isEnabled)
    click(train.start)
    asking = train.panel.study_menu.dialog
    asking.folder.value = out / "study"
    click(asking.ok)
    wait_until(lambda: session.run or session.error)
    assert not session.error, session.error
    assert len(train.curves["loss"].values) > 1

    prediction = from_menu(viewer, "Prediction")
    assert session.look.cutoff == 0.5
    assert prediction.parentWidget() in prediction.window().tabifiedDockWidgets(train.parentWidget())
    viewer.open(str(slide), plugin="napari-emmil")
    result = wait_for_result(session)
    assert result.answer.prediction in words(prediction)
    label = session.run.model.classes.index(session.shown_class)
    drawn = viewer.layers["Probability"].data[*result.cells.T]
    np.testing.assert_array_equal(drawn, result.probabilities[:, label])

    thresholds = from_menu(viewer, "Thresholds")
    wait_until(lambda: "Kept for training" in viewer.layers)
    region = viewer.layers["Kept for training"]
    kept = []
    for key in (Qt.Key.Key_Home, Qt.Key.Key_End):
        for name in ("p1", "p2"):
            QTest.keyClick(thresholds.sliders[name].native.findChild(QSlider), key)
        kept.append(np.isfinite(region.data).sum())
    assert region.visible
    assert kept[0] == len(result.cells) > kept[1]

    review = from_menu(viewer, "Review")
    gallery = next(view for view in review.findChildren(QAbstractItemView) if view.isVisible())
    wait_until(lambda: gallery.model().rowCount())
    middle = gallery.visualRect(gallery.model().index(0, 0)).center()
    click(gallery.viewport(), (middle.x(), middle.y()))
    in_view = result.grid.cell_from_point(*review.panel.canvas.point_from_world(viewer.scene.camera.center))
    assert in_view == session.selected_cell
    wait_until(lambda: "Chosen patch" in viewer.layers and viewer.layers["Chosen patch"].visible, 30)

    assert workers()
    viewer.close()
    assert not workers()
    assert "torch" not in sys.modules
    # A script may go on to train, and importing timm beside Mesa once crashed it.
    import_module("napari_emmil.nets.device").choose_device("cpu")
    import_module("timm")
    (out / "widget.json").write_text(json.dumps(result.answer.probabilities))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
