"""A results folder accumulates, and its cases are never sure of what they have not seen."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import napari_emmil
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.model.run import write_run
from napari_emmil.progress import Notice, Progress
from napari_emmil.store.cache import Cache
from tests.cohorts import contents, rows_of

NORMAL, LESION = "synthetic-round-cell.tiff", "synthetic-spindle-cell.tiff"
KEY = "a long private phrase"


@pytest.fixture(scope="module")
def run(pretrained_run, tmp_path_factory):
    """Sure of its answers, with round cells as the background."""
    changed = {"background": "round-cell", "plausible_from": (0.5,) * 3, "id": "5e" * 12}
    changed["settings"] = pretrained_run.model.settings.model_copy(update={"background_class": "round-cell"})
    regression = pretrained_run.model.regression
    changed["regression"] = replace(
        regression, coefficients=tuple(map(tuple, (4 * np.array(regression.coefficients)).tolist()))
    )
    folder = tmp_path_factory.mktemp("sure")
    write_run(folder, pretrained_run.model.model_copy(update=changed), pretrained_run.weights(), None)
    shutil.copytree(pretrained_run.encoder_folder, folder / "encoder")
    return napari_emmil.Run(folder)


@pytest.fixture
def predict(run, tiny, tmp_path):
    """Predicts unseen slides by name, and returns the cases by patient."""

    def call(*names, table=None, saved_as="table.csv", given=None, **options):
        options["table"] = given
        if table:
            options["table"] = tmp_path / saved_as
            options["table"].write_text("slide,patient\n" + "".join(f"{a},{b}\n" for a, b in table))
        napari_emmil.predict(
            run, [tiny.unseen[0].parent / name for name in names], tmp_path / "out", **options
        )
        cases = tmp_path / "out/cases.csv"
        return {row["patient"]: row for row in rows_of(cases)} if cases.exists() else {}

    return call


@pytest.fixture
def copy(tiny, tmp_path):
    def call(source, name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return shutil.copy(tiny.unseen[0].parent / source, tmp_path / name)

    return call


def said(case):
    return case["prediction"], case["uncertain"]


def test_a_complete_normal_case_is_sure(predict):
    assert said(predict(NORMAL, table=[(NORMAL, "P"), (LESION, "Q")])["P"]) == ("round-cell", "false")


@pytest.mark.parametrize("key", [None, KEY])
def test_a_case_grows_over_calls(predict, tmp_path, key):
    table = [(NORMAL, "P"), (LESION.removesuffix(".tiff"), "P")]
    (first,) = predict(NORMAL, table=table, pseudonym_key=key).values()
    assert (*said(first), first["slides"], first["unanswered"]) == ("round-cell", "true", "2", "1")
    (second,) = predict(LESION, table=table, pseudonym_key=key).values()
    assert (*said(second), second["slides"], second["unanswered"]) == ("spindle-cell", "false", "2", "0")
    assert list(predict(NORMAL, table=table, pseudonym_key=key).values()) == [second]
    assert list(predict(NORMAL, pseudonym_key=key).values()) == [second]
    assert len(rows_of(tmp_path / "out/slides.csv")) == 2


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("with_table", [0, 1])
def test_one_call_with_the_table_is_enough(predict, with_table, key):
    table = [(name.removesuffix(".tiff"), "P") for name in (NORMAL, LESION)]
    for number, name in enumerate([LESION, NORMAL]):
        (*cases,) = predict(name, table=table * (number == with_table), pseudonym_key=key).values()
    assert [(*said(case), case["unanswered"]) for case in cases] == [("spindle-cell", "false", "0")]


def test_a_patients_id_reaches_the_earlier_slides_that_start_with_it(predict, copy):
    predict(copy(LESION, "P_1.tiff"))
    cases = predict(copy(NORMAL, "P_2.tiff"), table=[("P", "P")], match_prefix=True)
    assert said(cases["P"]) == ("spindle-cell", "false")


@pytest.mark.parametrize("key", [None, KEY])
def test_two_spellings_of_a_patient_make_one_case(predict, key):
    predict(LESION, table=[(LESION, "p7")], pseudonym_key=key)
    (case,) = predict(NORMAL, table=[(NORMAL, "P7")], pseudonym_key=key).values()
    assert said(case) == ("spindle-cell", "false")


@pytest.mark.parametrize("owner", ["P", ""])
def test_a_table_of_further_slides_does_not_forgive_a_missing_one(predict, copy, owner):
    predict(NORMAL, table=[(NORMAL, "P"), ("lost.svs", owner)])
    second = copy(NORMAL, "second.tiff")
    for _ in range(2):
        assert said(predict(second, table=[(second.name, "P")])["P"]) == ("round-cell", "true")
    assert said(predict(NORMAL, table=[(NORMAL, "P")])["P"]) == ("round-cell", "false")


def test_an_empty_patient_cell_casts_doubt_from_any_table(predict, tmp_path):
    predict(NORMAL, table=[(NORMAL, "P")])
    assert said(predict(LESION, table=[(LESION, "")])["P"]) == ("round-cell", "true")
    (scales := tmp_path / "scales.csv").write_text(f"slide,mpp\n{LESION},\n")
    assert said(predict(LESION, given=scales)["P"]) == ("round-cell", "true")


def test_another_tables_row_never_takes_a_namesake_from_its_patient(predict, copy, tmp_path):
    predict(NORMAL, copy(LESION, "a/1.tiff"), table=[(NORMAL, "P"), ("1.tiff", "P")])
    before, other = contents(tmp_path / "out"), [("1.tiff", "Q"), ("synthetic-mixed.tiff", "Q")]
    with pytest.raises(EmmilError, match="another table gave to 'P'"):
        predict("synthetic-mixed.tiff", table=other, saved_as="other.csv")
    assert contents(tmp_path / "out") == before
    corrected = predict(NORMAL, table=[(NORMAL, "P"), ("1.tiff", "Q")])
    assert [said(corrected[each]) for each in "PQ"] == [("round-cell", "false"), ("spindle-cell", "false")]


@pytest.mark.parametrize(
    ("owner", "answer"), [("Q", ("round-cell", "true")), ("P", ("spindle-cell", "false"))]
)
def test_a_namesake_does_not_stand_in_for_another_patients_lost_slide(predict, copy, tmp_path, owner, answer):
    predict(NORMAL, tmp_path / "a/1.tiff", table=[(NORMAL, "P"), ("1.tiff", "P")])
    assert said(predict(copy(LESION, "b/1.tiff"), table=[("1.tiff", owner)])["P"]) == answer


@pytest.mark.parametrize("table", [None, [("scan.tiff", "P")]])
def test_a_lesion_whose_file_was_replaced_still_casts_doubt(predict, copy, table):
    predict(NORMAL, copy(LESION, "scan.tiff"), table=[(NORMAL, "P"), ("scan.tiff", "P")])
    case = predict(copy(NORMAL, "scan.tiff"), table=table)["P"]
    assert (*said(case), "scan.tiff (earlier 1)" in case["note"]) == ("round-cell", "true", True)


def test_one_image_is_no_sure_answer_for_two_patients(predict, copy):
    predict(LESION, table=[(LESION, "P")])
    cases = predict(copy(LESION, "renamed.tiff"), table=[("renamed.tiff", "Q")])
    assert [said(case) for case in cases.values()] == [("spindle-cell", "true")] * 2


def test_a_studys_row_is_not_given_to_an_outside_slide_of_its_name(predict, copy, tiny, tmp_path):
    study = napari_emmil.init(tmp_path / "study", tiny.labels, tiny.slides)
    predict(copy(LESION, "synthetic-02.tiff"), study=study)
    assert list(predict(tiny.slides / "synthetic-01.tiff", study=study)) == ["synthetic-01"]


@pytest.mark.parametrize("key", [None, KEY])
def test_a_batch_resumes_from_its_folder_when_the_cache_is_gone(predict, fresh_folders, monkeypatch, key):
    first = predict(NORMAL, table=[(NORMAL, "P")], pseudonym_key=key)
    Cache().clear()
    monkeypatch.delattr("napari_emmil.prediction.analyse.embed_slide")
    assert predict(NORMAL, pseudonym_key=key) == first


@pytest.mark.parametrize(
    ("second", "row", "named"),
    [
        (LESION, ("synthetic-spindel-cell.tiff", "P"), ["spindel", "no row"]),
        (LESION, (LESION, ""), [f"no patient for {LESION}"]),
        ("absent.svs", ("absent.svs", "P"), ["absent.svs"]),
    ],
)
def test_a_case_that_may_lack_a_slide_is_not_surely_normal(predict, second, row, named):
    events = []
    case = predict(NORMAL, second, table=[(NORMAL, "P"), row], report=events.append)["P"]
    assert said(case) == ("round-cell", "true")
    assert row[0] in case["note"]
    told = " ".join(event.text for event in events if isinstance(event, Notice))
    assert all(words in told for words in named)
    mended = predict(NORMAL, LESION, table=[(NORMAL, "P"), (LESION, "P")])["P"]
    assert said(mended) == ("spindle-cell", "false")


@pytest.mark.parametrize(
    "names", [("a/x.tiff", "b/x.tiff"), ("a/x.tiff", "b/X.TIFF"), ("x.tiff", "X.tiff"), ("x.tiff", "x.tiff")]
)
def test_like_names_in_two_calls_keep_both_results(run, tiny, tmp_path, names):
    for name, source in zip(names, tiny.unseen[1:], strict=True):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (last,) = napari_emmil.predict(
            run, shutil.copy(source, tmp_path / "in" / name), tmp_path / "out", export="geojson"
        )
    rows = {row["slide"]: row["prediction"] for row in rows_of(tmp_path / "out/slides.csv")}
    assert (sorted(rows.values()), rows[last.slide]) == (["round-cell", "spindle-cell"], "spindle-cell")
    files = contents(tmp_path / "out/geojson")
    assert len(set(files.values())) == len({str(name).casefold() for name in files}) == 2
    before = contents(tmp_path / "out")
    napari_emmil.predict(run, tmp_path / "in" / names[1], tmp_path / "out", export="geojson")
    assert contents(tmp_path / "out") == before


def test_names_that_differ_in_case_alone_do_not_collide_in_one_call(run, tiny, tmp_path):
    slides = [
        shutil.copy(source, tmp_path / name)
        for source, name in zip(tiny.unseen, ["a.tiff", "A.tiff"], strict=False)
    ]
    answers = napari_emmil.predict(run, slides, tmp_path / "out")
    assert len({each.slide.casefold() for each in answers}) == 2


@pytest.mark.parametrize("name", ["slides.csv", "cases.csv"])
def test_a_typed_note_is_never_overwritten(predict, tmp_path, name):
    table, path = [(NORMAL, "P"), (LESION, "Q")], tmp_path / "out" / name
    predict(NORMAL, table=table)
    path.write_text(path.read_text().replace(",,", ",seen twice,", 1))
    before = contents(tmp_path / "out")
    with pytest.raises(EmmilError, match="another name"):
        predict(LESION, table=table)
    assert contents(tmp_path / "out") == before
    path.rename(tmp_path / "mine.csv")
    assert list(predict(LESION, table=table)) == ["P", "Q"]


def test_a_second_call_at_once_is_refused_and_loses_nothing(predict, tmp_path):
    refusals = []

    def meanwhile(event):
        if isinstance(event, Progress) and event.stage == "Predicting" and not refusals:
            with pytest.raises(EmmilError) as refusal:
                predict(LESION)
            refusals.append(refusal)

    predict(NORMAL, report=meanwhile)
    refusals[0].match("Another prediction")
    assert [row["slide"] for row in rows_of(tmp_path / "out/slides.csv")] == [NORMAL]


def test_an_interrupted_calls_slides_stay_in_their_cases(predict, tmp_path):
    def stop(event):
        if event == Progress("Predicting", 1, 2):
            raise StoppedError

    with pytest.raises(StoppedError):
        predict(NORMAL, LESION, table=[(NORMAL, "P"), (LESION, "P")], report=stop)
    assert said(predict("synthetic-mixed.tiff")["P"]) == ("round-cell", "true")
    assert [bool(row["prediction"]) for row in rows_of(tmp_path / "out/slides.csv")] == [True, False, True]


def test_an_answer_outlives_its_slides_drive(run, tiny, tmp_path):
    slide = shutil.copy(tiny.unseen[0], tmp_path / "a.tiff")
    napari_emmil.predict(run, slide, tmp_path / "out")
    before = contents(tmp_path / "out")
    slide.unlink()
    assert napari_emmil.predict(run, slide, tmp_path / "out")[0].failed
    assert contents(tmp_path / "out") == before


def test_two_runs_never_share_a_table(predict, copy, pretrained_run, tiny, tmp_path):
    predict(NORMAL)
    with pytest.raises(EmmilError, match="another run's answers"):
        napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path / "out")
    with pytest.raises(EmmilError, match="another run's answers"):
        napari_emmil.predict(pretrained_run, copy(NORMAL, "renamed.tiff"), tmp_path / "out")
    (again,) = napari_emmil.predict(pretrained_run, tiny.unseen[1], tmp_path / "out")
    assert again.summary.run_id == pretrained_run.model.id
