"""The confusion matrix, the ROC curves and the reliability plot of one scoring, as SVG."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from napari_emmil.evaluation.record import Scoring
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.export.drawing.plots import figure_bytes, new_figure, plain

_INCHES = 3.6
_BLUE = "#0072b2"
_LONGEST_NAME = 22


def _confusion(axes: Axes, scoring: Scoring) -> None:
    counts = np.array([[len(cell) for cell in row] for row in scoring.confusion])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    small = len(scoring.columns) > 4
    for (row, column), share in np.ndenumerate(shares):
        colour = _BLUE if row == column else "#d55e00"
        axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fc=(colour, share), ec="#cccccc", lw=0.5))
        ink = "white" if share > 0.7 else "black" if counts[row, column] else "#999999"
        size = min(13, 55 / len(scoring.columns))
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=ink, size=size)
    slanted = sum(map(len, scoring.columns)) > 24
    turn: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(len(scoring.columns)), list(map(_name, scoring.columns)), **turn)
    axes.set_yticks(range(len(scoring.classes)), list(map(_name, scoring.classes)))
    axes.tick_params(length=0, labelsize=8 if small else 10)
    axes.spines[:].set_visible(False)
    axes.set(xlim=(-0.5, counts.shape[1] - 0.5), ylim=(len(counts) - 0.5, -0.5))
    axes.set(xlabel="Prediction", ylabel="Label", title=f"Confusion matrix ({scoring.level}s)")


def _roc(axes: Axes, scoring: Scoring) -> None:
    colours, figures = class_colours(scoring.classes), scoring.groups[0].by_class
    lines = [
        axes.plot(*zip(*points, strict=True), color=colours[name])[0] for name, points in scoring.roc.items()
    ]
    if lines:
        names = [f"{_name(name)} ({figures[name]['auroc'].value:.3f})" for name in scoring.roc]
        axes.legend(lines, names, loc="lower right", fontsize=8, title="AUROC", title_fontsize=8)
    _square(axes, "1 − specificity", "Sensitivity", "ROC, each class against the rest")


def _reliability(axes: Axes, scoring: Scoring) -> None:
    confidence, accuracy, counts = np.array(scoring.reliability).reshape(-1, 3).T
    axes.plot(confidence, accuracy, "o-", color=_BLUE, clip_on=False)
    for x, y, count in zip(confidence, accuracy, counts, strict=True):
        offset = (0, -13 if y > 0.1 else 6)
        axes.annotate(f"{count:,.0f}", (x, y), offset, textcoords="offset points", ha="center", size=8)
    _square(axes, "Confidence", "Share that is right", f"Reliability (number of {scoring.level}s)")


PLOTS: dict[str, Callable[[Axes, Scoring], None]] = {
    "confusion": _confusion,
    "roc": _roc,
    "reliability": _reliability,
}


def plot_svg(kind: str, scoring: Scoring) -> bytes:
    figure = new_figure(_INCHES, _INCHES)
    axes = figure.add_subplot()
    PLOTS[kind](axes, scoring)
    axes.title.set_fontsize(10)
    return figure_bytes(figure, "svg")


def _square(axes: Axes, across: str, up: str, title: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color="#888888", lw=1, zorder=0)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up, title=title)
    axes.spines[["top", "right"]].set_visible(False)


def _name(text: str) -> str:
    """Shortened in the middle, because long class names tend to differ at the end."""
    half = _LONGEST_NAME // 2
    return plain(text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}")
