"""From a study to a finished model, in memory. `train` stores it; `evaluate` makes one for each fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_emmil.arrays import Arrays, Floats
from napari_emmil.mil.conformal import conformal_thresholds
from napari_emmil.mil.em import class_percentiles
from napari_emmil.mil.ensemble import Stage
from napari_emmil.mil.fusion import USUAL_INVERSE_PENALTY, validate
from napari_emmil.mil.novelty import fit_novelty
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.threads import serial_blas
from napari_emmil.mil.thresholds import PERCENTILES, SIGMAS, Selection
from napari_emmil.pipeline.events import RoundFinished
from napari_emmil.pipeline.networks import CnnRef, NetworkRef, checksum_of
from napari_emmil.pipeline.search import MAP_EVIDENCE, choose_selection
from napari_emmil.pipeline.slide_model import SlideModel, evidence_choices, fit_slide_model, fit_slide_scorers
from napari_emmil.pipeline.study import Study
from napari_emmil.progress import Notice, Progress
from napari_emmil.store.files import digest, prefixed
from napari_emmil.store.model import Model, RoundSummary, Trial
from napari_emmil.store.results import blend_scales
from napari_emmil.store.runs import CLASS_SCORES, CNN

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
    study: Study, resume: History | None = None, on_round: Callable[[History], None] = lambda _: None
) -> Fitted:
    with serial_blas():
        selection, trials = choose_selection(study)
        if trials:
            chosen = f"P1 (slide level) = {selection.p1:g} and P2 (class level) = {selection.p2:g}"
            study.report(Notice(f"Chose {chosen}."))
        history = run_rounds(study, selection, resume or History(), on_round)
        fit_slide_scorers(study, {block for choice in evidence_choices(study) for block in choice})
        return finish(study, selection, trials, history)


def run_rounds(
    study: Study, selection: Selection, history: History, on_round: Callable[[History], None]
) -> History:
    rounds, ensemble = study.settings.rounds, study.ensemble
    for summary in history.summaries:
        study.report(RoundFinished(summary))
    study.report(Progress("EM rounds", len(history.stages), rounds + 1))
    for stage in ensemble.stages(selection, rounds, history.stages[-1] if history.stages else None):
        evidence = study.evidence(MAP_EVIDENCE if study.encoder else ["histogram"], ensemble.held_out(stage))
        features = np.stack([each.vector for each in evidence])
        validation = validate(features, study.examples, [USUAL_INVERSE_PENALTY])
        summary = RoundSummary(
            index=stage.index,
            loss=float(np.mean([each.loss for each in stage.rounds])),
            kept_share=float(np.mean([each.kept_share for each in stage.rounds])),
            validation_accuracy=validation.accuracy if validation.by_fold else None,
        )
        earlier = (replace(each, states=[], held_out=[]) for each in history.stages)
        history = History((*earlier, stage), (*history.summaries, summary))
        on_round(history)
        study.report(RoundFinished(summary))
        study.report(Progress("EM rounds", stage.index + 1, rounds + 1))
    study.report(Progress("EM rounds", rounds + 1, rounds + 1))
    return history


def finish(study: Study, selection: Selection, trials: tuple[Trial, ...], history: History) -> Fitted:
    """Everything that follows EM: the regression, its calibration, class scores for P2, and novelty."""
    settings, patch_model, last = study.settings, study.model, history.stages[-1]
    held_out = study.ensemble.held_out(last)
    slide_model = fit_slide_model(study, held_out, evidence_choices(study), settings.covariates)
    scales = len(settings.mpp)
    scale_weights = SHARED_PATCH_WEIGHTS if study.encoder and scales == 2 else (1 / scales,) * scales

    network = study.encoder or CnnRef.of(last.states[0], len(patch_model.patch_classes))
    features = study.features or study.project(network)
    weights = dict(patch_model.weights)
    for member, state in enumerate(last.states):
        weights |= prefixed(f"{member}/" if study.encoder else CNN, state)
    weights[CLASS_SCORES] = _class_scores(study, [blend_scales(each, scale_weights) for each in held_out])
    held = [study.bags[row] for row in study.ensemble.held]
    weights["novelty"], unfamiliar_from = fit_novelty(
        [bag.typical_part(features[bag.key][0]) for bag in held]
    )

    validation, background = slide_model.validation, patch_model.background
    plausible_from = conformal_thresholds(
        validation.probabilities, study.examples.labels, study.examples.patients
    )
    model = Model(
        id=checksum_of(weights),
        settings=settings.model_copy(update={"encoder": study.encoder.name if study.encoder else ""}),
        classes=patch_model.classes,
        patch_classes=patch_model.patch_classes,
        background=None if background is None else patch_model.classes[background],
        selection=selection,
        search=trials,
        history=history.summaries,
        encoder_checksum=study.encoder.checksum if study.encoder else None,
        members=len(last.states),
        scale_weights=scale_weights,
        evidence=slide_model.evidence,
        covariates=slide_model.covariates,
        features=slide_model.features,
        regression=slide_model.regression,
        plausible_from=plausible_from if validation.by_fold else (0.0,) * len(plausible_from),
        unfamiliar_from=unfamiliar_from,
        patients_by_class=study.patients_by_class,
    )
    model = model.model_copy(update={"id": digest(model.model_dump_json())})
    return Fitted(model, weights, network, slide_model, history, features)


def _class_scores(study: Study, probabilities: Sequence[Floats]) -> Floats:
    """(classes, SIGMAS, PERCENTILES) of the held-out slides' smoothed P(own label)."""
    bags = [study.bags[row] for row in study.ensemble.held]
    by_sigma = []
    for done, sigma in enumerate(SIGMAS, start=1):
        pairs = zip(bags, probabilities, strict=True)
        scores = [
            Smoother(bag.coords[bag.typical], sigma)(each[bag.typical, bag.label]) for bag, each in pairs
        ]
        by_class = class_percentiles(bags, scores, PERCENTILES.astype(float))
        by_sigma.append([by_class[label] for label in sorted(by_class)])
        study.report(Progress("Calibrating", done, len(SIGMAS)))
    return np.array(by_sigma, np.float32).swapaxes(0, 1)
