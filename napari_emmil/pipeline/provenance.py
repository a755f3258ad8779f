"""What a run records about each slide that it was trained on."""

import numpy as np

from napari_emmil.mil.ensemble import NEVER
from napari_emmil.pipeline.fitting import Fitted
from napari_emmil.pipeline.judge import Judge, descriptors
from napari_emmil.pipeline.study import Study
from napari_emmil.store.model import TrainingSlide
from napari_emmil.store.results import blend_scales
from napari_emmil.store.runs import SlideRounds


def training_slides(study: Study, fitted: Fitted) -> tuple[TrainingSlide, ...]:
    validation, ensemble = fitted.slide_model.validation, study.ensemble
    answers = zip(validation.examples.folds.tolist(), validation.probabilities.tolist(), strict=True)
    validated = dict(zip(ensemble.held, answers, strict=True)) if validation.by_fold else {}
    lenders = {bag.patient for member in ensemble.members for bag in ensemble.lenders(member)}
    return tuple(
        TrainingSlide(
            name=sample.entry.name,
            path=sample.entry.path.absolute(),
            grid=sample.grid,
            slide_id=sample.entry.slide_id,
            patient=sample.entry.patient,
            label=sample.entry.label,
            mpp=sample.entry.mpp,
            held_out_by=None if fold == NEVER else fold,
            regression_fold=validated[row][0] if row in validated else None,
            probabilities=validated[row][1] if row in validated else None,
            lent=sample.entry.patient in lenders,
        )
        for row, (sample, fold) in enumerate(zip(study.samples, ensemble.folds.tolist(), strict=True))
    )


def slide_rounds(study: Study, fitted: Fitted) -> dict[str, SlideRounds]:
    ensemble, patch_model = study.ensemble, Judge(fitted.model, fitted.weights).patch_model
    seen_at = {
        bag.key: (member, place)
        for member in ensemble.members
        for place, bag in enumerate(ensemble.trained_by(member))
    }
    replays = {}
    for sample, bag, fold in zip(study.samples, study.bags, ensemble.folds, strict=True):
        member, place = seen_at.get(bag.key, (0, 0))
        rounds = [stage.rounds[member] for stage in fitted.history.stages] if bag.key in seen_at else []
        features, shape = fitted.features[bag.key], (len(rounds), len(bag.coords))
        outputs = None if study.encoder else sample.embeddings(fitted.network)  # heads need only the features
        vectors, index = (outputs.vectors, outputs.index) if outputs else ((), ())
        by_scale = patch_model.by_scale(vectors, index, features, max(fold, 0))
        replays[bag.key] = SlideRounds(
            cells=bag.coords,
            maps=np.array([each.probabilities[place] for each in rounds], np.float32).reshape(shape),
            kept=np.array([each.kept[place] for each in rounds], bool).reshape(shape),
            probabilities=blend_scales(by_scale, fitted.model.scale_weights),
            descriptors=descriptors(features),
        )
    return replays
