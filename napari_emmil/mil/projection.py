"""From an encoder's embeddings to a few hundred directions that staining barely moves."""

import numpy as np
from scipy.linalg import eigh

from napari_emmil.arrays import Floats

WIDTH = 256
STAIN_PENALTY = 10.0
"""How strongly a direction is shrunk for each unit of variance that restaining gives it."""
_PART = 8192
_FLOOR = 0.05  # of the typical spread, so that a nearly dead channel is not blown up


def fit_projection(rows: Floats, stain_shifts: Floats) -> Floats:
    """An affine map (width + 1, k) onto principal components, strongest first, of mean variance 1.

    `stain_shifts` are the changes of some embeddings when their patch was restained, turned and rescanned.
    Shrinking those directions does for a linear head what training on augmented copies would.
    """
    rows = rows.astype(np.float32)
    centre, spread = rows.mean(axis=0), rows.std(axis=0)
    spread += _FLOOR * spread.mean() + np.finfo(np.float32).eps
    width = len(centre)
    nuisance = np.eye(width) + STAIN_PENALTY * _second_moment(stain_shifts / spread)
    strongest = (max(0, width - WIDTH), width - 1)
    variances, axes = eigh(_second_moment((rows - centre) / spread), nuisance, subset_by_index=strongest)
    matrix = axes[:, ::-1] / spread[:, None] / np.sqrt(max(variances.mean(), 1e-12))
    return np.vstack([matrix, -centre @ matrix]).astype(np.float32)


def project(projection: Floats, rows: Floats) -> Floats:
    """In parts, so that a large slide's float16 rows are never all float32 at once."""
    parts = np.split(rows, range(_PART, len(rows), _PART))
    return np.concatenate([part.astype(np.float32) @ projection[:-1] + projection[-1] for part in parts])


def _second_moment(rows: Floats) -> Floats:
    moments: Floats = (rows.T @ rows).astype(np.float64) / max(1, len(rows))
    return moments
