"""Tables as portals, challenges, R and pandas publish them. All rows are made up."""

import pandas as pd
import pytest

from napari_emmil.cohort.covariates import Covariate
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.slide_rows import read_slide_rows
from napari_emmil.errors import CohortError
from tests.cohort.tables import check, labels_of, saying, write_text

FILES = [f"s{i}.svs" for i in range(6)]
MARKS = [
    "'--",
    "--",
    ".",
    "[Not Available]",
    "[Discrepancy]",
    "Not Reported",
    "N/A",
    "<NA>",
    "NaN",
    "not_reported",
]


def barcode(patient, sample="01Z-00-DX1"):
    return f"TCGA-ZZ-000{patient}-{sample}.ab12.svs"


@pytest.mark.parametrize("mark", MARKS)
def test_a_missing_value_is_no_class_no_patient_and_no_category(tmp_path, mark):
    rows = "".join(f"s{i},p{i},{label}\n" for i, label in enumerate(["G1", "G2", *[mark] * 5]))
    cohort = check(tmp_path, "slide,patient,label\n" + rows, FILES)
    assert labels_of(cohort) == {"s0.svs": "G1", "s1.svs": "G2"}
    assert saying(cohort, "5 rows have no label") == [("warning", None)]
    assert [patient for patient, _ in cohort.unused] == ["p2", "p3", "p4", "p5"]
    assert Covariate.from_cells("x", ["a", mark]).levels == ("a",)
    assert saying(check(tmp_path, f"slide,patient,label\na,p,x\nb,{mark},y\n"), "is empty") == [("error", 3)]


def test_a_missing_value_is_a_class_only_by_choice(tmp_path):
    table = "slide,label\ns0,NA\ns1,None\ns2,unknown\ns3,\n"
    cohort = check(tmp_path, table, FILES, leave_out=[""])
    assert labels_of(cohort) == {"s0.svs": "NA", "s1.svs": "None"}
    assert saying(cohort, "Is 'NA' a class?") == [("warning", None)]
    cohort = check(tmp_path, table, FILES, leave_out=["", "NA"], merge={"unknown": "unknown"})
    assert labels_of(cohort) == {"s1.svs": "None", "s2.svs": "unknown"}


def test_the_gdc_repeats_each_patient_for_treatments_and_other_cancers(tmp_path):
    lines = ["cases.case_id\tcases.submitter_id\tdiagnoses.diagnosis_is_primary_disease\tgrade\tage"]
    for patient, primary, grade, age in [
        *[(0, "true", "'--", "61"), (0, "true", "G2", "'--"), (0, "false", "G1", "61")],
        *[(1, "'--", "G3", "'--"), (1, "'--", "", "47"), (2, "true", "'--", "50"), (3, "true", "G2", "70")],
    ]:
        lines.append(f"f3a{patient}\tTCGA-ZZ-000{patient}\t{primary}\t{grade}\t{age}")
    files = [barcode(patient) for patient in range(3)]
    cohort = check(tmp_path, "\n".join(lines), files, match_prefix=True, label_column="grade")
    assert labels_of(cohort) == {barcode(0): "G2", barcode(1): "G3"}
    assert cohort.column("age") == ["61", "47"]
    assert saying(cohort, "1 row has no label (row 7)") == [("warning", None)]

    older = "case_id\tcase_submitter_id\tlabel\nf3a\tTCGA-ZZ-0000\tG2\n9c1\tTCGA-ZZ-0001\tG3\n"
    assert check(tmp_path, older, files, match_prefix=True).labels == ["G2", "G3"]


@pytest.mark.parametrize("column", ["GRADE", "OS_STATUS"])
def test_cbioportal_describes_its_columns_above_the_header(tmp_path, column):
    table = (
        "#Patient Identifier\tGrade\tOverall Survival Status\n#Identifier, unique\tGrade\tStatus\n"
        "#STRING\tSTRING\tSTRING\n#1\t1\t1\nPATIENT_ID\tGRADE\tOS_STATUS\n"
        "TCGA-ZZ-0000\tG2\t0:LIVING\nTCGA-ZZ-0001\tG3\t1:DECEASED\n"
    )
    cohort = check(tmp_path, table, [barcode(0), barcode(1)], match_prefix=True, label_column=column)
    assert len(set(labels_of(cohort).values())) == 2
    assert [entry.row for entry in cohort.entries] == [6, 7]


def test_normal_tissue_does_not_take_the_tumours_label(tmp_path):
    tumours, normals = ([barcode(n, sample) for n in range(10)] for sample in ("06A-01-TS1", "11A-01-TS1"))
    files = tumours + normals
    table = "patient,label\n" + "".join(f"TCGA-ZZ-000{n},G{2 + n % 2}\n" for n in range(10))
    second = write_text(tmp_path / "s.csv", "patient,slide\n" + "".join(f"{f[:12]},{f}\n" for f in files))
    for options in ({"match_prefix": True}, {"patient_table": second}):
        cohort = check(tmp_path, table, files, **options)
        assert list(labels_of(cohort)) == tumours
        assert [saying(cohort, name) for name in normals] == [[("note", None)]] * 10
    slides = [tmp_path / normals[0]]  # for prediction, they are still the patient's
    (match,) = read_slide_rows(
        tmp_path / "labels.csv", slides, TableOptions(match_prefix=True)
    ).found.values()
    assert match.patient == "TCGA-ZZ-0000"

    by_sample = "slide,label\nTCGA-ZZ-0000-06,G2\nTCGA-ZZ-0000-11,normal\n"
    assert check(tmp_path, by_sample, files, match_prefix=True).labels == ["G2", "normal"]
    cohort = check(
        tmp_path, f"slide,label\n{tumours[0]},G2\n{normals[0]},G2\n{normals[2]},G2\n{tumours[1]},G3\n", files
    )
    assert list(labels_of(cohort)) == tumours[:2]
    assert saying(cohort, "2 are left out") == [("note", None)]


@pytest.mark.parametrize("form", ["{}.0", "{}.00", '"{},0"'])
def test_a_whole_number_is_one_id_however_it_is_written(tmp_path, form):
    rows = [f"{i},{i % 2},{i % 2}" for i in range(2)]
    rows += [",".join(map(form.format, (i, i % 2, i % 2))) for i in range(2, 6)]
    cohort = check(tmp_path, "\n".join(["slide,label,patient", *rows]), [f"{i}.svs" for i in range(6)])
    assert list(labels_of(cohort).values()) == cohort.patients == ["0", "1"] * 3

    table = f"patient,label\n{form.format(1)},x\n{form.format(2)},y\n"
    second = write_text(tmp_path / "s.csv", "patient,slide\n1,1_a\n2,2_a\n")
    for options in ({"match_prefix": True}, {"patient_table": second}):
        cohort = check(tmp_path, table, ["1_a.svs", "2_a.svs", "2.5_a.svs"], **options)
        assert labels_of(cohort) == {"1_a.svs": "x", "2_a.svs": "y"}


@pytest.mark.parametrize(
    ("one", "other"), [("007", "7"), ("1.1", "1.10"), ("100000", "1e+05"), ("1 200", "1200")]
)
def test_other_spellings_of_a_number_are_a_named_ambiguity(tmp_path, one, other):
    second = write_text(tmp_path / "s.csv", f"patient,slide\n{one},a\n")
    for cohort in (
        check(tmp_path, f"slide,patient,label\na,{one},x\nb,{other},y\n"),
        check(tmp_path, f"slide,label\na,{one}\nb,{other}\n"),
        check(tmp_path, f"patient,label\n{other},x\n", patient_table=second),
    ):
        assert saying(cohort, f"'{one}', '{other}' differ only") == [("error", None)]


def test_a_prefix_that_lost_its_zeros_is_named(tmp_path):
    cohort = check(tmp_path, "patient,label\n7,x\n", ["007_HE.svs"], match_prefix=True)
    assert saying(cohort, "007_HE.svs: type it as text") == [("error", 2)]


def test_a_table_with_no_header_loses_no_row(tmp_path):
    table = "s0,Tumor,IDC,Macro\ns1,Normal,None,None\ns2,Tumor,ILC,Micro\n"
    with pytest.raises(CohortError, match=r"no header: row 1 .*'column 2' \(Tumor\)"):
        check(tmp_path, table, FILES)
    for slide, label in [("column 1", "column 2"), ("1", "2"), ("s0", "Tumor")]:
        cohort = check(tmp_path, table, FILES, slide_column=slide, label_column=label)
        assert labels_of(cohort) == {"s0.svs": "Tumor", "s1.svs": "Normal", "s2.svs": "Tumor"}
    with pytest.raises(CohortError, match="no header"):
        check(tmp_path, "a.svs;case\nb.svs;control\n")


@pytest.mark.parametrize("header", ["Scan,Tumor", "Scan,Ki67", "Scan no 1,Tumor", "0,1"])
def test_an_unusual_header_is_still_a_header(tmp_path, header):
    slide, label = header.split(",")
    table = f"{header}\ns0,Tumor\ns1,1\n"
    assert len(labels_of(check(tmp_path, table, FILES, slide_column=slide, label_column=label))) == 2


@pytest.mark.parametrize(
    "table",
    [
        "slide\tlabel\n1\ta\tx\n3\tb\ty z\n",
        '"slide" "label"\n"1" "a" "x"\n"2" "b" "y z"\n',
        '"slide";"label"\n"a";"a";"x"\n"b";"b";"y z"\n',
        '"label"\t"age"\n"a"\t"x"\t50\n"b"\t"y z"\tNA\n',
        '"","slide","label"\n"1","a","x"\n"2","b","y z"\n',
        pd.DataFrame({"label": ["x", "y z"]}, index=["a", "b"]).to_csv(),
        pd.DataFrame({"Unnamed: 0": [0, 1], "slide": ["a", "b"], "label": ["x", "y z"]}).to_csv(),
    ],
)
def test_the_row_names_of_r_and_pandas(tmp_path, table):
    assert labels_of(check(tmp_path, table)) == {"a.svs": "x", "b.svs": "y z"}


def test_rows_that_have_all_slipped_have_no_row_names(tmp_path):
    cohort = check(tmp_path, "patient,label,slide\np1,Astro, low,a\np2,Astro, high,b\n")
    assert saying(cohort, "more cells than the header") == [("error", 2), ("error", 3)]


@pytest.mark.parametrize("typed", ["{}.h5", "{}.svs.h5", "uni/{}.H5", "{}.pt"])
@pytest.mark.parametrize("suffix", [".svs", ".npy"])
def test_the_name_of_a_feature_file_finds_its_slide(tmp_path, typed, suffix):
    table = f"FILENAME,PATIENT,label\n{typed.format('a.1')},p,x\n{typed.format('b')},q,y\n"
    assert check(tmp_path, table, [f"a.1{suffix}", f"b{suffix}", f"a{suffix}"]).patients == ["p", "q"]


def test_camelyon17_lists_slides_and_archives_under_patient(tmp_path):
    files = [f"patient_00{p}_node_{n}.tif" for p in range(3) for n in range(2)]
    rows = [f"patient_00{p}.zip,pN1" for p in range(3)] + [f"{f},{'xy'[n % 2]}" for n, f in enumerate(files)]
    for options in ({}, {"slide_column": "patient"}):
        cohort = check(tmp_path, "\n".join(["patient,stage", *rows]), files, label_column="stage", **options)
        assert list(labels_of(cohort).values()) == ["x", "y"] * 3
        assert cohort.patients == [name[:11] for name in files]


def test_one_column_never_fills_two_roles(tmp_path):
    table = "slide,patient,label\na,p,x\nb,q,y\n"
    assert check(tmp_path, table, label_column="patient").patients == ["a.svs", "b.svs"]
    with pytest.raises(CohortError, match="cannot be the label too"):
        check(tmp_path, table, patient_column="label")
    with pytest.raises(CohortError, match="both the label and the patient"):
        check(tmp_path, table, patient_column="label", label_column="Label")
    assert saying(check(tmp_path, table, patient_column="slide"), "no patient column") == [("warning", None)]
    assert saying(check(tmp_path, table, covariates=["LABEL"]), "is the label") == [("error", None)]


def test_a_fault_that_hits_many_rows_is_one_message(tmp_path):
    rows = [f"gone{i},p,x" for i in range(300)] + [f"s{i},,y" for i in range(3)]
    cohort = check(tmp_path, "\n".join(["slide,patient,label", *rows, "s3,p,", "s4,p,", "s5,p,"]), FILES)
    errors = [p for p in cohort.to_json()["problems"] if "rows" in p]
    assert [(p["message"].partition(" (")[0], p["rows"]) for p in errors] == [
        ("300 names fit no slide file", list(range(2, 302))),
        ("3 rows name no patient", [302, 303, 304]),
        ("3 rows have no label", [305, 306, 307]),
    ]
    assert len(cohort.problems) < 8
    cohort = check(tmp_path, "slide,label\n" + "gone,x\n" * 40, FILES)
    assert saying(cohort, "'gone'") == saying(cohort, "In 40 rows") == [("error", None)]


@pytest.mark.parametrize(
    "table",
    [
        '"patient"\t"label"\n"a"\t"p1"\t"x"\n"b"\t"p2"\t"y"\n',
        '"label" "patient"\n"a" "x" "p1"\n"b" "y" "p2"\n',
        "label\tpatient\na.svs\tx\tp1\nb.svs\ty\tp2\n",
        "slide\tlabel\tpatient\nfirst\ta.svs\tx\tp1\nsecond\tb.svs\ty\tp2\n",
    ],
)
def test_row_names_before_several_known_columns(tmp_path, table):
    cohort = check(tmp_path, table)
    assert (labels_of(cohort), list(cohort.patients)) == ({"a.svs": "x", "b.svs": "y"}, ["p1", "p2"])


def test_a_comma_in_every_label_does_not_make_its_second_half_the_class(tmp_path):
    cohort = check(tmp_path, "id,label\na.svs,Glioblastoma, NOS\nb.svs,Astrocytoma, anaplastic\n")
    assert saying(cohort, "more cells than the header") == [("error", 2), ("error", 3)]


def test_a_heading_with_a_digit_is_not_taken_for_data(tmp_path):
    cohort = check(tmp_path, "slide,p53\na,pos\nb,neg\n", label_column="p53")
    assert labels_of(cohort) == {"a.svs": "pos", "b.svs": "neg"}


@pytest.mark.parametrize(("other", "asked"), [("tumour", 1), ("+", 0)])
def test_a_dash_is_asked_about_unless_it_stands_beside_a_plus(tmp_path, other, asked):
    assert len(saying(check(tmp_path, f"slide,label\na,{other}\nb,-\n"), "Is '-' a class?")) == asked


def test_a_class_called_unknown_is_kept_by_the_remedy_that_is_named(tmp_path):
    table = "slide,label\na,lung\nb,Unknown\n"
    assert saying(check(tmp_path, table), '--merge "Unknown=Unknown"') == [("warning", None)]
    assert labels_of(check(tmp_path, table, merge={"Unknown": "Unknown"}))["b.svs"] == "Unknown"


@pytest.mark.parametrize("match_prefix", [False, True])
def test_a_slide_that_was_exported_beside_its_closed_format_is_found(tmp_path, match_prefix):
    files = ["a.isyntax", "a.tiff", "b.vsi", "b.ome.tif"]
    (tmp_path / "a.isyntax").touch()
    cohort = check(tmp_path, "slide,label\na,x\nb,y\n", files, match_prefix=match_prefix)
    assert labels_of(cohort) == {"a.tiff": "x", "b.ome.tif": "y"}
    assert saying(cohort, "Philips iSyntax") == [("warning", None)]
