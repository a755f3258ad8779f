"""What the file names of public collections say about a slide."""

import re

_TCGA = r"TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}"
_PATIENT = re.compile(rf"{_TCGA}(?![A-Z0-9])|patient_\d+(?=_node_\d)", re.IGNORECASE)
_NORMAL_SAMPLE = re.compile(rf"{_TCGA}-1\d(?!\d)", re.IGNORECASE)


def barcode_patient(file_name: str) -> str:
    """The patient in a TCGA barcode or a CAMELYON17 name; empty for any other name."""
    return match[0] if (match := _PATIENT.match(file_name)) else ""


def is_normal_tissue(name: str) -> bool:
    """Whether it starts with a TCGA barcode of sample type 10 to 19."""
    return bool(_NORMAL_SAMPLE.match(name))
