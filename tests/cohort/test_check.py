import json
import pickle
import shutil
import threading

import pytest

import napari_emmil
from napari_emmil.cohort.check import check_cohort
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.probe import Probe, Source
from napari_emmil.errors import CohortError, StoppedError
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import Spacing
from tests.cohort.tables import check, listed, saying, write_text
from tests.slide_files import texture, write_slide


@pytest.fixture
def slides(tmp_path):
    folder = tmp_path / "slides"
    for seed, (name, mpp) in enumerate([("a", 0.5), ("b", 0.5), ("c", 0.5), ("d", 0.5), ("bare", None)]):
        write_slide(folder / f"{name}.tiff", texture(64, 64, seed), mpp)
    return folder


def test_every_problem_is_reported_at_once_by_row(tmp_path, slides):
    shutil.copy(slides / "a.tiff", slides / "copy.tiff")
    write_text(slides / "broken.svs", "not a slide")
    rows = ["a,x,", "gone,x,", "broken,y,", "b,,", "c,x,", "c,y,", "copy,y,", "bare,y,", "d,#N/A,40"]
    cohort = check_cohort(write_text(tmp_path / "t.csv", "slide,label,mpp\n" + "\n".join(rows)), slides)
    causes = ["'gone'", "broken.svs", "label is empty", "conflicting", "conflicting", "same image as a.tiff"]
    causes += ["scale of bare.tiff is unknown", "spreadsheet error", "scale '40'"]
    assert [problem.row for problem in cohort.errors] == [3, 4, 5, 6, 7, 8, 9, 10, 10]
    for problem, cause in zip(cohort.errors, causes, strict=True):
        assert cause in problem.message
    with pytest.raises(CohortError, match=r"(?s)t\.csv.*Row 3: .*Row 10: "):
        cohort.require_valid()


def test_a_scan_too_coarse_for_the_model_is_named(tmp_path, slides):
    table = write_text(tmp_path / "t.csv", "slide,label,mpp\na,x,\nb,y,1.2\nbare,y,1\n")
    cohort = napari_emmil.check(table, slides)
    assert saying(cohort, "too coarse") == [("warning", 3), ("warning", 4)]
    assert saying(cohort, "not its own 0.5") == [("warning", 3)]
    assert saying(napari_emmil.check(table, slides, mpp=(1, 4)), "too coarse") == []


def test_the_scale_is_the_tables_then_the_remembered_then_the_files(tmp_path, slides, study):
    table = write_text(tmp_path / "t.csv", "slide,patient,label,mpp\na,p,x,0.25\nb,p,y,NA\nbare,q,y,\n")
    for name, mpp in (("a.tiff", 2.0), ("bare.tiff", 1.0)):
        study.typed.update(slide_id(slides / name), mpp=mpp)
    cohort = check_cohort(table, slides, resolve=study.resolve)
    assert [entry.mpp for entry in cohort.entries] == [0.25, None, 1.0]
    assert saying(cohort, "not its own 0.5") == [("warning", 2)]
    assert pickle.loads(pickle.dumps(cohort)) == cohort

    printed = json.loads(json.dumps(cohort.to_json()))
    assert printed["slides"] == [
        {"slide": "a.tiff", "label": "x", "patient": "p", "mpp": 0.25},
        {"slide": "b.tiff", "label": "y", "patient": "p", "mpp": pytest.approx(0.5)},
        {"slide": "bare.tiff", "label": "y", "patient": "q", "mpp": 1.0},
    ]
    assert printed["problems"][0]["row"] == 2
    assert check_cohort(table, slides).to_json()["slides"][2]["mpp"] is None


def test_small_classes_are_named(tmp_path):
    labels = "xxxxxyyyyyzz"
    table = "slide,patient,label\n" + "".join(f"s{i},p{min(i, 10)},{x}\n" for i, x in enumerate(labels))
    files = [f"s{i}.svs" for i in range(len(labels))]
    (problem,) = check(tmp_path, table, files).problems
    assert (problem.severity, "'z' is rare, with 1 patient." in problem.message) == ("warning", True)
    assert saying(check(tmp_path, table, files, folds=5), "but 'z' has 1") == [("error", None)]


def test_one_class_can_be_tested_but_not_trained_on(tmp_path):
    table = write_text(tmp_path / "t.csv", "slide,label\na,x\n")
    assert saying(check_cohort(table, tmp_path, source=listed("a.svs")), "two classes") == [("error", None)]
    assert not check_cohort(table, tmp_path, source=listed("a.svs"), training=False).errors


def test_no_rows_or_no_folder(tmp_path):
    assert saying(check(tmp_path, "slide,label\n"), "No row has") == [("error", None)]
    with pytest.raises(CohortError, match="absent is not a folder"):
        check_cohort(tmp_path / "labels.csv", tmp_path / "absent")


@pytest.mark.parametrize("what", ["scanner", "scale"])
@pytest.mark.parametrize("confounded", [True, False])
def test_a_scanner_or_scale_that_predicts_the_label_is_named(tmp_path, what, confounded):
    def probe(path):
        number = int(path.stem)
        other = number < 6 if confounded else number % 2
        mpp = (0.25 if what == "scale" and other else 0.5) + number / 1e5
        return Probe(path.stem, Spacing(mpp, mpp), "leica" if what == "scanner" and other else "aperio")

    rows = "".join(f"{i},p{i},{'xy'[i // 6]}\n" for i in range(12))
    table = write_text(tmp_path / "t.csv", "slide,patient,label\n" + rows)
    cohort = check_cohort(
        table, tmp_path, source=Source(listed(*(f"{i}.svs" for i in range(12))).find, probe)
    )
    assert len(cohort.problems) == len(saying(cohort, f"The {what} predicts the label")) == confounded


def test_slides_are_probed_together_with_progress_and_can_be_stopped(tmp_path):
    table = write_text(tmp_path / "t.csv", "slide,label\na,x\nb,y\n")
    files, both = listed("a.svs", "b.svs"), threading.Barrier(2, timeout=30)

    def probe(path):
        both.wait()
        return files.probe(path)

    events = []
    check_cohort(table, tmp_path, source=Source(files.find, probe), report=events.append)
    assert [(event.done, event.total) for event in events] == [(1, 2), (2, 2)]

    def stop(event):
        raise StoppedError

    with pytest.raises(StoppedError):
        check_cohort(table, tmp_path, source=files, report=stop)


def test_options_survive_json(tmp_path):
    options = TableOptions(merge={"a, b": "c"}, leave_out=("d",), patient_table=tmp_path / "p.csv")
    assert TableOptions.model_validate_json(options.model_dump_json()) == options
