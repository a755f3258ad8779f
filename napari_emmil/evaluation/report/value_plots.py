"""The scatter plot of a number, and the Kaplan-Meier curves of risk groups, as SVG."""

import numpy as np
from matplotlib.axes import Axes

from napari_emmil.evaluation.record import ValueScoring
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.export.drawing.plots import figure_bytes, new_figure, plain

VALUE_PLOTS = {"number": "scatter", "survival": "kaplan-meier"}


def value_svg(scoring: ValueScoring) -> bytes:
    figure = new_figure(5.0, 4.0)
    axes = figure.add_subplot()
    (_curves if scoring.kind == "survival" else _scatter)(axes, scoring)
    axes.spines[["top", "right"]].set_visible(False)
    axes.title.set_fontsize(10)
    return figure_bytes(figure, "svg")


def _scatter(axes: Axes, scoring: ValueScoring) -> None:
    points = np.array([(item.truth, item.value) for item in scoring.answered]).reshape(-1, 2)
    axes.plot(*points.T, "o", ms=3, alpha=0.6, mew=0, color="#0072b2")
    if len(points):
        axes.plot(*[(points.min(), points.max())] * 2, ":", color="#888888", lw=1)
    axes.set(xlabel=plain(f"True {scoring.column}"), ylabel="Estimate", aspect="equal")
    axes.set_title(f"Held-out estimates ({scoring.level}s)")


def _curves(axes: Axes, scoring: ValueScoring) -> None:
    colours = class_colours([curve.name for curve in scoring.curves])
    for curve in scoring.curves:
        title = f"{curve.name}: {curve.patients:,} patients, {curve.events:,} events"
        axes.plot(*zip(*curve.steps, strict=True), color=colours[curve.name], label=title)
        censored = [item.truth for item in scoring.answered if item.group == curve.name and not item.event]
        axes.plot(censored, [dict(curve.points)[time] for time in censored], "|", ms=4, c=colours[curve.name])
    if scoring.curves:
        axes.legend(loc="upper right", fontsize=8)
    axes.set(xlabel=plain(scoring.column), ylabel="Share with no event", xlim=(0, None), ylim=(0, 1.02))
    axes.set_title("Kaplan-Meier; groups were cut on training patients")
