"""From training data to a model, in memory. `train` stores it; `evaluate` makes one for each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_emmil.arrays import Arrays, Floats
from napari_emmil.features.encoders import NetworkRef, checksum_of
from napari_emmil.features.recipe import has_map
from napari_emmil.mil.em import class_percentiles
from napari_emmil.mil.ensemble import Stage
from napari_emmil.mil.fusion.conformal import conformal_thresholds
from napari_emmil.mil.fusion.regression_fit import Validation
from napari_emmil.mil.novelty import fit_novelty
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.threads import serial_blas
from napari_emmil.mil.thresholds import PERCENTILES, SIGMAS, Selection
from napari_emmil.model.predictor import Predictor
from napari_emmil.model.record import (
    EM_DECLINED,
    Confound,
    Model,
    Origin,
    RoundSummary,
    Trial,
    background_text,
)
from napari_emmil.model.result import blend_scales
from napari_emmil.model.run import CLASS_SCORES
from napari_emmil.progress import Notice, Progress
from napari_emmil.store.files import digest
from napari_emmil.training.background import survey
from napari_emmil.training.confounds import find_confounds
from napari_emmil.training.data import TrainingData
from napari_emmil.training.events import RoundFinished
from napari_emmil.training.slide_head import SlideModel, evidence_choices, fit_slide_model
from napari_emmil.training.slide_scorers import fit_slide_scorers
from napari_emmil.training.threshold_search import choose_selection, validate_maps

_ROUNDS = "Learning, round by round"


@dataclass(frozen=True, eq=False)
class History:
    """EM so far. Only the last stage keeps its weights."""

    stages: tuple[Stage, ...] = ()
    summaries: tuple[RoundSummary, ...] = ()


@dataclass(frozen=True, eq=False)
class Fitted:
    predictor: Predictor
    network: NetworkRef
    data: TrainingData
    """With the features and the weights that were fitted beside EM."""
    slide_model: SlideModel
    history: History

    @property
    def model(self) -> Model:
        return self.predictor.model

    @property
    def weights(self) -> Arrays:
        return self.predictor.weights


def fit(
    data: TrainingData, resume: History | None = None, on_round: Callable[[History], None] = lambda _: None
) -> Fitted:
    with serial_blas():
        data, origin = survey(data)
        if origin != "user":
            data.report(Notice(f"Background class: {background_text(data.target.background, origin)}."))
        for text in data.rules.notices:
            data.report(Notice(text))
        selection, rounds, trials = choose_selection(data)
        if trials:
            chosen = f"Chose the thresholds: {selection.p1:g} for a slide, {selection.p2:g} for a class."
            data.report(Notice(chosen if rounds else EM_DECLINED))
        history = run_rounds(data, selection, rounds, resume or History(), on_round)
        scorers = fit_slide_scorers(data, {block for choice in evidence_choices(data) for block in choice})
        data = data.with_weights(scorers)
        fitted = finish(data, origin, selection, trials, history)
    for warning in fitted.model.warnings:
        data.report(Notice(warning))
    return fitted


def run_rounds(
    data: TrainingData,
    selection: Selection,
    rounds: int,
    history: History,
    on_round: Callable[[History], None],
) -> History:
    ensemble = data.ensemble
    for summary in history.summaries:
        data.report(RoundFinished(summary))
    data.report(Progress(_ROUNDS, len(history.stages), rounds + 1))
    for stage in ensemble.stages(selection, rounds, history.stages[-1] if history.stages else None):
        validation = validate_maps(data, ensemble, stage)
        summary = RoundSummary(
            index=stage.index,
            loss=float(np.mean([each.loss for each in stage.rounds])),
            kept_share=float(np.mean([each.kept_share for each in stage.rounds])),
            validation_accuracy=validation.accuracy if validation.by_fold else None,
        )
        earlier = (replace(each, states=[], held_out=[]) for each in history.stages)
        history = History((*earlier, stage), (*history.summaries, summary))
        on_round(history)
        data.report(RoundFinished(summary))
        data.report(Progress(_ROUNDS, stage.index + 1, rounds + 1))
    data.report(Progress(_ROUNDS, rounds + 1, rounds + 1))
    return history


def finish(
    data: TrainingData, origin: Origin, selection: Selection, trials: tuple[Trial, ...], history: History
) -> Fitted:
    """Everything that follows EM: the regression, its calibration, class scores for P2, and novelty."""
    settings, method, target, last = data.settings, data.method, data.target, history.stages[-1]
    encoder = method.encoder
    held_out = data.ensemble.held_out(last)
    slide_model = fit_slide_model(data, held_out, evidence_choices(data), settings.covariates)
    scale_weights = method.scale_weights(len(settings.mpp))

    network = method.network(last.states, len(data.patch_model.patch_classes))
    data = data if data.features else data.projected(network)
    weights = data.patch_model.weights | method.weights(last.states) | data.nulls(held_out)
    weights |= data.rules.weights
    weights[CLASS_SCORES] = _class_scores(data, [blend_scales(each, scale_weights) for each in held_out])
    held = [data.bags[row] for row in data.ensemble.held]
    weights["novelty"], unfamiliar_from = fit_novelty(
        [bag.typical_part(data.features[bag.key][0]) for bag in held]
    )

    validation = slide_model.validation
    plausible_from = conformal_thresholds(
        validation.probabilities, data.examples.labels, data.examples.patients
    )
    model = Model(
        id=checksum_of(weights),
        settings=settings.model_copy(update={"encoder": encoder.name if encoder else ""}),
        classes=target.classes,
        patch_classes=data.patch_model.patch_classes,
        background=target.background,
        selection=selection,
        search=trials,
        history=history.summaries,
        encoder_checksum=encoder.checksum if encoder else None,
        preprocessing=encoder.preprocessing if encoder else None,
        int8=network.int8,
        members=len(last.states),
        scale_weights=scale_weights,
        evidence=slide_model.evidence,
        covariates=slide_model.covariates,
        features=slide_model.features,
        regression=slide_model.regression,
        plausible_from=plausible_from if validation.by_fold else (0.0,) * len(plausible_from),
        unfamiliar_from=unfamiliar_from,
        patients_by_class=data.patients_by_class,
        background_from=origin,
        prevalence=target.prevalence(settings.prevalence, data.patients_by_class),
        tail_draws=data.patch_model.tail_draws,
        rules=data.rules.wordings,
        confounds=_confounds(data, validation) if validation.by_fold else (),
        scale=slide_model.scale,
    )
    model = model.model_copy(update={"id": digest(model.model_dump_json())})
    return Fitted(Predictor(model, weights), network, data, slide_model, history)


def _confounds(data: TrainingData, validation: Validation) -> tuple[Confound, ...]:
    held = [data.samples[row] for row in data.ensemble.held]
    areas, colours = [each.tissue_cells for each in held], [each.colour for each in held]
    cohort = data.cohort.subset(data.ensemble.held)
    return find_confounds(cohort, data.settings.site_column, areas, colours, validation.probabilities)


def _class_scores(data: TrainingData, probabilities: Sequence[Floats]) -> Floats:
    """(classes, SIGMAS, PERCENTILES) of the held-out slides' smoothed P(own label)."""
    bags = [data.bags[row] for row in data.ensemble.held]
    by_sigma = []
    sigmas = SIGMAS if has_map(data.settings) else SIGMAS[:1]  # with no neighbours, all are alike
    for done, sigma in enumerate(sigmas, start=1):
        pairs = zip(bags, probabilities, strict=True)
        scores = [
            Smoother(bag.coords[bag.typical], sigma)(each[bag.typical, bag.label]) for bag, each in pairs
        ]
        by_class = class_percentiles(bags, scores, PERCENTILES.astype(float))
        by_sigma.append([by_class[label] for label in sorted(by_class)])
        data.report(Progress("Calibrating", done, len(sigmas)))
    return np.array(by_sigma * (len(SIGMAS) // len(sigmas)), np.float32).swapaxes(0, 1)
