import shutil

import numpy as np
import pytest
import tifffile

import napari_emmil
from napari_emmil.errors import EmmilError
from napari_emmil.features.encoders import EncoderRef
from napari_emmil.nets.device import choose_device
from napari_emmil.store.cache import Cache
from tests.cohorts import PRETRAINED
from tests.outputs import everything
from tests.tiny_encoder import write_tiny_encoder


def test_a_shared_run_predicts_and_names_nothing(tiny, any_run, tmp_path):
    shared = napari_emmil.share(any_run, tmp_path / "shared")
    names = [b"synthetic-0", bytes(tiny.labels.parent), any_run.training.slides[0].slide_id.encode()]
    assert all(name in everything(any_run.folder) for name in names)
    assert not any(name in everything(shared.folder) for name in names)
    assert {path.name for path in shared.folder.iterdir()} == {
        "run.json", "model.json", "weights.safetensors", "model-card.html",
    }  # fmt: skip
    (original,) = napari_emmil.predict(any_run, tiny.unseen[0], tmp_path / "a")
    (copy,) = napari_emmil.predict(shared, tiny.unseen[0], tmp_path / "b", encoder=tiny.encoder)
    assert copy.row == original.row


def test_a_shared_run_asks_for_its_encoder_and_refuses_another(tiny, pretrained_run, tmp_path, monkeypatch):
    monkeypatch.setenv("EMMIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("napari_emmil.features.encoders._loaded", {})
    shared = napari_emmil.share(pretrained_run, tmp_path / "shared")
    with pytest.raises(EmmilError, match=f"{shared.model.encoder_checksum}.*--encoder"):
        napari_emmil.predict(shared, tiny.unseen[0], tmp_path / "out")
    with pytest.raises(EmmilError, match="not the version of the encoder"):
        napari_emmil.predict(
            shared, tiny.unseen[0], tmp_path / "out", encoder=write_tiny_encoder(tmp_path / "e", 1)
        )


def test_metadata_and_the_label_image_reach_no_run_report_or_log(tiny, tmp_path, fresh_folders):
    slides, events = shutil.copytree(tiny.slides, tmp_path / "slides"), []
    pixels = tifffile.imread(slides / "synthetic-01.tiff")
    (slides / "synthetic-01.tiff").unlink()
    with tifffile.TiffWriter(slides / "synthetic-01.svs") as tiff:
        description = "Aperio Image Library v12\nscan|MPP = 1.0|Filename = CONFIDENTIAL|User = CONFIDENTIAL"
        tiff.write(pixels, tile=(128, 128), description=description, metadata=None)
        tiff.write(np.zeros((64, 64, 3), np.uint8), description="Aperio\nlabel CONFIDENTIAL", metadata=None)
    (tmp_path / "labels.csv").write_text(tiny.labels.read_text().replace("01.tiff", "01.svs"))
    options = tiny.options(report=events.append, **PRETRAINED)
    run = napari_emmil.train(tmp_path / "labels.csv", slides, tmp_path / "run", **options)
    (answer,) = napari_emmil.predict(
        run,
        slides / "synthetic-01.svs",
        tmp_path / "out",
        export=["html", "geojson", "png"],
        report=events.append,
    )
    assert answer.summary.answer.role == "trained on"
    assert (
        b"CONFIDENTIAL"
        not in everything(run.folder, tmp_path / "out", Cache().folder) + repr(events).encode()
    )


def test_a_runs_encoder_name_is_never_taken_for_a_folder(tiny, pretrained_run, monkeypatch):
    monkeypatch.chdir(tiny.encoder.parent)
    model = pretrained_run.model
    with pytest.raises(EmmilError, match="cannot be downloaded"):
        EncoderRef(tiny.encoder.name, model.encoder_checksum, None).build(
            model.geometry, choose_device("cpu")
        )
