import shutil

import pytest

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.progress import Progress
from napari_emmil.slides.files import slide_id
from napari_emmil.store.cache import Cache
from napari_emmil.store.folders import data_folder
from napari_emmil.study.reviews import Kind, Note
from tests.cohorts import PRETRAINED, contents, rows_of
from tests.outputs import everything

pytestmark = pytest.mark.usefixtures("fresh_folders")


def remark(study, *slides):
    study.reviews.add([Note(slide_id(each), Kind.COMMENT, f"about {each.stem}") for each in slides], "reader")


def predict_as(run, slides, out, patient, **options):
    table = out.with_suffix(".csv")
    table.write_text("slide,patient\n" + "".join(f"{slide.name},{patient}\n" for slide in slides))
    napari_emmil.predict(run, slides, out, table=table, export=["geojson"], **options)


def test_one_patient_is_erased_and_their_runs_are_listed(tiny, tmp_path):
    study = napari_emmil.init(tmp_path / "study", tiny.labels, tiny.slides, **tiny.settings(**PRETRAINED))
    run = napari_emmil.train(study=study)
    slides, out = sorted(tiny.slides.iterdir())[:2], study.folder / "results/run-1"
    gone, stays = map(slide_id, slides)
    napari_emmil.predict(slides=slides, study=study, export=["geojson"], embeddings=True)
    napari_emmil.predict(run, slides, tmp_path / "coded", pseudonym_key="a long private phrase")
    remark(study, *slides)
    run_before, other_row = contents(run.folder), rows_of(out / "slides.csv")[1]

    done = napari_emmil.forget("Synthetic-01 ", yes=True)
    assert (done.slides, done.reviews, done.runs) == (1, 1, [run.folder])
    assert set(done.results) == {out, tmp_path / "coded"}
    assert contents(run.folder) == run_before
    assert rows_of(out / "slides.csv") == [other_row]
    assert [row["slide"] for row in rows_of(out / "embeddings.csv")] == [other_row["slide"]]
    assert (
        len(rows_of(tmp_path / "coded/slides.csv")) == len(list(tmp_path.glob("coded/*/*.safetensors"))) == 1
    )
    napari_emmil.predict(run, slides[1], out)  # the folder can still be added to
    shutil.rmtree(run.folder)
    left = everything(study.folder, tmp_path / "coded", Cache().folder, data_folder())
    assert not any(word in left for word in (gone.encode(), b"synthetic-01"))
    assert all(word in left for word in (stays.encode(), b"about synthetic-02"))


def test_it_lists_and_asks_first(tiny, pretrained_run, tmp_path, study, capsys, monkeypatch):
    predict_as(pretrained_run, tiny.unseen[:1], tmp_path / "out", "P7")
    remark(study, tiny.unseen[0])
    before = everything(tmp_path)
    assert main(["forget", "P7"]) == 1
    listed, error = capsys.readouterr()
    assert all(str(word) in listed for word in (tiny.unseen[0].name, tmp_path / "out", study.folder))
    assert "--yes" in error
    with pytest.raises(EmmilError, match="Nothing was erased"):
        napari_emmil.forget("P7")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: "")
    assert main(["forget", "P7"]) == 1
    assert everything(tmp_path) == before
    monkeypatch.setattr("builtins.input", lambda _: "y")
    assert main(["forget", "P7"]) == 0
    assert not study.reviews.overview()


def test_a_typo_in_an_old_output_erases_nobody_else(tiny, pretrained_run, tmp_path, study):
    ours, theirs = sorted(tiny.slides.iterdir())[:2]
    predict_as(pretrained_run, [ours, theirs], tmp_path / "out", "synthetic-01")
    remark(study, ours, theirs)
    table = {"labels": tiny.labels, "slides": tiny.slides, "yes": True}
    with pytest.raises(
        EmmilError, match=r"disagree:\n  synthetic-02.tiff is of 'synthetic-01' in .*out, but"
    ):
        napari_emmil.forget("synthetic-01", **table)
    assert len(study.reviews.overview()) == 2
    napari_emmil.forget("synthetic-01", trust_table=True, **table)
    assert list(study.reviews.overview()) == [slide_id(theirs)]
    assert [row["slide"] for row in rows_of(tmp_path / "out/slides.csv")] == [theirs.name]


def test_a_folder_that_has_gone_must_be_found_or_given_up(tiny, pretrained_run, tmp_path):
    for name in ("stays", "moves", "dies"):
        predict_as(pretrained_run, tiny.unseen[:1], tmp_path / name, "P7")
    moved = shutil.move(tmp_path / "moves", tmp_path / "archive/moves")
    shutil.rmtree(tmp_path / "dies")
    with pytest.raises(EmmilError, match=r"dies, .*moves\. Connect"):
        napari_emmil.forget("P7", yes=True)
    with pytest.raises(EmmilError, match=r"dies\. Connect"):
        napari_emmil.forget("P7", search=[tmp_path / "archive"], yes=True)
    done = napari_emmil.forget("P7", search=[tmp_path / "archive"], deleted=True, yes=True)
    assert set(done.results) == {tmp_path / "stays", moved}
    with pytest.raises(EmmilError, match="No slide of the patient"):
        napari_emmil.forget("P7", yes=True)


def test_a_found_study_does_not_stand_for_another_folder_that_has_gone(tiny, pretrained_run, tmp_path, study):
    for out in (study.folder / "results", tmp_path / "unplugged"):
        predict_as(pretrained_run, tiny.unseen[:1], out, "P7")
    moved = shutil.move(study.folder, tmp_path / "archive/study")
    renamed = (tmp_path / "unplugged").rename(tmp_path / "renamed")
    with pytest.raises(EmmilError, match=r"unplugged\. Connect"):
        napari_emmil.forget("P7", search=[moved.parent], yes=True)
    done = napari_emmil.forget("P7", search=[moved.parent, renamed], yes=True)
    assert set(done.results) == {moved / "results", renamed}


def test_an_id_that_the_study_lacks_erases_no_other_cohorts_patient(tiny, pretrained_run, tmp_path):
    study = napari_emmil.init(tmp_path / "study", tiny.labels, tiny.slides)
    predict_as(pretrained_run, tiny.unseen[:1], tmp_path / "theirs", "7")
    with pytest.raises(EmmilError, match="has no patient '7'"):
        napari_emmil.forget("7", study=study, yes=True)
    predict_as(pretrained_run, tiny.unseen[1:2], study.folder / "ours", "7")
    done = napari_emmil.forget("7", study=study, yes=True)
    assert (done.results, done.others) == ([study.folder / "ours"], [tmp_path / "theirs"])


@pytest.mark.parametrize("how", ["key", "everywhere", "neither"])
def test_a_slide_that_only_a_coded_folder_knows_is_erased_or_named(tiny, pretrained_run, tmp_path, how):
    (key := tmp_path / "key.txt").write_text("a long private phrase")
    predict_as(pretrained_run, tiny.unseen[:1], tmp_path / "open", "P7")
    predict_as(pretrained_run, tiny.unseen[:2], tmp_path / "coded", "P7", pseudonym_key_file=key)
    done = napari_emmil.forget(
        "p7", pseudonym_key_file=key if how == "key" else None, everywhere=how == "everywhere", yes=True
    )
    left = len(rows_of(tmp_path / "coded/slides.csv")), Cache().usage().slides, done.others
    assert left == ((1, 1, [tmp_path / "coded"]) if how == "neither" else (0, 0, []))


def test_with_a_study_the_other_studies_are_named_and_spared(tiny, tmp_path, study):
    own, slide = (
        napari_emmil.init(tmp_path / "own", tiny.labels, tiny.slides),
        tiny.slides / "synthetic-03.tiff",
    )
    remark(own, slide)
    remark(study, slide)
    assert napari_emmil.forget("synthetic-03", study=own, yes=True).spared == [study.folder]
    assert (len(own.reviews.overview()), len(study.reviews.overview())) == (0, 1)


def test_an_untrained_patient_is_found_by_the_table_even_if_left_out(tiny, pretrained_run):
    napari_emmil.analyse(pretrained_run, tiny.slides / "synthetic-03.tiff")
    with pytest.raises(EmmilError, match="No slide of the patient 'synthetic-03'"):
        napari_emmil.forget("synthetic-03", yes=True)
    assert Cache().usage().slides == 1
    table = {"labels": tiny.labels, "slides": tiny.slides, "leave_out": ["spindle-cell"]}
    assert napari_emmil.forget("synthetic-03", yes=True, **table).runs == []
    assert Cache().usage().slides == 0
    found = napari_emmil.forget("synthetic-03", search=[pretrained_run.folder.parent], yes=True)
    assert found.runs == [pretrained_run.folder]


def test_an_embedded_slide_that_is_left_out_is_no_fault_and_is_found(tiny, tmp_path):
    napari_emmil.embed(sorted(tiny.slides.iterdir())[:3], tmp_path / "embedded", **tiny.options())
    (tmp_path / "labels.csv").write_text("slide,label\nsynthetic-01.tiff,a\nsynthetic-02.tiff,b\n")
    table = {"labels": tmp_path / "labels.csv", "slides": tmp_path / "embedded", "leave_out": ["b"]}
    assert not any("cannot be opened" in str(each) for each in napari_emmil.check(**table).problems)
    napari_emmil.forget("synthetic-02.tiff", yes=True, **table)
    assert [path.name[:12] for path in sorted(tmp_path.glob("embedded/*.emmil"))] == [
        "synthetic-01",
        "synthetic-03",
    ]


def test_the_slides_of_a_stopped_batch_are_found(tiny, pretrained_run, tmp_path):
    def stop(event):
        if isinstance(event, Progress) and event.stage == "Predicting" and list(out.glob("geojson/*")):
            raise StoppedError

    out, gone = tmp_path / "out", tiny.unseen[0]
    with pytest.raises(StoppedError):
        predict_as(pretrained_run, [gone], out, "Patient-7", report=stop)
    traces = (gone.name.encode(), slide_id(gone).encode(), b"Patient-7")
    assert all(trace in everything(out) for trace in traces)
    assert napari_emmil.forget("Patient-7", yes=True).results == [out]
    assert not any(trace in everything(out, Cache().folder) for trace in traces)


def test_another_cohorts_patient_with_the_same_id_is_spared(tiny, pretrained_run, tmp_path, study):
    ours, theirs = tiny.unseen[:2]
    for slide, out in ((ours, "ours"), (theirs, "theirs")):
        predict_as(pretrained_run, [slide], tmp_path / out, "1")
    remark(study, ours, theirs)
    before = contents(tmp_path / "theirs")
    with pytest.raises(EmmilError, match="several people"):
        napari_emmil.forget("1", yes=True)
    assert len(study.reviews.overview()) == 2

    (tmp_path / "labels.csv").write_text(f"slide,patient,label\n{ours.name},1,mixed\n")
    done = napari_emmil.forget("1", labels=tmp_path / "labels.csv", slides=ours.parent, yes=True)
    assert (done.results, done.others) == ([tmp_path / "ours"], [tmp_path / "theirs"])
    assert (contents(tmp_path / "theirs"), list(study.reviews.overview())) == (before, [slide_id(theirs)])

    predict_as(pretrained_run, [ours], tmp_path / "ours", "1")
    assert napari_emmil.forget("1", everywhere=True, yes=True).slides == 2
