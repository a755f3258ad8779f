"""From the answers for a number or a risk to figures."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.covariates import Covariate
from napari_emmil.evaluation.folds import FoldResult
from napari_emmil.evaluation.record import Curve, Figures, Group, ValueItem, ValueScoring
from napari_emmil.evaluation.scoring import figures_of, split_items
from napari_emmil.mil.measures import metrics, value_metrics
from napari_emmil.model.answer import Answer
from napari_emmil.model.record import Model
from napari_emmil.model.result import Summary
from napari_emmil.model.target import Case, Ordered


def measure_values(items: Sequence[ValueItem], weights: Floats) -> dict[str, Floats]:
    """Of items that have an answer."""
    truth, said = np.array([(item.truth, item.value) for item in items], float).T
    if items[0].event is not None:
        events = np.array([item.event for item in items])
        folds = np.unique([item.fold for item in items], return_inverse=True)[1]
        return {"c_index": value_metrics.concordance(truth, events, said, folds, weights)}
    found = value_metrics.agreement(truth, said, weights)
    if all(item.interval for item in items):
        low, high = np.array([item.interval for item in items]).T
        found["interval_coverage"] = metrics.share((low <= truth) & (truth <= high), weights)
    return found


@dataclass(frozen=True, eq=False)
class ValueScorer:
    """`folds`, and the sequences of `columns`, follow the cohort of tested slides."""

    cohort: Cohort
    folds: Sequence[FoldResult]
    columns: Mapping[str, Sequence[str]]
    seed: int

    def scorings(self) -> list[ValueScoring]:
        """Survival is a patient's, so it is not counted by slide."""
        entries, slides_of = self.cohort.entries, defaultdict(list)
        for row, entry in enumerate(entries):
            slides_of[entry.patient].append(row)
        patients = self._scoring("patient", [self._item(*each) for each in sorted(slides_of.items())])
        if patients.kind == "survival":
            return [patients]
        return [
            self._scoring("slide", [self._item(e.name, [row]) for row, e in enumerate(entries)]),
            patients,
        ]

    def _summaries(self, rows: Sequence[int]) -> list[Summary]:
        said = (self.folds[row].predictions[self.cohort.entries[row].slide_id] for row in rows)
        return [each.summary for each in said if each.summary]

    def _case(self, rows: Sequence[int]) -> Case | None:
        summaries = self._summaries(rows)
        return self.folds[rows[0]].model.target.case(summaries) if summaries else None

    def _item(self, name: str, rows: Sequence[int]) -> ValueItem:
        fold, case = self.folds[rows[0]], self._case(rows)
        known = [outcome for row in rows if (outcome := self.cohort.entries[row].outcome)]
        target, values = fold.model.target, [each.value for each in known]
        score = case.score if case else None
        return ValueItem(
            name=name,
            slides=tuple(rows),
            fold=fold.name,
            truth=max(values) if isinstance(target, Ordered) and target.highest else np.mean(values),
            event=known[0].event,
            value=score.value if score else None,
            interval=score.interval if score else None,
            group=case.prediction if case else "",
        )

    def _scoring(self, level: Literal["slide", "patient"], items: Sequence[ValueItem]) -> ValueScoring:
        outcome, answered = self.cohort.outcome, [item for item in items if item.value is not None]
        assert outcome
        assert outcome.kind != "ordinal"
        has_events = any(item.event for item in answered)
        return ValueScoring(
            level=level,
            kind=outcome.kind,
            column=outcome.columns[0],
            items=tuple(items),
            groups=tuple(self._group(*each) for each in [("", "", items), *split_items(items, self.columns)]),
            curves=tuple(self._curves(answered)) if outcome.kind == "survival" else (),
            hazard_ratios=self._hazard_ratios(answered) if has_events else {},
        )

    def _group(self, column: str, value: str, items: Sequence[ValueItem]) -> Group:
        answered = [item for item in items if item.value is not None]
        figures = figures_of(measure_values(answered, self._weights(answered))) if answered else {}
        lacking = len(items) - len(answered)
        return Group(
            column=column, value=value, count=len(items), unanswered=lacking, figures=figures, by_class={}
        )

    def _curves(self, answered: Sequence[ValueItem]) -> Iterator[Curve]:
        from scipy.stats import CensoredData, ecdf  # slow to import

        for name in self.cohort.classes:
            if own := [item for item in answered if item.group == name]:
                times, censored = [item.truth for item in own], [not item.event for item in own]
                curve = ecdf(CensoredData.right_censored(times, censored)).sf
                points = zip(curve.quantiles.tolist(), curve.probabilities.tolist(), strict=True)
                yield Curve(name=name, patients=len(own), events=censored.count(False), points=tuple(points))

    def _hazard_ratios(self, answered: Sequence[ValueItem]) -> Figures:
        """Each line is a Cox model of the tested patients. The last holds the image and every covariate."""
        low, high = self.cohort.classes
        image = np.array([self._image_risk(item) for item in answered])
        image /= image.std() or 1
        models = [
            {
                f"{high.capitalize()} against {low}": np.array(
                    [item.group == high for item in answered], float
                )
            },
            {"Image, per standard deviation": image},
        ]
        if covariates := dict(self._covariates([item.slides[0] for item in answered])):
            models.append({"Image beside the covariates, per standard deviation": image} | covariates)
        times, events = np.array([i.truth for i in answered]), np.array([i.event for i in answered])
        found: dict[str, Floats] = {}
        for model in models:
            if varied := {name: values for name, values in model.items() if np.ptp(values)}:
                features = np.column_stack(list(varied.values()))
                ratios = value_metrics.hazard_ratios(times, events, features, self._weights(answered))
                found |= zip(varied, ratios, strict=True)
        return figures_of(found)

    def _image_risk(self, item: ValueItem) -> float:
        model, summaries, case = (
            self.folds[item.slides[0]].model,
            self._summaries(item.slides),
            self._case(item.slides),
        )
        if case and case.deciding is not None:
            summaries = [summaries[case.deciding]]
        risks = [_image_terms(model, each.answer) for each in summaries]
        return float(np.average(risks, weights=[each.locations for each in summaries]))

    def _covariates(self, rows: Sequence[int]) -> Iterator[tuple[str, Floats]]:
        """A category is set against the first. A missing value counts as the mean."""
        for name in (each.name for each in self.folds[0].model.covariates):
            cells = self.cohort.subset(rows).column(name)
            covariate = Covariate.from_cells(name, cells)
            known = np.ma.masked_invalid(covariate.encode(cells))
            columns = np.where(known.mask, known.mean(axis=0).filled(0), known.data).T
            if not covariate.levels:
                yield from ((f"{name}, per unit", column) for column in columns)
            else:
                titles = (f"{term} against {covariate.levels[0]}" for term in covariate.terms[1:])
                yield from zip(titles, columns[1:], strict=True)

    def _weights(self, answered: Sequence[ValueItem]) -> Floats:
        return metrics.resample_patients(
            [self.cohort.entries[i.slides[0]].patient for i in answered], self.seed
        )


def _image_terms(model: Model, answer: Answer) -> float:
    assert model.scale
    pairs = zip(model.features, answer.terms, strict=True)
    return (
        sum(terms[-1] - terms[0] for each, terms in pairs if each.block != "covariates") / model.scale.slope
    )
