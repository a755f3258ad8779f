"""From a data to a finished model, in memory. `train` stores it; `evaluate` makes one for each fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_emmil.arrays import Arrays, Floats
from napari_emmil.features.encoders import CnnRef, NetworkRef, checksum_of
from napari_emmil.mil.em import class_percentiles
from napari_emmil.mil.ensemble import Stage
from napari_emmil.mil.fusion.conformal import conformal_thresholds
from napari_emmil.mil.fusion.regression_fit import USUAL_INVERSE_PENALTY, validate
from napari_emmil.mil.novelty import fit_novelty
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.threads import serial_blas
from napari_emmil.mil.thresholds import PERCENTILES, SIGMAS, Selection
from napari_emmil.model.record import Model, RoundSummary, Trial
from napari_emmil.model.result import blend_scales
from napari_emmil.model.run import CLASS_SCORES, CNN
from napari_emmil.progress import Notice, Progress
from napari_emmil.store.files import digest, prefixed
from napari_emmil.training.data import TrainingData
from napari_emmil.training.events import RoundFinished
from napari_emmil.training.slide_head import SlideModel, evidence_choices, fit_slide_model, fit_slide_scorers
from napari_emmil.training.threshold_search import MAP_EVIDENCE, choose_selection

SHARED_PATCH_WEIGHTS = (0.8, 0.2)
"""Four locations share one coarse patch, so under `pretrained` it counts for a quarter of a fine one."""


@dataclass(frozen=True, eq=False)
class History:
    """EM so far. Only the last stage keeps its weights."""

    stages: tuple[Stage, ...] = ()
    summaries: tuple[RoundSummary, ...] = ()


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    weights: Arrays
    network: NetworkRef
    slide_model: SlideModel
    history: History
    features: Mapping[str, Floats]
    """Of each training slide's sample, by slide id."""


def fit(
    data: TrainingData, resume: History | None = None, on_round: Callable[[History], None] = lambda _: None
) -> Fitted:
    with serial_blas():
        selection, trials = choose_selection(data)
        if trials:
            chosen = f"P1 (slide level) = {selection.p1:g} and P2 (class level) = {selection.p2:g}"
            data.report(Notice(f"Chose {chosen}."))
        history = run_rounds(data, selection, resume or History(), on_round)
        fit_slide_scorers(data, {block for choice in evidence_choices(data) for block in choice})
        return finish(data, selection, trials, history)


def run_rounds(
    data: TrainingData, selection: Selection, history: History, on_round: Callable[[History], None]
) -> History:
    rounds, ensemble = data.settings.rounds, data.ensemble
    for summary in history.summaries:
        data.report(RoundFinished(summary))
    data.report(Progress("EM rounds", len(history.stages), rounds + 1))
    for stage in ensemble.stages(selection, rounds, history.stages[-1] if history.stages else None):
        evidence = data.evidence(MAP_EVIDENCE if data.encoder else ["histogram"], ensemble.held_out(stage))
        features = np.stack([each.vector for each in evidence])
        validation = validate(features, data.examples, [USUAL_INVERSE_PENALTY])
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
        data.report(Progress("EM rounds", stage.index + 1, rounds + 1))
    data.report(Progress("EM rounds", rounds + 1, rounds + 1))
    return history


def finish(data: TrainingData, selection: Selection, trials: tuple[Trial, ...], history: History) -> Fitted:
    """Everything that follows EM: the regression, its calibration, class scores for P2, and novelty."""
    settings, patch_model, last = data.settings, data.model, history.stages[-1]
    held_out = data.ensemble.held_out(last)
    slide_model = fit_slide_model(data, held_out, evidence_choices(data), settings.covariates)
    scales = len(settings.mpp)
    scale_weights = SHARED_PATCH_WEIGHTS if data.encoder and scales == 2 else (1 / scales,) * scales

    network = data.encoder or CnnRef.of(last.states[0], len(patch_model.patch_classes))
    features = data.features or data.project(network)
    weights = dict(patch_model.weights)
    for member, state in enumerate(last.states):
        weights |= prefixed(f"{member}/" if data.encoder else CNN, state)
    weights[CLASS_SCORES] = _class_scores(data, [blend_scales(each, scale_weights) for each in held_out])
    held = [data.bags[row] for row in data.ensemble.held]
    weights["novelty"], unfamiliar_from = fit_novelty(
        [bag.typical_part(features[bag.key][0]) for bag in held]
    )

    validation, background = slide_model.validation, patch_model.background
    plausible_from = conformal_thresholds(
        validation.probabilities, data.examples.labels, data.examples.patients
    )
    model = Model(
        id=checksum_of(weights),
        settings=settings.model_copy(update={"encoder": data.encoder.name if data.encoder else ""}),
        classes=patch_model.classes,
        patch_classes=patch_model.patch_classes,
        background=None if background is None else patch_model.classes[background],
        selection=selection,
        search=trials,
        history=history.summaries,
        encoder_checksum=data.encoder.checksum if data.encoder else None,
        members=len(last.states),
        scale_weights=scale_weights,
        evidence=slide_model.evidence,
        covariates=slide_model.covariates,
        features=slide_model.features,
        regression=slide_model.regression,
        plausible_from=plausible_from if validation.by_fold else (0.0,) * len(plausible_from),
        unfamiliar_from=unfamiliar_from,
        patients_by_class=data.patients_by_class,
    )
    model = model.model_copy(update={"id": digest(model.model_dump_json())})
    return Fitted(model, weights, network, slide_model, history, features)


def _class_scores(data: TrainingData, probabilities: Sequence[Floats]) -> Floats:
    """(classes, SIGMAS, PERCENTILES) of the held-out slides' smoothed P(own label)."""
    bags = [data.bags[row] for row in data.ensemble.held]
    by_sigma = []
    for done, sigma in enumerate(SIGMAS, start=1):
        pairs = zip(bags, probabilities, strict=True)
        scores = [
            Smoother(bag.coords[bag.typical], sigma)(each[bag.typical, bag.label]) for bag, each in pairs
        ]
        by_class = class_percentiles(bags, scores, PERCENTILES.astype(float))
        by_sigma.append([by_class[label] for label in sorted(by_class)])
        data.report(Progress("Calibrating", done, len(SIGMAS)))
    return np.array(by_sigma, np.float32).swapaxes(0, 1)
