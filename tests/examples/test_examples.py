import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import napari_emmil
from napari_emmil.cli.main import main
from tests.cohorts import rows_of

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_train_and_predict(tiny, tmp_path, monkeypatch, capsys):
    options = ["patch_size=64", "mpp=1,4", f"encoder={tiny.encoder}", "rounds=0", "evidence=histogram"]
    folders = [tiny.labels, tiny.slides, tiny.unseen[0].parent, tmp_path]
    run_example(monkeypatch, "train_and_predict.py", *folders, *options)
    assert "synthetic-spindle-cell.tiff: spindle-cell (" in capsys.readouterr().out
    assert len(list((tmp_path / "predictions" / "geojson").iterdir())) == 3


def test_patch_maps(tiny, pretrained_run, tmp_path, monkeypatch):
    run_example(
        monkeypatch, "patch_maps.py", pretrained_run.folder, tiny.unseen[0], "mixed", tmp_path / "a.png"
    )
    painted = np.argwhere(np.asarray(Image.open(tmp_path / "a.png"))[..., 3])
    np.testing.assert_array_equal(painted, napari_emmil.analyse(pretrained_run, tiny.unseen[0]).cells)


@pytest.mark.slow
def test_the_demo_needs_no_network_or_display_and_gets_its_unseen_slides_right(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the demo used the network"))
    assert main(["demo", "--no-gui", "--out", str(tmp_path / "demo")]) == 0
    said = capsys.readouterr().out
    rows = rows_of(tmp_path / "demo" / "predictions" / "slides.csv")
    assert [row["prediction"] for row in rows] == ["mixed", "round-cell", "spindle-cell"]
    for row in rows:
        picture = tmp_path / "demo" / "predictions" / "png" / f"{row['slide']}.png"
        assert str(picture) in said
        assert Image.open(picture).width > 1000
    assert main(["demo", "--no-gui", "--out", str(tmp_path)]) == 1
