import csv
import random
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_emmil.cohort.tables import sheets
from napari_emmil.errors import CohortError
from napari_emmil.text import guard_cell, unguard_cell
from tests.cohort.tables import check, labels_of, saying, write_text, write_workbook

CLEAN = "slide,patient,label,mpp\na.svs,p1,GBM,0.25\nb.svs,p2,LGG,0.5\n"
ROWS = [line.split(",") for line in CLEAN.split()]
EUROPEAN = CLEAN.replace(",", ";").replace("0.", "0,")


def summary(cohort):
    cohort.require_valid()
    return [(entry.name, entry.patient, entry.label, entry.mpp) for entry in cohort.entries]


EXPECTED = [("a.svs", "p1", "GBM", 0.25), ("b.svs", "p2", "LGG", 0.5)]
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "separator hint": "sep=;\n" + EUROPEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Gliomas, second batch\nExported:;today\n\n" + EUROPEAN,
    "padded title": "Slides,,,\n,,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.split()),
    "letter case": CLEAN.replace("slide,patient,label,mpp", "SLIDE,Patient,Label,MPP"),
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "quotes": CLEAN.replace(",GBM", ', "GBM"'),
    "units": CLEAN.replace("mpp", "mpp (µm/px)").replace("0.25", "0.25 µm"),
    "repeated header": CLEAN.replace("b.svs", "slide,patient,label,mpp\nb.svs"),
    "clam": CLEAN.replace("slide,patient", "slide_id,case_id").replace(".svs", ""),
    "stamp": CLEAN.replace("slide,patient", "FILENAME,PATIENT"),
    "slideflow": CLEAN.replace("label", "category").replace(".svs", ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_cohort(tmp_path, form):
    assert summary(check(tmp_path, FORMS[form])) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("word", ["bénin", "niño", "São", "œdème", "naïve", "à revoir", "größer – µ", "Ø"])
def test_short_tables_keep_their_accents(tmp_path, word, encoding):
    cohort = check(tmp_path, f"slide;label\r\na;{word}\r\nb;x\r\n".encode(encoding))
    assert labels_of(cohort)["a.svs"] == word


def test_an_accent_far_down_is_seen(tmp_path):
    table = "slide,label\na,x\n" + ",\n" * 150_000 + "b,bénin\n"
    assert labels_of(check(tmp_path, table.encode("cp1252")))["b.svs"] == "bénin"


def test_another_encoding_can_be_named(tmp_path):
    table = "slide;label\na;опухоль\nb;x\n".encode("cp1251")
    assert labels_of(check(tmp_path, table, encoding="cp1251"))["a.svs"] == "опухоль"
    with pytest.raises(CohortError, match="unknown encoding"):
        check(tmp_path, table, encoding="russian")


@pytest.mark.parametrize("workbook", [False, True])
def test_ids_and_labels_stay_as_typed(tmp_path, workbook):
    rows = [
        ["slide", "patient", "label"],
        ["007", "007", "0"],
        ["1.10", "1.10", "None"],
        ["12E3", "12E3", "NA"],
    ]
    table = write_workbook(tmp_path / "t.xlsx", one=rows) if workbook else "\n".join(map(",".join, rows))
    cohort = check(tmp_path, table, ["007.svs", "7.svs", "1.10.svs", "1.1.svs", "12E3.svs", "12000.svs"])
    assert labels_of(cohort) == {"007.svs": "0", "1.10.svs": "None", "12E3.svs": "NA"}
    assert cohort.patients == ["007", "1.10", "12E3"]


def test_a_workbook_number_means_the_only_slide_with_that_number(tmp_path):
    table = write_workbook(tmp_path / "t.xlsx", one=[["slide", "label"], [7, 0], [1.1, 1.0]])
    assert labels_of(check(tmp_path, table, ["007.svs", "1.10.svs"])) == {"007.svs": "0", "1.10.svs": "1"}
    assert saying(check(tmp_path, table, ["7.svs", "1.10.svs", "1.1.svs"]), "could be any") == [("error", 3)]


def test_workbook_rows_are_numbered_as_shown_and_merged_cells_fill_down(tmp_path):
    rows = [[], [None, "Our cases"], [], [None, "Patient", "Slide", "Label"]]
    rows += [[None, "p1", "a", "GBM"], [None, None, "b", "LGG"]]
    cohort = check(tmp_path, write_workbook(tmp_path / "t.XLSX", merged=["B5:B6"], one=rows))
    assert [(entry.row, entry.patient) for entry in cohort.entries] == [(5, "p1"), (6, "p1")]


def test_a_tab_is_used_unasked_only_if_no_other_could_be_meant(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Final=ROWS, Empty=[])
    assert summary(check(tmp_path, path)) == EXPECTED
    write_workbook(path, Draft=[["slide", "label"], ["a", "?"]], Final=ROWS)
    with pytest.raises(CohortError, match=r"'Draft', 'Final'.*--sheet"):
        check(tmp_path, path)
    assert summary(check(tmp_path, path, sheet="final")) == EXPECTED
    with pytest.raises(CohortError, match=r"no tab 'Last'.*Draft, Final"):
        check(tmp_path, path, sheet="Last")


def test_any_column_can_be_chosen(tmp_path):
    table = "Liste\nDatei;Fall;Befund;Auflösung\n" + EUROPEAN.split("\n", 1)[1]
    with pytest.raises(CohortError, match=r"Datei, Fall, Befund.*--label-column"):
        check(tmp_path, table)
    chosen = {"slide_column": "datei", "patient_column": "Fall", "label_column": "BEFUND"}
    assert summary(check(tmp_path, table, mpp_column="Auflösung", **chosen)) == EXPECTED
    with pytest.raises(CohortError, match="no column 'scale'"):
        check(tmp_path, table, mpp_column="scale", **chosen)


@pytest.mark.parametrize(("header", "second"), [("diagnosis,class", "class"), ("label,Label", "Label (2)")])
def test_rival_columns_are_not_guessed_between(tmp_path, header, second):
    table = f"slide,{header}\na,x,1\nb,y,2\n"
    with pytest.raises(CohortError, match="could be the label"):
        check(tmp_path, table)
    assert check(tmp_path, table, label_column=second).classes == ("1", "2")


def test_a_row_whose_cells_have_slipped_is_an_error(tmp_path):
    cohort = check(tmp_path, "slide,label\na,Astrocytoma, grade 2\nb,GBM\n")
    assert saying(cohort, "more cells than the header") == [("error", 2)]


def test_an_unclosed_quote_does_not_swallow_rows(tmp_path):
    with pytest.raises(CohortError, match=r"row 2.*quotation mark"):
        check(tmp_path, 'slide,label,note\na,x,"see\nb,y,\n')


@given(st.text("'=+-@a\t"))
def test_the_formula_guard_is_undone_exactly(text):
    assert not guard_cell(text).startswith(tuple("=+-@\t"))
    assert unguard_cell(guard_cell(text)) == text


def test_our_own_exports_read_back(tmp_path):
    labels = {"-a.svs": "+ve", "=b.svs": "-ve", "c.svs": "'=x", "d.svs": '\'tis, "so"'}
    with (path := tmp_path / "saved.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows(map(guard_cell, row) for row in [("slide", "label"), *labels.items()])
    assert labels_of(check(tmp_path, path, labels)) == labels


def test_a_table_that_cannot_be_opened_gets_the_cause(tmp_path, monkeypatch):
    for path, cause in [
        (tmp_path / "absent.csv", "No such file"),
        (tmp_path, "is a folder"),
        (write_text(tmp_path / "empty.csv", ""), "is empty"),
        (write_text(tmp_path / "zeroed.csv", CLEAN + "\0"), "is damaged"),
        (write_text(tmp_path / "text.xlsx", CLEAN), "is no workbook"),
    ]:
        with pytest.raises(CohortError, match=cause):
            check(tmp_path, path)

    def held_open(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "read_bytes", held_open)
    with pytest.raises(CohortError, match=r"labels\.csv.*Excel"):
        check(tmp_path, CLEAN)


def test_a_table_past_the_limits_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 2)
    assert summary(check(tmp_path, "Title\n" + CLEAN + ",,,\n" * 50)) == EXPECTED
    with pytest.raises(CohortError, match="limit of 2"):
        check(tmp_path, CLEAN + "c,p3,x,\n")
    with pytest.raises(CohortError, match="limit of 2"):  # before the broken end is reached
        check(tmp_path, CLEAN + "c,p3,x,\n" * 50 + '"')
    monkeypatch.setattr(sheets, "MAX_BYTES", 10)
    with pytest.raises(CohortError, match="larger than the limit"):
        check(tmp_path, CLEAN)


@pytest.mark.slow
def test_a_hundred_thousand_rows(tmp_path):
    count = 100_000
    table = "slide,patient,label,age\n" + "".join(f"s{i},p{i // 2},c{i % 7},{i % 83}\n" for i in range(count))
    cohort = check(tmp_path, table, [f"s{i}.svs" for i in range(count)], covariates=["age"], folds=5)
    assert labels_of(cohort) == {f"s{i}.svs": f"c{i % 7}" for i in range(count)}


def damage(data, rng):
    start = rng.randrange(len(data))
    rest = data[start + rng.randrange(1, 20) :]
    return data[:start] + rng.choice([b"", rest, rng.randbytes(8) + rest, b'"\0' + rest, data])


def damaged_table(folder, seed):
    rng = random.Random(seed)
    if seed % 3 == 0:
        return write_text(folder / "t.csv", damage(EUROPEAN.encode(rng.choice(["utf-8", "utf-16"])), rng))
    path = write_workbook(folder / "t.xlsx", merged=["B2:B3"], one=ROWS)
    if seed % 3 == 1:
        return write_text(path, damage(path.read_bytes(), rng))
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    victim = rng.choice([name for name in parts if "sheet" in name or "workbook" in name])
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, damage(data, rng) if name == victim else data)
    return path


@pytest.mark.parametrize("count", [9, pytest.param(75, marks=pytest.mark.slow)])
def test_damaged_tables_get_a_message(tmp_path, count):
    messages = []
    for seed in range(count):
        try:
            check(tmp_path, damaged_table(tmp_path, seed)).require_valid()
        except CohortError as error:
            messages.append(str(error))
    assert len(messages) > count / 2
    assert all(str(tmp_path) in message for message in messages)
