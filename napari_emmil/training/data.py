"""A training cohort made ready for EM: bags, folds and learners. Every fit on that cohort starts here."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.cohort.splits import patient_folds, patients_per_class, require_enough_patients
from napari_emmil.errors import CohortError
from napari_emmil.features.encoders import EncoderRef, NetworkRef
from napari_emmil.mil.bags import Bag, Fix, Learner
from napari_emmil.mil.ensemble import NEVER, Ensemble
from napari_emmil.mil.fusion.evidence import Evidence
from napari_emmil.mil.fusion.regression_fit import Examples
from napari_emmil.mil.heads import HeadLearner
from napari_emmil.mil.projection import fit_projection
from napari_emmil.model.classes import background_class, with_patch_classes
from napari_emmil.model.patch_model import PatchModel
from napari_emmil.nets.device import Device
from napari_emmil.nets.training.pixel_learner import PixelLearner
from napari_emmil.progress import Event, Progress, Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.patches import PatchReader
from napari_emmil.slides.slide import open_slide
from napari_emmil.training.prepare import LEAST_PATIENTS
from napari_emmil.training.samples import Sample

_PROJECTION_ROWS = 16_000


class TrainingData:
    """With no encoder, the learners are the paper's CNNs."""

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: tuple[str, ...],
        settings: Settings,
        encoder: EncoderRef | None,
        device: Device,
        report: Reporter,
    ) -> None:
        self.samples, self.settings, self.encoder = samples, settings, encoder
        self.device, self.report = device, report
        background = background_class(classes, settings.background_class)
        self.model = PatchModel(
            weights={},
            from_pixels=encoder is None,
            classes=classes,
            patch_classes=with_patch_classes(classes, (c for s in samples for c in s.corrections.classes)),
            background=None if background is None else classes.index(background),
            sigma=settings.sigma,
        )
        self.bags = [self._bag(sample) for sample in samples]
        labels, patients = [s.entry.label for s in samples], [s.entry.patient for s in samples]
        if missing := set(classes) - set(labels):
            raise CohortError(
                f"No slide of the class '{min(missing)}' can be used. Add some, or leave it out."
            )
        require_enough_patients(labels, patients, LEAST_PATIENTS)
        self.patients_by_class = tuple(patients_per_class(labels, patients)[name] for name in classes)

        folds = self._split(self.bags)
        if encoder is None:
            folds = np.where(folds == 0, 0, NEVER)
        self.features: Mapping[str, Floats] = self.project(encoder) if encoder else {}
        self.ensemble = Ensemble(self.bags, folds, self.new_learner(self.features), self.model.background)

    @cached_property
    def examples(self) -> Examples:
        """The held-out slides, from which the regression learns."""
        held = [self.bags[row] for row in self.ensemble.held]
        folds = self.ensemble.folds if self.encoder else self._split(held)
        return Examples(np.array([bag.label for bag in held]), [bag.patient for bag in held], folds)

    @property
    def corrected_locations(self) -> int:
        """How many rulings some member trains on."""
        ensemble = self.ensemble
        ruled: dict[str, Ints] = {}
        for member in ensemble.members:
            ruled |= {bag.key: bag.rulings for bag in ensemble.trained_by(member)}
            ruled = {bag.key: bag.rulings for bag in ensemble.lenders(member)} | ruled
        return sum(int(np.count_nonzero(rulings != Fix.FREE)) for rulings in ruled.values())

    def evidence(
        self, blocks: Collection[str], held_out: Sequence[Floats], bags: Sequence[Bag] | None = None
    ) -> Iterator[Evidence]:
        """Of each held-out slide, from its member's probabilities. `bags` are thinned copies of the usual."""
        for row, by_scale in zip(self.ensemble.held, held_out, strict=True):
            bag, member = (bags or self.bags)[row], self.ensemble.folds[row]
            features = bag.typical_part(self.features[bag.key], 1) if self.features and not bags else None
            cells = bag.coords[bag.typical]
            yield self.model.evidence(blocks, cells, bag.typical_part(by_scale, 1), features, member)

    def project(self, network: NetworkRef) -> dict[str, Floats]:
        """Fit the model's projections on that network's outputs, and return every slide's features."""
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
        for scale, pairs in enumerate(zip(*drawn, strict=True)):
            rows, shifts = (self.model.appearance(np.concatenate(part)) for part in zip(*pairs, strict=True))
            self.model.weights[f"projection/{scale}"] = fit_projection(rows, shifts)
        features = {}
        for done, sample in enumerate(self.samples, start=count + 1):
            embeddings = sample.embeddings(network)
            features[sample.entry.slide_id] = self.model.features(embeddings.vectors, embeddings.index)
            self.report(Progress(stage, done, 2 * count))
        return features

    def new_learner(self, features: Mapping[str, Floats]) -> Callable[[], Learner]:
        settings, classes = self.settings, len(self.model.patch_classes)
        if self.encoder:
            return lambda: HeadLearner(features, classes, settings.epochs)
        tasks = {sample.entry.slide_id: sample.task for sample in self.samples}

        @contextmanager
        def reader(key: str) -> Iterator[PatchReader]:
            task = tasks[key]
            with open_slide(task.path, mpp=task.mpp, plane=task.plane) as slide:
                yield PatchReader(slide, task.geometry)

        return lambda: PixelLearner(
            reader,
            self.samples[0].task.geometry,
            classes,
            epochs=settings.epochs,
            rounds=settings.rounds,
            seed=settings.seed,
            device=self.device,
            report=self.report,
        )

    def _bag(self, sample: Sample) -> Bag:
        entry, label = sample.entry, self.model.classes.index(sample.entry.label)
        fixes = sample.corrections.fixes(
            sample.grid, sample.cells, self.model.patch_classes, label, self.model.background
        )
        return Bag(entry.slide_id, sample.cells, label, entry.patient, fixes, sample.added)

    def _split(self, bags: Sequence[Bag]) -> Ints:
        """As many folds as are asked for and as the smallest class can fill."""
        labels, patients = [bag.label for bag in bags], [bag.patient for bag in bags]
        count = min(self.settings.inner_folds, *patients_per_class(labels, patients).values())
        return patient_folds(labels, patients, count, self.settings.seed)
