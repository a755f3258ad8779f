"""From a slide's embeddings to probabilities for each location, and to evidence for the slide regression."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.mil.fusion import evidence
from napari_emmil.mil.fusion.evidence import Evidence
from napari_emmil.mil.heads import apply_heads
from napari_emmil.mil.projection import project
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.store.files import unprefixed

_SCALE_NAMES = ("high power", "low power")


@dataclass(frozen=True, eq=False)
class PatchModel:
    """`weights` has a `projection/<scale>`. Each fold member's part is under `<member>/`."""

    weights: Arrays
    from_pixels: bool
    """Whether the vectors are the paper's CNN outputs: probabilities, then the last hidden layer."""
    classes: tuple[str, ...]
    patch_classes: tuple[str, ...]
    background: int | None
    sigma: float

    def appearance(self, vectors: Floats) -> Floats:
        return vectors[:, len(self.patch_classes) :] if self.from_pixels else vectors

    def features(self, vectors: Sequence[Floats], index: Sequence[Ints]) -> Floats:
        """(scales, n, width)"""
        return np.stack(
            [
                project(self.weights[f"projection/{scale}"], self.appearance(rows))[index[scale]]
                for scale, rows in enumerate(vectors)
            ]
        )

    def by_scale(
        self, vectors: Sequence[Floats], index: Sequence[Ints], features: Floats, member: int
    ) -> Floats:
        """(scales, n, patch classes)"""
        if self.from_pixels:
            pairs = zip(vectors, index, strict=True)
            return np.stack([rows[:, : len(self.patch_classes)][own] for rows, own in pairs])
        return apply_heads(self.weights[f"{member}/heads"], features)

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
        columns, names = self._telling(self.classes)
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
        redundant = (self.background or 0) if len(classes) == 2 else None
        columns = [column for column in range(len(classes)) if column != redundant]
        return columns, [classes[column] for column in columns]


def _centred(logits: Floats) -> Floats:
    centred: Floats = logits - logits.mean(axis=1, keepdims=True)
    return centred
