"""Studies in the window: what is kept, what is kept apart, and what follows the files."""

import shutil
import subprocess
import sys

import openpyxl
import pytest
import shapely

from tests.export.planted import make_run
from tests.viewer.gui import (
    choose_file,
    click,
    dialog_of,
    press,
    require_gui,
    settle,
    wait_for_result,
    wait_until,
    words,
)

require_gui()

from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QMessageBox

from napari_emmil.errors import StoppedError
from napari_emmil.slides.files import slide_id
from napari_emmil.study.old_record import old_reviews
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.study.study import NO_STUDY, Study
from napari_emmil.viewer.app import open_viewer
from napari_emmil.viewer.panel import panel_of
from napari_emmil.viewer.session.jobs import Job
from tests.cohorts import rows_of
from tests.slide_files import texture, write_slide
from tests.viewer.made_up import make_up
from tests.viewer.reviewing import at_rest, choose, click_tile, open_review, saved


def from_study_menu(panel, start):
    panel.study_menu.fill()
    (entry,) = [each for each in panel.study_menu.actions() if each.text().startswith(start)]
    entry.trigger()


def start_study(panel, folder):
    """In the dialog that is open."""
    dialog = panel.study_menu.dialog
    dialog.folder.value = folder
    settle()
    QTest.keyClick(dialog.folder.line_edit.native, Qt.Key.Key_Return)
    assert panel.session.study.folder == folder


def checked(session):
    wait_until(lambda: session.plan)
    return session.plan


def write_workbook(path, findings):
    book = openpyxl.Workbook()
    for row in [
        ("slide", "patient", "Befund"),
        *((name, f"P{name}", text) for name, text in findings.items()),
    ]:
        book.active.append(row)
    book.save(path)


def retrain(panel, wording):
    tab, before = panel.show_tab("Review"), panel.session.run
    wait_until(lambda: tab.retrain.text() == f"Retrain with {wording}", 60)
    click(tab.retrain)
    wait_until(lambda: (panel.session.run is not before and tab.changes.comparison) or panel.session.error)
    assert not panel.session.error
    return tab


def test_a_study_is_set_up_trained_marked_moved_and_retrained_with_nothing_retyped(panel, trained, tmp_path):
    home, moved = tmp_path / "project", tmp_path / "another drive" / "project"
    shutil.copytree(trained.slides, home / "scans")
    findings = {row["slide"]: row["label"] for row in rows_of(trained.labels)}
    worded = next(name for name, label in findings.items() if label == "round-cell")
    unclear, relabelled = [name for name, label in findings.items() if label == "mixed"][:2]
    findings |= {worded: "Round cells, see report", unclear: "?"}
    write_workbook(home / "Befunde.xlsx", findings)
    panel.studies.close()

    first = panel_of(open_viewer(slides_folder=home / "scans"))
    try:
        session, train = first.session, first.show_tab("Train")
        from_study_menu(first, "New study")
        start_study(first, home)
        train.labels.value = home / "Befunde.xlsx"
        checked(session)
        form = train.table_form
        form.fields["label_column"].value = "Befund"
        checked(session)
        lines = {form.editor.labels.item(row, 0).text(): row for row in range(form.editor.labels.rowCount())}
        form.editor.labels.item(lines["Round cells, see report"], 2).setText("round-cell")
        form.editor.labels.item(lines["?"], 0).setCheckState(Qt.CheckState.Unchecked)
        typed = {"encoder": trained.run.encoder_folder, "patch_size": 64, "fine": 1, "coarse": 4}
        for name, value in (typed | {"rounds": 2, "inner_folds": 2, "p1": 30, "p2": 30}).items():
            QTest.keyClicks(train.settings_form[name].native, str(value))
        wait_until(train.start.isEnabled)
        click(train.start)
        wait_until(lambda: session.run or session.error)
        first.tab("Evaluate").form.folds.setValue(3)
        choose(first.tab("Slides").order, "By label")
        session.open_slide(home / "scans" / worded)
        wait_for_result(session)
        session.pick_class("round-cell")
        click_tile(at_rest(first.show_tab("Review")), 0)
        for key in "DXD":
            press(first, key)
        run_id, marked = session.run.model.id, session.slide.slide_id
    finally:
        first.viewer.close()
    moved.parent.mkdir()
    home.rename(moved)

    second = panel_of(open_viewer())
    try:
        session = second.session
        assert session.study == NO_STUDY  # the last one is no longer where it was
        from_study_menu(second, "Open study")
        choose_file(second.window, moved)
        assert not checked(session).cohort.errors
        assert second.viewer.title == f"{worded} – project – napari-emmil"
        assert (session.run.model.id, session.slide.path) == (run_id, moved / "scans" / worded)
        assert not second.tab("Review").visibleRegion().isEmpty()
        train = second.tab("Train")
        assert (train.labels.value, train.settings_form["fine"].value) == (moved / "Befunde.xlsx", "1")
        assert train.table_form.fields["label_column"].value == "Befund"
        assert second.tab("Evaluate").form.folds.value() == 3
        assert second.tab("Slides").order.currentText() == "By label"
        assert "Marked patches used: 0 → 3" in words(retrain(second, "3 new marks"))

        # The label that was left out goes from the sheet, and another changes.
        del findings[unclear]
        write_workbook(moved / "Befunde.xlsx", findings | {relabelled: "spindle-cell"})
        changes = f"{relabelled}: mixed → spindle-cell"
        assert changes in words(retrain(second, "1 changed label"))
        session.open_slide(moved / "scans" / relabelled)
        wait_for_result(session)
        assert "Labelled “spindle-cell”" in words(second.tab("Prediction"))
    finally:
        second.viewer.close()

    third = panel_of(open_viewer())
    try:
        session = third.session
        assert (session.run.folder, session.slide.name) == (moved / "runs" / "run-3", relabelled)
        wait_until(lambda: changes in words(third.tab("Review")), 60)
        session.open_slide(moved / "scans" / worded)
        wait_until(lambda: len(third.tab("Review").reviewing.entries) == 3, 60)
        from_study_menu(third, "New study")
        start_study(third, tmp_path / "grading")
        assert (session.run, session.slide, third.tab("Train").labels.line_edit.value) == (None, None, "")
        session.open_slide(moved / "scans" / worded)
        press(third, "Ctrl+Z")
        assert at_rest(third.tab("Review")).reviewing.entries == saved(session) == []
        from_study_menu(third, "project (another drive)")
        assert session.slide.slide_id == marked
        assert len(Study.open(moved).marks(marked).marks) == 3
    finally:
        third.viewer.close()


def test_what_is_entered_with_no_study_waits_for_one_and_nothing_is_lost(panel, trained, tmp_path):
    panel.studies.close()
    session = panel.session
    session.paths = tuple(trained.unseen[:2])
    tab = open_review(panel, trained.run, trained.unseen[0])
    assert panel.study_menu.dialog is None
    click_tile(tab, 0)
    press(panel, "D")
    click(panel.study_menu.dialog.cancel)
    for key in ("X", "X", "Ctrl+Z"):
        press(panel, key)
    slides = panel.show_tab("Slides")
    slides.labeller.header.setChecked(True)
    wait_until(slides.labeller.label.isEnabled, 30)
    QTest.keyClicks(slides.labeller.label, "sarcoma")
    assert "not saved yet" in words(slides)

    panel.window.close()
    asking = dialog_of(panel.window, QMessageBox)
    assert "not saved" in asking.text()
    asking.reject()
    press(panel, "Ctrl+S")
    start_study(panel, tmp_path / "mine")
    slides.labeller.header.setChecked(False)
    assert [kind for kind, _ in saved(session)] == [Kind.DISCRIMINATIVE, Kind.NOT_DISCRIMINATIVE]
    assert session.study.typed[session.slide.slide_id].label == "sarcoma"
    assert (session.run, "not saved" in words(slides)) == (trained.run, False)
    wait_until(
        lambda: len(tab.browser.gallery.marks) == 2 and slides.catalogue.current.label == "sarcoma", 30
    )


def test_closing_or_leaving_mentions_a_training(panel, monkeypatch, tmp_path):
    monkeypatch.setattr(panel.session.jobs, "submit", lambda job: None)
    panel.session.start_training(job := Job("Training", ""))
    panel.window.close()
    asking = dialog_of(panel.window, QMessageBox)
    assert "Training is under way" in asking.text()
    asking.reject()
    study = panel.session.study
    from_study_menu(panel, "Close study")
    assert (panel.session.study, "under way" in panel.session.error) == (study, True)
    job.on_error(StoppedError())


@pytest.fixture
def cohort(panel, tmp_path, fresh_folders, monkeypatch):
    monkeypatch.setattr(panel.session.jobs, "warm_up", lambda *_: None)
    made = make_up(tmp_path)
    panel.session.choose_table(made.cohort.table, made.slides)
    checked(panel.session)
    return made


def test_the_window_follows_the_spreadsheet_and_the_studys_file(panel, cohort):
    session, table, train = panel.session, cohort.cohort.table, panel.show_tab("Train")
    sound = table.read_text()
    table.write_text(sound + "\ns1.tif,tumour,Ames")
    wait_until(lambda: session.plan and not train.start.isEnabled(), 30)
    assert "s1" in train.cohort_view.first_problem.text()
    table.write_text(sound.replace("s5.tif,normal,P5", "s5.tif,tumour,P55"))
    wait_until(train.start.isEnabled, 30)
    entry = session.entry(cohort.ids["s5.tif"])
    assert (entry.label, entry.patient) == ("tumour", "P55")
    assert "s1" not in train.cohort_view.first_problem.text()
    session.study.save(session.setup.updated(seed=7))
    wait_until(lambda: train.settings_form["seed"].value == "7", 30)


def test_moved_and_renamed_slides_are_found_once_the_user_points_to_them(panel, cohort, tmp_path):
    session, home = panel.session, panel.session.study.folder
    session.use_run(cohort.run)
    session.open_slide(cohort.slides / "s3.tif")
    panel.studies.close()
    archive = cohort.slides.rename(tmp_path / "archive")
    (archive / "s3.tif").rename(archive / "0003.tif")
    panel.study_menu.open(home)
    assert "Find moved slides" in session.error
    from_study_menu(panel, "Find moved slides")
    choose_file(panel.window, archive)
    assert len(checked(session).cohort.entries) == 6
    assert (session.slide.path.name, session.error) == ("0003.tif", "")
    assert session.result.answer.confidence == pytest.approx(0.55)


def test_the_run_that_was_loaded_comes_back_unless_a_newer_one_has_arrived(panel, cohort):
    def reopened():
        panel.studies.close()
        panel.studies.open(home)
        return [run and run.folder.name for run in (panel.session.run, panel.session.previous_run)]

    home = panel.session.study.folder
    panel.session.use_run(make_run(home / "runs" / "run-1"))
    panel.studies.save()
    panel.session.use_run(cohort.run)
    assert reopened() == ["run", None]
    make_run(home / "runs" / "run-2")  # as by `emmil train --study`
    assert reopened() == ["run-2", "run-1"]


def test_the_old_record_counts_only_once_it_is_adopted(panel, tmp_path):
    session, path = panel.session, write_slide(tmp_path / "old.tif", texture(64, 64))
    old_reviews().path.parent.mkdir(exist_ok=True)
    old_reviews().add([Note(slide_id(path), Kind.OUTLINE, shape=shapely.box(0, 0, 9, 9))], "me")
    session.open_slide(path)
    tab = at_rest(panel.show_tab("Review"))
    assert tab.reviewing.entries == []
    from_study_menu(panel, "Adopt earlier reviews of 1 slide")
    click(
        next(each for each in dialog_of(panel.window, QMessageBox).buttons() if each.text() == "Adopt them")
    )
    assert len(at_rest(tab).reviewing.entries) == 1
    from_study_menu(panel, "New study")
    click(panel.study_menu.dialog.adopt, (8, 8))
    start_study(panel, tmp_path / "next")
    assert saved(session, slide_id(path)) == [(Kind.OUTLINE, "")]


AT_ANOTHER_SCALE = """
import sys, napari_emmil
napari_emmil.analyse(sys.argv[1], sys.argv[2], mpp=0.5)
print(*napari_emmil.analyse(sys.argv[1], sys.argv[2]).answer.probabilities)
"""


def test_an_analysis_at_another_scale_does_not_change_what_the_window_says(panel, trained):
    command = [sys.executable, "-c", AT_ANOTHER_SCALE, trained.run.folder, trained.unseen[2]]
    api = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    panel.session.use_run(trained.run)
    panel.session.open_slide(trained.unseen[2])
    result = wait_for_result(panel.session)
    assert (result.answer.probabilities, result.summary.inputs.mpp) == (tuple(map(float, api)), None)


def test_a_report_of_what_was_saved_stays_with_its_slide(panel, trained):
    tab = open_review(panel, trained.run, trained.unseen[0])
    tab.reviewing.save([Note(panel.session.slide.slide_id, Kind.VERDICT, "mixed")])
    assert "Saved: verdict" in words(tab)
    panel.session.open_slide(trained.unseen[1])
    assert "Saved" not in words(tab)
