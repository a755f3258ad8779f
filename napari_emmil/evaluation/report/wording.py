"""What the measures are called and what they mean, for the page, the viewer and the command line."""

from collections.abc import Sequence
from typing import NamedTuple

from napari_emmil.evaluation.record import (
    SITES_FOLDER,
    Comparison,
    Estimate,
    Evaluation,
    Group,
    Scoring,
    ValueScoring,
)
from napari_emmil.model.record import Confound
from napari_emmil.text import counted


class Measure(NamedTuple):
    title: str
    meaning: str


MEASURES = {
    "accuracy": Measure("Accuracy", "The share of answers that are right."),
    "balanced_accuracy": Measure("Balanced accuracy", "The mean of the classes' sensitivities."),
    "auroc": Measure(
        "AUROC", "Area under the ROC curve, each class against the rest: 0.5 is chance, and 1 is perfect."
    ),
    "map": Measure("mAP", "The mean of the classes' average precisions."),
    "reciprocal_rank": Measure(
        "Reciprocal rank",
        "1 if the label is the first choice, ½ if the second, and so on. The paper's “mAP” matches this.",
    ),
    "kappa": Measure("Cohen’s κ", "Agreement with the labels beyond chance: 0 is chance, and 1 is perfect."),
    "quadratic_kappa": Measure(
        "Quadratic κ", "As κ, but a grade counts as wrong by the square of its distance from the label."
    ),
    "r": Measure("Correlation r", "Pearson's, of estimates and true values: 0 is chance, and 1 is perfect."),
    "r2": Measure(
        "R²", "The share of the true values' variance that is explained. Their mean would score 0."
    ),
    "mae": Measure("Mean error", "The mean distance from the true value, in its own units."),
    "rmse": Measure("RMS error", "The root of the mean squared error, in the value's own units."),
    "interval_coverage": Measure("Interval coverage", "How often the 90% interval holds the true value."),
    "c_index": Measure(
        "C-index",
        "Of two patients in one fold, how often the earlier event has the higher risk: 0.5 is chance.",
    ),
    "calibration_error": Measure(
        "Calibration error", "The mean gap between confidence and accuracy, over ten bins. Lower is better."
    ),
    "uncertain": Measure(
        "Uncertain", "The share of slides with several plausible classes, or another doubt."
    ),
    "unfamiliar": Measure("Unfamiliar", "The share of slides that are unlike the training slides."),
    "sensitivity": Measure("Sensitivity", "The share of a class that is given that class."),
    "specificity": Measure("Specificity", "The share of the other classes that is not given that class."),
    "ppv": Measure("PPV", "The share of those given a class that have it, at the tested prevalence."),
    "npv": Measure("NPV", "The share of those not given a class that lack it, at the tested prevalence."),
    "auroc_within_folds": Measure(
        "AUROC within folds",
        "The mean of the folds' own. Pooling understates it where sites differ in their classes.",
    ),
    "average_precision": Measure("Average precision", "Area under a class's precision-recall curve."),
    "coverage": Measure(
        "Coverage", "How often a slide's label is among its plausible classes. The aim is 0.90 or more."
    ),
}
MAIN = ("accuracy", "balanced_accuracy", "auroc", "map", "kappa", "calibration_error")
_OF_KIND = {"number": ("r", "r2", "mae", "rmse", "interval_coverage"), "survival": ("c_index",)}
HAZARDS = (
    "From Cox models of the tested patients: 1 is no effect. The image's risk leaves out the covariates' "
    "terms, and a missing covariate counts as the mean."
)
PAIRED = (
    "A difference has its 95% interval, paired on the same resampled patients. One that holds 0 may be luck."
)
OPERATING = (
    "A slide is called for a class wherever its probability reaches the threshold, which was set on training "
    "patients. With too few of them to promise that sensitivity, it is 0 and every slide is called."
)
DECISIONS = ("sensitivity", "specificity", "ppv", "npv")
BY_CLASS = (*DECISIONS, "auroc", "average_precision", "coverage")
VARIANTS = {
    "Chance": "always the commonest class",
    "NM-LBP": "no network: nuclear morphology and texture into an SVM",
    "CNN-Vote": "no EM; the patches vote",
    "CNN-SMI": "no EM; the most confident patch decides",
    "CNN-LR": "no EM; logistic regression on the class histogram",
    "EM-CNN-Vote": "EM; the patches vote",
    "EM-CNN-SMI": "EM; the most confident patch decides",
    "EM-CNN-LR": "the paper's method: EM, and regression on the histogram",
    "NS-CNN-LR": "EM without smoothing",
    "EM-CNN-LR, one scale": "the fine scale alone",
    "EM-CNN-SVM": "an RBF SVM in place of the regression",
    "EM-CNN-RF": "a random forest in place of the regression",
    "Gated attention": "attention MIL at the fine scale",
}


def main_measures(scoring: Scoring | ValueScoring) -> tuple[str, ...]:
    """The headline first."""
    if isinstance(scoring, ValueScoring):
        return _OF_KIND[scoring.kind]
    if any(item.grade is not None for item in scoring.items):
        return ("quadratic_kappa", *(name for name in MAIN if name != "kappa"))
    return MAIN


def measures_in(evaluation: Evaluation) -> list[Measure]:
    groups = [each.groups[0] for each in evaluation.shown]
    used = {
        name for group in groups for figures in (group.figures, *group.by_class.values()) for name in figures
    }
    used |= set(evaluation.sites.figures if evaluation.sites else ())
    return [measure for name, measure in MEASURES.items() if name in used]


def ratio_texts(ratio: Estimate) -> tuple[str, str]:
    """A hazard ratio and its interval."""
    value, low, high = (
        ">1,000" if each > 1000 else f"{each:.{2 + (abs(each - 1) < 0.1)}f}" for each in ratio
    )
    return value, f"{low} to {high}"


def value_text(estimate: Estimate | None, *, signed: bool = False) -> str:
    return _number(estimate.value, 3, signed) if estimate else "–"


def interval_text(estimate: Estimate | None, *, signed: bool = False) -> str:
    return f"{_number(estimate.low, 2, signed)} to {_number(estimate.high, 2, signed)}" if estimate else ""


def count_text(scoring: Scoring | ValueScoring, group: Group) -> str:
    counted = f"{group.count:,} {scoring.level}{'s' * (group.count != 1)}"
    return f"{counted}, {group.unanswered:,} with no answer" if group.unanswered else counted


def summary_lines(evaluation: Evaluation) -> list[str]:
    first = sum(each.is_grave for each in evaluation.confounds)
    warnings = [f"Warning: {text}" for text in evaluation.warnings]
    lines = [*warnings[:first], evaluation.protocol]
    for scoring in evaluation.shown:
        overall = scoring.groups[0]
        lines.append(f"{scoring.title} ({count_text(scoring, overall)}), with 95% intervals:")
        lines += [
            f"  {MEASURES[name].title:<33}{value_text(each)}  {interval_text(each)}"
            for name in main_measures(scoring)
            if (each := overall.figures.get(name))
        ]
        if isinstance(scoring, ValueScoring):
            lines += ["  Hazard ratios:"] * bool(scoring.hazard_ratios)
            lines += [f"    {name}: {'  '.join(ratio_texts(r))}" for name, r in scoring.hazard_ratios.items()]
            continue
        if scoring.variants:
            lines.append(f"  {'Compared':<33}Accuracy  AUROC")
        for variant in scoring.variants:
            accuracy, auroc = (value_text(variant.figures.get(name)) for name in ("accuracy", "auroc"))
            lines.append(f"  {variant.name:<33}{accuracy:<10}{auroc}")
    if sites := evaluation.sites:
        lines += [*comparison_lines(sites), f"  That evaluation is in the folder {SITES_FOLDER}."]
    return lines + [confounds_text(evaluation.confounds)] * bool(evaluation.confounds) + warnings[first:]


def comparison_title(comparison: Comparison) -> str:
    reference, other = comparison.names
    shared = counted(comparison.count, comparison.level)
    return f"From “{reference}” to “{other}”, on the same {shared}. {comparison.note}".strip()


def comparison_rows(comparison: Comparison) -> list[tuple[str, str, str, str, str]]:
    """Each measure's title, its two values, their difference, and the interval of that."""
    return [
        (
            MEASURES[name].title,
            value_text(comparison.reference.get(name)),
            value_text(comparison.figures.get(name)),
            value_text(gap, signed=True),
            " to ".join(_number(end, 3, signed=True) for end in (gap.low, gap.high)),
        )
        for name, gap in comparison.differences.items()
    ]


def comparison_lines(comparison: Comparison) -> list[str]:
    rows = ("  {:<22}{} to {}   {} (95%: {})".format(*row) for row in comparison_rows(comparison))
    return [comparison_title(comparison), *rows]


def threshold_text(thresholds: Sequence[float]) -> str:
    """Their range over the folds."""
    return " to ".join(dict.fromkeys(f"{end(thresholds):.3g}" for end in (min, max)))


def confounds_text(confounds: Sequence[Confound]) -> str:
    figures = ", ".join(f"{each.name} {each.auroc:.2f}" for each in confounds)
    return (
        f"AUROC without the model: {figures}. With it: {confounds[0].model_auroc:.2f}." if confounds else ""
    )


def _number(value: float, digits: int, signed: bool) -> str:
    sign = "+" if signed and round(value, digits) else ""
    return f"{value:{sign}z.{digits}f}".replace("-", "−")
