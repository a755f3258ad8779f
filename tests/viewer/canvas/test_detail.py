"""Detail in the window, from a real worker."""

import numpy as np
import tifffile

from napari_emmil.slides.geometry import Box
from napari_emmil.store.cache import Cache
from napari_emmil.viewer.session import maps
from napari_emmil.viewer.session.overlays import details
from tests.viewer.gui import choose_file, require_gui, wait_for_result, wait_until, words

require_gui()

from napari_emmil.viewer.tabs.prediction.export_menu import ExportButton


def test_detail_is_read_for_the_view_but_an_export_has_it_all(panel, trained, tmp_path, monkeypatch):
    session, heatmaps = panel.session, panel.heatmaps
    exports = panel.show_tab("Prediction").findChild(ExportButton)
    session.use_run(trained.run)
    session.open_slide(trained.unseen[0])
    result = wait_for_result(session)
    wait_until(lambda: session.detail and not heatmaps.details.busy)
    whole = session.detail
    assert whole.known.all()
    assert panel.viewer.layers[maps.RESEMBLANCE].data.shape == result.grid.divided(8).shape

    monkeypatch.setattr(details, "_MOST_CELLS", 16)
    for path in Cache().path(result.summary.slide_id, "").glob("parts-*"):
        path.unlink()
    session.refresh()
    assert panel.toolbar.legend.accessibleDescription().endswith("by patch")
    middle = len(result.cells) // 2
    panel.canvas.fly_to(Box(*result.grid.boxes_from_cells(result.cells[[middle]])[0]), 1.2)
    wait_until(lambda: session.detail)
    assert 0 < session.detail.known.sum() < len(result.cells) / 2
    assert "where you have looked" in panel.toolbar.legend.accessibleDescription()
    np.testing.assert_allclose(session.detail.probabilities[middle], whole.probabilities[middle], atol=1e-6)

    exports.choices["Detail as an image"].trigger()
    choose_file(exports, tmp_path / "a.ome.tif")
    wait_until(lambda: "Saved a.ome.tif" in words(exports) or session.error)
    image = tifffile.imread(tmp_path / "a.ome.tif").reshape(-1, result.grid.rows, 8, result.grid.columns, 8)
    written = image[:, result.cells[:, 0], :, result.cells[:, 1]]
    np.testing.assert_array_equal(np.moveaxis(written, 1, 3), whole.probabilities)
