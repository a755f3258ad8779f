"""A model for each fold, from its training patients alone, and its answers for the patients left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import CohortError, SlideError
from napari_emmil.evaluation.baselines import PatchVariant, Pooled, VariantInput, Variants
from napari_emmil.evaluation.folds import FoldResult, require_trainable, training_answers
from napari_emmil.evaluation.output_folder import Output
from napari_emmil.export.tables import slide_row
from napari_emmil.features.cohorts import has_pixels
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.encoders import EncoderRef, MorphologyRef, NetworkRef
from napari_emmil.features.extract import embed_slide, without_exclusions
from napari_emmil.features.task import SlideTask
from napari_emmil.mil.ensemble import Stage
from napari_emmil.mil.threads import serial_blas
from napari_emmil.model.predictor import Predictor
from napari_emmil.model.result import Inputs
from napari_emmil.model.rules import without
from napari_emmil.nets.device import Device
from napari_emmil.prediction.batch import Prediction, unanswered
from napari_emmil.prediction.kept_results import ResultKey
from napari_emmil.progress import Event, Notice, Progress, Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.files import digest
from napari_emmil.study.marks import Marks
from napari_emmil.training.checkpoints import load_history, save_history
from napari_emmil.training.data import TrainingData
from napari_emmil.training.fit import Fitted, History, fit
from napari_emmil.training.record import training_slides
from napari_emmil.training.samples import Sample, sample_slides
from napari_emmil.workers.map_slides import map_slides


@dataclass(frozen=True, eq=False)
class _HeldOutSlide:
    name: str
    task: SlideTask
    marks: Marks
    inputs: Inputs
    predictor: Predictor
    patch_variants: Mapping[str, PatchVariant]


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Slides are read when the first unfinished fold needs them, and then serve every fold."""

    cohort: Cohort
    marks: Mapping[str, Marks]
    plan: Mapping[str, set[str]]
    """The ids of the slides that each fold tests."""
    settings: Settings
    compare: bool
    encoder: EncoderRef | None
    hardware: Device
    device: str
    scheduler: str | None
    report: Reporter

    def run(self, output: Output) -> list[FoldResult]:
        folds = []
        for number, (name, tested) in enumerate(self.plan.items()):
            title = f"Fold {number + 1} of {len(self.plan)}"
            if fold := output.finished_fold(number):
                self.report(Notice(f"{title} was finished before."))
            else:
                fold = self._fold(name, tested, output, partial(_within, title, self.report))
                output.keep_fold(number, fold)
            folds.append(fold)
        return folds

    @cached_property
    def _samples(self) -> list[Sample]:
        samples = sample_slides(
            self.cohort, self.marks, self.settings, self.encoder, self.device, self.scheduler, self.report
        )
        for name, tested in self.plan.items():
            rest = tuple(sample.entry for sample in samples if sample.entry.slide_id not in tested)
            usable = replace(self.cohort, entries=rest)
            require_trainable(usable, name, " and the slides with no usable tissue")
        return samples

    @cached_property
    def _morphology(self) -> dict[str, Floats]:
        """Of each slide by itself, so it is the same in every fold."""
        found = {}
        for index, outcome in map_slides(_describe, self._samples, "NM-LBP", self.scheduler, self.report):
            if isinstance(outcome, SlideError):
                raise CohortError(str(outcome))
            found[self._samples[index].entry.slide_id] = outcome
        return found

    def _fold(self, name: str, tested: set[str], output: Output, report: Reporter) -> FoldResult:
        training = [sample for sample in self._samples if sample.entry.slide_id not in tested]
        data = TrainingData.of(
            training,
            self.cohort.classes,
            self.settings,
            self.encoder,
            self.hardware,
            report,
            None,
            self.scheduler,
        )
        fitted, first = _fit(data, output)
        variants = Variants(fitted)
        if self.compare and has_pixels(self.cohort):
            variants.add_morphology(self._morphology)
        with serial_blas():
            if self.compare:
                variants.add_networks(first)
            if self.settings.covariates and not data.target.has_values:
                variants.add_covariates()

        cohort = self.cohort.subset(i for i, e in enumerate(self.cohort.entries) if e.slide_id in tested)
        cells = {each.name: cohort.column(each.name) for each in fitted.model.covariates}
        predictor, tests = fitted.predictor, []
        for row, entry in enumerate(cohort.entries):
            known = {name: column[row] for name, column in cells.items()}
            tests.append(self._test(entry, known, fitted.network, predictor, variants.patch_variants))

        predictions, scores = {}, {}
        for index, outcome in map_slides(_predict, tests, "Testing", self.scheduler, report):
            test, entry = tests[index], cohort.entries[index]
            if isinstance(outcome, SlideError):
                predictions[entry.slide_id] = unanswered(entry.name, entry.path, fitted.model, outcome)
            else:
                predictions[entry.slide_id], pooled = outcome
                scores[entry.slide_id] = variants.scores(
                    VariantInput(entry.slide_id, test.inputs.covariates, pooled)
                )
        answers = training_answers(training_slides(fitted))
        return FoldResult(
            name=name, model=fitted.model, predictions=predictions, variants=scores, training=answers
        )

    def _test(
        self,
        entry: Entry,
        covariates: dict[str, str],
        network: NetworkRef,
        predictor: Predictor,
        patch_variants: Mapping[str, PatchVariant],
    ) -> _HeldOutSlide:
        task, marks = (
            SlideTask.of(entry, self.settings, network, self.device),
            self.marks[entry.slide_id],
        )
        inputs = ResultKey.of(predictor.model, entry, marks, covariates).inputs
        return _HeldOutSlide(entry.name, task, marks, inputs, predictor, patch_variants)


def _fit(data: TrainingData, output: Output) -> tuple[Fitted, Stage | None]:
    """The fold's model and, unless it was resumed from later on, its first M step."""
    checkpoint = output.checkpoint(digest([(bag.key, bag.coords.tolist()) for bag in data.bags]))
    first: list[Stage] = []

    def keep(history: History) -> None:
        first.extend(history.stages if len(history.stages) == 1 else ())
        if data.method.checkpoints:
            save_history(checkpoint, history)

    return fit(data, load_history(checkpoint), keep), next(iter(first), None)


def _predict(test: _HeldOutSlide, report: Reporter) -> tuple[Prediction, dict[str, Pooled]]:
    """On every location, as `predict` would."""

    def embed(network: NetworkRef | None) -> Embeddings:
        whole = embed_slide(replace(test.task, network=network), report)
        return without_exclusions(whole, test.marks, test.task.slide.path.name)

    own, predictor = embed(test.task.network), test.predictor
    result = predictor.result(
        own, test.inputs, replace(predictor.fold_choice(), role="held out", out_of_fold=True)
    )
    if result.ruled_cells is not None:
        own = without(own, result.quality[*own.cells.T] == Quality.RULED_OUT, predictor.model.geometry)
    pooled = {
        name: variant.pool(own if variant.network == test.task.network else embed(variant.network))
        for name, variant in test.patch_variants.items()
    }
    return Prediction(test.name, result.summary, slide_row(test.name, predictor.model, result), False), pooled


def _describe(sample: Sample, report: Reporter) -> Floats:
    """The mean and the deviation of each hand-made feature over the sampled locations."""
    embeddings = sample.embeddings(MorphologyRef(), report).only(np.flatnonzero(~sample.added))
    rows: Sequence[Floats] = [v[i] for v, i in zip(embeddings.vectors, embeddings.index, strict=True)]
    return np.concatenate([np.r_[each.mean(axis=0), each.std(axis=0)] for each in rows], dtype=np.float64)


def _within(fold: str, report: Reporter, event: Event) -> None:
    match event:
        case Progress():
            report(replace(event, stage=f"{fold}: {event.stage}"))
        case Notice(text):
            report(Notice(f"{fold}: {text}"))
        case _:  # a round's validation accuracy would be taken for a test result
            report(Event())
