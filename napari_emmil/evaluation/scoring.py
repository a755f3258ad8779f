"""From the answers for slides to figures: by slide and by patient, overall and by column."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.metrics import roc_curve

from napari_emmil.arrays import Floats, Ints
from napari_emmil.cohort.cohort import Entry
from napari_emmil.evaluation.folds import FoldResult
from napari_emmil.evaluation.merged_classes import Classes
from napari_emmil.evaluation.record import (
    Estimate,
    Figures,
    Group,
    Item,
    OperatingPoint,
    Scoring,
    ValueItem,
    Variant,
)
from napari_emmil.mil.fusion.conformal import conformal_thresholds
from napari_emmil.mil.measures import metrics
from napari_emmil.model.answer import Answer
from napari_emmil.model.result import Summary
from napari_emmil.model.target import Case

CHANCE = "Chance"
SEVERAL = "(several)"


@dataclass(frozen=True, eq=False)
class Scorer:
    """The sequences, and those of `columns`, follow the tested slides."""

    entries: Sequence[Entry]
    folds: Sequence[FoldResult]
    columns: Mapping[str, Sequence[str]]
    classes: Classes
    seed: int
    sensitivity: float

    def by_slide(self) -> Scoring:
        items = []
        for row, entry in enumerate(self.entries):
            summary = self._summary(row)
            items.append(self._item(entry.name, [row], entry.label, summary.answer if summary else None))
        return self._scoring("slide", items)

    def by_patient(self) -> tuple[Scoring, list[str]]:
        """Also the patients who are left out, because their slides have no one diagnosis."""
        slides_of = defaultdict(list)
        for row, entry in enumerate(self.entries):
            slides_of[entry.patient].append(row)
        items, mixed = [], []
        for patient, rows in sorted(slides_of.items()):
            model = self.folds[rows[0]].model
            labels = set(
                map(self.classes.place, model.target.case_labels(self.entries[row].label for row in rows))
            )
            if len(labels) > 1:
                mixed.append(patient)
                continue
            summaries = [summary for row in rows if (summary := self._summary(row))]
            case = model.target.case(summaries, len(rows) - len(summaries)) if summaries else None
            items.append(self._item(patient, rows, self.classes.names[labels.pop()], case))
        return self._scoring("patient", items), mixed

    def _summary(self, row: int) -> Summary | None:
        return self.folds[row].predictions[self.entries[row].slide_id].summary

    def _item(self, name: str, rows: list[int], label: str, said: Answer | Case | None) -> Item:
        return Item(
            name=name,
            slides=tuple(rows),
            label=self.classes.place(label),
            probabilities=tuple((said.probabilities @ self.classes.members).tolist()) if said else None,
            grade=self.classes.place(said.prediction)
            if said and said.score and not self.classes.merged
            else None,
        )

    def _scoring(self, level: Literal["slide", "patient"], items: Sequence[Item]) -> Scoring:
        answered = [item for item in items if item.probabilities]
        labels, probabilities = self._arrays(answered)
        roc = {
            name: tuple(zip(*(axis.tolist() for axis in roc_curve(own, scores)[:2]), strict=True))
            for name, own, scores in zip(
                self.classes.names, np.eye(len(self.classes.names))[labels].T, probabilities.T, strict=True
            )
            if 0 < own.sum() < len(own)
        }
        groups = [("", "", items), *split_items(items, self.columns)]
        return Scoring(
            level=level,
            merged=self.classes.merged,
            classes=self.classes.names,
            items=tuple(items),
            groups=tuple(self._group(*group, flags=level == "slide") for group in groups),
            variants=tuple(self._variants(answered)) if level == "slide" else (),
            roc=roc,
            reliability=tuple(metrics.reliability(labels, probabilities)),
            operating_point=self._operating_point(answered) if level == "slide" else None,
        )

    def _operating_point(self, answered: Sequence[Item]) -> OperatingPoint | None:
        folds, names = {fold.name: fold for fold in self.folds}, self.classes.names
        if not (answered and all(fold.training for fold in folds.values())):
            return None
        thresholds = {name: self._thresholds(fold) for name, fold in sorted(folds.items())}
        labels, probabilities = self._arrays(answered)
        said = probabilities >= np.array([thresholds[self.folds[item.slides[0]].name] for item in answered])
        found = metrics.decisions(labels == np.arange(len(names))[:, None], said.T, self._weights(answered))
        return OperatingPoint(
            sensitivity=self.sensitivity,
            thresholds=dict(zip(names, zip(*thresholds.values(), strict=True), strict=True)),
            by_class={
                name: figures_of({measure: values[place] for measure, values in found.items()})
                for place, name in enumerate(names)
            },
        )

    def _thresholds(self, fold: FoldResult) -> tuple[float, ...]:
        patients, labels, probabilities = zip(*fold.training, strict=True)
        places = np.array(list(map(self.classes.place, labels)))
        merged = np.array(probabilities) @ self.classes.members
        return conformal_thresholds(merged, places, list(map(str, patients)), 1 - self.sensitivity)

    def _group(self, column: str, value: str, items: Sequence[Item], *, flags: bool) -> Group:
        answered = [item for item in items if item.probabilities]
        overall: dict[str, Floats] = {}
        by_class: dict[str, Floats] = {}
        if answered:
            (labels, probabilities), weights = self._arrays(answered), self._weights(answered)
            overall, by_class = measure_items(answered, weights)
        if answered and flags:
            answers = [summary.answer for item in answered if (summary := self._summary(item.slides[0]))]
            sets = np.zeros(probabilities.shape, bool)
            for row, answer in enumerate(answers):
                sets[row, [self.classes.place(name) for name in answer.plausible]] = True
            doubted = np.array([bool(each.doubts) for each in answers])
            by_class["coverage"] = metrics.coverage(labels, sets, weights)
            overall["uncertain"] = metrics.share((sets.sum(axis=1) != 1) | doubted, weights)
            overall["unfamiliar"] = metrics.share(np.array([each.unfamiliar for each in answers]), weights)
        patients = [
            len({self.entries[item.slides[0]].patient for item in answered if item.label == label})
            for label in range(len(self.classes.names))
        ]
        everyone = len({self.entries[item.slides[0]].patient for item in answered})
        fewest = min(filter(None, patients), default=1)
        return Group(
            column=column,
            value=value,
            count=len(items),
            unanswered=len(items) - len(answered),
            figures=_with_room(figures_of(overall), fewest, accuracy=everyone),
            by_class={
                name: _with_room(
                    figures_of({measure: values[place] for measure, values in by_class.items()}),
                    fewest,
                    sensitivity=patients[place],
                    coverage=patients[place],
                    specificity=everyone - patients[place],
                )
                for place, name in enumerate(self.classes.names)
            },
        )

    def _variants(self, answered: Sequence[Item]) -> Iterator[Variant]:
        """Chance first, and the evaluated model last."""
        found = [self.folds[i.slides[0]].variants.get(self.entries[i.slides[0]].slide_id) for i in answered]
        scores = [each for each in found if each]
        if not scores:
            return
        compared = [item for item, each in zip(answered, found, strict=True) if each]
        (labels, own), weights = self._arrays(compared), self._weights(compared)
        # As in the paper, chance ranks the classes by how common they are among the tested slides.
        rows = {CHANCE: np.tile(np.bincount(labels, minlength=own.shape[1]) / len(labels), (len(labels), 1))}
        rows |= {name: np.array([each[name] for each in scores]) @ self.classes.members for name in scores[0]}
        reference, _ = measure_items(compared, weights)
        for name, probabilities in rows.items():
            measures, _ = metrics.measure(labels, probabilities, weights)
            differences = {measure: values - reference[measure] for measure, values in measures.items()}
            yield Variant(name=name, figures=figures_of(measures), differences=figures_of(differences))
        both = ", image and covariates" if self.folds[0].model.covariates else ""
        yield Variant(name=f"This model{both}", figures=figures_of(reference), differences={})

    def _arrays(self, answered: Sequence[Item]) -> tuple[Ints, Floats]:
        probabilities = np.array([item.probabilities for item in answered], float)
        return np.array([item.label for item in answered], int), probabilities.reshape(
            -1, len(self.classes.names)
        )

    def _weights(self, answered: Sequence[Item]) -> Floats:
        patients = [self.entries[item.slides[0]].patient for item in answered]
        return metrics.resample_patients(patients, self.seed)


def measure_items(answered: Sequence[Item], weights: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
    labels, probabilities = (
        np.array([getattr(i, name) for i in answered]) for name in ("label", "probabilities")
    )
    grades = None if answered[0].grade is None else np.array([item.grade for item in answered])
    return metrics.measure(labels, probabilities, weights, grades)


def split_items[Tested: (Item, ValueItem)](
    items: Sequence[Tested], columns: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str, Sequence[Tested]]]:
    """The items of each value of each column."""
    for column, cells in columns.items():
        by_value = defaultdict(list)
        for item in items:
            values = {cells[row] for row in item.slides}
            by_value[values.pop() if len(values) == 1 else SEVERAL].append(item)
        for value in sorted(by_value, key=lambda text: (text.isdigit() and len(text), text)):
            yield column, value, by_value[value]


def _with_room(figures: Figures, fewest: int, **patients: int) -> Figures:
    """No resample of a perfect score has an error, so its lower end is the exact binomial one."""
    return {
        name: each._replace(low=0.025 ** (1 / (patients.get(name) or fewest)))
        if each.low > 1 - 1e-9
        else each
        for name, each in figures.items()
    }


def figures_of(measures: Mapping[str, Floats]) -> Figures:
    return {
        name: Estimate(*metrics.interval(each)) for name, each in measures.items() if not np.isnan(each[0])
    }
