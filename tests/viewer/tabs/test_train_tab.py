import shlex
from pathlib import Path

import pytest

from napari_emmil.cli.parser import build_parser
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import SlideError, StoppedError
from napari_emmil.features.cohorts import settings_for
from napari_emmil.settings import Settings, take_options
from napari_emmil.study.setup import Setup
from napari_emmil.study.study import NO_STUDY
from napari_emmil.training.preparation.check import check
from napari_emmil.training.preparation.cost import estimate
from napari_emmil.viewer.tabs.train.command_line import training_command
from tests.features.test_foreign_features import ALIGNED, MPP, write_cohort
from tests.slide_files import texture, write_slide
from tests.viewer.gui import choose_file, click, settle, wait_until, words


@pytest.fixture
def sheet(tmp_path):
    """Eight slides, and a table whose diagnoses are under a heading that nothing could guess."""
    findings = ["GBM", "glioblastoma", "GBM", "normal", "normal", "normal", "see <b>note</b>", "GBM"]
    for index in range(len(findings)):
        write_slide(tmp_path / "slides" / f"s{index}.tif", texture(256, 256, index))
    rows = [f"s{index};p{index};{finding}\n" for index, finding in enumerate(findings)]
    (tmp_path / "it's mine.csv").write_text("".join(["slide;patient;Befund\n", *rows]))
    return tmp_path / "it's mine.csv"


@pytest.fixture
def tab(panel, monkeypatch):
    monkeypatch.setattr(panel.session.jobs, "warm_up", lambda *_: None)
    tab = panel.show_tab("Train")
    yield tab
    tab.sections[0].header.setChecked(False)


def checked(tab):
    wait_until(lambda: tab.session.plan, 120)
    return tab.session.plan


def test_features_are_listed_without_a_fault_and_their_scans_can_be_added(panel, tab, tmp_path):
    tab.labels.value, tab.slides.value = write_cohort(tmp_path, "TRIDENT")
    checked(tab)
    slides = panel.show_tab("Slides")
    wait_until(lambda: len(slides.table.lines) == 8 and not slides.catalogue.busy)
    slides.table.grab()
    settle()
    assert all(item.awaits_analysis for item in slides.catalogue.items.values())
    for n in range(8):
        write_slide(tmp_path / "scans" / f"s{n}.tif", texture(1536, 1792, n), mpp=MPP)
    panel.show_tab("Train")
    click(tab.add_scans)
    choose_file(tab, tmp_path / "scans")
    assert {entry.shown.suffix for entry in checked(tab).cohort.entries} == {".tif"}
    assert tab.add_scans.isHidden()


def test_a_real_sheet_is_mended_in_the_form_and_the_study_keeps_that(panel, tab, sheet, monkeypatch):
    from qtpy.QtCore import Qt

    tab.labels.value, tab.slides.value = sheet, sheet.parent / "slides"
    assert checked(tab).problems[0].severity == "error"
    assert not tab.start.isEnabled()
    form = tab.table_form
    assert form.native.isVisible()
    form.fields["label_column"].value = "Befund"
    checked(tab)
    assert [form.editor.labels.item(row, 0).text() for row in range(4)] == [
        "GBM",
        "glioblastoma",
        "normal",
        "see <b>note</b>",
    ]
    form.editor.labels.item(1, 2).setText("GBM")
    form.editor.labels.item(3, 0).setCheckState(Qt.CheckState.Unchecked)
    checked(tab)
    assert panel.session.cohort.classes == ("GBM", "normal")
    assert "GBM 4 slides, 4 patients, normal 3 slides, 3 patients" in words(tab)
    assert "Does one class mean “nothing there”?" in words(tab)
    assert "is rare" in tab.cohort_view.problems.toPlainText()
    assert "leave it out. See “Columns and labels”" in tab.cohort_view.problems.toPlainText()
    study = panel.session.study
    assert study.setup.options == {
        "label_column": "Befund",
        "merge": {"glioblastoma": "GBM"},
        "leave_out": ("see <b>note</b>",),
    }
    assert shlex.split(tab.command.toPlainText()) == ["emmil", "train", "--study", str(study.folder)]

    tab.settings_form["patch_size"].value = "big"
    wait_until(lambda: "Type a number" in words(tab), 30)
    assert not tab.start.isEnabled()
    tab.settings_form["patch_size"].value = "64"
    checked(tab)

    submitted = []
    monkeypatch.setattr(panel.session.jobs, "submit", submitted.append)
    click(tab.start)
    (job,) = submitted
    assert job.options["study"].setup.settings.patch_size == 64
    assert not tab.start.isEnabled()
    job.on_error(StoppedError())
    assert tab.start.isEnabled()


def test_free_text_becomes_classes_by_rule_by_selection_and_by_slide(panel, tab, sheet):
    from qtpy.QtCore import Qt

    findings = ["Carcinoma, G2", "ductal carcinoma", "no carcinoma", "benign", "fat", "", "'--", "benign"]
    sheet.write_text("slide;label\n" + "".join(f"s{n};{text}\n" for n, text in enumerate(findings)))
    tab.session.choose_table(sheet, sheet.parent / "slides")
    tab.sections[0].header.setChecked(True)
    editor = tab.table_form.editor

    def line(text):
        return editor.labels.findItems(text, Qt.MatchFlag.MatchExactly)[0]

    def classes():
        return [entry.label for entry in checked(tab).cohort.entries]

    assert checked(tab).cohort.errors
    assert "--leave-out" not in tab.cohort_view.problems.toPlainText()
    assert "“Patient column”" in tab.cohort_view.problems.toPlainText()
    line("(no label)").setCheckState(Qt.CheckState.Unchecked)
    editor.text.setText("CARCINOMA")
    assert editor.labels.rowCount() == 3
    editor.name.setText("tumour")
    click(editor.add_rule)
    assert classes() == ["tumour", "tumour", "tumour", "benign", "fat", "benign"]
    for text in ("no carcinoma", "benign", "fat"):
        line(text).setSelected(True)
    editor.name.setText("normal")
    click(editor.assign)
    assert classes() == ["tumour"] * 2 + ["normal"] * 4
    editor.slides.item(6, 1).setText("tumour")
    assert classes() == ["tumour"] * 2 + ["normal"] * 3 + ["tumour", "normal"]
    assert tab.start.isEnabled()
    assert check(study=panel.session.study).labels == classes()

    editor.slides.item(6, 1).setText("")
    editor.rules.item(0, 0).setCheckState(Qt.CheckState.Unchecked)
    assert classes() == [*findings[:2], *["normal"] * 4]


def test_the_command_gives_the_same_options_back():
    settings = Settings(preset="paper", mpp=(0.97,), p1=80, keep=("pen", "blood"), corrections=False)
    merge = {"a, b": "it's $(x)", "-ve": "normal"}
    table = TableOptions(sheet="Tab 2", merge=merge, leave_out=("x, y", "-", ""), match_prefix=True)
    table = table.model_copy(update={"contains": {"no ca": "normal"}, "relabel": {"a.svs": ""}})
    paths = Path("/a b/t;rm.csv"), Path("/s"), Path("/o'o")
    command = training_command(Setup(paths[0], paths[1:], table, settings), NO_STUDY, "cpu")
    parsed = vars(build_parser().parse_args(shlex.split(command)[1:]))
    assert tuple(map(Path, (parsed.pop("labels"), *parsed.pop("slides")))) == paths
    assert (parsed.pop("command"), parsed.pop("device")) == ("train", "cpu")
    assert [take_options(kind, parsed) for kind in (Settings, TableOptions)] == [settings, table]


def test_the_form_stays_put_takes_the_open_folder_and_will_not_start_on_coarse_slides(panel, tab, sheet):
    def place():
        settle()
        return tab.settings_form["fine"].native.mapTo(tab, QPoint())

    from qtpy.QtCore import QPoint

    sheet.write_text(
        sheet.read_text()
        .replace("Befund", "label")
        .replace("glioblastoma", "GBM")
        .replace("see <b>note</b>", "normal")
    )
    panel.session.open_folder(sheet.parent / "slides")
    wait_until(lambda: tab.slides.value == sheet.parent / "slides", 30)
    tab.sections[1].header.setChecked(True)
    before = place()
    tab.labels.value = sheet
    assert checked(tab).estimate
    assert place() == before
    tab.settings_form["fine"].value = "0.1"
    checked(tab)
    assert "Every slide is too coarse" in words(tab)
    assert (tab.start.isEnabled(), place()) == (False, before)
    tab.sections[1].header.setChecked(False)


def test_the_estimate_counts_the_tissue_of_small_slides(trained):
    settings = trained.run.model.settings
    cohort = check(trained.labels, trained.slides)
    small, large = (estimate(cohort, settings.model_copy(update={"locations": n})) for n in (16, 10**5))
    assert large == estimate(cohort, settings)  # no slide has that much tissue
    assert small.disk_bytes < large.disk_bytes
    assert small.seconds < large.seconds


def test_10x_is_offered_beside_an_estimate_that_follows_it_and_the_encoder(tab, trained):
    form = tab.settings_form
    tab.session.choose_table(trained.labels, trained.slides)
    checked(tab)
    form["fine"].value, form["coarse"].value = "2", "8"
    coarse = checked(tab)
    assert (form.quick.isVisibleTo(tab), form.quick.isChecked()) == (True, False)
    click(form.quick, (8, form.quick.height() / 2))
    assert checked(tab).setup.settings.mpp == (1, 4)
    assert checked(tab).estimate.seconds > coarse.estimate.seconds
    form["fine"].value = "1.5"
    assert not form.quick.isChecked()
    form["encoder"].value = "convnext_xxlarge"
    checked(tab)
    assert "size is unknown" in words(tab)
    usual, form["encoder"].value = checked(tab).estimate, "hf-hub:paige-ai/Virchow2"
    assert checked(tab).estimate.seconds > 2 * usual.seconds
    assert not form.quick.isVisibleTo(tab)


def test_a_folder_of_features_decides_the_geometry_and_needs_no_encoder(panel, tab, tmp_path, monkeypatch):
    labels, features = write_cohort(tmp_path, "TRIDENT")
    tab.session.choose_table(labels, features)
    plan = checked(tab)
    patches = len(plan.cohort.entries) * len(ALIGNED)
    assert estimate(plan.cohort, Settings(patch_size=2048)) == plan.estimate
    assert estimate(plan.cohort, Settings(locations=patches)) == plan.estimate
    submitted = []
    monkeypatch.setattr(panel.session.jobs, "submit", submitted.append)
    click(tab.start)
    (job,) = submitted
    job.on_error(StoppedError())
    settings = settings_for(plan.cohort, job.options["study"].setup.settings)
    assert (settings.patch_size, settings.mpp) == (64, (0.5,))


def test_a_runs_own_table_brings_its_settings(panel, tab, trained):
    panel.session.use_run(trained.run)
    tab.session.choose_table(trained.labels, trained.slides)
    encoder = {"encoder": str(trained.run.folder / "encoder")}
    assert checked(tab).setup.settings == trained.run.model.settings.model_copy(update=encoder)


def test_blinded_reading_hides_which_slide_has_which_label(panel, tab, sheet):
    sheet.write_text(sheet.read_text().replace("Befund", "label") + "s0;p0;normal\n")
    tab.session.choose_table(sheet, sheet.parent / "slides")
    checked(tab)
    for blinded in (False, True, False):
        panel.session.blinded = blinded
        assert ("s0" in words(tab) + tab.cohort_view.problems.toPlainText()) != blinded
        assert bool(tab.table_form.editor.slides.rowCount()) != blinded


def test_features_are_listed_for_correction_and_are_not_called_damaged(panel, tab, tmp_path):
    tab.session.choose_table(*write_cohort(tmp_path, "TRIDENT"))
    assert checked(tab).estimate
    assert tab.table_form.editor.slides.item(0, 0).text() == "s0.h5"
    with pytest.raises(SlideError, match="features and no picture"):
        tab.session.open_slide(tmp_path / "features/s0.h5")


def test_the_questions_about_the_classes_are_asked_once_and_the_study_keeps_the_answers(panel, tab, sheet):
    sheet.write_text(sheet.read_text().replace("Befund", "label"))
    questions = tab.settings_form.questions
    assert not questions.isVisible()
    tab.labels.value, tab.slides.value = sheet, sheet.parent / "slides"
    checked(tab)
    assert questions.background.isVisible()
    assert questions.case_rule.currentText().startswith("Not sure")
    questions.background.setCurrentText("Yes: “normal”")
    assert questions.case_rule.currentText() == "Yes: any slide that is not “normal”"
    questions.case_rule.setCurrentText("Yes: any slide of “GBM”")
    checked(tab)
    folder = panel.session.study.folder
    assert panel.session.study.setup.options == {"background_class": "normal", "case_rule": "any:GBM"}

    panel.studies.close()
    assert set(questions.answers.values()) == {"auto"}
    panel.studies.open(folder)
    checked(panel.show_tab("Train"))
    assert not questions.header.isChecked()
    assert questions.background.currentText() == "Yes: “normal”"
