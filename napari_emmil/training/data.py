"""A training cohort made ready for EM: bags, folds and learners. Every fit on that cohort starts here."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.splits import patient_folds, patients_per_class, require_enough_patients
from napari_emmil.errors import CohortError
from napari_emmil.features.encoders import EncoderRef, NetworkRef
from napari_emmil.mil.bags import Bag, InstanceMark, Learner
from napari_emmil.mil.ensemble import Ensemble
from napari_emmil.mil.fusion.evidence import Evidence
from napari_emmil.mil.fusion.regression_fit import LabelledBags
from napari_emmil.mil.projection import fit_projection
from napari_emmil.model.patch_model import PatchModel
from napari_emmil.model.target import Classification, Target, background_class, with_patch_classes
from napari_emmil.nets.device import Device
from napari_emmil.progress import Event, Progress, Reporter
from napari_emmil.settings import Settings
from napari_emmil.training.check import LEAST_PATIENTS
from napari_emmil.training.method import Method, method_for
from napari_emmil.training.samples import Sample

_PROJECTION_ROWS = 16_000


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
    features: Mapping[str, Floats] = field(default_factory=dict)
    """By slide id. Empty until there is a network."""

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
    ) -> Self:
        """With no encoder, the method is the paper's."""
        labels, patients = [s.entry.label for s in samples], [s.entry.patient for s in samples]
        if missing := set(classes) - set(labels):
            raise CohortError(
                f"No slide of the class '{min(missing)}' can be used. Add some, or leave it out."
            )
        require_enough_patients(labels, patients, LEAST_PATIENTS)
        method = method_for(encoder, device)
        target = Classification(classes, background_class(classes, settings.background_class))
        patch_classes = with_patch_classes(classes, (c for s in samples for c in s.corrections.classes))
        patch_model = method.patch_model({}, target, patch_classes, settings.sigma)
        data = cls(samples, settings, method, patch_model, report, earlier_folds or {})
        return data.projected(encoder) if encoder else data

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
        return [self._bag(sample, label) for sample, label in zip(self.samples, labels, strict=True)]

    @cached_property
    def everyone(self) -> LabelledBags:
        """All the slides, in folds."""
        return self._in_folds(self.cohort, self.earlier_folds)

    @cached_property
    def ensemble(self) -> Ensemble:
        folds = self.method.held_out_by(self.everyone.folds)
        return Ensemble(self.bags, folds, self.new_learner(self.features), self.target.background_index)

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
        for member in ensemble.members:
            marked |= {bag.key: bag.marks for bag in ensemble.trained_by(member)}
            marked = {bag.key: bag.marks for bag in ensemble.lenders(member)} | marked
        return sum(int(np.count_nonzero(marks != InstanceMark.FREE)) for marks in marked.values())

    def evidence(
        self, blocks: Collection[str], held_out: Sequence[Floats], bags: Sequence[Bag] | None = None
    ) -> Iterator[Evidence]:
        """Of each held-out slide, from its member's probabilities. `bags` are thinned copies of the usual."""
        for row, by_scale in zip(self.ensemble.held, held_out, strict=True):
            bag, member = (bags or self.bags)[row], self.ensemble.folds[row]
            features = bag.typical_part(self.features[bag.key], 1) if self.features and not bags else None
            cells = bag.coords[bag.typical]
            yield self.patch_model.evidence(blocks, cells, bag.typical_part(by_scale, 1), features, member)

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

    def new_learner(self, features: Mapping[str, Floats]) -> Callable[[], Learner]:
        classes = len(self.patch_model.patch_classes)
        return self.method.learner(self.samples, features, classes, self.settings, self.report)

    def _bag(self, sample: Sample, label: int) -> Bag:
        marks = sample.corrections.instance_marks(
            sample.grid, sample.cells, self.patch_model.patch_classes, label, self.target.background_index
        )
        return Bag(sample.entry.slide_id, sample.cells, label, sample.entry.patient, marks, sample.added)

    def _in_folds(self, cohort: Cohort, earlier: Mapping[str, int]) -> LabelledBags:
        """As many folds as are asked for and as the smallest stratum can fill."""
        strata, patients = self.target.strata(cohort.labels), cohort.patients
        count = min(self.settings.inner_folds, *patients_per_class(strata, patients).values())
        folds = patient_folds(strata, patients, count, self.settings.seed, earlier)
        return LabelledBags(self.target.bag_labels(cohort.labels), patients, folds)
