"""The whole list as a spreadsheet and as reports, and the readers' agreement."""

import pytest

from tests.viewer.gui import choose_file, dialog_of, require_gui, wait_until, words

require_gui()

from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.export.tables import read_rows
from napari_emmil.slides.files import slide_id
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.viewer.tabs.slides.export_menu import AGREEMENT, REPORTS, SPREADSHEET, AgreementDialog
from tests.viewer.made_up import SLIDES, make_up

CODED = Pseudonyms("a long and secret phrase")


@pytest.fixture
def tab(panel):
    tab = panel.show_tab("Slides")
    yield tab
    tab.session.pseudonyms = Pseudonyms()


@pytest.fixture
def ids(tab, tmp_path):
    made_up = make_up(tmp_path)
    tab.session.cohort, tab.session.run = made_up.cohort, made_up.run
    wait_until(lambda: len(tab.catalogue.items) == 6, 60)
    tab.refresh()
    return made_up.ids


def judge(tab, identity, verdict, reader=None, blinded=True):
    notes = [Note(identity, Kind.VERDICT, verdict)]
    tab.session.study.reviews.add(notes, reader or tab.session.reviewer, blinded=blinded)


def export(tab, kind, path):
    tab.export.choices[kind].trigger()
    choose_file(tab.export, path)
    wait_until(lambda: tab.export.message.text().startswith("Saved") or tab.session.error)
    assert not tab.session.error


def spreadsheet(tab, path):
    export(tab, SPREADSHEET, path)
    return {row["slide"]: row for row in read_rows(path)}


def test_the_spreadsheet_has_every_answer_label_and_verdict(tab, ids, tmp_path):
    judge(tab, ids["s5.tif"], "tumour", "Zoë")
    judge(tab, ids["s5.tif"], "=normal", "Zoë", blinded=False)
    rows = spreadsheet(tab, tmp_path / "all.csv")
    for name, (label, patient, tumour, _) in SLIDES.items():
        assert (rows[name]["label"], rows[name]["patient"]) == (label, patient)
        assert float(rows[name]["p_tumour"]) == pytest.approx(tumour)
    assert (rows["s5.tif"]["verdict_Zoë"], rows["s5.tif"]["blinded_verdict_Zoë"]) == ("=normal", "tumour")
    assert (rows["s1.tif"]["prediction"], rows["s1.tif"]["case_prediction"]) == ("normal", "tumour")
    assert ",=normal" not in (tmp_path / "all.csv").read_text("utf-8")


def test_blinding_and_pseudonyms_hold_in_the_spreadsheet(tab, ids, tmp_path):
    judge(tab, ids["s1.tif"], "normal")
    judge(tab, ids["s4.tif"], "tumour", "other")
    judge(tab, ids["s2.tif"], "normal")
    (tmp_path / "slides/s2.tif").unlink()
    tab.session.analysed.emit(tmp_path / "slides/s2.tif", OSError(f"{tmp_path / 'slides/s2.tif'} has gone."))
    tab.session.blinded, tab.session.pseudonyms = True, CODED
    rows = spreadsheet(tab, tmp_path / "all.csv")
    assert list(rows) == sorted(map(CODED.name, SLIDES))
    assert {column for column, cell in rows[CODED.name("s4.tif")].items() if cell} == {
        "slide",
        "patient",
        "note",
    }
    assert rows[CODED.name("s1.tif")]["prediction"] == "normal"
    assert not rows[CODED.name("s1.tif")]["case_prediction"]  # it would tell of s4
    text = (tmp_path / "all.csv").read_text("utf-8")
    assert [each for each in (".tif", "Ames", str(tmp_path), *ids.values()) if each in text] == []


def test_agreement_counts_the_blinded_verdict_and_nothing_that_is_hidden(tab, ids):
    for name, (label, *_) in SLIDES.items():
        judge(tab, ids[name], label, "other")
    for name in ("s1.tif", "s3.tif", "s5.tif"):
        judge(tab, ids[name], "normal" if name == "s1.tif" else "tumour")
    judge(tab, ids["s5.tif"], "normal", blinded=False)
    tab.session.blinded = True
    tab.export.choices[AGREEMENT].trigger()
    wait_until(lambda: tab.export.findChild(AgreementDialog), 30)
    dialog = dialog_of(tab.export, AgreementDialog)
    rows = [[dialog.table.item(r, c).text() for c in range(4)] for r in range(dialog.table.rowCount())]
    dialog.close()
    own = {row[1]: (row[2], row[3][:4]) for row in rows if row[0] == tab.session.reviewer}
    assert (own["the label"], own["the model"]) == (("2 of 3", "0.40"), ("3 of 3", "1.00"))
    assert [row[2][-4:] for row in rows] == ["of 3"] * 5


def test_a_batch_of_reports_leaves_out_what_is_hidden_and_names_nobody(tab, trained, tmp_path):
    session, first = tab.session, trained.unseen[0]
    session.use_run(trained.run)
    session.paths = tuple(trained.unseen)
    wait_until(lambda: len(tab.catalogue.items) == len(trained.unseen), 60)
    tab.refresh()
    judge(tab, slide_id(first), "my own diagnosis")
    session.blinded, session.pseudonyms = True, CODED
    export(tab, REPORTS, tmp_path)
    (page,) = tmp_path.glob("reports-*/html/*")
    assert page.name == f"{CODED.name(first.name)}.html"
    assert "my own diagnosis" in page.read_text("utf-8")
    assert first.stem not in page.read_text("utf-8") + (page.parents[1] / "slides.csv").read_text("utf-8")
    assert "Saved 1 report in" in words(tab.export)
    assert f"until your verdict: {len(trained.unseen) - 1} slides" in words(tab.export)
