"""From a slide's embeddings to probabilities for each location, and to evidence for the slide regression."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.mil.fusion import evidence, foci
from napari_emmil.mil.fusion.evidence import Evidence
from napari_emmil.mil.heads import apply_heads
from napari_emmil.mil.projection import project
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.model.target import Target
from napari_emmil.store.files import unprefixed

NULLS = "nulls"
"""In a member's weights: by class, what tissue without it throws up."""
_SCALE_NAMES = ("high power", "low power")


@dataclass(frozen=True, eq=False)
class SlideMaps:
    """What some fold members make of one slide."""

    features: Floats
    """(scales, n, width)"""
    by_scale: Floats
    """(scales, n, patch classes), the members' mean."""
    evidence: list[Evidence]
    """Of each member."""
    surprises: Floats | None
    """(members, searched classes, n), for a model that looks for foci."""

    @property
    def vector(self) -> Floats:
        """The members' mean evidence. The regression is linear, so that averages their log-odds."""
        vector: Floats = np.mean([each.vector for each in self.evidence], axis=0)
        return vector


@dataclass(frozen=True, eq=False)
class PatchModel(ABC):
    """`weights` has a `projection/<scale>`. Each fold member's part is under `<member>/`."""

    weights: Arrays
    target: Target
    patch_classes: tuple[str, ...]
    sigma: float
    tail_draws: tuple[int, ...] = ()

    @abstractmethod
    def appearance(self, vectors: Floats) -> Floats:
        """The part of the network's outputs that describes a patch."""

    @abstractmethod
    def by_scale(
        self, vectors: Sequence[Floats], index: Sequence[Ints], features: Floats, member: int
    ) -> Floats:
        """(scales, n, patch classes)"""

    def with_weights(self, more: Arrays) -> Self:
        return replace(self, weights=self.weights | more)

    def maps(
        self, embeddings: Embeddings, blocks: Collection[str], members: Sequence[int], scales: int
    ) -> SlideMaps:
        """From the finest `scales` of the scales."""
        vectors, index = embeddings.vectors, embeddings.index
        features = self.features(vectors, index)
        maps = [self.by_scale(vectors, index, features, member)[:scales] for member in members]
        cells, pairs = embeddings.cells, list(zip(maps, members, strict=True))
        surprises = [self.surprises(cells, own, member) for own, member in pairs]
        found = [
            self.evidence(blocks, cells, own, features, member, strengths)
            for (own, member), strengths in zip(pairs, surprises, strict=True)
        ]
        searched = None if surprises[0] is None else np.array(surprises)
        return SlideMaps(features, np.mean(maps, axis=0), found, searched)

    def surprises(self, cells: Ints, by_scale: Floats, member: int, whole: bool = True) -> Floats | None:
        """(searched classes, n): how unusual each location is for tissue that lacks the class."""
        if (nulls := self.weights.get(f"{member}/{NULLS}")) is None:
            return None
        maps = {label: foci.ClassMap(cells, by_scale[0, :, label], whole) for label in self.target.searched}
        return np.array([foci.surprise(nulls[label], own, self.sigma) for label, own in maps.items()])

    def features(self, vectors: Sequence[Floats], index: Sequence[Ints]) -> Floats:
        """(scales, n, width)"""
        return np.stack(
            [
                project(self.weights[f"projection/{scale}"], self.appearance(rows))[index[scale]]
                for scale, rows in enumerate(vectors)
            ]
        )

    def evidence(
        self,
        blocks: Collection[str],
        cells: Ints,
        by_scale: Floats,
        features: Floats | None,
        member: int,
        surprises: Floats | None,
    ) -> Evidence:
        """Of those blocks. Only `pooled` and `attention` need `features`, and only `focus` `surprises`."""
        parts = []
        columns, names = self._telling(self.patch_classes)
        if "histogram" in blocks:
            for scale, probabilities in enumerate(by_scale):
                power = f" at {_SCALE_NAMES[scale]}" if len(by_scale) > 1 else ""
                shares = [f"{name}: share{power}" for name in names]
                parts.append(evidence.mean_of("histogram", shares, probabilities[:, columns]))
        if "tails" in blocks and self.tail_draws:
            # One class's peaks do not tell the other's, and the order of their names must not matter.
            columns, names = self._telling(self.patch_classes, keep_both=not self.target.background)
            smoothed = Smoother(cells, self.sigma)(by_scale[0][:, columns])
            parts.append(evidence.strongest(names, smoothed, self.tail_draws))
        elif "tails" in blocks:
            parts.append(evidence.tails(names, Smoother(cells, self.sigma)(by_scale[0][:, columns])))
        if "focus" in blocks and surprises is not None:
            for label, own in zip(self.target.searched, surprises, strict=True):
                parts.append(evidence.focus(self.target.classes[label], cells, by_scale[0, :, label], own))
        columns, names = self._telling(self.target.classes)
        if "pooled" in blocks and features is not None:
            heads = self.weights[f"{member}/pooled"]
            logits = _centred((features @ heads[:, :-1] + heads[:, -1:]).mean(axis=0))
            looks = [f"{name}: overall look" for name in names]
            parts.append(evidence.mean_of("pooled", looks, logits[:, columns]))
        if "attention" in blocks and features is not None:
            from napari_emmil.nets.attention import attend  # PyTorch takes over a second to import

            attention, logits = attend(unprefixed(f"{member}/attention/", self.weights), features[0])
            attended = [f"{name}: most telling areas" for name in names]
            parts.append(evidence.mean_of("attention", attended, _centred(logits)[:, columns], attention))
        return evidence.joined(parts)

    def _telling(self, classes: Sequence[str], keep_both: bool = False) -> tuple[list[int], list[str]]:
        """Of two classes, one says it all."""
        redundant = (self.target.background_index or 0) if len(classes) == 2 and not keep_both else None
        columns = [column for column in range(len(classes)) if column != redundant]
        return columns, [classes[column] for column in columns]


class Heads(PatchModel):
    """A softmax head for each scale and member, on a frozen encoder's embeddings."""

    def appearance(self, vectors: Floats) -> Floats:
        return vectors

    def by_scale(
        self, vectors: Sequence[Floats], index: Sequence[Ints], features: Floats, member: int
    ) -> Floats:
        return apply_heads(self.weights[f"{member}/heads"], features)


class Cnn(PatchModel):
    """The paper's CNNs, whose outputs are the probabilities and then the last hidden layer."""

    def appearance(self, vectors: Floats) -> Floats:
        return vectors[:, len(self.patch_classes) :]

    def by_scale(
        self, vectors: Sequence[Floats], index: Sequence[Ints], features: Floats, member: int
    ) -> Floats:
        pairs = zip(vectors, index, strict=True)
        return np.stack([rows[:, : len(self.patch_classes)][own] for rows, own in pairs])


def _centred(logits: Floats) -> Floats:
    centred: Floats = logits - logits.mean(axis=1, keepdims=True)
    return centred
