"""A class's evidence, grouped into a few kinds of tissue. A shortcut shows as a kind that is no disease."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from napari_emmil.arrays import Floats, Ints
from napari_emmil.model.run import Run
from napari_emmil.review.patch_lists import PatchList, of_sample, taking_turns
from napari_emmil.review.training_tissue import cohort_sample
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.text import counted

MOST_KINDS = 5
EXAMPLES = 48
_DRAWN = 2000
_MINGLED = 0.3
"""Two groups are one kind if they touch each other this often, for each time that they touch themselves."""
_LEAST_SHARE = 0.03


@dataclass(frozen=True, eq=False)
class TissueKind:
    about: str
    """The class for which it is evidence."""
    share: float
    """Of that evidence."""
    slides: int
    """How many training slides of the class show it."""
    examples: PatchList
    """The most typical first, with the slides taking turns."""

    def __str__(self) -> str:
        return f"{self.share:.0%} of the evidence for “{self.about}”, on {counted(self.slides, 'slide')}"

    def marks(self, name: str | None = None) -> list[Note]:
        """On its examples: that they do not show the class, or else that they show the class `name`."""
        kind, text = (Kind.NOT_DISCRIMINATIVE, self.about) if name is None else (Kind.CLASS, name)
        return [self.examples[place].note(kind, text) for place in range(len(self.examples))]


def kinds_of(run: Run, about: str, hidden: Collection[str] = ()) -> list[TissueKind]:
    """The greatest share first. The same run always gives the same kinds."""
    sample, label = cohort_sample(run), run.model.classes.index(about)
    pool, evidence = sample.pool, sample.evidence(label).astype(np.float64)
    rows = np.flatnonzero(evidence)
    if not len(rows):
        return []
    looks = pool.rows[rows] / np.sqrt(pool.rows.std(axis=0) + 1e-3)  # or density of tissue alone would decide
    place = np.full(len(evidence) + 1, -1)
    place[rows] = np.arange(len(rows))
    neighbours = place[pool.neighbours[rows]]
    near = np.where(neighbours < 0, np.arange(len(rows))[:, None], neighbours)
    looks = (looks + looks[near].mean(axis=1)) / 2
    groups = _merged(_grouped(looks, evidence[rows]), neighbours)
    kinds, visible = [], sample.visible(hidden)
    for group in np.unique(groups):
        own = rows[groups == group]
        centre = np.average(looks[groups == group], axis=0, weights=evidence[own])
        remoteness = np.linalg.norm(looks[groups == group] - centre, axis=1) / evidence[own]
        ranked = own[np.argsort(remoteness, kind="stable")]
        ranked = ranked[visible[ranked]]
        examples = of_sample(
            run, ranked[taking_turns(pool.bags[ranked], min(EXAMPLES, max(len(own) // 2, 8)))], label
        )
        share = float(evidence[own].sum() / evidence.sum())
        if share >= _LEAST_SHARE and len(examples):
            kinds.append(TissueKind(about, share, len(np.unique(pool.bags[own])), examples))
    return sorted(kinds, key=lambda kind: -kind.share)


def _grouped(looks: Floats, weights: Floats) -> Ints:
    rng = np.random.default_rng(0)
    drawn = rng.choice(len(looks), _DRAWN, p=weights / weights.sum())
    count = min(MOST_KINDS, len(np.unique(looks[drawn], axis=0)))
    with warnings.catch_warnings(action="ignore"):  # of an empty group, which is simply not listed
        tries = [kmeans2(looks[drawn], count, minit="++", seed=rng)[0] for _ in range(4)]
    groups: Ints = vq(looks, min(tries, key=lambda centres: vq(looks[drawn], centres)[1].mean()))[0]
    return groups


def _merged(groups: Ints, neighbours: Ints) -> Ints:
    """Glands and their stroma look unlike, but lie mingled, and are one tissue."""
    starts, sides = np.nonzero(neighbours >= 0)
    while True:
        touching = np.zeros((MOST_KINDS, MOST_KINDS))
        np.add.at(touching, (groups[starts], groups[neighbours[starts, sides]]), 1)
        own = np.diag(touching)
        mingling = np.triu(touching / np.sqrt(np.outer(own, own) + 1), 1)
        if mingling.max() < _MINGLED:
            return groups
        first, second = np.unravel_index(mingling.argmax(), mingling.shape)
        groups = np.where(groups == second, first, groups)
