"""Writing an evaluation's folder."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from napari_emmil.evaluation.record import PAGE, RECORD, Evaluation, Scoring, ValueScoring
from napari_emmil.evaluation.report import wording
from napari_emmil.evaluation.report.plots import PLOTS, plot_svg
from napari_emmil.evaluation.report.value_plots import VALUE_PLOTS, value_svg
from napari_emmil.export.html.pages import data_uri, write_page
from napari_emmil.export.tables import write_table
from napari_emmil.store.files import remove, write_bytes

Row = Mapping[str, object]

_SUFFIXES = {
    ("slide", False): "",
    ("patient", False): "-patients",
    ("slide", True): "-merged",
    ("patient", True): "-patients-merged",
}
FILES = (
    RECORD,
    PAGE,
    *(f"{name}.csv" for name in ("slides", "cases", "metrics", "confusion", "comparison", "operating-point")),
    *(f"{kind}{suffix}.svg" for kind in PLOTS for suffix in _SUFFIXES.values()),
    *(f"{kind}.svg" for kind in (*VALUE_PLOTS.values(), "scatter-patients")),
)
"""Every file that an evaluation may write."""


def write_evaluation(folder: Path, evaluation: Evaluation, answers: Mapping[str, Sequence[Row]]) -> None:
    """`answers` are further tables, by file name. The record comes last, and marks the folder whole."""
    tables = dict(answers)
    makers = {
        "metrics": _metrics,
        "confusion": _confusion,
        "comparison": _comparison,
        "operating-point": _operating,
    }
    for name, rows in makers.items():
        if found := [_which(each) | row for each in evaluation.scorings for row in rows(each)]:
            tables[f"{name}.csv"] = found
    plots: dict[str, bytes] = {}
    if found := [_which(each) | row for each in evaluation.values for row in _value_metrics(each)]:
        tables["metrics.csv"] = found
    sections: list[tuple[Scoring | ValueScoring, dict[str, str]]] = []
    for scoring in evaluation.shown:
        if isinstance(scoring, ValueScoring):
            drawn, suffix = {VALUE_PLOTS[scoring.kind]: value_svg(scoring)}, "-patients" * bool(sections)
        else:
            drawn = {kind: plot_svg(kind, scoring) for kind in PLOTS}
            suffix = _SUFFIXES[scoring.level, scoring.merged]
        plots |= {f"{kind}{suffix}.svg": svg for kind, svg in drawn.items()}
        sections.append((scoring, {kind: data_uri(svg, "svg+xml") for kind, svg in drawn.items()}))

    remove(folder / name for name in FILES if name not in (*tables, *plots))
    for name, table in tables.items():
        write_table(folder / name, table)
    for name, svg in plots.items():
        write_bytes(folder / name, svg)
    values = {"evaluation": evaluation, "sections": sections, "words": wording}
    write_page(folder / PAGE, "evaluation.html", title="Evaluation", **values)
    write_bytes(folder / RECORD, evaluation.model_dump_json().encode())


def _which(scoring: Scoring | ValueScoring) -> dict[str, object]:
    is_merged = isinstance(scoring, Scoring) and scoring.merged
    return {"level": scoring.level, "classes": "merged" if is_merged else "as trained"}


def _value_metrics(scoring: ValueScoring) -> Iterator[dict[str, object]]:
    overall, *others = _metrics(scoring)
    ratios = scoring.hazard_ratios.items()
    yield overall
    yield from (overall | {"metric": "hazard_ratio", "class": name} | each._asdict() for name, each in ratios)
    yield from others


def _metrics(scoring: Scoring | ValueScoring) -> Iterator[dict[str, object]]:
    for group in scoring.groups:
        which = {
            "column": group.column,
            "group": group.value,
            "n": group.count,
            "no_answer": group.unanswered,
        }
        for name, figures in {"": group.figures, **group.by_class}.items():
            for measure, estimate in figures.items():
                yield which | {"metric": measure, "class": name} | estimate._asdict()
        if not group.figures:
            yield which | dict.fromkeys(("metric", "class", "value", "low", "high"))


def _operating(scoring: Scoring) -> Iterator[dict[str, object]]:
    if point := scoring.operating_point:
        for name, figures in point.by_class.items():
            thresholds = " ".join(map(str, point.thresholds[name]))
            which = {"class": name, "aim": point.sensitivity, "thresholds": thresholds}
            yield from (which | {"metric": measure} | each._asdict() for measure, each in figures.items())


def _confusion(scoring: Scoring) -> Iterator[dict[str, object]]:
    for label, cells in zip(scoring.classes, scoring.confusion, strict=True):
        for prediction, items in zip((*scoring.classes, ""), cells, strict=False):
            yield {"label": label, "prediction": prediction, "count": len(items)}


def _comparison(scoring: Scoring) -> Iterator[dict[str, object]]:
    for variant in scoring.variants:
        for measure, estimate in variant.figures.items():
            paired = variant.differences.get(measure, (None,) * 3)
            difference = dict(zip(("difference", "difference_low", "difference_high"), paired, strict=True))
            yield {"variant": variant.name, "metric": measure} | estimate._asdict() | difference
