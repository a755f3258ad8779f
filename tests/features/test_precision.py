"""What was made in one precision does not serve another."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import napari_emmil
from napari_emmil.features import encoders, from_pixels
from napari_emmil.features.encoders import CnnRef, EncoderRef
from napari_emmil.features.sources.choose import PIXELS
from napari_emmil.features.sources.pixels import cache_path
from napari_emmil.features.task import SlideTask
from napari_emmil.model.run import Run, network_of
from napari_emmil.nets.device import choose_device
from napari_emmil.prediction.analyse import Request, serve
from napari_emmil.prediction.kept_results import find_result
from napari_emmil.study.marks import Marks
from napari_emmil.study.study import NO_STUDY
from tests.cohorts import PAPER, PRETRAINED
from tests.nets.plain import INT8


@pytest.fixture
def computed(monkeypatch, fresh_folders):
    """The precision of each slide whose pixels are read."""
    for variable in ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "EMMIL_PRECISION"):
        monkeypatch.delenv(variable, raising=False)
    asked, choose = [], from_pixels.choose_device
    monkeypatch.setattr(from_pixels, "choose_device", lambda *how: asked.append(how[1]) or choose(*how))
    return asked


@pytest.mark.parametrize("command", ["analyse", "predict", "embed"])
def test_each_precision_is_computed_once(pretrained_run, tiny, tmp_path, monkeypatch, computed, command):
    slide, out = tiny.unseen[0], tmp_path / "out"
    work = {
        "analyse": lambda: napari_emmil.analyse(pretrained_run, slide, device="cpu"),
        "predict": lambda: napari_emmil.predict(pretrained_run, slide, out, device="cpu"),
        "embed": lambda: napari_emmil.embed(slide, out, **tiny.options()),
    }[command]
    for variable, value in [
        ("EMMIL_PRECISION", ""),
        ("ONEDNN_MAX_CPU_ISA", "AVX2"),
        ("EMMIL_PRECISION", "float32"),
    ]:
        monkeypatch.setenv(variable, value)
        work()
        work()
    assert computed == ["auto", "no-cpu-bfloat16", "float32"]


def test_a_worker_computes_in_the_clients_precision(pretrained_run, tiny, monkeypatch, computed):
    with monkeypatch.context() as client:
        client.setenv("EMMIL_PRECISION", "float32")
        slide = PIXELS.ref(tiny.unseen[0])
        sent = pickle.dumps(Request(pretrained_run.folder, pretrained_run.model.id, slide, Marks()))
    assert serve(pickle.loads(sent)).summary.inputs.precision == "float32"
    assert computed == ["float32"]


@pytest.mark.parametrize(("made", "asked"), [("float32", "auto"), ("auto", "float32")])
def test_opened_results_are_shown_in_any_precision_but_the_cache_is_not(
    pretrained_run, tiny, tmp_path, monkeypatch, computed, made, asked
):
    monkeypatch.setenv("EMMIL_PRECISION", made)
    napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path / "out", device="cpu")
    monkeypatch.setenv("EMMIL_PRECISION", asked)
    slide, folders = PIXELS.ref(tiny.unseen[0]), [tmp_path / "out/results"]
    assert find_result(pretrained_run, slide, NO_STUDY)[1] is None
    assert find_result(pretrained_run, slide, NO_STUDY, folders=folders)[1].parent == folders[0]


def test_a_kept_result_is_found_without_torch(pretrained_run, tiny, monkeypatch, computed):
    monkeypatch.setenv("EMMIL_PRECISION", "float32")
    napari_emmil.analyse(pretrained_run, tiny.unseen[0], device="cpu")
    script = "import sys, napari_emmil; napari_emmil.analyse(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, pretrained_run.folder, tiny.unseen[0]], check=True)


def test_a_run_from_a_device_without_int8_never_uses_it(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_emmil.nets.device.cpu_has_int8", lambda: False)
    for name, options in {"pretrained": PRETRAINED, "paper": PAPER}.items():
        assert not tiny.train(tmp_path / name, **options | {"rounds": 0}).model.int8


def test_int8_is_only_for_runs_that_were_trained_in_it(
    pretrained_run, tiny, tmp_path, monkeypatch, fresh_folders
):
    brief = PRETRAINED | {"rounds": 0}
    with monkeypatch.context() as training:
        training.setenv("EMMIL_PRECISION", "float32")
        exact = tiny.train(tmp_path / "exact", **brief)
        napari_emmil.embed(tiny.unseen[0], tmp_path / "features", **tiny.options())
    napari_emmil.embed(tiny.slides, tmp_path / "features", **tiny.options())
    stored = napari_emmil.train(tiny.labels, tmp_path / "features", tmp_path / "stored", **brief)
    released = Path(__file__).parents[1] / "released/version-1"
    runs = [pretrained_run, exact, stored, Run(released / "pretrained"), Run(released / "paper")]
    for kind in (EncoderRef, CnnRef):
        monkeypatch.setattr(kind, "build", lambda self, geometry, device: [device.int8])
    monkeypatch.setattr(encoders, "_loaded", {})
    used = [encoders.load_networks(network_of(run), run.model.geometry, INT8) for run in runs]
    assert used == [[choose_device("cpu").int8]] + [[False]] * 4
    slide = PIXELS.ref(tiny.unseen[0])
    tasks = (SlideTask.of(slide, run.model.settings, network_of(run), "cpu") for run in runs[:2])
    assert len(set(map(cache_path, tasks))) == 1 + choose_device("cpu").int8
