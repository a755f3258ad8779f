"""The rows of the paper's Table 3 and the other baselines, fitted on one fold's training patients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

import numpy as np
from scipy.special import softmax

from napari_emmil.arrays import Arrays, Floats
from napari_emmil.evaluation.folds import Scores
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.encoders import NetworkRef
from napari_emmil.mil.bags import Bag, Learner, Lesson
from napari_emmil.mil.em import Round
from napari_emmil.mil.ensemble import Ensemble, Stage
from napari_emmil.mil.fusion.baselines import Classifier, fit_forest, fit_logistic, fit_svm, smi, vote
from napari_emmil.mil.fusion.regression_fit import LabelledBags
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.patch_model import PatchModel
from napari_emmil.model.result import blend_scales
from napari_emmil.nets.attention import attend
from napari_emmil.progress import Progress
from napari_emmil.store.files import unprefixed
from napari_emmil.training.data import TrainingData
from napari_emmil.training.fit import Fitted
from napari_emmil.training.slide_head import evidence_choices, fit_slide_model
from napari_emmil.training.slide_scorers import fit_slide_scorers


@dataclass(frozen=True, eq=False)
class Pooled:
    """One slide in a few numbers. The first three are scores by class."""

    vote: Floats
    smi: Floats
    attention: Floats | None
    evidence: Floats


@dataclass(frozen=True, eq=False)
class PatchVariant:
    """The patch models as one run of EM left them. It goes to where the slide is read."""

    network: NetworkRef
    model: PatchModel
    members: range
    scale_weights: tuple[float, ...]
    """Of the scales that it reads, the finest first."""
    blocks: tuple[str, ...] = ("histogram",)
    attends: bool = False

    def pool(self, embeddings: Embeddings) -> Pooled:
        maps = self.model.maps(embeddings, self.blocks, self.members, len(self.scale_weights))
        blended = blend_scales(maps.by_scale, self.scale_weights)[:, : len(self.model.target.classes)]
        attention = self._attention(maps.features) if self.attends else None
        return Pooled(vote(blended), smi(blended), attention, maps.vector)

    def _attention(self, features: Floats) -> Floats:
        modules = (unprefixed(f"{member}/attention/", self.model.weights) for member in self.members)
        logits = [np.dot(*attend(module, features[0])) for module in modules]
        probabilities: Floats = softmax(np.mean(logits, axis=0, dtype=np.float64))
        return probabilities


@dataclass(frozen=True, eq=False)
class VariantInput:
    """A tested slide, as the variants get it."""

    slide_id: str
    covariates: Mapping[str, str]
    pooled: Mapping[str, Pooled]
    """By the name of the patch variant."""


@dataclass(eq=False)
class Variants:
    fitted: Fitted
    patch_variants: dict[str, PatchVariant] = field(default_factory=dict)
    rules: dict[str, Callable[[VariantInput], Floats | None]] = field(default_factory=dict)

    @property
    def data(self) -> TrainingData:
        return self.fitted.data

    def scores(self, slide: VariantInput) -> Scores:
        """Empty unless every variant has an answer, so that all are compared on the same slides."""
        answers = {name: rule(slide) for name, rule in self.rules.items()}
        scores = {name: self._with_prior(name, each) for name, each in answers.items() if each is not None}
        return scores if len(scores) == len(answers) else {}

    def _with_prior(self, name: str, even: Floats) -> tuple[float, ...]:
        """Probabilities assume the model's prevalence. Votes and maxima are no probabilities."""
        weighted = even if name.endswith(("-Vote", "-SMI")) else even * np.exp(self.fitted.model.prior)
        return tuple((weighted / weighted.sum()).tolist())

    def add_covariates(self) -> None:
        """The evaluated model is the third of these: image and covariates."""
        data, covariates = self.data, self.fitted.model.covariates
        last = self.fitted.history.stages[-1]
        image = fit_slide_model(data, data.ensemble.held_out(last), evidence_choices(data), ())
        model = self.fitted.predictor.patch_model
        self.patch_variants["image"] = replace(self._patch_variant(last), model=model, blocks=image.evidence)
        self._add("Image alone", "image", lambda each: softmax(image.regression.logits(each.evidence)))

        columns = np.hstack([each.encode(data.cohort.column(each.name)) for each in covariates])
        classify = fit_logistic(columns, self.data.everyone)
        self.rules["Covariates alone"] = lambda slide: classify(
            np.hstack([each.encode([slide.covariates[each.name]]) for each in covariates])
        )[0]

    def add_morphology(self, morphology: Mapping[str, Floats]) -> None:
        classify = fit_svm(np.stack([morphology[bag.key] for bag in self.data.bags]), self.data.everyone)
        self.rules["NM-LBP"] = lambda slide: (
            classify(morphology[slide.slide_id][None])[0] if slide.slide_id in morphology else None
        )

    def add_networks(self, first: Stage | None) -> None:
        """Every EM goes on from `first`, the evaluated model's first M step, with its P1 and P2."""
        data, selection, last = self.data, self.fitted.model.selection, self.fitted.history.stages[-1]
        ensemble = data.ensemble
        first = first or ensemble.first
        if self.fitted.model.declined_em:
            last = self._run("EM", ensemble, selection, first)
        for name, stage in (("CNN", first), ("EM-CNN", last)):
            self.patch_variants[name] = self._patch_variant(stage)
            self._add(f"{name}-Vote", name, attrgetter("vote"))
            self._add(f"{name}-SMI", name, attrgetter("smi"))
            self._add_fusion(f"{name}-LR", name, fit_logistic, ensemble.held_out(stage))

        unsmoothed = self._run("Comparing: no smoothing", ensemble, replace(selection, sigma=0), first)
        self.patch_variants["NS"] = self._patch_variant(unsmoothed)
        self._add_fusion("NS-CNN-LR", "NS", fit_logistic, ensemble.held_out(unsmoothed))
        if len(data.settings.mpp) > 1:
            self._add_fine_scale(selection, first)

        held_out, seed = ensemble.held_out(last), data.settings.seed
        self._add_fusion("EM-CNN-SVM", "EM-CNN", fit_svm, held_out)
        self._add_fusion("EM-CNN-RF", "EM-CNN", partial(fit_forest, seed=seed), held_out)
        self.patch_variants["EM-CNN"] = self._attending(self.patch_variants["EM-CNN"])
        self._add("Gated attention", "EM-CNN", attrgetter("attention"))

    def _add_fine_scale(self, selection: Selection, first: Stage) -> None:
        data, both = self.data, self.data.ensemble
        new_learner = data.new_learner(data.features)
        ensemble = Ensemble(both.bags, both.folds, lambda: _FineScale(new_learner()), both.background)
        rounds = []
        for member, shared in zip(both.members, first.rounds, strict=True):
            learner, bags = new_learner(), both.trained_by(member)
            learner.restore(first.states[member])
            maps = [each[0, :, bag.label] for bag, each in zip(bags, learner.predict(bags), strict=True)]
            rounds.append(Round(0, shared.loss, shared.kept, maps))
        last = self._run("Comparing: one scale", ensemble, selection, Stage(0, rounds, first.states))
        self.patch_variants["fine"] = replace(self._patch_variant(last), scale_weights=(1.0,))
        self._add_fusion("EM-CNN-LR, one scale", "fine", fit_logistic, ensemble.held_out(last))

    def _run(self, title: str, ensemble: Ensemble, selection: Selection, first: Stage) -> Stage:
        last, rounds = first, self.data.settings.rounds
        for last in ensemble.stages(selection, rounds, first):
            self.data.report(Progress(title, last.index, rounds + 1))
        self.data.report(Progress(title, 1, 1))
        return last

    def _patch_variant(self, stage: Stage) -> PatchVariant:
        data = self.data
        network = data.method.network(stage.states, len(data.patch_model.patch_classes))
        model = data.patch_model.with_weights(
            data.method.weights(stage.states) if data.method.encoder else {}
        )
        return PatchVariant(network, model, data.ensemble.members, self.fitted.model.scale_weights)

    def _attending(self, variant: PatchVariant) -> PatchVariant:
        """Under `paper`, attention reads the last hidden layer of the CNNs."""
        has_module = any("/attention/" in name for name in variant.model.weights)
        model = variant.model.with_weights({} if has_module else fit_slide_scorers(self.data, ["attention"]))
        return replace(variant, model=model, attends=True)

    def _add(self, name: str, variant: str, rule: Callable[[Pooled], Floats]) -> None:
        self.rules[name] = lambda slide: rule(slide.pooled[variant])

    def _add_fusion(
        self,
        name: str,
        variant: str,
        fit: Callable[[Floats, LabelledBags], Classifier],
        held_out: list[Floats],
    ) -> None:
        histograms = np.stack([each.vector for each in self.data.evidence(["histogram"], held_out)])
        classify = fit(histograms, self.data.examples)
        self._add(name, variant, lambda pooled: classify(pooled.evidence[None])[0])


@dataclass(frozen=True)
class _FineScale:
    """A learner whose coarse scale is never asked. The scales are separate models, so it has no effect."""

    learner: Learner

    def fit(self, lessons: Sequence[Lesson], round_index: int) -> float:
        return self.learner.fit(lessons, round_index)

    def predict(self, bags: Sequence[Bag]) -> list[Floats]:
        return [each[:1] for each in self.learner.predict(bags)]

    def state(self) -> Arrays:
        return self.learner.state()

    def restore(self, state: Arrays) -> None:
        self.learner.restore(state)
