"""The worklist without a window."""

import shutil
from dataclasses import replace
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from napari_emmil.cohort.check import check_cohort
from napari_emmil.errors import EmmilError, NoDiagnosisError
from napari_emmil.export.tables import write_table
from napari_emmil.model.result import Inputs
from napari_emmil.slides.files import find_slides, slide_id
from napari_emmil.store.cache import Cache
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.study.slides import Typed
from napari_emmil.viewer.session import jobs
from napari_emmil.viewer.session.analysis_queue import AnalysisQueue
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.worklist.label_table import gather_labels
from napari_emmil.viewer.session.worklist.sorting import FILTERS, ORDERS, Heading
from tests.export.planted import make_run
from tests.slide_files import texture, write_slide
from tests.viewer.made_up import keep, made_up_result, make_up

WORTH = "Worth my time"


class IdleLink:
    """A worker that answers only when the test says so."""

    def __init__(self, heard):
        self.heard = heard

    def send(self, kind, content=None):
        pass


class Bench:
    def __init__(self, study):
        self._posted = SimpleQueue()
        self.session = Session(jobs.Jobs(self._posted.put), reviewer="me", study=study)
        self.worklist = self.session.worklist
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
        self.session.study.reviews.add([Note(identity, Kind.VERDICT, verdict)], reviewer)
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
def made_up(tmp_path, fresh_folders, monkeypatch, study):
    monkeypatch.setattr(jobs, "Link", IdleLink)
    return SimpleNamespace(**vars(make_up(tmp_path)), study=study)


@pytest.fixture
def bench(made_up):
    bench = Bench(made_up.study)
    bench.set(cohort=made_up.cohort, run=made_up.run)
    return bench


def test_a_patients_slides_stand_together_under_their_case(bench):
    assert bench.listed() == "s1 s4 s2 s3 s5 s10"
    assert [line for line in bench.worklist.lines if isinstance(line, Heading)] == bench.worklist.lines[:1]
    case = bench.catalogue.case("ames")
    assert (case.prediction, case.disagree, case.note) == ("tumour", True, "")


def test_a_case_that_lacks_a_slide_of_its_table_is_no_sure_negative(made_up):
    entries = [
        replace(each, patient="Ames") if each.name == "s2.tif" else each for each in made_up.cohort.entries
    ]
    bench = Bench(made_up.study)
    bench.set(cohort=replace(made_up.cohort, entries=tuple(entries)), run=made_up.run)
    bench.set(paths=(made_up.slides / "s1.tif", made_up.slides / "s2.tif"))  # not s4, which has the tumour
    bench.catalogue.include_cohort(False)
    bench.settle()
    unlisted = bench.catalogue.case("ames")
    Cache().clear(made_up.ids["s4.tif"])
    later = Bench(made_up.study)
    later.set(cohort=made_up.cohort, run=made_up.run)
    cases, table = [unlisted, later.catalogue.case("ames")], made_up.cohort.table
    table.write_text(table.read_text().replace("<b>x</b>", "Ames"))
    for spoil in (lambda path: path.write_bytes(b"damaged"), lambda path: path.unlink()):
        spoil(made_up.slides / "s4.tif")
        later.set(cohort=check_cohort(table, made_up.slides))
        cases.append(later.catalogue.case("ames"))
    for case in cases:
        assert (case.prediction, case.uncertain) == ("normal", True)


def test_sorting_filtering_and_searching(bench):
    assert bench.listed(WORTH) == "s5 s3 s4 s1 s10 s2"
    assert bench.listed("Least confident first").startswith("s3 s10 s5")
    assert [bench.listed(filter=name) for name in ("Uncertain", "Unfamiliar", "Disputed")] == [
        "s3",
        "s5",
        "s5",
    ]
    assert bench.listed(search="AMES tum") == "s4"
    bench.judge("s2", "tumour", "a colleague")
    assert bench.listed(filter="Disputed") == "s2 s5"
    assert bench.listed(filter="Reviewed") == "s2"


def test_news_reorders_the_list_as_sorting_afresh_would(bench, made_up):
    def answered(stem, tumour):
        item = bench.item(stem)
        result = made_up_result(made_up.run, item.slide_id, tumour)
        keep(result)
        bench.session.analysed.emit(item.path, result)
        bench.settle()

    for choice, news in [
        ((WORTH,), lambda: answered("s2", 0.51)),
        (("By name", "Slides disagree"), lambda: answered("s1", 0.99)),  # s4 goes with it
        (("By name", "Reviewed"), lambda: bench.judge("s10", "tumour", "a colleague")),
    ]:
        before = bench.listed(*choice)
        news()
        assert before != bench.names == bench.listed(*choice)


@pytest.mark.parametrize("filter", ["All slides", "Not reviewed"])
def test_a_verdict_does_not_move_the_reader(bench, filter):
    bench.listed(WORTH, filter)
    seen = []
    while item := bench.worklist.neighbour(1):
        bench.session.open_slide(item.path)
        bench.judge(item.path.stem, "normal")
        seen.append(item.path.stem)
    assert " ".join(seen) == "s5 s3 s4 s1 s10 s2"
    assert bench.worklist.neighbour(-1) is bench.item("s10")
    assert not bench.session.jobs.busy  # every result was kept


def test_blinded_reading_hides_the_answer_from_every_order_and_filter(bench):
    bench.judge("s2", "tumour", "a colleague")
    bench.listed(WORTH)
    bench.session.open_slide(bench.item("s5").path)
    bench.set(blinded=True)
    by_name = "s1 s4 s2 s3 s5 s10"
    assert bench.names == by_name
    bench.session.close_slide()
    assert {bench.listed(order) for order in ORDERS if order != "By patient"} == {by_name}
    assert {bench.listed(filter=name) for name in FILTERS} == {by_name, ""}
    assert bench.listed(search="tumour") == ""
    bench.judge("s1", "normal")
    assert bench.item("s1").finding.prediction == "normal"
    assert bench.catalogue.case("ames") is None
    bench.judge("s4", "normal")
    assert bench.catalogue.case("ames").prediction == "tumour"


def test_a_result_at_a_corrected_scale_stays_listed(made_up, tmp_path):
    path = write_slide(tmp_path / "bare.tif", texture(192, 256, 77), None)
    identity = slide_id(path)
    run = make_run(tmp_path / "trained", labels={identity: "tumour"})
    run.training = run.training.model_copy(
        update={"slides": (run.training.slides[0].model_copy(update={"mpp": 0.25}),)}
    )
    for mpp, tumour in ((0.25, 0.9), (0.5, 0.1)):
        result = made_up_result(run, identity, tumour)
        keep(replace(result, summary=result.summary.model_copy(update={"inputs": Inputs(mpp=mpp)})))
    bench = Bench(made_up.study)
    bench.set(paths=(path,), run=run)
    assert bench.item("bare").finding.prediction == "tumour"
    bench.session.open_slide(path)
    bench.session.tell(mpp=0.5)
    later = Bench(made_up.study)
    later.set(paths=(path,), run=run)
    assert [each.item("bare").finding.prediction for each in (bench, later)] == ["normal"] * 2
    bench.session.tell(mpp=1.0)
    bench.settle()
    assert bench.item("bare").finding is None


def test_another_run_shows_none_of_the_old_answers(bench, tmp_path):
    other = make_run(tmp_path / "other")
    other.model = other.model.model_copy(update={"id": "f" * 12})
    bench.set(run=other)
    assert bench.listed(filter="No answer") == bench.listed()
    assert bench.catalogue.case("ames") is None


def test_analyse_all_goes_on_past_a_failure_and_obeys_stop(made_up):
    Cache().clear()
    bench = Bench(made_up.study)
    queue = AnalysisQueue(bench.session, bench.listen)
    bench.set(paths=tuple(find_slides(made_up.slides)), run=made_up.run)
    queue.analyse_all()
    assert [bench.answer(), bench.answer(NoDiagnosisError("Blank."))] == ["s1", "s2"]
    assert (bench.item("s1").finding.prediction, bench.item("s2").problem) == ("tumour", "Blank.")
    bench.session.jobs.stop_all(jobs.Priority.BACKGROUND)
    assert bench.answer() == "s3"  # it finished before it heard
    assert not queue.analysing_all
    assert not bench.session.jobs.busy


def test_analyse_all_ends_on_a_fault_that_every_slide_would_meet(made_up):
    Cache().clear()
    bench = Bench(made_up.study)
    queue = AnalysisQueue(bench.session, bench.listen)
    bench.set(paths=tuple(find_slides(made_up.slides)), run=made_up.run)
    queue.analyse_all()
    for _ in range(2):
        bench.answer(EmmilError("The encoder is missing."))
    assert (bench.session.error, bench.session.jobs.busy) == ("The encoder is missing.", False)


def test_the_next_slide_is_analysed_ahead(bench, made_up):
    queue = AnalysisQueue(bench.session, bench.listen)
    Cache().clear(made_up.ids["s3.tif"])
    Cache().clear(made_up.ids["s5.tif"])
    bench.set(run=None)
    bench.set(run=made_up.run)
    bench.session.open_slide(made_up.slides / "s2.tif")
    queue.read_ahead()
    assert bench.answer() == "s3"
    assert not bench.session.jobs.busy


def test_typed_labels_survive_a_move_and_make_a_table_that_training_reads(made_up, tmp_path):
    write_slide(made_up.slides / "more" / "s1.tif", texture(64, 64, 99))
    shutil.copy(made_up.slides / "s2.tif", made_up.slides / "z copy.tif")
    bench = Bench(made_up.study)
    bench.set(paths=tuple(find_slides(made_up.slides)))
    typed = {"more/s1.tif": ("=1+1", "007"), "slides/s1.tif": ("NA", "007"), "s2.tif": ("Größe, a", "")}
    for item in bench.catalogue.items.values():
        if item.name in typed:
            bench.catalogue.type_in(item, Typed(label=typed[item.name][0], patient=typed[item.name][1]))
    assert len(bench.catalogue.patients["007"]) == 2

    (tmp_path / "moved").mkdir()
    moved = made_up.slides.rename(tmp_path / "moved" / "slides")
    later = Bench(made_up.study)
    later.set(paths=tuple(find_slides(moved)))
    table = gather_labels(list(later.catalogue.items.values()), None, made_up.study)
    write_table(tmp_path / "labels.csv", table.rows)
    cohort = check_cohort(tmp_path / "labels.csv", moved.rename(tmp_path / "renamed"))
    assert not cohort.errors
    assert sorted((e.label, e.patient) for e in cohort.entries) == [
        ("=1+1", "007"),
        ("Größe, a", "s2.tif"),
        ("NA", "007"),
    ]
    assert table.without_patient == 1


def test_a_missing_file_is_listed_with_its_reason_and_barcodes_give_patients(made_up):
    names = ["TCGA-02-0001-01Z-DX1.svs", "TCGA-02-0001-01Z-DX2.svs"]
    bench = Bench(made_up.study)
    bench.set(paths=tuple(made_up.slides / name for name in names), run=made_up.run)
    assert [item.name for item in bench.catalogue.patients["tcga-02-0001"]] == names
    assert all(item.name in item.problem for item in bench.worklist.slides)
