"""One colour scheme for the viewer and the exports, readable with the common kinds of colour blindness."""

from collections.abc import Sequence
from itertools import cycle
from typing import Literal

from napari_emmil.study.reviews import Kind

PROBABILITY_COLORMAP = "viridis"
DISCRIMINATIVE_COLORMAP = "inferno"
"""napari and matplotlib know both colormaps by these names."""

TintName = Literal["Green", "Cyan", "Yellow"]
TINTS: dict[TintName, tuple[str, str]] = {
    "Green": ("#00a050", "#a0ff00"),
    "Cyan": ("#009890", "#00ffe8"),
    "Yellow": ("#a89000", "#fff000"),
}
"""At the cut-off and at 100%. None has the pink, purple, blue or red of H&E and blood."""
OUTLINE_OUTSIDE = "#101010"
CYANS, YELLOWS = ("#00ffa8", "#009868"), ("#ffff00", "#b09800")
"""Bright and dull, for maps of a few states. Through blue or red, H&E looks like other H&E."""

# Bright enough to stand out on H&E and on the heatmaps, and to carry black text.
MARK_COLOURS = {
    Kind.DISCRIMINATIVE: "#ff7a29",
    Kind.NOT_DISCRIMINATIVE: "#56c8ff",
    Kind.CLASS: "#2ee6a8",
    Kind.ARTEFACT: "#909090",
    Kind.OUTLINE: "#f0e442",
}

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
