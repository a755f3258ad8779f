import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from napari_emmil.viewer.session import maps
from tests.viewer.gui import require_gui, wait_for_result

# Each has a cache of its own, or the second would only read what the first has kept.
API_THEN_CLI = """
import json, os, sys
from pathlib import Path
import napari_emmil
from napari_emmil.cli.main import main

run, slide, out = sys.argv[1:]
os.environ["EMMIL_CACHE"] = f"{out}/api-cache"
(answer,) = napari_emmil.predict(run, [slide], f"{out}/api")
Path(out, "api.json").write_text(json.dumps(answer.summary.answer.probabilities))
os.environ["EMMIL_CACHE"] = f"{out}/cli-cache"
sys.exit(main(["predict", run, slide, "--out", f"{out}/cli"]))
"""


def python(*arguments, **environment):
    subprocess.run(
        [sys.executable, *arguments], check=True, cwd=Path(__file__).parents[2], env=os.environ | environment
    )


def test_from_an_empty_viewer_to_a_clicked_patch_with_the_same_answer_as_api_and_cli(trained, tmp_path):
    require_gui()
    slide = trained.unseen[0]
    arguments = trained.labels, trained.slides, trained.encoder, slide, tmp_path
    python(
        "-m",
        "tests.viewer.journey",
        *arguments,
        EMMIL_DATA=str(tmp_path),
        NAPARI_CONFIG=str(tmp_path / "napari.yaml"),
    )
    python("-c", API_THEN_CLI, tmp_path / "study/runs/run-1", slide, tmp_path)
    widget, api = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("widget", "api"))
    with (tmp_path / "cli" / "slides.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert api == pytest.approx(widget, abs=1e-6)
    assert [float(row[f"p_{name}"]) for name in trained.run.model.classes] == pytest.approx(widget, abs=1e-4)


def test_a_training_slide_shows_each_scale_and_replays_its_rounds(panel, trained):
    session, controls = panel.session, panel.show_tab("Prediction").maps
    session.use_run(trained.run)
    session.open_slide(trained.seen)
    result = wait_for_result(session)
    session.pick_class("mixed")
    controls.map.setCurrentText(maps.PROBABILITY)
    controls.scale.setCurrentIndex(2)
    assert "at 2.5X alone" in panel.toolbar.legend.accessibleDescription()
    drawn = panel.viewer.layers[maps.PROBABILITY].data[*result.cells.T]
    np.testing.assert_array_equal(drawn, result.by_scale[1, :, 0])

    rounds = trained.run.rounds(session.slide.slide_id)
    for index in (0, 1):
        controls.round.value = index
        layer = panel.viewer.layers[maps.REPLAY]
        assert layer.visible
        np.testing.assert_array_equal(layer.data[*rounds.cells.T] > 0, rounds.kept[index])
    assert not rounds.kept[1].all()
