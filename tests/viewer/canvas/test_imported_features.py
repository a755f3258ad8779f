"""A result that was made elsewhere, from CLAM's features, over its slide."""

import subprocess
import sys

import numpy as np
import pytest

from napari_emmil.model.run import Run
from tests.cohorts import rows_of
from tests.viewer.gui import require_gui, settle, wait_for_result

require_gui()

ELSEWHERE = """
import os, sys
from pathlib import Path
import napari_emmil
from tests.features.test_foreign_features import blank_slide, train

folder = Path(sys.argv[1])
os.environ["EMMIL_CACHE"] = str(folder / "another-cache")
run = train(folder, "CLAM")
napari_emmil.predict(run, [folder / "features/s1.h5", blank_slide(folder / "s1.svs")], folder / "out")
"""


def test_each_patch_is_drawn_where_it_was_cut(panel, tmp_path, pytestconfig):
    from napari_emmil.viewer.session.maps import RESEMBLANCE

    subprocess.run([sys.executable, "-c", ELSEWHERE, tmp_path], check=True, cwd=pytestconfig.rootpath)
    session = panel.session
    session.result_folders = (tmp_path / "out" / "results",)
    session.use_run(Run(tmp_path / "run"))
    session.open_slide((tmp_path / "s1.svs").rename(tmp_path / "mounted-elsewhere.svs"))
    assert session.analysis is None
    wait_for_result(session)
    settle()

    layer = panel.viewer.layers[RESEMBLANCE]
    for row in rows_of(tmp_path / "out/patches/s1.h5.csv"):
        for inset in (12, int(row["width"]) - 12):
            world = panel.canvas.world_from_point(int(row["x"]) + inset, int(row["y"]) + inset)
            pixel = tuple(np.rint(layer.world_to_data(world)).astype(int))
            assert layer.data[pixel] == pytest.approx(float(row["p_tumour"]), abs=2e-3)
