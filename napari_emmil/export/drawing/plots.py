"""matplotlib without pyplot or global settings, so that any thread may draw."""

import io
from typing import Any, Literal

from matplotlib.figure import Figure

DPI = 300


def new_figure(width: float, height: float) -> Figure:
    """A white figure of that many inches."""
    return Figure((width, height), dpi=DPI, facecolor="white", layout="constrained")


def plain(text: str) -> str:
    """Users' text for a title, tick or legend: `$x$` must not become a formula."""
    return text.replace("$", r"\$")


def figure_bytes(figure: Figure, format: Literal["png", "svg"]) -> bytes:
    buffer = io.BytesIO()
    # A tight box grows to hold a title that the layout has left over the edge.
    png: dict[str, Any] = {"pil_kwargs": {"compress_level": 1}, "bbox_inches": "tight", "pad_inches": 0.04}
    options = png if format == "png" else {"metadata": {"Date": None}}
    figure.savefig(buffer, format=format, dpi=DPI, facecolor="white", **options)
    return buffer.getvalue()
