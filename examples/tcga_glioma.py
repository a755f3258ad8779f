"""Make a label table for the glioma experiment of Hou et al. (2015) from two GDC downloads.

This recipe has not been run on TCGA. It is tested only on a small made-up table with the GDC's column names.

1. In the GDC Data Portal, put the diagnostic slides of TCGA-GBM and TCGA-LGG in the cart.
2. Download the cart's manifest, and its clinical data as TSV (an archive that holds clinical.tsv).
3. gdc-client download -m gdc_manifest.txt -d slides
4. python tcga_glioma.py gdc_manifest.txt clinical.tsv --slides slides --out labels.csv
5. Run the command that this prints.

The paper does not list its slides, so expect counts that differ from its Table 2.
"""

import argparse
import csv
import re
import shlex
import sys
from collections import Counter, defaultdict
from pathlib import Path

# The paper's Appendix A, by ICD-O morphology code.
CLASSES = {
    "9440/3": "GBM",  # glioblastoma
    "9450/3": "OD",  # oligodendroglioma
    "9382/3": "OA",  # oligoastrocytoma, anaplastic or not
    "9400/3": "DA",  # diffuse astrocytoma
    "9401/3": "AA",  # anaplastic astrocytoma
    "9451/3": "AO",  # anaplastic oligodendroglioma
}
# Sample 01 is the primary tumour. DX is a diagnostic section; TS, MS and BS are frozen ones.
DIAGNOSTIC_SLIDE = re.compile(r"(?P<patient>TCGA-\w\w-\w{4})-01[A-Z]-\w\w-DX.*\.svs", re.IGNORECASE)
# Two of five folds: 80% of the patients to train and 20% to test, twice.
PROTOCOL = "--preset paper --compare --folds 5 --test-folds 2 --score-as LGG=OD,OA,DA,AA,AO"
# The GDC has renamed its columns over time. The newest name comes first.
PATIENT = ("cases.submitter_id", "case_submitter_id")
MORPHOLOGY = ("diagnoses.morphology", "morphology")
PRIMARY = ("diagnoses.diagnosis_is_primary_disease", "diagnosis_is_primary_disease")
AGE = ("demographic.age_at_index", "age_at_index")
SEX = ("demographic.sex_at_birth", "demographic.gender", "gender")


def read_rows(path: Path, *required: tuple[str, ...]) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, delimiter="\t", restval="")
        for names in required:
            if not set(names) & set(reader.fieldnames or ()):
                sys.exit(
                    f"{path} has no column {' or '.join(names)}. Give the GDC's file as it was downloaded."
                )
        return list(reader)


def value(row: dict[str, str], names: tuple[str, ...]) -> str:
    return next((row[name] for name in names if row.get(name, "") not in ("", "'--", "--")), "")


def label_rows(manifest: Path, clinical: Path) -> tuple[list[list[str]], Counter[str]]:
    """The label table's rows, and how many files were left out for each reason."""
    records = defaultdict(list)  # a patient has a row for each diagnosis and treatment
    for row in read_rows(clinical, PATIENT, MORPHOLOGY):
        if value(row, PRIMARY).lower() != "false":
            records[value(row, PATIENT)].append(row)
    rows, left_out = [], Counter[str]()
    for name in sorted({row["filename"] for row in read_rows(manifest, ("filename",))}):
        if not (slide := DIAGNOSTIC_SLIDE.fullmatch(name)):
            left_out["not a diagnostic slide of a primary tumour"] += 1
            continue
        patient = slide["patient"].upper()
        labels = {CLASSES.get(value(row, MORPHOLOGY), "") for row in records[patient]} - {""}
        if len(labels) == 1:
            first = records[patient][0]
            rows.append([name, patient, labels.pop(), value(first, AGE), value(first, SEX)])
        else:
            left_out["conflicting diagnoses" if labels else "no diagnosis among the six classes"] += 1
    return rows, left_out


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path, help="the GDC manifest")
    parser.add_argument("clinical", type=Path, help="clinical.tsv")
    parser.add_argument("--slides", default="slides", help="the folder that gdc-client downloads to")
    parser.add_argument("--out", type=Path, default=Path("labels.csv"), help="the label table to write")
    arguments = parser.parse_args()

    try:
        rows, left_out = label_rows(arguments.manifest, arguments.clinical)
        for reason, count in sorted(left_out.items()):
            print(f"Left out, {reason}: {count}")
        if not rows:
            sys.exit("No slide has one of the six diagnoses. Download both files from the same cart.")
        with arguments.out.open("x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["slide", "patient", "label", "age", "sex"], *rows])
    except (OSError, UnicodeError, csv.Error) as error:
        sys.exit(f"{error}. Give the manifest and the unpacked clinical.tsv, and a new file for --out.")
    for label in CLASSES.values():
        patients = [patient for _, patient, name, *_ in rows if name == label]
        print(f"{label}: {len(set(patients))} patients, {len(patients)} slides")
    print("This recipe has not been run on TCGA. For the paper's Tables 3 and 4, run:")
    command = ["emmil", "evaluate", str(arguments.out), "--slides", arguments.slides, "--out", "tcga-glioma"]
    print(shlex.join(command), PROTOCOL)


if __name__ == "__main__":
    main()
