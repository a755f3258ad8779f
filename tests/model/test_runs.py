import hashlib
import json
import shutil

import numpy as np
import pytest

import napari_emmil
from napari_emmil.errors import EmmilError, StoreError
from napari_emmil.model.run import Run
from napari_emmil.store.files import arrays_to_bytes


@pytest.fixture
def copy(pretrained_run, tmp_path):
    return shutil.copytree(pretrained_run.folder, tmp_path / "copy")


def forge(folder, name, content):
    """Change a file and its checksum, as a careless tool or a stranger could."""
    (folder / name).write_bytes(content)
    index = json.loads((folder / "run.json").read_text())
    index["sha256"][name] = hashlib.sha256(content).hexdigest()
    (folder / "run.json").write_text(json.dumps(index))


def forge_model(folder, change):
    model = json.loads((folder / "model.json").read_text())
    change(model)
    forge(folder, "model.json", json.dumps(model).encode())


def test_a_newer_format_is_refused_by_name(copy):
    (copy / "run.json").write_text('{"format": "napari-emmil run", "version": 3, "parts": []}')
    with pytest.raises(StoreError, match=r"copy has format 3.*Upgrade"):
        Run(copy)


@pytest.mark.parametrize("count", [8, pytest.param(80, marks=pytest.mark.slow)])
def test_a_damaged_run_is_refused_by_name(copy, count):
    rng, files = np.random.default_rng(count), sorted(path for path in copy.iterdir() if path.is_file())
    for turn in range(count):
        path = files[turn % len(files)]
        whole = path.read_bytes()
        cut = rng.integers(len(whole) - 1)
        damage = rng.integers(3)
        path.write_bytes(whole[:cut] + (b"" if damage == 0 else rng.bytes(8) + whole[cut + 8 :]))
        if damage == 2:
            path.unlink()
        with pytest.raises(StoreError, match=path.name):
            Run(copy)
        path.write_bytes(whole)


def test_a_run_cannot_point_outside_its_folder(copy, tmp_path):
    outside = shutil.move(copy / "weights.safetensors", tmp_path / "outside")
    (copy / "weights.safetensors").symlink_to(outside)
    with pytest.raises(StoreError, match="is a link"):
        Run(copy)
    forge(copy, "../outside", b"")
    with pytest.raises(StoreError, match="does not list a run's files"):
        Run(copy)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.update(id="../../elsewhere"),
        lambda model: model["settings"].update(encoder="/some/folder"),
        lambda model: model["settings"].update(encoder="../folder"),
        lambda model: model["regression"]["intercept"].pop(),
        lambda model: model.update(background="no such class"),
    ],
)
def test_a_model_that_names_a_path_or_does_not_fit_together_is_refused(copy, change):
    forge_model(copy, change)
    with pytest.raises(StoreError, match=r"model\.json is not valid"):
        Run(copy)


@pytest.mark.parametrize("weights", [b"\x80\x04N.", arrays_to_bytes({"other": np.zeros(3)})])
def test_weights_of_another_kind_get_a_message(tiny, copy, tmp_path, weights, fresh_folders):
    forge(copy, "weights.safetensors", weights)
    with pytest.raises(EmmilError, match="damaged"):
        napari_emmil.predict(copy, tiny.unseen[0], tmp_path / "out")
