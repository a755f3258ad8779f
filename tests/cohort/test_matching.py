import unicodedata
from itertools import permutations

import pytest

from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.preview import preview_table
from napari_emmil.cohort.probe import Source
from tests.cohort.tables import check, labels_of, listed, saying, write_text, write_workbook

FILES = ["a.b.c.svs", "UP.SVS", "x/same.svs", "y/same.svs", "two.svs", "two.tiff", "o.ome.tif"]
FILES += ["Case.svs", "case.svs", unicodedata.normalize("NFD", "bénin 1.svs"), "f.h5", "g.svs.h5", "007.svs"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a.b.c", "a.b.c.svs"),
        ("up.svs", "UP.SVS"),
        ("x/same", "x/same.svs"),
        (r"D:\scans\y\same.svs", "y/same.svs"),
        ("./two.tiff", "two.tiff"),
        ("o", "o.ome.tif"),
        ("Case", "Case.svs"),
        ("case.svs", "case.svs"),
        ("bénin 1", FILES[9]),
        ("f.svs", "f.h5"),
        ("g", "g.svs.h5"),
    ],
)
def test_a_name_finds_its_file(tmp_path, typed, meant):
    cohort = check(tmp_path, f"slide,label\n{typed},x\n", FILES)
    assert [entry.path for entry in cohort.entries] == [tmp_path / meant]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("same.svs", "could be any of"),
        ("two", "could be any of two.svs, two.tiff"),
        ("CASE", "could be any of"),
        ("z/same.svs", "No slide file is named"),
        ("up.ndpi", "If you mean UP.SVS"),
        ("7", "made a number of 007.svs"),
        ("a.b", "--match-prefix"),
        ("", "names no slide"),
    ],
)
def test_a_doubtful_name_is_never_guessed(tmp_path, typed, cause):
    cohort = check(tmp_path, f"slide,label\n{typed},x\n", FILES)
    assert not cohort.entries
    assert saying(cohort, cause) == [("error", 2)]


def test_a_dicom_slide_is_named_by_its_folder_or_any_of_its_files(tmp_path):
    (tmp_path / "P1_HE").mkdir()
    (tmp_path / "P1_HE" / "2.dcm").touch()
    for typed, prefix in [("P1_HE", False), ("2.dcm", False), ("P1", True)]:
        cohort = check(tmp_path, f"slide,label\n{typed},x\n", ["P1_HE"], match_prefix=prefix)
        assert [entry.path.name for entry in cohort.entries] == ["P1_HE"]


def test_files_with_one_name_are_told_apart(tmp_path):
    cohort = check(tmp_path, "slide,label\nx/same,1\ny/same,2\n", FILES)
    assert labels_of(cohort) == {"x/same.svs": "1", "y/same.svs": "2"}


def test_spellings_are_one_class_whatever_the_order(tmp_path):
    for rows in permutations(["a,GBM", "b,gbm ", "c,Crohn’s", "d,crohn's"]):
        cohort = check(tmp_path, "slide,label\n" + "\n".join(rows), [f"{name}.svs" for name in "abcd"])
        assert cohort.labels == ["GBM", "GBM", "Crohn’s", "Crohn’s"]
    cohort = check(tmp_path, "slide,label\na,GBM\nb,gbm\nc,gbm\n", ["a.svs", "b.svs", "c.svs"])
    assert cohort.classes == ("gbm",)


def test_labels_are_merged_and_left_out(tmp_path):
    table = 'slide,label\na,"Glioblastoma, NOS"\nb,gbm\nc,LGG\nd,unclear\nabsent,Unclear\ne,unclear\n'
    files = [f"{name}.svs" for name in "abcde"] + ["e.tiff"]
    cohort = check(tmp_path, table, files, merge={"glioblastoma, nos": "GBM"}, leave_out=["UNCLEAR"])
    assert labels_of(cohort) == {"a.svs": "GBM", "b.svs": "GBM", "c.svs": "LGG"}
    assert saying(check(tmp_path, table, files, leave_out=["unclaer"]), "'unclaer'") == [("error", None)]


def test_a_repeated_row_is_used_once_unless_it_conflicts(tmp_path):
    table = "slide,patient,label,age\na,p1,x,50\nb,p2,y,60\n"
    cohort = check(tmp_path, table + "A.svs,P1,X,51\n")
    assert len(labels_of(cohort)) == 2
    assert cohort.column("Age") == ["", "60"]
    assert saying(cohort, "used once") == [("warning", 4)]
    for row, clash in [("a,p1,y,50", "labels"), ("a,p3,x,50", "patients"), ("a,p1,out,50", "labels")]:
        cohort = check(tmp_path, table + row, leave_out=["out"])
        assert saying(cohort, f"conflicting {clash}") == [("error", 2), ("error", 4)]


def test_patients(tmp_path):
    assert check(tmp_path, "slide,patient,label\na,P1,x\nb,p1 ,y\n").patients == ["P1", "P1"]
    for cell in ("", "#N/A"):
        cohort = check(tmp_path, f"slide,patient,label\na,P1,x\nb,{cell},y\n")
        assert saying(cohort, "is empty") == [("error", 3)]

    cohort = check(tmp_path, "slide,label\na,x\nb,y\n")
    assert cohort.patients == ["a.svs", "b.svs"]
    assert saying(cohort, "each slide counts as a patient") == [("warning", None)]

    files = [
        f"TCGA-{case}-01Z-00-DX{n}.f3.svs" for case, n in [("XX-0001", 1), ("XX-0001", 2), ("YY-A002", 1)]
    ]
    cohort = check(tmp_path, "slide,label\n" + "".join(f"{name},x\n" for name in files), files)
    assert cohort.patients == ["TCGA-XX-0001", "TCGA-XX-0001", "TCGA-YY-A002"]
    assert not saying(cohort, "counts as a patient")


def test_a_prefix_matches_whole_ids_only(tmp_path):
    files = ["P1_HE.svs", "p1A.svs", "P10_HE.svs", "P100.svs"]
    (tmp_path / "P100.svs").touch()
    cohort = check(tmp_path, "patient,label\nP1,x\nP10,y\nP2,y\n", files, match_prefix=True)
    assert labels_of(cohort) == {"P1_HE.svs": "x", "p1A.svs": "x", "P10_HE.svs": "y"}
    assert cohort.patients == ["P10", "P1", "P1"]
    assert saying(cohort, "starts with 'P2'") == [("warning", 4)]
    assert saying(cohort, "P100.svs") == [("note", None)]


def test_a_slide_that_two_prefixes_fit_is_an_error(tmp_path):
    cohort = check(tmp_path, "case,label\nH1,x\nH1-2,x\n", ["H1-2_a.svs", "H1_a.svs"], match_prefix=True)
    assert saying(cohort, "more than one id") == [("error", 2), ("error", 3)]
    assert [entry.name for entry in cohort.entries] == ["H1_a.svs"]


def test_a_second_table_gives_patients_their_slides(tmp_path):
    second = "PATIENT;FILENAME;mpp\np1;a;0,25\nP1;b;\np2;c;\np2;gone;\np9;d;\n"
    second = write_text(tmp_path / "slides.csv", second)
    table = "Fall,label,age\nP1,x,50\nP2,y,60\nP3,y,70\n"
    files = [f"{name}.svs" for name in "abcd"]
    cohort = check(tmp_path, table, files, patient_table=second, patient_column="Fall")
    found = [(e.name, e.patient, e.label, e.mpp) for e in cohort.entries]
    assert found == [("a.svs", "P1", "x", 0.25), ("b.svs", "P1", "x", None), ("c.svs", "P2", "y", None)]
    assert cohort.column("age") == ["50", "50", "60"]
    assert saying(cohort, "slides.csv, row 5: No slide file is named 'gone'") == [("error", 3)]
    assert saying(cohort, "'P3' has no slide") == [("warning", 4)]
    assert saying(cohort, "patient has no label") == [("warning", None)]


def test_the_second_table_may_be_another_tab(tmp_path):
    slides = [["patient", "slide"], ["p1", "a"], ["p2", "b"]]
    path = write_workbook(tmp_path / "t.xlsx", S=slides, P=[["patient", "label"], ["p1", "x"], ["p2", "y"]])
    assert labels_of(check(tmp_path, path, patient_table=path)) == {"a.svs": "x", "b.svs": "y"}


def test_the_preview_grows_with_each_choice_and_opens_no_slide(tmp_path):
    rows = [["Patient", "Befund"], ["P1", "GBM"], ["P2", "gbm"], ["P3", "Astro"], ["P4", "?"]]
    path = write_workbook(tmp_path / "t.xlsx", Old=rows[:2], New=rows)
    source = Source(listed("P1_a.svs", "P1_b.svs", "P3.svs", "P4.svs").find, lambda _: pytest.fail("opened"))

    def preview(**options):
        return preview_table(path, tmp_path, TableOptions(**options), source)

    assert preview().sheets == ["Old", "New"]
    assert "--sheet" in preview().problems[0].message
    assert preview(sheet="New").columns == ["Patient", "Befund"]
    assert preview(sheet="New").roles == {"patient": "Patient"}
    done = preview(
        sheet="New", label_column="Befund", match_prefix=True, merge={"astro": "LGG"}, leave_out=["?"]
    )
    assert [(x.text, x.rows, x.becomes) for x in done.labels] == [
        ("?", 1, None),
        ("Astro", 1, "LGG"),
        ("GBM", 2, "GBM"),
    ]
    assert [(slide.name, slide.patient) for slide in done.slides] == [
        ("P1_a.svs", "P1"),
        ("P1_b.svs", "P1"),
        ("P3.svs", "P3"),
    ]
    assert sorted(slide.label for slide in done.slides) == ["GBM", "GBM", "LGG"]


def test_rules_turn_free_text_into_classes(tmp_path):
    wordings = ["Invasive CARCINOMA", "no carcinoma seen", "carcinoma?", "Benign", "not available"]
    table = "slide,label\n" + "".join(
        f"{name},{text}\n" for name, text in zip("abcde", wordings, strict=True)
    )
    files = [f"{name}.svs" for name in "abcde"]
    rules = {"carcinoma": "tumour", "no carcinoma": "normal", "benign": "Normal", "avail": "normal"}
    cohort = check(tmp_path, table, files, contains=rules, leave_out=["carcinoma?"])
    assert labels_of(cohort) == {"a.svs": "tumour", "b.svs": "normal", "d.svs": "normal"}
    assert cohort.merge["Invasive CARCINOMA"] == "tumour"  # so that marks follow
    assert saying(cohort, "contain 'carcinoma' are 'tumour': 'Invasive CARCINOMA'.") == [("note", None)]

    assert not saying(cohort, "may deny")
    assert saying(check(tmp_path, table, files, contains={"carcinoma": "x"}), "may deny") == [("warning", 3)]

    rules = {"carcinoma": "tumour", "invasive": "other"}
    assert saying(check(tmp_path, table, files, contains=rules), "different classes") == [("error", 2)]
    assert check(tmp_path, table, files, contains=rules, merge={wordings[0]: "x"}).labels[0] == "x"
    assert saying(check(tmp_path, table, files, contains={"sarcoma": "x"}), "'sarcoma'") == [("error", None)]


def test_one_slides_label_is_corrected(tmp_path):
    table = "patient,label\nP1,x\nP2,\nP3,x\nP3,y\n"
    files = ["P1_a.svs", "P1_b.svs", "P1_c.svs", "P2.svs", "P3.svs"]
    corrections = {"P1_b": "Y", "P1_c.svs": "", "P2.svs": "new", "P3": "x"}
    cohort = check(tmp_path, table, files, match_prefix=True, relabel=corrections)
    assert labels_of(cohort) == {"P1_a.svs": "x", "P1_b.svs": "y", "P2.svs": "new", "P3.svs": "x"}
    cohort = check(tmp_path, table, files, match_prefix=True, relabel={"P9": "x"})
    assert saying(cohort, "'P9' is not one slide") == [("error", None)]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("only", "north/only.svs"),
        ("south/twice", "south/twice.svs"),
        (r"D:\scans\north\twice.svs", "north/twice.svs"),
        ("/elsewhere/only.svs", "north/only.svs"),
        ("twice", "could be any of north/twice.svs, south/twice.svs"),
        ("deep", "could be any of north/deep.svs, south/2021/deep.svs"),
        ("south/only", "No slide file is named"),
    ],
)
def test_slides_in_several_folders(tmp_path, typed, meant):
    for name in ("north/only", "north/twice", "north/deep", "south/twice", "south/2021/deep"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.svs").touch()
    table = write_text(tmp_path / "t.csv", f"slide,label\n{typed},x\n")
    folders = [tmp_path / "north", tmp_path / "south", tmp_path / "south/2021"]
    preview = preview_table(table, folders, TableOptions())
    if " " in meant:
        assert meant in preview.problems[0].message.replace("\\", "/")
    else:
        assert [slide.match.path for slide in preview.slides] == [tmp_path / meant]
