"""The worklist without a window."""

import queue
import shutil

import pytest

from napari_emmil.cohort.check import check_cohort
from napari_emmil.errors import EmmilError, NoDiagnosisError
from napari_emmil.export.tables import write_table
from napari_emmil.model.result import write_result
from napari_emmil.prediction.kept_results import cached_result_path
from napari_emmil.slides.files import find_slides
from napari_emmil.store.cache import Cache
from napari_emmil.study.reviews import Kind, Note, Reviews
from napari_emmil.study.typed import Typed, forget_typed, recall_typed
from napari_emmil.viewer.session import jobs
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.worklist.analysis_queue import Backlog
from napari_emmil.viewer.session.worklist.label_table import gather_labels
from napari_emmil.viewer.session.worklist.sorting import FILTERS, ORDERS, Heading
from napari_emmil.viewer.session.worklist.worklist import Worklist
from tests.export.planted import make_run
from tests.slide_files import texture, write_slide
from tests.viewer.shelf import made_up_result, stock

WORTH = "Most worth my time"


class IdleLink:
    """A worker that answers only when the test says so."""

    def __init__(self, heard):
        self.heard = heard

    def send(self, kind, content=None):
        pass


class Desk:
    def __init__(self):
        self._posted = queue.SimpleQueue()
        self.session = Session(jobs.Jobs(self._posted.put), reviewer="me")
        self.worklist = Worklist(self.session, self.listen)
        self.catalogue = self.worklist.catalogue

    def listen(self, signal, slot, count):
        signal.connect(slot, max_args=count)

    def set(self, **fields):
        for field, value in fields.items():
            setattr(self.session, field, value)
        self.settle()

    def settle(self):
        while self.catalogue.busy or not self._posted.empty():
            self._posted.get(timeout=60)()

    def listed(self, order="By name", filter="All slides", search=""):
        self.worklist.choose(order, filter, search)
        return self.names

    @property
    def names(self):
        return " ".join(item.path.stem for item in self.worklist.slides)

    def item(self, stem):
        return next(item for item in self.catalogue.items.values() if item.path.stem == stem)

    def judge(self, stem, verdict, reviewer="me"):
        identity = self.item(stem).slide_id
        Reviews().add([Note(identity, Kind.VERDICT, verdict)], reviewer)
        self.session.reviews_changed.emit(identity)

    def answer(self, outcome=None):
        """End the running analysis, and return its slide's stem."""
        ((link, job),) = self.session.jobs.workers.items()
        run, path = job.arguments
        result = made_up_result(run, self.item(path.stem).slide_id, 0.9)
        link.heard(link, "failed" if outcome else "done", outcome or result)
        self.settle()
        return path.stem


@pytest.fixture
def shelf(tmp_path, fresh_folders, monkeypatch):
    monkeypatch.setattr(jobs, "Link", IdleLink)
    return stock(tmp_path)


@pytest.fixture
def desk(shelf):
    desk = Desk()
    desk.set(cohort=shelf.cohort, run=shelf.run)
    return desk


def test_a_patients_slides_stand_together_under_their_case(desk):
    assert desk.listed() == "s1 s4 s2 s3 s5 s10"
    assert [line for line in desk.worklist.lines if isinstance(line, Heading)] == desk.worklist.lines[:1]
    case, answered = desk.catalogue.case("ames")
    assert (case.prediction, case.disagree, answered) == ("tumour", True, 2)


def test_sorting_filtering_and_searching(desk):
    assert desk.listed(WORTH) == "s5 s3 s4 s1 s10 s2"
    assert desk.listed("Least confident first").startswith("s3 s10 s5")
    assert [desk.listed(filter=name) for name in ("Uncertain", "Unusual", "Disputed")] == ["s3", "s5", "s5"]
    assert desk.listed(search="AMES tum") == "s4"
    desk.judge("s2", "tumour", "a colleague")
    assert desk.listed(filter="Disputed") == "s2 s5"
    assert desk.listed(filter="Reviewed") == "s2"


def test_news_reorders_the_list_as_sorting_afresh_would(desk, shelf):
    def answered(stem, tumour):
        item = desk.item(stem)
        result = made_up_result(shelf.run, item.slide_id, tumour)
        write_result(cached_result_path(Cache(), shelf.run, item.slide_id), result)
        desk.session.analysed.emit(item.path, result)
        desk.settle()

    for choice, news in [
        ((WORTH,), lambda: answered("s2", 0.51)),
        (("By name", "Slides disagree"), lambda: answered("s1", 0.99)),  # s4 goes with it
        (("By name", "Reviewed"), lambda: desk.judge("s10", "tumour", "a colleague")),
    ]:
        before = desk.listed(*choice)
        news()
        assert before != desk.names == desk.listed(*choice)


@pytest.mark.parametrize("filter", ["All slides", "Not reviewed"])
def test_a_verdict_does_not_move_the_reader(desk, filter):
    desk.listed(WORTH, filter)
    seen = []
    while item := desk.worklist.neighbour(1):
        desk.session.open_slide(item.path)
        desk.judge(item.path.stem, "normal")
        seen.append(item.path.stem)
    assert " ".join(seen) == "s5 s3 s4 s1 s10 s2"
    assert desk.worklist.neighbour(-1) is desk.item("s10")
    assert not desk.session.jobs.busy  # every result was kept


def test_blinded_reading_hides_the_answer_from_every_order_and_filter(desk):
    desk.judge("s2", "tumour", "a colleague")
    desk.listed(WORTH)
    desk.session.open_slide(desk.item("s5").path)
    desk.set(blinded=True)
    by_name = "s1 s4 s2 s3 s5 s10"
    assert desk.names == by_name
    desk.session.close_slide()
    assert {desk.listed(order) for order in ORDERS if order != "By patient"} == {by_name}
    assert {desk.listed(filter=name) for name in FILTERS} == {by_name, ""}
    assert desk.listed(search="tumour") == ""
    desk.judge("s1", "normal")
    assert desk.item("s1").finding.prediction == "normal"
    assert desk.catalogue.case("ames") is None
    desk.judge("s4", "normal")
    assert desk.catalogue.case("ames").case.prediction == "tumour"


def test_another_run_shows_none_of_the_old_answers(desk, tmp_path):
    other = make_run(tmp_path / "other")
    other.model = other.model.model_copy(update={"id": "f" * 12})
    desk.set(run=other)
    assert desk.listed(filter="No answer") == desk.listed()
    assert desk.catalogue.case("ames") is None


def test_analyse_all_goes_on_past_a_failure_and_obeys_stop(shelf):
    Cache().clear()
    desk = Desk()
    backlog = Backlog(desk.session, desk.worklist, desk.listen)
    desk.set(paths=tuple(find_slides(shelf.slides)), run=shelf.run)
    backlog.analyse_all()
    assert [desk.answer(), desk.answer(NoDiagnosisError("Blank."))] == ["s1", "s2"]
    assert (desk.item("s1").finding.prediction, desk.item("s2").problem) == ("tumour", "Blank.")
    desk.session.jobs.stop_all(jobs.Priority.BACKGROUND)
    assert desk.answer() == "s3"  # it finished before it heard
    assert not backlog.analysing_all
    assert not desk.session.jobs.busy


def test_analyse_all_ends_on_a_fault_that_every_slide_would_meet(shelf):
    Cache().clear()
    desk = Desk()
    backlog = Backlog(desk.session, desk.worklist, desk.listen)
    desk.set(paths=tuple(find_slides(shelf.slides)), run=shelf.run)
    backlog.analyse_all()
    for _ in range(2):
        desk.answer(EmmilError("The encoder is missing."))
    assert (desk.session.error, desk.session.jobs.busy) == ("The encoder is missing.", False)


def test_the_next_slide_is_analysed_ahead(desk, shelf):
    backlog = Backlog(desk.session, desk.worklist, desk.listen)
    Cache().clear(shelf.ids["s3.tif"])
    Cache().clear(shelf.ids["s5.tif"])
    desk.set(run=None)
    desk.set(run=shelf.run)
    desk.session.open_slide(shelf.slides / "s2.tif")
    backlog.read_ahead()
    assert desk.answer() == "s3"
    assert not desk.session.jobs.busy


def test_typed_labels_survive_a_move_and_make_a_table_that_training_reads(shelf, tmp_path):
    write_slide(shelf.slides / "more" / "s1.tif", texture(64, 64, 99))
    shutil.copy(shelf.slides / "s2.tif", shelf.slides / "z copy.tif")
    desk = Desk()
    desk.set(paths=tuple(find_slides(shelf.slides)))
    typed = {"more/s1.tif": ("=1+1", "007"), "slides/s1.tif": ("NA", "007"), "s2.tif": ("Größe, a", "")}
    for item in desk.catalogue.items.values():
        if item.name in typed:
            desk.catalogue.type_in(item, Typed(label=typed[item.name][0], patient=typed[item.name][1]))
    assert len(desk.catalogue.patients["007"]) == 2

    (tmp_path / "moved").mkdir()
    moved = shelf.slides.rename(tmp_path / "moved" / "slides")
    later = Desk()
    later.set(paths=tuple(find_slides(moved)))
    table = gather_labels(list(later.catalogue.items.values()), None)
    write_table(tmp_path / "labels.csv", table.rows)
    cohort = check_cohort(tmp_path / "labels.csv", moved.rename(tmp_path / "renamed"))
    assert not cohort.errors
    assert sorted((e.label, e.patient) for e in cohort.entries) == [
        ("=1+1", "007"),
        ("Größe, a", "s2.tif"),
        ("NA", "007"),
    ]
    assert table.without_patient == 1
    forget_typed(shelf.ids["s1.tif"])
    assert recall_typed(shelf.ids["s1.tif"]) == Typed()


def test_a_missing_file_is_listed_with_its_reason_and_barcodes_give_patients(shelf):
    names = ["TCGA-02-0001-01Z-DX1.svs", "TCGA-02-0001-01Z-DX2.svs"]
    desk = Desk()
    desk.set(paths=tuple(shelf.slides / name for name in names), run=shelf.run)
    assert [item.name for item in desk.catalogue.patients["tcga-02-0001"]] == names
    assert all(item.name in item.problem for item in desk.worklist.slides)
