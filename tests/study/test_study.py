import shutil
import stat
import tomllib
from importlib.metadata import version

import pytest
import shapely
import tifffile

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.errors import EmmilError
from napari_emmil.model.result import read_result
from napari_emmil.slides.files import slide_id
from napari_emmil.store.folders import cache_folder, data_folder
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.study.study import Study
from tests.cohorts import PRETRAINED, contents, rows_of
from tests.outputs import kept_path
from tests.slide_files import write_slide


@pytest.fixture
def lab(tiny, tmp_path):
    """A folder with a table, its slides and a study of them."""
    folder = tmp_path / "lab"
    shutil.copytree(tiny.slides, folder / "slides")
    shutil.copytree(tiny.encoder, folder / "encoder")
    (folder / "labels.csv").write_text(tiny.labels.read_text() + "lost.tiff,lost,unclear\n")
    options = tiny.settings(encoder=str(folder / "encoder"), evidence=["histogram"], **PRETRAINED)
    napari_emmil.init(
        folder / "study", folder / "labels.csv", folder / "slides", leave_out=["unclear"], **options
    )
    return folder


def test_the_set_up_is_readable_relative_and_keeps_comments(lab):
    path = lab / "study/study.toml"
    stored = tomllib.loads(path.read_text())
    assert (stored["labels"], stored["slides"]) == ("../labels.csv", ["../slides"])
    assert (stored["table"], stored["training"]["encoder"]) == ({"leave_out": ["unclear"]}, "../encoder")
    assert "seed" not in stored["training"]
    path.write_text(path.read_text().replace("rounds = 2", "rounds = 3  # two were too few"))
    setup = napari_emmil.init(lab / "study", merge={"round-cell": "pure"}).setup
    assert (setup.settings.rounds, setup.table.leave_out, setup.table.merge) == (
        3,
        ("unclear",),
        {"round-cell": "pure"},
    )
    assert "two were too few" in path.read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("rounds = 2", "round = 2", "no option round"),
        ("rounds = 2", "rounds = ", "not valid TOML"),
        ("format = 1", "format = 2", "newer"),
    ],
)
def test_a_wrong_edit_is_named(lab, old, new, cause):
    path = lab / "study/study.toml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(EmmilError, match=cause):
        napari_emmil.check(study=lab / "study")


def test_commands_need_only_the_study_and_repeat_nothing(lab, tiny, capsys):
    study = ["--study", str(lab / "study")]
    for command in (["check"], ["train"], ["train"], ["predict"], ["predict", str(tiny.unseen[0])]):
        assert main([*command, *study]) == 0
    assert main(["predict", str(lab / "study/runs/run-1"), *study, str(tiny.unseen[0])]) == 0
    assert [path.name for path in (lab / "study/runs").iterdir()] == ["run-1"]
    assert len(rows_of(lab / "study/results/run-1/slides.csv")) == 19
    assert len(rows_of(lab / "study/results/run-1/cases.csv")) == 18
    training = napari_emmil.Run(lab / "study/runs/run-1").training
    assert training.software["napari-emmil"] == version("napari-emmil")
    assert main(["evaluate", *study, "--folds", "3", "--test-folds", "1"]) == 0
    assert str(lab / "study/evaluations/evaluation-1/evaluation.html") in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main(["train", str(tiny.labels)])


def test_it_moves_with_its_slides_or_without_them(lab, tmp_path):
    first = napari_emmil.train(study=lab / "study").model
    moved = lab.rename(tmp_path / "moved")
    assert napari_emmil.train(study=moved / "study").folder == moved / "study/runs/run-1"
    alone = shutil.move(moved / "study", tmp_path / "far/away")
    again = napari_emmil.retrain(alone / "runs/run-1")
    assert (again.folder.name, again.model.regression) == ("run-2", first.regression)


@pytest.mark.parametrize("in_study", [True, False])
def test_slides_that_were_moved_and_renamed_are_found_by_content(lab, tmp_path, in_study):
    run = napari_emmil.train(study=lab / "study", out=None if in_study else tmp_path / "run")
    archive = (lab / "slides").rename(tmp_path / "archive")
    for number, path in enumerate(sorted(archive.iterdir())):
        path.rename(archive / f"{99 - number}.tiff")
    with pytest.raises(EmmilError, match="slides is no longer there"):
        napari_emmil.retrain(run, tmp_path / "again")
    again = napari_emmil.retrain(run, tmp_path / "again", slides=archive)
    assert again.model.regression == run.model.regression
    if in_study:
        study = Study.open(lab / "study")
        assert not napari_emmil.check(study=study).errors
        assert study.locate([run.training.slides[0].ref]) == [archive / "99.tiff"]
        (said,) = napari_emmil.predict(slides=archive / "99.tiff", study=study)
        assert said.row["patient"] == "synthetic-01"


def test_a_copy_takes_no_other_cohorts_table_but_takes_the_one_copied_with_it(lab, tiny, tmp_path):
    other = shutil.copytree(tiny.unseen[0].parent, tmp_path / "other/slides").parent
    (other / "labels.csv").write_text("slide,label\n")
    assert (
        Study.open(shutil.copytree(lab / "study", other / "study")).setup == Study.open(lab / "study").setup
    )
    backup = shutil.copytree(lab, tmp_path / "backup")
    assert Study.open(backup / "study").setup.labels == backup / "labels.csv"
    light = shutil.copytree(lab, tmp_path / "light", ignore=shutil.ignore_patterns("slides"))
    setup = Study.open(light / "study").setup
    assert (setup.labels, setup.slides) == (light / "labels.csv", (lab / "slides",))


def test_one_of_two_folders_can_move(lab, tmp_path):
    (lab / "more").mkdir()
    (lab / "slides/synthetic-01.tiff").rename(lab / "more/synthetic-01.tiff")
    study = napari_emmil.init(lab / "study", slides=[lab / "slides", lab / "more"])
    archive = (lab / "more").rename(tmp_path / "archive")
    assert not napari_emmil.check(study=study, slides=archive).errors
    assert set(study.setup.slides) == {archive, lab / "slides"}


@pytest.mark.parametrize("drive_is_away", [False, True])
def test_another_cohort_given_for_one_call_leaves_no_trace(
    lab, tiny, tmp_path, pretrained_run, drive_is_away
):
    (other := tmp_path / "other").mkdir()
    slide = shutil.copy(tiny.unseen[0], other / "synthetic-01.tiff")
    (other / "labels.csv").write_text("slide,patient,label\nsynthetic-01.tiff,visitor,mixed\n")
    before = contents(lab / "study")
    if drive_is_away:
        (lab / "slides").rename(lab / "away")
    napari_emmil.check(other / "labels.csv", other, study=lab / "study")
    assert contents(lab / "study") == before
    (said,) = napari_emmil.predict(pretrained_run, slide, study=lab / "study")
    assert said.row["patient"] == ""


def test_slides_whose_names_were_swapped_take_the_rows_of_their_new_names(lab, pretrained_run):
    first, second = sorted((lab / "slides").iterdir())[:2]
    spare = first.rename(lab / "spare")
    second.rename(first)
    spare.rename(second)
    (said,) = napari_emmil.predict(pretrained_run, first, study=lab / "study")
    assert said.row["patient"] == first.stem


def test_many_moved_slides_are_each_read_once(lab, monkeypatch):
    study, read = Study.open(lab / "study"), []
    slides = napari_emmil.check(study=study).entries
    paths = [each.path.rename(each.path.with_name(f"{99 - n}.tiff")) for n, each in enumerate(slides)]
    monkeypatch.setattr("napari_emmil.study.study.slide_id", lambda path: read.append(path) or slide_id(path))
    assert study.locate(slides) == paths
    assert len(read) == len(paths)


def test_a_study_that_cannot_be_written_still_predicts(tiny, pretrained_run, study, tmp_path):
    bare = write_slide(tmp_path / "bare.tiff", tifffile.imread(tiny.unseen[1]), None)
    study.typed.folder.touch()  # permissions would not stop root
    (said,) = napari_emmil.predict(pretrained_run, bare, tmp_path / "out", study=study, slide_mpp=0.98)
    assert said.summary.inputs.mpp == 0.98


def test_retraining_follows_the_sheet_and_keeps_the_folds(lab, tiny):
    run = napari_emmil.train(study=lab / "study")
    header, _, *rows = (
        tiny.labels.read_text().replace("synthetic-02,round-cell", "synthetic-02,mixed").splitlines()
    )
    (lab / "labels.csv").write_text("\n".join([header, *rows]))
    after = {slide.name: slide for slide in napari_emmil.retrain(run).training.slides}
    assert after["synthetic-02.tiff"].label == "mixed"
    assert [each.held_out_by for each in after.values()] == [
        each.held_out_by for each in run.training.slides[1:]
    ]


def test_marks_count_in_their_study_alone_and_the_row_says_so(tiny, pretrained_run, study, tmp_path):
    slide = tiny.unseen[0]
    study.reviews.add([Note(slide_id(slide), Kind.OUTLINE, "", shapely.box(0, 0, 400, 300))], "reader")
    own, other, none = (
        napari_emmil.predict(pretrained_run, slide, tmp_path / f"out-{number}", study=each, export="html")[
            0
        ].row
        for number, each in enumerate([study, Study.create(tmp_path / "other"), None])
    )
    assert other == none
    assert (own["analysed_mm2"] < none["analysed_mm2"], "marks" in own["note"], none["note"]) == (
        True,
        True,
        "",
    )
    assert "limited the tissue" in (tmp_path / f"out-0/html/{slide.name}.html").read_text()


def test_a_typed_scale_stays_in_its_study_and_the_row_gives_it(
    tiny, pretrained_run, study, tmp_path, fresh_folders, capsys
):
    bare = write_slide(tmp_path / "bare.tiff", tifffile.imread(tiny.unseen[1]), None)
    (said,) = napari_emmil.predict(pretrained_run, bare, study=study, slide_mpp=0.98)
    assert "0.98 µm/px" in said.row["note"]
    known = (
        napari_emmil.info(bare, study=each)["mpp"] for each in (study, Study.create(tmp_path / "b"), None)
    )
    assert list(known) == [0.98, None, None]
    assert main(["info", str(bare), "--study", str(study.folder)]) == 0
    assert "0.98 µm/px" in capsys.readouterr().out


def test_the_viewer_finds_the_result_that_the_api_would_give(tiny, pretrained_run, study, fresh_folders):
    slide = tiny.unseen[0]
    scaled = napari_emmil.analyse(pretrained_run, slide, mpp=0.5)
    assert kept_path(pretrained_run, slide) is None
    plain = napari_emmil.analyse(pretrained_run, slide)
    assert read_result(kept_path(pretrained_run, slide)).answer == plain.answer != scaled.answer
    study.typed.update(slide_id(slide), mpp=0.5)
    assert read_result(kept_path(pretrained_run, slide, study=study)).answer == scaled.answer


def test_other_users_can_read_neither_reviews_nor_caches(tiny, pretrained_run, tmp_path, fresh_folders):
    study = Study.create(tmp_path)  # a folder that was there, and stays open
    study.reviews.add([Note("ab" * 8, Kind.COMMENT, "private")], "reader")
    study.typed.update("ab" * 8, patient="P")
    napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path / "out")
    folders = (cache_folder(), data_folder(), study.typed.folder)
    files = [study.reviews.path, *(path for each in folders for path in each.rglob("*") if path.is_file())]
    assert len(files) > 4
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
