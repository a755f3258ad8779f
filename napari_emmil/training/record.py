"""What a run records about each slide that it was trained on."""

import numpy as np
from scipy.special import softmax

from napari_emmil.mil.ensemble import NEVER
from napari_emmil.model.predictor import descriptors
from napari_emmil.model.record import TrainingSlide
from napari_emmil.model.result import blend_scales
from napari_emmil.model.run import SlideRounds
from napari_emmil.training.fit import Fitted


def training_slides(fitted: Fitted) -> tuple[TrainingSlide, ...]:
    data = fitted.data
    validation, ensemble = fitted.slide_model.validation, data.ensemble
    probabilities = softmax(validation.logits + fitted.model.prior, axis=1)
    answers = zip(validation.examples.folds.tolist(), probabilities.tolist(), strict=True)
    validated = dict(zip(ensemble.held, answers, strict=True)) if validation.by_fold else {}
    lenders = {bag.patient for member in ensemble.members for bag in ensemble.lenders(member)}
    cells = {name: data.cohort.column(name) for name in data.settings.covariates}
    return tuple(
        TrainingSlide(
            name=sample.entry.name,
            path=sample.entry.path.absolute(),
            grid=sample.grid,
            slide_id=sample.entry.slide_id,
            patient=sample.entry.patient,
            label=sample.entry.label,
            stated_label=sample.entry.stated_label,
            mpp=sample.entry.mpp,
            held_out_by=None if fold == NEVER else fold,
            regression_fold=validated[row][0] if row in validated else None,
            probabilities=validated[row][1] if row in validated else None,
            lent=sample.entry.patient in lenders,
            plane=sample.entry.plane,
            covariates={name: column[row] for name, column in cells.items()},
            image=sample.entry.image,
            features_id=sample.entry.features_id,
            marks=sample.marks.digest,
        )
        for row, (sample, fold) in enumerate(zip(data.samples, ensemble.folds.tolist(), strict=True))
    )


def slide_rounds(fitted: Fitted) -> dict[str, SlideRounds]:
    data = fitted.data
    ensemble, patch_model = data.ensemble, fitted.predictor.patch_model
    seen_at = {
        bag.key: (member, place)
        for member in ensemble.members
        for place, bag in enumerate(ensemble.trained_by(member))
    }
    replays = {}
    for sample, bag, fold in zip(data.samples, data.bags, ensemble.folds, strict=True):
        member, place = seen_at.get(bag.key, (0, 0))
        rounds = [stage.rounds[member] for stage in fitted.history.stages] if bag.key in seen_at else []
        features, shape = data.features[bag.key], (len(rounds), len(bag.coords))
        outputs = (
            None if data.method.encoder else sample.embeddings(fitted.network)
        )  # heads need only the features
        vectors, index = (outputs.vectors, outputs.index) if outputs else ((), ())
        by_scale = patch_model.by_scale(vectors, index, bag.in_context(features), max(fold, 0))
        replays[bag.key] = SlideRounds(
            cells=bag.coords,
            maps=np.array([each.probabilities[place] for each in rounds], np.float32).reshape(shape),
            kept=np.array([each.kept[place] for each in rounds], bool).reshape(shape),
            probabilities=blend_scales(by_scale, fitted.model.scale_weights),
            descriptors=descriptors(features),
            typical=bag.typical,
        )
    return replays
