"""Putting the folds' answers together, with all that a reader must know beside the figures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import EmmilError
from napari_emmil.evaluation.comparison import paired
from napari_emmil.evaluation.external import NO_OVERLAP, OVERLAP
from napari_emmil.evaluation.folds import FoldResult
from napari_emmil.evaluation.merged_classes import Classes
from napari_emmil.evaluation.output_folder import Output
from napari_emmil.evaluation.record import Evaluation, Scoring, TestedSlide
from napari_emmil.evaluation.scoring import Scorer
from napari_emmil.evaluation.value_scoring import ValueScorer
from napari_emmil.export.html.facts import model_facts
from napari_emmil.export.tables import Row
from napari_emmil.model.record import Confound
from napari_emmil.model.target import Ordered
from napari_emmil.prediction.batch import Prediction
from napari_emmil.prediction.cases import case_row
from napari_emmil.progress import Progress, Reporter
from napari_emmil.text import listing
from napari_emmil.training.confounds import find_confounds

_TEST_FOLD = "test fold"
_STAGE = "Scoring"


@dataclass(frozen=True, eq=False)
class Results:
    cohort: Cohort
    folds: Sequence[FoldResult]
    columns: Mapping[str, Mapping[str, str]]
    """Those to group by, each with its values by slide id."""
    overlap: Mapping[str, str]
    """With a frozen run's training data, by slide id."""
    protocol: str
    warnings: Sequence[str]
    site_column: str | None
    sensitivity: float
    sites: Evaluation | None = None
    """The same cohort, with whole sites held out."""

    def publish(self, output: Output, ways: Sequence[Classes], seed: int, report: Reporter) -> Evaluation:
        """There are no `ways` to score the classes of a number or a risk."""
        columns = {name: [cells[e.slide_id] for e in self._entries] for name, cells in self.columns.items()}
        folds = [self._fold_of[entry.slide_id] for entry in self._entries]
        if len(self.folds) > 1:
            columns.setdefault(_TEST_FOLD, [fold.name for fold in folds])
        if set(self.overlap.values()) - {NO_OVERLAP}:
            columns[OVERLAP] = [self.overlap[entry.slide_id] for entry in self._entries]
        scorings: list[Scoring] = []
        warnings = [*self.warnings, *self._caveats()]
        for done, classes in enumerate(ways):
            report(Progress(_STAGE, done, len(ways)))
            scorer = Scorer(self._entries, folds, columns, classes, seed, self.sensitivity)
            by_patient, mixed = scorer.by_patient()
            scorings += [scorer.by_slide(), by_patient]
            if mixed:
                warnings.append(
                    f"{by_patient.title} leaves out the patients whose slides have different diagnoses "
                    f"({len(mixed)}): {listing(mixed)}. Their slides count by slide."
                )
        tested, values = replace(self.cohort, entries=tuple(self._entries)), []
        if ways:
            warnings += _flawless(scorings[0], tested.patients)
        else:
            values = ValueScorer(tested, folds, columns, seed).scorings()
        warnings += (str(problem) for problem in self.cohort.problems if problem.severity == "warning")
        confounds = self._confounds(ways)
        grave = [each.warning for each in confounds if each.is_grave] or self._flagged_in_training()
        warnings = (
            grave + warnings + [each.warning for each in confounds if each.explains and not each.is_grave]
        )
        evaluation = Evaluation(
            request=output.request,
            protocol=self.protocol,
            facts=self._facts(),
            warnings=tuple(warnings),
            slides=tuple(map(self._tested, self._entries)),
            scorings=tuple(scorings),
            confounds=confounds,
            values=tuple(values),
        )
        if self.sites:
            with suppress(EmmilError):  # --test-folds can leave no slide that both have tested
                names = ("patients held out", "sites held out")
                sites = paired(evaluation, self.sites, names, within_folds=True)
                evaluation = evaluation.model_copy(update={"sites": sites})
        report(Progress(_STAGE, 1, 1))  # the last chance to stop: what is written is finished
        output.publish(evaluation, {"slides.csv": list(self._slide_rows()), "cases.csv": self._case_rows()})
        return evaluation

    @cached_property
    def _fold_of(self) -> dict[str, FoldResult]:
        return {slide_id: fold for fold in self.folds for slide_id in fold.predictions}

    @cached_property
    def _entries(self) -> list[Entry]:
        return [entry for entry in self.cohort.entries if entry.slide_id in self._fold_of]

    def _prediction(self, entry: Entry) -> Prediction:
        return self._fold_of[entry.slide_id].predictions[entry.slide_id]

    def _tested(self, entry: Entry) -> TestedSlide:
        said = self._prediction(entry)
        note, path = str(said.row["note"]), entry.path.absolute()
        return TestedSlide(
            name=entry.name,
            path=path,
            slide_id=entry.slide_id,
            note=note,
            failed=said.failed,
            patient=entry.patient,
            fold=self._fold_of[entry.slide_id].name,
        )

    def _confounds(self, ways: Sequence[Classes]) -> tuple[Confound, ...]:
        """For a number or a risk, of its groups."""
        said = [(entry, summary) for entry in self._entries if (summary := self._prediction(entry).summary)]
        entries, summaries = [entry for entry, _ in said], [summary for _, summary in said]
        names, probabilities = (
            self.cohort.classes,
            np.array([each.answer.probabilities for each in summaries]),
        )
        if ways and said:
            names, probabilities = ways[0].names, probabilities @ ways[0].members
            entries = [replace(entry, label=names[ways[0].place(entry.label)]) for entry in entries]
        return find_confounds(
            replace(self.cohort, entries=tuple(entries), classes=names),
            self.site_column,
            [each.locations for each in summaries],
            [each.colour for each in summaries],
            probabilities,
        )

    def _flagged_in_training(self) -> list[str]:
        found = {c.name: c.warning for fold in self.folds for c in fold.model.confounds if c.is_grave}
        return [f"Among the training patients: {text}" for text in found.values()]

    def _caveats(self) -> Iterator[str]:
        said = [self._prediction(entry) for entry in self._entries]
        if missing := [each.slide for each in said if not each.summary]:
            yield (
                f"No answer for {len(missing)} of the {len(said)} slides, which no figure includes: "
                f"{listing(missing)}."
            )
        if limited := [each.slide for each in said if each.summary and each.summary.inputs.exclusions]:
            yield (
                f"A reviewer's outlines or artefacts limited what was read of {len(limited)} of the tested "
                f"slides: {listing(limited)}. If the reviewer knew the diagnosis, that flatters the figures."
            )

    def _facts(self) -> dict[str, str]:
        """What the folds' models have in common once, and the rest for each."""
        each = [model_facts(fold.model) for fold in self.folds]
        facts = {}
        for heading in dict.fromkeys(heading for found in each for heading in found):
            texts = [found.get(heading, "none") for found in each]
            lines = (f"Fold {fold.name}: {text}" for fold, text in zip(self.folds, texts, strict=True))
            facts[heading] = texts[0] if len(set(texts)) == 1 else "\n".join(lines)
        return facts

    def _slide_rows(self) -> Iterator[Row]:
        for entry in self._entries:
            fold = self._fold_of[entry.slide_id].name
            known: Row = {"slide": entry.name, "label": entry.label, "patient": entry.patient, "fold": fold}
            known |= _outcome_cells([entry], highest=False)
            overlap = {OVERLAP: self.overlap[entry.slide_id]} if self.overlap else {}
            yield known | self._prediction(entry).row | {"slide_id": entry.slide_id} | overlap

    def _case_rows(self) -> list[Row]:
        cases: dict[str, list[Entry]] = {}
        for entry in self._entries:
            cases.setdefault(entry.patient, []).append(entry)
        rows: list[Row] = []
        for patient, entries in sorted(cases.items()):
            fold, labels = self._fold_of[entries[0].slide_id], {entry.label for entry in entries}
            label = "; ".join(sorted(fold.model.target.case_labels(labels)))
            target = fold.model.target
            outcome = _outcome_cells(entries, isinstance(target, Ordered) and target.highest)
            row = case_row(fold.model, patient, {e.name: self._prediction(e).summary for e in entries})
            rows.append({"patient": patient, "label": label, "fold": fold.name} | outcome | row)
        return rows


def _outcome_cells(entries: Sequence[Entry], highest: bool) -> Row:
    """A number or a time takes the place of its group as the label."""
    known = [entry.outcome for entry in entries if entry.outcome and entry.outcome.kind != "ordinal"]
    if not known:
        return {}
    cells: Row = {"label": (max if highest else fmean)([each.value for each in known])}
    return cells if known[0].event is None else cells | {"event": int(known[0].event)}


def _flawless(by_slide: Scoring, patients: Sequence[str]) -> Iterator[str]:
    """Resampling cannot make an error appear, so give the exact binomial bound."""
    accuracy = by_slide.groups[0].figures.get("accuracy")
    if accuracy and accuracy.value == 1:
        count = len({patients[item.slides[0]] for item in by_slide.items if item.probabilities})
        yield (
            f"No answer was wrong, so some intervals have no width. With {count:,} patients, the true "
            f"accuracy may still be as low as {0.025 ** (1 / count):.3f}."
        )
