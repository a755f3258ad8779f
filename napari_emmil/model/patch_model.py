"""From a slide's embeddings to probabilities for each location, and to evidence for the slide regression."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.mil.fusion import evidence
from napari_emmil.mil.fusion.evidence import Evidence
from napari_emmil.mil.heads import apply_heads
from napari_emmil.mil.projection import project
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.model.target import Target
from napari_emmil.store.files import unprefixed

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
        pairs = zip(maps, members, strict=True)
        found = [self.evidence(blocks, embeddings.cells, own, features, member) for own, member in pairs]
        return SlideMaps(features, np.mean(maps, axis=0), found)

    def features(self, vectors: Sequence[Floats], index: Sequence[Ints]) -> Floats:
        """(scales, n, width)"""
        return np.stack(
            [
                project(self.weights[f"projection/{scale}"], self.appearance(rows))[index[scale]]
                for scale, rows in enumerate(vectors)
            ]
        )

    def evidence(
        self, blocks: Collection[str], cells: Ints, by_scale: Floats, features: Floats | None, member: int
    ) -> Evidence:
        """Of those blocks. Only `pooled` and `attention` need `features`."""
        parts = []
        columns, names = self._telling(self.patch_classes)
        if "histogram" in blocks:
            for scale, probabilities in enumerate(by_scale):
                power = f" at {_SCALE_NAMES[scale]}" if len(by_scale) > 1 else ""
                shares = [f"{name}: share{power}" for name in names]
                parts.append(evidence.mean_of("histogram", shares, probabilities[:, columns]))
        if "tails" in blocks:
            parts.append(evidence.tails(names, Smoother(cells, self.sigma)(by_scale[0][:, columns])))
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

    def _telling(self, classes: Sequence[str]) -> tuple[list[int], list[str]]:
        """Of two classes, one says it all."""
        redundant = (self.target.background_index or 0) if len(classes) == 2 else None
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
