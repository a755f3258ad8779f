"""The barcodes and diagnoses here are made up."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cohort.tables import check, labels_of, write_text

SCRIPT = Path(__file__).parents[2] / "examples" / "tcga_glioma.py"
HEADERS = [
    "cases.submitter_id diagnoses.morphology diagnoses.diagnosis_is_primary_disease "
    "demographic.age_at_index demographic.sex_at_birth",
    "case_submitter_id morphology diagnosis_is_primary_disease age_at_index gender",
]
CLINICAL = """
TCGA-ZZ-0000 9440/3 true 60 male
TCGA-ZZ-0000 9440/3 true 60 male
TCGA-ZZ-0001 9440/3 false '-- female
TCGA-ZZ-0001 9450/3 true '-- female
TCGA-ZZ-0002 9382/3 '-- 42 male
TCGA-ZZ-0003 9400/3 true 43 male
TCGA-ZZ-0004 9401/3 true 44 male
TCGA-ZZ-0005 9451/3 true 45 male
TCGA-ZZ-0006 8140/3 true 46 male
TCGA-ZZ-0007 9400/3 true 47 male
TCGA-ZZ-0007 9401/3 true 47 male
"""


@pytest.mark.parametrize("header", HEADERS, ids=["current", "older"])
def test_from_gdc_downloads_to_a_cohort_and_a_command(tmp_path, header):
    names = [f"TCGA-ZZ-000{case}-01Z-00-DX1.ab-12.svs" for case in range(9)]
    names += ["TCGA-ZZ-0000-01A-01-TS1.cd.svs", "TCGA-ZZ-0001-02Z-00-DX1.ef.svs"]
    rows = "".join(f"u{i}\t{name}\t0\t1\treleased\n" for i, name in enumerate(names))
    write_text(tmp_path / "manifest.txt", "id\tfilename\tmd5\tsize\tstate\n" + rows)
    write_text(tmp_path / "clinical.tsv", (header + CLINICAL).replace(" ", "\t"))
    command = [sys.executable, SCRIPT, "manifest.txt", "clinical.tsv", "--slides", "my slides"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    cohort = check(tmp_path, tmp_path / "labels.csv", [f"u{i}/{name}" for i, name in enumerate(names)])
    assert labels_of(cohort) == dict(zip(names, ["GBM", "OD", "OA", "DA", "AA", "AO"], strict=False))
    assert cohort.column("age")[:2] == ["60", ""]
    assert cohort.column("sex")[:2] == ["male", "female"]
    for words in ["conflicting diagnoses: 1", "six classes: 2", "primary tumour: 2", "not been run on TCGA"]:
        assert words in printed
    assert shlex.split(printed.splitlines()[-1]) == [
        *("emmil", "evaluate", "labels.csv", "--slides", "my slides", "--out", "tcga-glioma", "--preset"),
        *("paper", "--compare", "--folds", "5", "--test-folds", "2", "--score-as", "LGG=OD,OA,DA,AA,AO"),
    ]

    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert again.returncode
    assert "a new file for --out" in again.stderr
