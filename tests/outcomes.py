"""Made-up features of slides whose grade, number and survival all follow from their share of odd patches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.evaluation.cohorts import write_rows

GRADES = ("mild", "moderate", "severe")
QUICK = {"p1": 30, "p2": 30, "rounds": 1, "inner_folds": 3, "evidence": ["histogram", "pooled"]}
TARGETS = {
    "ordinal": {"label_column": "grade", "order": GRADES},
    "number": {"label_column": "ki67", "target": "number"},
    "survival": {"time_column": "OS months", "event_column": "status"},
}


@dataclass
class Outcomes:
    labels: Path
    slides: Path
    rows: list[dict]

    @classmethod
    def draw(cls, folder, patients=60, seed=0):
        """Every fifth patient has two slides. A slide's odd patches come first."""
        rng, rows = np.random.default_rng(seed), []
        (folder / "features").mkdir(parents=True)
        for patient in range(patients):
            share, age = rng.uniform(0.05, 0.95), int(rng.integers(40, 80))
            time, end = rng.exponential(30 * np.exp(2 - 4 * share)), rng.uniform(10, 120)
            known = {
                "patient": f"p{seed}-{patient}",
                "grade": GRADES[int(3 * share)],
                "ki67": f"{50 * share + rng.normal(0, 3):.1f}",
                "OS months": f"{min(time, end):.0f}",
                "status": "1:DECEASED" if time < end else "0:LIVING",
                "age": age,
                "clinic": "abc"[patient % 3],
            }
            for block in range(1 + (patient % 5 == 0)):
                features = rng.normal(size=(30, 8)).astype(np.float32)
                features[: round(30 * share), :4] += 2.5
                np.save(folder / f"features/s{seed}-{patient}-{block}.npy", features)
                rows.append({"slide": f"s{seed}-{patient}-{block}.npy"} | known)
        return cls(write_rows(folder / "labels.csv", rows), folder / "features", rows)
