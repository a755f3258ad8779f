"""The rows of the paper's Table 3 and the other baselines, fitted on one fold's training patients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

import numpy as np
from scipy.special import softmax

from napari_emmil.arrays import Arrays, Floats
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.splits import patient_folds
from napari_emmil.evaluation.answers import Scores
from napari_emmil.evaluation.readings import Reader, Reading
from napari_emmil.features.encoders import CnnRef
from napari_emmil.mil.bags import Bag, Learner, Lesson
from napari_emmil.mil.em import Round
from napari_emmil.mil.ensemble import Ensemble, Stage
from napari_emmil.mil.fusion.baselines import Classifier, fit_forest, fit_logistic, fit_svm
from napari_emmil.mil.fusion.regression_fit import Examples
from napari_emmil.mil.thresholds import Selection
from napari_emmil.progress import Progress
from napari_emmil.store.files import prefixed
from napari_emmil.training.data import TrainingData
from napari_emmil.training.fit import Fitted
from napari_emmil.training.slide_head import evidence_choices, fit_slide_model, fit_slide_scorers


@dataclass(frozen=True, eq=False)
class Subject:
    """A tested slide, as the variants get it."""

    slide_id: str
    covariates: Mapping[str, str]
    readings: Mapping[str, Reading]
    """By the name of the reader."""


@dataclass(eq=False)
class Variants:
    data: TrainingData
    fitted: Fitted
    readers: dict[str, Reader] = field(default_factory=dict)
    rules: dict[str, Callable[[Subject], Floats | None]] = field(default_factory=dict)

    def scores(self, subject: Subject) -> Scores:
        """Empty unless every variant has an answer, so that all are compared on the same slides."""
        answers = {name: rule(subject) for name, rule in self.rules.items()}
        scores = {name: tuple(each.tolist()) for name, each in answers.items() if each is not None}
        return scores if len(scores) == len(answers) else {}

    def add_covariates(self) -> None:
        """The evaluated model is the third of these: image and covariates."""
        data, covariates = self.data, self.fitted.model.covariates
        last = self.fitted.history.stages[-1]
        image = fit_slide_model(data, data.ensemble.held_out(last), evidence_choices(data), ())
        self.readers["image"] = replace(self._reader(last), blocks=image.evidence)
        self._add("Image alone", "image", lambda each: softmax(image.regression.logits(each.evidence)))

        table = Cohort(tuple(sample.entry for sample in data.samples), data.model.classes)
        columns = np.hstack([each.encode(table.column(each.name)) for each in covariates])
        classify = fit_logistic(columns, self._everyone())
        self.rules["Covariates alone"] = lambda subject: classify(
            np.hstack([each.encode([subject.covariates[each.name]]) for each in covariates])
        )[0]

    def add_morphology(self, morphology: Mapping[str, Floats]) -> None:
        classify = fit_svm(np.stack([morphology[bag.key] for bag in self.data.bags]), self._everyone())
        self.rules["NM-LBP"] = lambda subject: (
            classify(morphology[subject.slide_id][None])[0] if subject.slide_id in morphology else None
        )

    def add_networks(self, first: Stage | None) -> None:
        """Every EM goes on from `first`, the evaluated model's first M step, with its P1 and P2."""
        data, selection, last = self.data, self.fitted.model.selection, self.fitted.history.stages[-1]
        ensemble = data.ensemble
        first = first or next(ensemble.stages(selection, 0))
        self._add_attention_weights()
        for name, stage in (("CNN", first), ("EM-CNN", last)):
            self.readers[name] = replace(self._reader(stage), attends=name == "EM-CNN")
            self._add(f"{name}-Vote", name, attrgetter("vote"))
            self._add(f"{name}-SMI", name, attrgetter("smi"))
            self._add_fusion(f"{name}-LR", name, fit_logistic, ensemble.held_out(stage))

        unsmoothed = self._run("EM without smoothing", ensemble, replace(selection, sigma=0), first)
        self.readers["NS"] = self._reader(unsmoothed)
        self._add_fusion("NS-CNN-LR", "NS", fit_logistic, ensemble.held_out(unsmoothed))
        if len(data.settings.mpp) > 1:
            self._add_fine_scale(selection, first)

        held_out, seed = ensemble.held_out(last), data.settings.seed
        self._add_fusion("EM-CNN-SVM", "EM-CNN", fit_svm, held_out)
        self._add_fusion("EM-CNN-RF", "EM-CNN", partial(fit_forest, seed=seed), held_out)
        self._add("Gated attention", "EM-CNN", attrgetter("attention"))

    def _add_attention_weights(self) -> None:
        data = self.data
        if not any("/attention/" in name for name in data.model.weights):
            data.features = self.fitted.features  # under `paper`, the last hidden layer of the CNNs
            fit_slide_scorers(data, ["attention"])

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
        last = self._run("EM at one scale", ensemble, selection, Stage(0, rounds, first.states))
        self.readers["fine"] = replace(self._reader(last), scale_weights=(1.0,))
        self._add_fusion("EM-CNN-LR, one scale", "fine", fit_logistic, ensemble.held_out(last))

    def _run(self, title: str, ensemble: Ensemble, selection: Selection, first: Stage) -> Stage:
        last, rounds = first, self.data.settings.rounds
        for last in ensemble.stages(selection, rounds, first):
            self.data.report(Progress(title, last.index, rounds + 1))
        self.data.report(Progress(title, 1, 1))
        return last

    def _reader(self, stage: Stage) -> Reader:
        data, weights = self.data, dict(self.data.model.weights)
        for member, state in enumerate(stage.states if data.encoder else []):
            weights |= prefixed(f"{member}/", state)
        network = data.encoder or CnnRef.of(stage.states[0], len(data.model.patch_classes))
        model = replace(data.model, weights=weights)
        return Reader(network, model, data.ensemble.members, self.fitted.model.scale_weights)

    def _add(self, name: str, reader: str, rule: Callable[[Reading], Floats]) -> None:
        self.rules[name] = lambda subject: rule(subject.readings[reader])

    def _add_fusion(
        self, name: str, reader: str, fit: Callable[[Floats, Examples], Classifier], held_out: list[Floats]
    ) -> None:
        histograms = np.stack([each.vector for each in self.data.evidence(["histogram"], held_out)])
        classify = fit(histograms, self.data.examples)
        self._add(name, reader, lambda reading: classify(reading.evidence[None])[0])

    def _everyone(self) -> Examples:
        """With no patch model to keep them from, all the training slides can teach."""
        data = self.data
        labels, patients = [bag.label for bag in data.bags], [bag.patient for bag in data.bags]
        count = min(data.settings.inner_folds, *data.patients_by_class)
        return Examples(
            np.array(labels), patients, patient_folds(labels, patients, count, data.settings.seed)
        )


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
