"""The one path from a slide's embeddings to its answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import softmax

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.cohort.numbers import is_missing
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.recipe import has_map
from napari_emmil.mil.fusion import foci
from napari_emmil.mil.fusion.conformal import is_atypical, plausible
from napari_emmil.mil.fusion.regression import Regression
from napari_emmil.mil.novelty import novelty
from napari_emmil.model.answer import Answer, Role
from napari_emmil.model.foci import MOST_FOCI, LesionFocus, measure_foci
from napari_emmil.model.patch_model import NULLS, Cnn, Heads, PatchModel, SlideMaps
from napari_emmil.model.record import Model, Training, TrainingSlide
from napari_emmil.model.result import Inputs, SlideResult, Summary, blend_scales
from napari_emmil.model.rules import detectors_of, ruled_result
from napari_emmil.model.run import CLASS_SCORES
from napari_emmil.slides.tissue.quality import Quality

_OVERPOWERING = np.log(1000)
DESCRIPTOR_WIDTH = 64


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
        sigma = model.selection.sigma * has_map(model.settings)
        kind = Heads if model.encoder_checksum else Cnn
        return kind(self.weights, model.target, model.patch_classes, sigma, model.tail_draws)

    def is_complete(self) -> bool:
        """Whether the weights hold every part that the model names."""
        model = self.model
        parts = [block for block in model.evidence if block in ("pooled", "attention")]
        parts += [NULLS] if "focus" in model.evidence else []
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
        members = fold_choice.members
        detectors = detectors_of(self.model, self.weights, members[0] if len(members) == 1 else None)
        judge = partial(self._result, inputs=inputs, fold_choice=fold_choice)
        return ruled_result(self.model, detectors, embeddings, judge)

    def with_artefacts(self, result: SlideResult, whole: Embeddings, members: Sequence[int]) -> SlideResult:
        """With the look of the cells that were marked as artefacts, from which the window previews rules."""
        marked = whole.only(np.flatnonzero(result.quality[*whole.cells.T] == Quality.ARTEFACT)).compact()
        if not len(marked.cells):
            return result
        more = {
            "ruled_cells": marked.cells,
            "ruled_probabilities": self.probabilities(marked.vectors, marked.index, members),
            "ruled_descriptors": descriptors(self.patch_model.features(marked.vectors, marked.index)),
        }
        if result.ruled_cells is not None:
            more = {name: np.concatenate([getattr(result, name), rows]) for name, rows in more.items()}
        return replace(result, **more)  # type: ignore[arg-type]

    def _result(self, embeddings: Embeddings, inputs: Inputs, fold_choice: FoldChoice) -> SlideResult:
        model, regression = self.model, fold_choice.regression
        maps = self.patch_model.maps(
            embeddings, model.evidence, fold_choice.members, len(model.scale_weights)
        )
        unlike = novelty(self.weights["novelty"], maps.features[0])
        cells = {each.name: inputs.covariates.get(each.name, "") for each in model.covariates}
        covariates = {each.name: each.encode([cells[each.name]])[0] for each in model.covariates}
        vector = np.concatenate([maps.vector, *covariates.values()])
        unused = {name: cells[name] for name, values in covariates.items() if np.isnan(values).any()}
        answer = self._answer(vector, maps, bool(unlike.mean() > model.unfamiliar_from), fold_choice)
        found, numbers = self._foci(embeddings, maps, answer)
        header = embeddings.header
        summary = Summary(
            slide_id=header.slide_id,
            run_id=model.id,
            inputs=inputs,
            grid=header.grid,
            bounds_origin=header.bounds_origin,
            scale_weights=model.scale_weights,
            locations=len(embeddings.cells),
            answer=answer,
            note=_note(embeddings, unused),
            foci=found,
            colour=header.colour,
        )
        return SlideResult(
            summary,
            embeddings.quality,
            embeddings.cells,
            maps.by_scale,
            unlike.astype(np.float32),
            _influence(maps, regression, vector).astype(np.float32),
            descriptors(maps.features),
            embeddings.boxes,
            focus_numbers=numbers,
        )

    def _answer(self, vector: Floats, maps: SlideMaps, unfamiliar: bool, fold_choice: FoldChoice) -> Answer:
        """The conformal set ignores the prevalence, so that a rare class is not ruled out for being rare."""
        model, classes, regression = self.model, self.model.classes, fold_choice.regression
        logits = regression.logits(vector)
        even, probabilities = softmax(logits), softmax(logits + model.prior)
        members = np.flatnonzero(plausible(even, model.plausible_from))
        winner, score, doubts = int(probabilities.argmax()), None, list[str]()
        if scale := model.scale:
            winner, score = scale.place(logits), scale.read(logits, model.prior)
            ends = [winner] if score.is_value else [winner, *members]  # a value has its own uncertainty
            members = np.arange(min(ends), max(ends) + 1)
            doubts += scale.doubts(score)
        doubts += self._doubts(winner, even, members, maps)
        return Answer(
            prediction=classes[winner],
            probabilities=probabilities.tolist(),
            plausible=tuple(classes[label] for label in members),
            unfamiliar=unfamiliar,
            role=fold_choice.role,
            out_of_fold=fold_choice.out_of_fold,
            features=tuple(None if np.isnan(value) else value for value in vector.tolist()),
            terms=regression.terms(vector).tolist(),
            intercept=(regression.intercept + model.prior).tolist(),
            doubts=(*doubts, *self._overpowering(regression.terms(vector))),
            score=score,
        )

    def _doubts(self, winner: int, even: Floats, members: Ints, maps: SlideMaps) -> Iterator[str]:
        model, target = self.model, self.model.target
        name = model.classes[winner]
        if causes := [each.name for each in model.confounds if each.is_grave and name in each.explains]:
            yield f"In training, the {' or the '.join(causes)} alone told {name} as well as the model did."
        if target.has_values:
            return
        if winner not in members:
            likeliest = model.classes[even.argmax()]
            yield f"The tissue looks more like {likeliest}; {name} wins only by being more common."
        elif len(members) == 1 and is_atypical(even[winner], model.plausible_from[winner]):
            yield f"Nine in ten held-out {name} slides were clearer than this one."
        if maps.surprises is not None:
            for label, peak in zip(target.searched, maps.surprises.max(axis=2).mean(axis=0), strict=True):
                level = self._suspicious_from(label, maps) if target.lesions else foci.SURE
                if winner in target.rivals(label) and peak >= level:
                    yield f"A focus resembles {model.classes[label]} more than is usual in this much tissue."

    def _suspicious_from(self, label: int, maps: SlideMaps) -> float:
        nulls = [self.weights[f"{member}/{NULLS}"][label] for member in range(self.model.members)]
        return foci.suspicious_from(np.array(nulls), maps.by_scale.shape[1])

    def _overpowering(self, terms: Floats) -> Iterator[str]:
        """Runs of format 1 do not know their covariates' ranges, so a wild value shows only in its weight."""
        unlimited = {each.name for each in self.model.covariates if not (each.limits or each.levels)}
        for feature, own in zip(self.model.features, terms, strict=True):
            if feature.block == "covariates" and feature.name in unlimited and np.ptp(own) > _OVERPOWERING:
                yield f"The value of {feature.name} alone decides this answer. Check it."

    def _foci(
        self, embeddings: Embeddings, maps: SlideMaps, answer: Answer
    ) -> tuple[list[LesionFocus], Ints | None]:
        """Of the answer if that is a lesion, or else of the lesion that stands out most."""
        model, lesions = self.model, self.model.target.lesions
        if maps.surprises is None or not (lesions and has_map(model.settings)):
            return [], None
        # Lifted to the members' mean peak, so that a focus which casts doubt is always listed.
        surprises, peaks = maps.surprises.mean(axis=0), maps.surprises.max(axis=2).mean(axis=0)
        surprises += (peaks - surprises.max(axis=1))[:, None]
        winner = model.classes.index(answer.prediction)
        row = lesions.index(winner) if winner in lesions else int(peaks.argmax())
        own = foci.ClassMap(embeddings.cells, maps.by_scale[0, :, lesions[row]], whole=True)
        suspicious = surprises[row] >= self._suspicious_from(lesions[row], maps)
        numbers = foci.outline(
            self.weights[f"0/{NULLS}"][lesions[row]], own, suspicious, model.selection.sigma
        )
        numbers[numbers >= MOST_FOCI] = -1
        name, grid = model.classes[lesions[row]], embeddings.header.grid
        return measure_foci(name, grid, embeddings.cells, numbers, surprises[row], own.probabilities), numbers


def _influence(maps: SlideMaps, regression: Regression, vector: Floats) -> Floats:
    """(n, classes) each location's part of the image's terms, as the members' mean."""
    own = slice(len(maps.vector))
    centre, coefficients = np.array(regression.centre[own]), np.array(regression.coefficients[own])
    lifts = (regression.terms(vector) - regression.linear_terms(vector))[own]
    lifts /= np.where(maps.vector == 0, 1, maps.vector)[:, None]  # for each unit of their features
    parts = (
        each.influence(centre, coefficients) + each.influence(0 * centre, lifts) for each in maps.evidence
    )
    return np.asarray(sum(parts) / len(maps.evidence))


def descriptors(features: Floats) -> Floats:
    """The strongest directions of the fine scale, by which similar patches are found."""
    return features[0, :, :DESCRIPTOR_WIDTH].clip(-6e4, 6e4).astype(np.float16)


def _note(embeddings: Embeddings, unused_covariates: Mapping[str, str]) -> str:
    notes = []
    if gaps := np.count_nonzero(embeddings.quality == Quality.UNREADABLE):
        area = gaps * embeddings.header.grid.cell_mm2
        notes.append(f"{gaps} of the locations ({area:.2g} mm²) could not be read and were left out.")
    if missing := [name for name, cell in unused_covariates.items() if is_missing(cell)]:
        notes.append(f"No known value for {', '.join(missing)}; the training average was used.")
    if odd := [f"{name} '{cell}'" for name, cell in unused_covariates.items() if name not in missing]:
        notes.append(f"Unlike any training value, and so not used: {', '.join(odd)}.")
    return " ".join(notes)
