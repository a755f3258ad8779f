"""A training cohort made ready for EM: bags, folds and learners. Every fit on that cohort starts here."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.outcomes import grouped
from napari_emmil.cohort.splits import patient_folds, patients_per_class, require_enough_patients
from napari_emmil.errors import CohortError
from napari_emmil.features.encoders import EncoderRef, NetworkRef
from napari_emmil.features.recipe import has_map
from napari_emmil.mil.bags import Bag, InstanceMark, Learner
from napari_emmil.mil.ensemble import Ensemble
from napari_emmil.mil.fusion.evidence import Evidence
from napari_emmil.mil.fusion.foci import ClassMap, fit_nulls
from napari_emmil.mil.fusion.regression_fit import LabelledBags
from napari_emmil.mil.projection import fit_projection
from napari_emmil.model.patch_model import NULLS, PatchModel
from napari_emmil.model.predictor import descriptors
from napari_emmil.model.target import Target, target_of, with_patch_classes
from napari_emmil.nets.device import Device
from napari_emmil.progress import Event, Progress, Reporter
from napari_emmil.settings import Settings
from napari_emmil.training.fold_rules import FoldRules
from napari_emmil.training.method import Method, method_for
from napari_emmil.training.preparation.check import LEAST_PATIENTS
from napari_emmil.training.rules import MarkedSlide, statements
from napari_emmil.training.samples import Sample, whole_slides

_PROJECTION_ROWS = 16_000
_MOST_DRAWS = 100


@dataclass(frozen=True, eq=False)
class TrainingData:
    samples: Sequence[Sample]
    settings: Settings
    method: Method
    patch_model: PatchModel
    """With the weights that are known so far."""
    report: Reporter
    earlier_folds: Mapping[str, int]
    """By patient: the folds of the run that this one follows, which are kept where they can be."""
    scheduler: str | None
    features: Mapping[str, Floats] = field(default_factory=dict)
    """By slide id. Empty until there is a network."""
    rules: FoldRules = field(default_factory=FoldRules)

    @classmethod
    def of(
        cls,
        samples: Sequence[Sample],
        classes: tuple[str, ...],
        settings: Settings,
        encoder: EncoderRef | None,
        device: Device,
        report: Reporter,
        earlier_folds: Mapping[str, int] | None = None,
        scheduler: str | None = None,
    ) -> Self:
        """With no encoder, the method is the paper's."""
        entries = grouped([sample.entry for sample in samples])  # without the patients who are tested
        samples = [replace(sample, entry=entry) for sample, entry in zip(samples, entries, strict=True)]
        labels, patients = [s.entry.label for s in samples], [s.entry.patient for s in samples]
        if missing := set(classes) - set(labels):
            raise CohortError(
                f"No slide of the class '{min(missing)}' can be used. Add some, or leave it out."
            )
        require_enough_patients(labels, patients, LEAST_PATIENTS)
        method = method_for(encoder, device)
        target = target_of(outcome.kind if (outcome := entries[0].outcome) else None, classes, settings)
        patch_classes = with_patch_classes(classes, (c for s in samples for c in s.marks.classes))
        patch_model = method.patch_model(
            {}, target, patch_classes, settings.sigma * has_map(settings), _tail_draws(samples)
        )
        data = cls(samples, settings, method, patch_model, report, earlier_folds or {}, scheduler)
        return data.projected(encoder).with_rules() if encoder else data

    def with_background(self, found: str | None) -> Self:
        target = self.target.with_background(self.settings, found)
        return (
            self
            if target == self.target
            else replace(self, patch_model=replace(self.patch_model, target=target)).with_rules()
        )

    def with_rules(self) -> Self:
        """With what the marks say of their look-alikes. Only a frozen encoder can tell which those are."""
        if not (self.features and any(sample.marks.marks for sample in self.samples)):
            return self
        slides = [self._marked(sample) for sample in self.samples]
        folds = self.method.held_out_by(self.everyone.folds)
        return replace(self, rules=FoldRules.learn(slides, folds, self.target))

    def with_weights(self, more: Arrays) -> Self:
        return replace(self, patch_model=self.patch_model.with_weights(more))

    def with_whole_slides(self, rows: Sequence[int]) -> Self:
        """With every location of those slides. The projections stay."""
        assert self.method.encoder
        features, whole = dict(self.features), {}
        for sample in whole_slides([self.samples[row] for row in rows], self.scheduler, self.report):
            embeddings, key = sample.embeddings(self.method.encoder), sample.entry.slide_id
            features[key], whole[key] = (
                self.patch_model.features(embeddings.vectors, embeddings.index),
                sample,
            )
            self.report(Event())
        samples = [whole.get(sample.entry.slide_id, sample) for sample in self.samples]
        return replace(self, samples=samples, features=features)

    @property
    def target(self) -> Target:
        return self.patch_model.target

    @cached_property
    def cohort(self) -> Cohort:
        return Cohort(tuple(sample.entry for sample in self.samples), self.target.classes)

    @cached_property
    def patients_by_class(self) -> tuple[int, ...]:
        counts = patients_per_class(self.cohort.labels, self.cohort.patients)
        return tuple(counts[name] for name in self.target.classes)

    @cached_property
    def bags(self) -> list[Bag]:
        labels = self.target.bag_labels(self.cohort.labels).tolist()
        bags = [self._bag(sample, label) for sample, label in zip(self.samples, labels, strict=True)]
        if not self.rules:
            return bags
        folds, classes = self.method.held_out_by(self.everyone.folds).tolist(), self.patch_model.patch_classes
        return [
            self.rules.applied(bag, self._marked(sample), fold, classes, sample.task.geometry)
            for bag, sample, fold in zip(bags, self.samples, folds, strict=True)
        ]

    @cached_property
    def everyone(self) -> LabelledBags:
        """All the slides, in folds."""
        return self._in_folds(self.cohort, self.earlier_folds)

    @cached_property
    def ensemble(self) -> Ensemble:
        folds = self.method.held_out_by(self.everyone.folds)
        return self.ensemble_of(self.bags, folds, self.features)

    @cached_property
    def examples(self) -> LabelledBags:
        """The held-out slides, from which the regression learns."""
        held = self.ensemble.held
        return self.everyone if len(held) == len(self.bags) else self._in_folds(self.cohort.subset(held), {})

    @property
    def corrected_locations(self) -> int:
        """How many marked locations some member trains on."""
        ensemble = self.ensemble
        marked: dict[str, Ints] = {}
        own = {bag.key: bag.marks for bag in self.bags}
        for member in ensemble.members:
            marked |= {bag.key: own[bag.key] for bag in ensemble.trained_by(member)}
            marked = {bag.key: bag.marks for bag in ensemble.lenders(member)} | marked
        return sum(int(np.count_nonzero(marks != InstanceMark.FREE)) for marks in marked.values())

    def typical_features(self, bag: Bag) -> Floats:
        """(scales, typical instances, width)"""
        return bag.typical_part(bag.in_context(self.features[bag.key]), 1)

    def with_focus(self, blocks: tuple[str, ...]) -> tuple[str, ...]:
        """Those blocks, and the strongest focus where the method reads it and some class is a lesion."""
        return (*blocks, "focus") if self.method.reads_foci and self.target.lesions else blocks

    def evidence(
        self, blocks: Collection[str], held_out: Sequence[Floats], bags: Sequence[Bag] | None = None
    ) -> Iterator[Evidence]:
        """Of each held-out slide, from its member's probabilities. `bags` are thinned copies of the usual."""
        model = self.patch_model.with_weights(self.nulls(held_out, bags) if "focus" in blocks else {})
        for row, by_scale in zip(self.ensemble.held, held_out, strict=True):
            bag, member = (bags or self.bags)[row], self.ensemble.folds[row]
            features = self.typical_features(bag) if self.features and not bags else None
            cells, maps = bag.coords[bag.typical], bag.typical_part(by_scale, 1)
            surprises = model.surprises(cells, maps, member, bag.whole) if "focus" in blocks else None
            yield model.evidence(blocks, cells, maps, features, member, surprises)

    def nulls(self, held_out: Sequence[Floats], bags: Sequence[Bag] | None = None) -> Arrays:
        """For each member, what held-out slides throw up: where it can be, without those it answers for."""
        target, ensemble = self.target, self.ensemble
        held = [(bags or self.bags)[row] for row in ensemble.held]
        folds, tests = ensemble.folds[ensemble.held], len(target.lesions) or len(target.classes) - 1
        by_class = {}
        for label in target.searched:
            rows = [row for row, bag in enumerate(held) if bag.label in target.rivals(label)]
            maps = [
                ClassMap(bag.coords[bag.typical], by_scale[0, bag.typical, label], bag.whole)
                for bag, by_scale in ((held[row], held_out[row]) for row in rows)
            ]
            chosen = [(folds[rows] != member) | (len(ensemble.members) == 1) for member in ensemble.members]
            by_class[label] = fit_nulls(maps, chosen, self.patch_model.sigma, tests)
        unused = np.zeros_like(by_class[target.searched[0]])
        stacked = np.stack([by_class.get(label, unused) for label in range(len(target.classes))], axis=1)
        return {f"{member}/{NULLS}": nulls for member, nulls in enumerate(stacked)}

    def projected(self, network: NetworkRef) -> Self:
        """With projections fitted on that network's outputs, and every slide's features."""
        stage, count = "Preparing features", len(self.samples)
        share = -(-_PROJECTION_ROWS // count)
        rng = np.random.default_rng(self.settings.seed)
        drawn = []
        for done, sample in enumerate(self.samples):
            embeddings = sample.embeddings(network, lambda _: self.report(Event()))  # so that Stop is heard
            drawn.append(
                [
                    (rows[rng.permutation(np.unique(index[~sample.added]))[:share]], shifts[:share])
                    for rows, index, shifts in zip(
                        embeddings.vectors, embeddings.index, embeddings.stain_shifts, strict=True
                    )
                ]
            )
            self.report(Progress(stage, done + 1, 2 * count))
        model = self.patch_model
        for scale, pairs in enumerate(zip(*drawn, strict=True)):
            rows, shifts = (model.appearance(np.concatenate(part)) for part in zip(*pairs, strict=True))
            model = model.with_weights({f"projection/{scale}": fit_projection(rows, shifts)})
        features = {}
        for done, sample in enumerate(self.samples, start=count + 1):
            embeddings = sample.embeddings(network)
            features[sample.entry.slide_id] = model.features(embeddings.vectors, embeddings.index)
            self.report(Progress(stage, done, 2 * count))
        return replace(self, patch_model=model, features=features)

    def ensemble_of(self, bags: Sequence[Bag], folds: Ints, features: Mapping[str, Floats]) -> Ensemble:
        frozen = features if self.method.encoder else None
        return Ensemble(bags, folds, self.new_learner(features), self.target.background_index, frozen)

    @property
    def has_large_slides(self) -> bool:
        """In whole slides, a lesion can be far less than a twentieth of the tissue."""
        sizes = [len(bag.coords) for bag in self.bags if bag.label in self.target.lesions]
        return bool(sizes and np.median(sizes) > 1.5 * self.settings.locations)

    def new_learner(self, features: Mapping[str, Floats]) -> Callable[[], Learner]:
        classes = len(self.patch_model.patch_classes)
        return self.method.learner(self.samples, features, classes, self.settings, self.report)

    def _marked(self, sample: Sample) -> MarkedSlide:
        target, entry = self.target, sample.entry
        said = statements(sample.marks, sample.grid, sample.cells, self.patch_model.patch_classes, target)
        label = int(target.bag_labels([entry.label])[0])
        return MarkedSlide(
            sample.cells,
            descriptors(self.features[entry.slide_id]),
            label,
            said,
            sample.marks.batches(sample.grid, sample.cells),
        )

    def _bag(self, sample: Sample, label: int) -> Bag:
        marks = sample.marks.instance_marks(
            sample.grid, sample.cells, self.patch_model.patch_classes, label, self.target.background_index
        )
        return Bag(
            sample.entry.slide_id,
            sample.cells,
            label,
            sample.entry.patient,
            marks,
            sample.added,
            sample.is_whole,
        )

    def _in_folds(self, cohort: Cohort, earlier: Mapping[str, int]) -> LabelledBags:
        """As many folds as are asked for and as the smallest stratum can fill."""
        strata, patients = self.target.strata(cohort.labels), cohort.patients
        count = min(self.settings.inner_folds, *patients_per_class(strata, patients).values())
        folds = patient_folds(strata, patients, count, self.settings.seed, earlier)
        return LabelledBags(self.target.bag_labels(cohort.labels), patients, folds)


def usual_size(samples: Sequence[Sample]) -> int:
    """A number of locations that three quarters of the slides of every class reach."""
    sizes = defaultdict(list)
    for sample in samples:
        sizes[sample.entry.label].append(np.count_nonzero(~sample.added))
    return int(min(np.percentile(own, 25, method="lower") for own in sizes.values()))


def _tail_draws(samples: Sequence[Sample]) -> tuple[int, ...]:
    most = max(2, min(usual_size(samples), _MOST_DRAWS))
    return tuple(sorted({max(2, round(most**0.5)), most}))
