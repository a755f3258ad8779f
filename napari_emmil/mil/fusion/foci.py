"""Evidence in absolute size: how unusual a focus is for tissue of that area that lacks its class.

A class's log-odds are summed under a Gaussian, so a focus counts by its size and not by its share of the
slide. Held-out slides without the class show how often such sums peak above each level. Counting peaks of
real maps assumes no independence: false alarms that cluster make high peaks, and raise the bar.

A location's *surprise* is -ln(the number of peaks that high to be expected in this much tissue).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import logit

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.smoothing import Smoother

SURE = 4.0
"""The surprise from which a focus decides: one slide in 55."""
_SUSPICIOUS, _LEAST_SUSPICIOUS = 3.0, 2.0  # one slide in 20, and one in 8
_WIDTHS = (1.0, 2.0)
_LEAST_PEAKS = 10
_PEAKS_OF_A_SLIDE = 5  # so that a few mislabelled slides cannot fill the tail
_MOST_ODDS = 8.0
_LEAST_DECAY = 0.02
_NO_TAIL = (0.0, 1e9, 1e3)
_TOUCHING = np.ones((3, 3))


@dataclass(frozen=True, eq=False)
class ClassMap:
    """One class's probability at each of a bag's instances."""

    coords: Ints
    probabilities: Floats
    whole: bool

    @property
    def odds(self) -> Floats:
        odds: Floats = logit(self.probabilities.astype(np.float64)).clip(-_MOST_ODDS, _MOST_ODDS)
        return odds

    def sums(self, smoother: Smoother, level: float, spread: float) -> Floats:
        """Above the slide's own usual level, as far as a stain could have raised that.

        In a sample, unseen neighbours are taken to be like the seen ones. That overstates its peaks.
        """
        odds = self.odds
        excess = odds - np.clip(np.median(odds), level, level + spread)
        return smoother.total(excess) if self.whole else smoother(excess)


def fit_nulls(maps: Sequence[ClassMap], chosen: Sequence[Mask], sigma: float, tests: int) -> Floats:
    """What tissue without the class throws up: a null for each choice among `maps`, as (widths, 5).

    The columns are the usual log-odds, their spread, and an exponential tail of the peaks: where it starts,
    its decay, and the log of its peaks for each instance, which allows for `tests` classes being searched.
    """
    odds = [each.odds for each in maps]
    level = float(np.mean([np.median(each) for each in odds]))
    spread = float(np.sqrt(np.mean([np.square(each - level).mean() for each in odds])))
    sizes, whole = np.array([len(each) for each in odds]), np.array([each.whole for each in maps])
    usable = whole if sizes[whole].sum() >= sizes.sum() / 2 else np.ones(len(maps), bool)
    nulls = np.empty((len(chosen), len(_widths(sigma)), 5))
    for column, width in enumerate(_widths(sigma)):
        peaks = []
        for each in maps:
            smoother = Smoother(each.coords, width)
            sums = each.sums(smoother, level, spread)
            peaks.append(sums[smoother.peaks(sums)])
        for row, own in enumerate(chosen):
            heights = [peaks[index] for index in np.flatnonzero(own & usable)]
            nulls[row, column] = (level, spread, *_tail(heights, sizes[own & usable].sum() / tests))
    return nulls


def surprise(null: Floats, own: ClassMap, sigma: float) -> Floats:
    """(n,) at whichever width it is greater."""
    by_width = [
        (own.sums(Smoother(own.coords, width), level, spread) - start) / decay - log_rate
        for width, (level, spread, start, decay, log_rate) in zip(_widths(sigma), null, strict=True)
    ]
    return np.asarray(np.max(by_width, axis=0) - np.log(len(own.coords)))


def suspicious_from(nulls: Floats, size: int) -> float:
    """The surprise from which a focus among so many instances is listed, and casts doubt on another answer.

    A few dozen peaks do not tell a tail's shape, and the larger the slide, the further it is extrapolated.
    "Nothing there" must stand under a Gaussian tail through the same peaks too.
    `nulls` are (members, widths, 5).
    """
    start, decay, log_rate = nulls.mean(axis=0).T[2:]
    level = _SUSPICIOUS + np.log(len(start))  # each width is a chance of a false alarm
    first, fall = np.maximum(start / decay, 0), np.maximum(level + log_rate + np.log(size), 0)
    sooner = fall + first - np.sqrt(first**2 + 2 * (first + 1) * fall)  # in decays
    return float(np.clip(level - sooner.max(), _LEAST_SUSPICIOUS, _SUSPICIOUS))


def outline(null: Floats, own: ClassMap, suspicious: Mask, sigma: float) -> Ints:
    """(n,) each cell's focus, the largest being 0, or -1. A focus ends where it falls to half its height."""
    places = tuple(own.coords.T)
    seeds = np.zeros(own.coords.max(axis=0) + 1, bool)
    seeds[places] = suspicious
    around, count = ndimage.label(ndimage.binary_dilation(seeds, _TOUCHING, iterations=2), _TOUCHING)
    if not count:
        return np.full(len(own.coords), -1, np.int32)
    heights = Smoother(own.coords, min(sigma, 1))(own.odds) - null[0, 0]
    near = around[places]
    tops = ndimage.labeled_comprehension(
        heights, near * seeds[places], np.arange(count) + 1, lambda each: np.quantile(each, 0.9), float, 0
    )
    inside = np.zeros_like(seeds)
    inside[places] = heights >= np.r_[np.inf, np.minimum(tops / 2, tops)][near]
    piece = ndimage.label(inside, _TOUCHING)[0][places]
    seeded = np.setdiff1d(piece[seeds[places]], [0])
    numbers = np.full(piece.max() + 1, -1, np.int32)
    numbers[seeded[np.argsort(-np.bincount(piece)[seeded], kind="stable")]] = np.arange(len(seeded))
    return np.asarray(numbers[piece])


def _widths(sigma: float) -> tuple[float, ...]:
    """Whoever switches smoothing off says that neighbours mean nothing."""
    return _WIDTHS if sigma else (0.0,)


def _tail(by_slide: Sequence[Floats], area: float) -> tuple[float, float, float]:
    """From about as many peaks as there are slides, since a slide's highest is what will be asked about."""
    peaks = np.concatenate([[], *(np.sort(each)[-_PEAKS_OF_A_SLIDE:] for each in by_slide)])
    count = max(_LEAST_PEAKS, min(int(1.5 * len(by_slide)), sum(map(len, by_slide)) // 5))
    if len(peaks) <= count:  # too little tissue to call anything unusual
        return _NO_TAIL
    *highest, start = np.sort(peaks)[::-1][: count + 1]
    return start, max(np.mean(highest) - start, _LEAST_DECAY), np.log(count / area)
