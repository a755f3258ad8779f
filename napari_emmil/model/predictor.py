"""The one path from a slide's embeddings to its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.mil.fusion.conformal import plausible
from napari_emmil.mil.fusion.regression import Regression
from napari_emmil.mil.novelty import novelty
from napari_emmil.model.answer import Answer, Role
from napari_emmil.model.patch_model import Cnn, Heads, PatchModel
from napari_emmil.model.record import Model, Training, TrainingSlide
from napari_emmil.model.result import Inputs, SlideResult, Summary, blend_scales
from napari_emmil.model.run import CLASS_SCORES
from napari_emmil.slides.tissue.quality import Quality

DESCRIPTOR_WIDTH = 32


@dataclass(frozen=True)
class FoldChoice:
    """Which fold members and which regression answer for a slide."""

    members: Sequence[int]
    regression: Regression
    role: Role = "new"
    out_of_fold: bool = False


@dataclass(frozen=True, eq=False)
class Predictor:
    model: Model
    weights: Arrays = field(repr=False)

    @property
    def patch_model(self) -> PatchModel:
        model = self.model
        kind = Heads if model.encoder_checksum else Cnn
        return kind(self.weights, model.target, model.patch_classes, model.selection.sigma)

    def is_complete(self) -> bool:
        """Whether the weights hold every part that the model names."""
        model = self.model
        parts = [block for block in model.evidence if block in ("pooled", "attention")]
        parts += ["heads"] if model.encoder_checksum else []
        needed = {f"{member}/{part}" for member in range(model.members) for part in parts}
        needed |= {"novelty", CLASS_SCORES, *(f"projection/{s}" for s in range(len(model.scale_weights)))}
        return needed <= {"/".join(name.split("/")[:2]) for name in self.weights}

    def fold_choice(self, training: Training | None = None, slide: TrainingSlide | None = None) -> FoldChoice:
        """A training slide is predicted by the models that never saw its patient, where there are such."""
        everyone = range(self.model.members)
        if training is None or slide is None:
            return FoldChoice(everyone, self.model.regression)
        if slide.held_out_by is None or slide.regression_fold is None:
            return FoldChoice(everyone, self.model.regression, "trained on")
        role: Role = "held out" if self.model.members == 1 and not slide.lent else "trained on"
        return FoldChoice(
            [slide.held_out_by], training.fold_regressions[slide.regression_fold], role, not slide.lent
        )

    def probabilities(
        self, vectors: Sequence[Floats], index: Sequence[Ints], members: Sequence[int]
    ) -> Floats:
        """(n, patch classes) for any cells, such as one block."""
        patch_model = self.patch_model
        features = patch_model.features(vectors, index)
        by_scale = np.mean([patch_model.by_scale(vectors, index, features, each) for each in members], axis=0)
        return blend_scales(by_scale, self.model.scale_weights)

    def result(self, embeddings: Embeddings, inputs: Inputs, fold_choice: FoldChoice) -> SlideResult:
        model, regression = self.model, fold_choice.regression
        maps = self.patch_model.maps(
            embeddings, model.evidence, fold_choice.members, len(model.scale_weights)
        )
        own = slice(len(maps.evidence[0].features))
        centre, coefficients = np.array(regression.centre[own]), np.array(regression.coefficients[own])
        influence = np.mean([each.influence(centre, coefficients) for each in maps.evidence], axis=0)
        unlike = novelty(self.weights["novelty"], maps.features[0])

        covariates = {
            each.name: each.encode([inputs.covariates.get(each.name, "")])[0] for each in model.covariates
        }
        vector = np.concatenate([maps.vector, *covariates.values()])
        missing = [name for name, values in covariates.items() if np.isnan(values).any()]
        header = embeddings.header
        summary = Summary(
            slide_id=header.slide_id,
            run_id=model.id,
            inputs=inputs,
            grid=header.grid,
            bounds_origin=header.bounds_origin,
            scale_weights=model.scale_weights,
            locations=len(embeddings.cells),
            answer=self._answer(vector, bool(unlike.mean() > model.unfamiliar_from), fold_choice),
            note=_note(embeddings, missing),
        )
        return SlideResult(
            summary,
            embeddings.quality,
            embeddings.cells,
            maps.by_scale,
            unlike.astype(np.float32),
            influence.astype(np.float32),
            descriptors(maps.features),
        )

    def _answer(self, vector: Floats, unfamiliar: bool, fold_choice: FoldChoice) -> Answer:
        classes, regression = self.model.classes, fold_choice.regression
        probabilities = softmax(regression.logits(vector))
        members = np.flatnonzero(plausible(probabilities, self.model.plausible_from))
        return Answer(
            prediction=classes[probabilities.argmax()],
            probabilities=probabilities.tolist(),
            plausible=tuple(classes[label] for label in members),
            unfamiliar=unfamiliar,
            role=fold_choice.role,
            out_of_fold=fold_choice.out_of_fold,
            features=tuple(None if np.isnan(value) else value for value in vector.tolist()),
            terms=regression.terms(vector).tolist(),
            intercept=regression.intercept,
        )


def descriptors(features: Floats) -> Floats:
    """The strongest directions of the fine scale, by which similar patches are found."""
    return features[0, :, :DESCRIPTOR_WIDTH].clip(-6e4, 6e4).astype(np.float16)


def _note(embeddings: Embeddings, missing_covariates: Sequence[str]) -> str:
    notes = []
    if gaps := np.count_nonzero(embeddings.quality == Quality.UNREADABLE):
        area = gaps * embeddings.header.grid.cell_mm2
        notes.append(f"{gaps} of the locations ({area:.2g} mm²) could not be read and were left out.")
    if missing_covariates:
        notes.append(f"No known value for {', '.join(missing_covariates)}; the training average was used.")
    return " ".join(notes)
