import sys
from types import SimpleNamespace

import numpy as np

from tests.viewer.gui import require_gui

require_gui()

from napari.layers import Image

from napari_emmil.viewer import host


def test_it_does_without_naparis_private_names(panel, monkeypatch):
    public = SimpleNamespace(window=SimpleNamespace(main_menu=panel.viewer.window.main_menu))
    assert host.main_window(public) is panel.window

    class Layers(list):
        selection = ("chosen",)

        def insert(self, index, layer):
            super().insert(index, layer)
            self.selection = [layer]

    layers, layer = Layers(), Image(np.zeros((2, 2)))
    host.insert_unselected(layers, 0, layer)
    assert (layers, layers.selection) == ([layer], ["chosen"])

    moved = SimpleNamespace(imsave=lambda filename: "written")
    monkeypatch.setitem(sys.modules, "moved", moved)
    gone = (("napari.gone", "", "imsave"), ("napari", "Gone", "save"), ("moved", "", "imsave"))
    monkeypatch.setattr(host, "_WRITERS", gone)
    checked = []
    host.check_before_saving(checked.append)
    assert (moved.imsave("a.png"), checked[0].name) == ("written", "a.png")
