"""One colour scheme for the viewer and the exports, readable with the common kinds of colour blindness."""

from collections.abc import Sequence
from itertools import cycle

PROBABILITY_COLORMAP = "viridis"
DISCRIMINATIVE_COLORMAP = "inferno"
"""napari and matplotlib know both colormaps by these names."""

_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#f0e442", "#56b4e9", "#d55e00", "#cc79a7"),  # Okabe and Ito
    *("#332288", "#999933", "#882255", "#44aa99", "#661100", "#117733", "#888888"),  # Paul Tol
)


def class_colours(classes: Sequence[str]) -> dict[str, str]:
    """Each class's colour as #rrggbb. It depends on position alone, so patch-only classes change none."""
    return dict(zip(classes, cycle(_PALETTE)))


def rgb(colour: str) -> tuple[int, int, int]:
    """The 8-bit channels of #rrggbb."""
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return red, green, blue
