import csv
from pathlib import Path

from tests.cohorts import rows_of

QUICK = {"p1": 30, "p2": 30, "rounds": 1, "evidence": ["histogram", "tails"]}


def write_rows(path: Path, rows) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def figure(folder: Path, metric: str, **which: str) -> float:
    """The one value in metrics.csv that matches."""
    which = {"level": "slide", "classes": "as trained", "group": "", "class": "", "metric": metric} | which
    (row,) = (row for row in rows_of(folder / "metrics.csv") if which.items() <= row.items())
    return float(row["value"])
