import shutil

import numpy as np
import pytest
import tifffile

import napari_emmil
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.features.encoders import EncoderRef
from napari_emmil.nets.device import choose_device
from napari_emmil.progress import Progress
from napari_emmil.slides.files import slide_id
from napari_emmil.store.cache import Cache
from napari_emmil.store.folders import data_folder
from napari_emmil.study.reviews import Kind, Note, Reviews
from tests.cohorts import PRETRAINED, contents, rows_of
from tests.slide_files import write_slide
from tests.tiny_encoder import write_tiny_encoder


def everything(*folders):
    return b"".join(bytes(name) + content for each in folders for name, content in contents(each).items())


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


def test_pseudonyms_replace_every_name_in_the_output(tiny, pretrained_run, tmp_path):
    slides = [shutil.copy(tiny.unseen[0], tmp_path / "secret-1.tiff"), tmp_path / "secret-2.tiff"]
    slides[1].write_bytes(b"broken")
    (tmp_path / "table.csv").write_text("slide,patient\nsecret-1,secret-patient\nsecret-2,secret-patient\n")
    options = {"table": tmp_path / "table.csv", "export": ["geojson", "html", "ome-tiff"]}
    names = [
        [
            each.slide
            for each in napari_emmil.predict(
                pretrained_run, slides, tmp_path / out, pseudonym_key=key, **options
            )
        ]
        for out, key in (("a", "one"), ("b", "one"), ("c", "two"))
    ]
    assert names[0] == names[1] != names[2]
    assert b"secret" not in everything(tmp_path / "a")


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


def test_forget_erases_one_patient_and_lists_their_runs(tiny, tmp_path, fresh_folders):
    run = tiny.train(tmp_path / "run", **PRETRAINED)
    slides, out = sorted(tiny.slides.iterdir())[:2], tmp_path / "out"
    gone, stays = map(slide_id, slides)
    napari_emmil.predict(run, slides, out, table=tiny.labels, export=["geojson"])
    napari_emmil.predict(run, slides, tmp_path / "unnamed", pseudonym_key="key")
    Reviews().add(
        [Note(gone, Kind.COMMENT, "private remark", None), Note(stays, Kind.COMMENT, "kept", None)], "reader"
    )
    run_before, other_row = contents(run.folder), rows_of(out / "slides.csv")[1]

    done = napari_emmil.forget("Synthetic-01 ")
    assert (done.slides, done.reviews, done.runs) == (1, 1, [run.folder])
    assert set(done.results) == {out, tmp_path / "unnamed"}
    left = everything(out, tmp_path / "unnamed", Cache().folder, data_folder())
    assert not any(word in left for word in (gone.encode(), b"synthetic-01", b"private remark"))
    assert all(word in left for word in (stays.encode(), b"synthetic-02", b"kept"))
    assert rows_of(out / "slides.csv") == [other_row]
    assert contents(run.folder) == run_before


def test_forget_finds_an_untrained_patient_by_the_table_and_names_an_unknown_one(
    tiny, pretrained_run, fresh_folders
):
    napari_emmil.analyse(pretrained_run, tiny.slides / "synthetic-03.tiff")
    with pytest.raises(EmmilError, match="No slide of the patient 'synthetic-03'"):
        napari_emmil.forget("synthetic-03")
    assert Cache().usage().slides == 1
    assert napari_emmil.forget("synthetic-03", labels=tiny.labels, slides=tiny.slides).runs == []
    assert Cache().usage().slides == 0
    assert napari_emmil.forget("synthetic-03", search=[pretrained_run.folder.parent]).runs == [
        pretrained_run.folder
    ]


def test_a_runs_encoder_name_is_never_taken_for_a_folder(tiny, pretrained_run, monkeypatch):
    monkeypatch.chdir(tiny.encoder.parent)
    model = pretrained_run.model
    with pytest.raises(EmmilError, match="cannot be downloaded"):
        EncoderRef(tiny.encoder.name, model.encoder_checksum, None).build(
            model.geometry, choose_device("cpu")
        )


def test_pseudonyms_cover_the_note_of_an_embedded_slide(tiny, pretrained_run, tmp_path):
    for folder in ("secret-a", "secret-b"):
        write_slide(tmp_path / "in" / folder / "secret.tiff", np.full((256, 256, 3), 240, np.uint8), 1.0)
    napari_emmil.embed(tmp_path / "in", tmp_path / "embedded", **tiny.options())
    answers = napari_emmil.predict(pretrained_run, tmp_path / "embedded", tmp_path / "out", pseudonym_key="k")
    assert all("blank" in each.row["note"] for each in answers)
    assert b"secret" not in everything(tmp_path / "out")


def test_pseudonyms_are_not_written_beside_real_names(tiny, pretrained_run, tmp_path):
    napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path)
    with pytest.raises(EmmilError, match="real names"):
        napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path, pseudonym_key="key")


def predict_as(run, slides, out, patient, **options):
    table = out.with_suffix(".csv")
    table.write_text("slide,patient\n" + "".join(f"{slide.name},{patient}\n" for slide in slides))
    napari_emmil.predict(run, slides, out, table=table, export=["geojson"], **options)


@pytest.mark.parametrize("ending", ["another batch followed", "it was stopped"])
def test_forget_finds_slides_that_slides_csv_does_not_list(
    tiny, pretrained_run, tmp_path, fresh_folders, ending
):
    def stop(event):
        if isinstance(event, Progress) and event.stage == "Predicting" and list(out.glob("geojson/*")):
            raise StoppedError

    out, gone = tmp_path / "out", tiny.unseen[0]
    if ending == "it was stopped":
        with pytest.raises(StoppedError):
            predict_as(pretrained_run, [gone], out, "Patient-7", report=stop)
    else:
        predict_as(pretrained_run, [gone], out, "Patient-7")
        predict_as(pretrained_run, [tiny.unseen[1]], out, "Patient-8")
    traces = (gone.name.encode(), slide_id(gone).encode(), b"Patient-7")
    assert all(trace in everything(out) for trace in traces)
    assert napari_emmil.forget("Patient-7").results == [out]
    assert not any(trace in everything(out, Cache().folder) for trace in traces)


def test_forget_spares_another_cohorts_patient_with_the_same_id(
    tiny, pretrained_run, tmp_path, fresh_folders
):
    ours, theirs = tiny.unseen[:2]
    for slide, out in ((ours, "ours"), (theirs, "theirs")):
        predict_as(pretrained_run, [slide], tmp_path / out, "1")
        Reviews().add([Note(slide_id(slide), Kind.COMMENT, "remark", None)], "reader")
    before = contents(tmp_path / "theirs")
    with pytest.raises(EmmilError, match="several people"):
        napari_emmil.forget("1")
    assert len(Reviews().overview()) == 2

    (tmp_path / "labels.csv").write_text(f"slide,patient,label\n{ours.name},1,mixed\n")
    done = napari_emmil.forget("1", labels=tmp_path / "labels.csv", slides=ours.parent)
    assert (done.results, done.others) == ([tmp_path / "ours"], [tmp_path / "theirs"])
    assert (contents(tmp_path / "theirs"), list(Reviews().overview())) == (before, [slide_id(theirs)])

    predict_as(pretrained_run, [ours], tmp_path / "ours", "1")
    assert napari_emmil.forget("1", everywhere=True).slides == 2
