"""Whole commands on a real GPU, beside the CPU in float32. They skip where there is none."""

import numpy as np
import pytest
import tifffile

import napari_emmil
from napari_emmil.features.emmil_files import read_embedded
from napari_emmil.store.cache import Cache
from tests.cohorts import PAPER, PRETRAINED, contents, rows_of
from tests.nets.plain import relative_error

PRESETS = pytest.mark.parametrize("preset", [PRETRAINED, PAPER], ids=["pretrained", "paper"])
FORMATS = "detail,geojson"


@pytest.fixture(params=["auto", "float32"])
def precision(request, gpu, fresh_folders, monkeypatch):
    monkeypatch.setenv("EMMIL_PRECISION", request.param)
    return request.param


def anew(command, *arguments, **options):
    Cache().clear()
    return command(*arguments, **options)


def on_cpu(command, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMMIL_PRECISION", "float32")
        return anew(command, *arguments, **options | {"device": "cpu"})


def probabilities(*tables):
    rows = [row for table in tables for row in rows_of(table)]
    return np.array([[float(row[name]) for name in row if name.startswith("p_")] for row in rows])


def test_embeddings_are_the_cpus(gpu, precision, tiny, tmp_path):
    found = anew(napari_emmil.embed, tiny.slides, tmp_path / "gpu", **tiny.options(device=gpu.torch.type))
    wanted = on_cpu(napari_emmil.embed, tiny.slides, tmp_path / "cpu", **tiny.options())
    for ours, theirs in zip(found, wanted, strict=True):
        ours, theirs = read_embedded(ours.path), read_embedded(theirs.path)
        np.testing.assert_array_equal(ours.cells, theirs.cells)
        error = relative_error(np.vstack(ours.vectors), np.vstack(theirs.vectors))
        assert error < (1e-4 if precision == "float32" else 0.03)


@PRESETS
def test_a_run_trained_on_it_predicts_alike_on_the_cpu(gpu, precision, preset, tiny, tmp_path):
    run = tiny.train(tmp_path / "run", **preset, device=gpu.torch.type)
    slides, outs = [tiny.slides, *tiny.unseen], (tmp_path / "gpu", tmp_path / "cpu")
    found = anew(napari_emmil.predict, run, slides, outs[0], device=gpu.torch.type, export=FORMATS)
    wanted = on_cpu(napari_emmil.predict, run, slides, outs[1], export=FORMATS)
    assert [each.row["prediction"] for each in found] == [each.row["prediction"] for each in wanted]
    assert {each.detailed for each in found} == {preset is PRETRAINED}
    for name, read in {
        "slides.csv": probabilities,
        "patches/*": probabilities,
        "detail/*": lambda *files: np.nan_to_num(np.hstack([tifffile.imread(f).ravel() for f in files])),
    }.items():
        error = relative_error(*(read(*sorted(out.glob(name))) for out in outs))
        assert error < (1e-3 if precision == "float32" else 0.03), name


def test_a_slides_answer_owes_nothing_to_its_company_or_the_cache(gpu, precision, any_run, tiny, tmp_path):
    together, alone, device = tmp_path / "together", tmp_path / "alone", gpu.torch.type
    slides = sorted(tiny.slides.iterdir())
    anew(napari_emmil.predict, any_run, slides, together, device=device, export=FORMATS)
    for slide in slides:
        anew(napari_emmil.predict, any_run, slide, alone, device=device)
        napari_emmil.predict(any_run, slide, alone, device=device, export=FORMATS)
    for folder in ("patches", "geojson"):
        assert contents(together / folder) == contents(alone / folder)


@PRESETS
def test_an_evaluation_is_as_good_as_the_cpus(gpu, precision, preset, tiny, tmp_path):
    def accuracy(evaluate, device):
        options = tiny.options(**preset, folds=2, device=device)
        evaluate(napari_emmil.evaluate, tiny.labels, tiny.slides, tmp_path / device, **options)
        return np.mean(
            [row["prediction"] == row["label"] for row in rows_of(tmp_path / device / "slides.csv")]
        )

    found, wanted = accuracy(anew, gpu.torch.type), accuracy(on_cpu, "cpu")
    assert found >= wanted - 0.12
