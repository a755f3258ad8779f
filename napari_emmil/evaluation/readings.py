"""What the variants of a comparison read from one tested slide. This part runs where the slide is read."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from napari_emmil.arrays import Floats
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.encoders import NetworkRef
from napari_emmil.mil.fusion.pooling import smi, vote
from napari_emmil.model.patch_model import PatchModel
from napari_emmil.model.result import blend_scales
from napari_emmil.nets.attention import attend
from napari_emmil.store.files import unprefixed


@dataclass(frozen=True, eq=False)
class Reading:
    """One slide in a few numbers. The first three are scores by class."""

    vote: Floats
    smi: Floats
    attention: Floats | None
    evidence: Floats


@dataclass(frozen=True, eq=False)
class Reader:
    """The patch models as one run of EM left them. As in `Predictor`, the fold members are averaged."""

    network: NetworkRef
    model: PatchModel
    members: range
    scale_weights: tuple[float, ...]
    """Of the scales that it reads, the finest first."""
    blocks: tuple[str, ...] = ("histogram",)
    attends: bool = False

    def read(self, embeddings: Embeddings) -> Reading:
        model, vectors, index = self.model, embeddings.vectors, embeddings.index
        features = model.features(vectors, index)
        maps = [model.by_scale(vectors, index, features, m)[: len(self.scale_weights)] for m in self.members]
        evidence = [model.evidence(self.blocks, embeddings.cells, maps[m], features, m) for m in self.members]
        blended = blend_scales(np.mean(maps, axis=0), self.scale_weights)[:, : len(model.classes)]
        attention = self._attention(features) if self.attends else None
        return Reading(vote(blended), smi(blended), attention, np.mean([e.vector for e in evidence], axis=0))

    def _attention(self, features: Floats) -> Floats:
        modules = (unprefixed(f"{member}/attention/", self.model.weights) for member in self.members)
        logits = [np.dot(*attend(module, features[0])) for module in modules]
        probabilities: Floats = softmax(np.mean(logits, axis=0, dtype=np.float64))
        return probabilities
