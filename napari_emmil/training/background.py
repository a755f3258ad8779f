"""What the data say before EM: whether a class means "nothing there", and which samples miss their lesion."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np

from napari_emmil.arrays import Floats, Mask
from napari_emmil.mil.ensemble import Stage
from napari_emmil.mil.fusion.evidence import strongest
from napari_emmil.mil.measures.ranking import auroc, by_group, gain, gain_over_chance
from napari_emmil.mil.outliers import FROM_PERCENTILE
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.record import Origin
from napari_emmil.model.target import names_background, usual_background
from napari_emmil.progress import Event, Notice
from napari_emmil.training.data import TrainingData, usual_size

PATIENTS_TO_CHOOSE = 10
"""Of each class. With fewer, a choice by the data is luck."""
MOST_ADDED_LOCATIONS = 300_000
"""How many more locations whole slides may bring: each costs an embedding, and 2 kB of memory."""
_BEYOND_NOISE = 2.0
_CLEAR, _WEAK = 0.8, 0.75  # AUROC
_FAINT = 0.02  # a difference in mean probability
_SMALL_LESIONS = (95, 3)  # the percentile and the rounds of the EM that looks for them
_WIDTH = 1.5


def survey(data: TrainingData) -> tuple[TrainingData, Origin]:
    """With its background class, and with whole slides where samples are not enough."""
    if data.target.has_values:
        return data, "user"
    origin: Origin = "data"
    if names_background(data.target.classes, data.settings):
        origin = "user"
    elif not data.method.searches or min(data.patients_by_class) < PATIENTS_TO_CHOOSE:
        data, origin = data.with_background(usual_background(data.target.classes)), "names"
    first = _FirstStep(data)
    found = data.with_background(first.background()) if origin == "data" else data
    if data.method.searches and (rows := first.worth_reading_whole(found.target.background_index)):
        data.report(Notice(f"Samples may miss a small lesion, so {len(rows)} slides are read whole."))
        found = data = data.with_whole_slides(rows)
        if origin == "data":
            found = data.with_background(_FirstStep(data).background())
    return found, origin


@dataclass(frozen=True, eq=False)
class _FirstStep:
    """Held-out maps after the first M step, which is the same whichever class is the background."""

    data: TrainingData

    def background(self) -> str | None:
        """A background's slides are told from the rest by the rest's strongest places, and only by those.

        That shows as one of two gains beyond noise. Either the least background-like place tells much more
        than the most background-like one, where with no background they tell the same; or, after EM with
        that background, it tells much more than the slide's mean or, in whole slides, than before EM.
        """
        classes, decisive = self.data.target.classes, self.data.target.decisive or ()
        candidates = [label for label, name in enumerate(classes) if name not in decisive]
        tests = {label: self._one_sided(label) for label in candidates}
        ranked = sorted(candidates, key=tests.__getitem__, reverse=True)
        if tests[ranked[0]][0]:
            return classes[ranked[0]]
        gains = {label: self._gain_after_em(label) for label in ranked[: 2 if len(classes) == 2 else 1]}
        best = max(gains, key=gains.__getitem__)
        return classes[best] if gains[best] >= _BEYOND_NOISE else None

    def worth_reading_whole(self, background: int | None) -> list[int]:
        """The slides whose sample shows no lesion, and as many background slides to compare them with.

        With no background, all of them if the samples tell next to nothing.
        """
        data = self.data
        partial = np.array([not sample.is_whole for sample in data.samples])
        if not partial.any():
            return []
        labels = np.array([bag.label for bag in data.bags])
        if background is None:
            if min(data.patients_by_class) < PATIENTS_TO_CHOOSE or not self._is_weak():
                return []
            wanted = partial
        else:
            scores, normal = self._scores[:, background, :2], labels == background
            missed = ~normal & (scores <= np.quantile(scores[normal], 0.95, axis=0)).all(axis=1)
            wanted = partial & (missed | normal | (missed.sum() > (~normal).sum() / 3))
        order = np.random.default_rng(data.settings.seed).permutation(len(labels))
        groups = labels if background is None else labels == background
        queues = [
            order[(wanted & (groups == each))[order]].tolist() for each in dict.fromkeys(groups.tolist())
        ]
        if background is not None:
            count = np.count_nonzero(wanted & ~groups)
            queues = [queue[:count] for queue in queues]
        rows, room = [], MOST_ADDED_LOCATIONS
        for row in chain.from_iterable(zip_longest(*queues)):
            if (
                row is not None
                and (more := data.samples[row].tissue_cells - len(data.samples[row].cells)) <= room
            ):
                rows.append(row)
                room -= more
        return sorted(rows)

    @cached_property
    def _scores(self) -> Floats:
        return _unlike(self.data, self.data.ensemble.first)

    def _by_patient(self, label: int, scores: Floats) -> tuple[Mask, Floats]:
        """Which cases are not of that class, and their (3, cases) scores."""
        bags = self.data.bags
        first, means = by_group([(bag.patient, bag.label) for bag in bags], scores[:, label])
        return np.array([bags[row].label != label for row in first]), means.T

    def _one_sided(self, label: int) -> tuple[bool, float]:
        """Whether the peaks tell much more than the troughs, and by how many standard errors."""
        others, (peak, mean, trough) = self._by_patient(label, self._scores)
        told, lead = auroc(others, peak), gain(others, peak, trough)
        is_large = told >= _CLEAR and lead.size >= 0.4 * (told - 0.5)
        return is_large and lead.z >= _BEYOND_NOISE and gain(others, peak, mean).z > -1, lead.z

    def _is_weak(self) -> bool:
        """Means that rank the slides well, but hardly differ, are what a few tiny lesions give."""
        pairs = [self._by_patient(label, self._scores) for label in range(len(self.data.target.classes))]
        size, z = np.mean([gain_over_chance(others, scores[1]) for others, scores in pairs], axis=0)
        gap = max(scores[1, others].mean() - scores[1, ~others].mean() for others, scores in pairs)
        return bool(0.5 + size < _WEAK or z < 1.5 * _BEYOND_NOISE or gap < _FAINT)

    def _gain_after_em(self, label: int) -> float:
        """In standard errors. Nothing, if the gain is small or has no room."""
        others, (first_peak, mean, _) = self._by_patient(label, self._scores)
        data, (percent, rounds) = self.data.with_background(self.data.target.classes[label]), _SMALL_LESIONS
        if auroc(others, mean) > 0.85 and not data.has_large_slides:
            return 0
        data.report(Event())
        percent = FROM_PERCENTILE if data.has_large_slides else percent
        selection = Selection(percent, percent, data.settings.sigma)
        first = self.data.ensemble.first
        *_, last = first, *data.ensemble.stages(selection, rounds, first)
        _, (peak, _, _) = self._by_patient(label, _unlike(data, last))
        gains = [gain(others, peak, mean)]
        if data.has_large_slides and gains[0].z > -1:
            # Tiny lesions shift a whole slide's mean too, but by far too little to answer from.
            gains.append(gain(others, peak, first_peak))
        return max(
            (each.z for each in gains if each.size >= 0.1 and auroc(others, peak) >= _CLEAR), default=0
        )


def _unlike(data: TrainingData, stage: Stage) -> Floats:
    """(slides, classes, 3): how unlike each class a slide is at its peak, on average and at its trough."""
    classes, draws, found = data.target.classes, [usual_size(data.samples)], []
    for bag, by_scale in zip(data.bags, data.ensemble.held_out(stage), strict=True):
        smoother = Smoother(bag.coords[bag.typical], _WIDTH if data.settings.sigma else 0)
        unlike = 1 - smoother(by_scale[0, bag.typical, : len(classes)])
        peak, trough = (sign * strongest(classes, sign * unlike, draws).vector for sign in (1, -1))
        found.append(np.column_stack([peak, unlike.mean(axis=0), trough]))
    return np.array(found)
