"""What the measures are called and what they mean, for the page, the viewer and the command line."""

from collections.abc import Sequence
from typing import NamedTuple

from napari_emmil.evaluation.record import Estimate, Evaluation, Group, Scoring
from napari_emmil.model.record import Confound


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
    "calibration_error": Measure(
        "Calibration error", "The mean gap between confidence and accuracy, over ten bins. Lower is better."
    ),
    "uncertain": Measure(
        "Uncertain", "The share of slides with several plausible classes, or another doubt."
    ),
    "unfamiliar": Measure("Unfamiliar", "The share of slides that are unlike the training slides."),
    "sensitivity": Measure("Sensitivity", "The share of a class that is given that class."),
    "specificity": Measure("Specificity", "The share of the other classes that is not given that class."),
    "average_precision": Measure("Average precision", "Area under a class's precision-recall curve."),
    "coverage": Measure(
        "Coverage", "How often a slide's label is among its plausible classes. The aim is 0.90 or more."
    ),
}
MAIN = ("accuracy", "balanced_accuracy", "auroc", "map", "kappa", "calibration_error")
BY_CLASS = ("sensitivity", "specificity", "auroc", "average_precision", "coverage")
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


def value_text(estimate: Estimate | None, *, signed: bool = False) -> str:
    return _number(estimate.value, 3, signed) if estimate else "–"


def interval_text(estimate: Estimate | None, *, signed: bool = False) -> str:
    return f"{_number(estimate.low, 2, signed)} to {_number(estimate.high, 2, signed)}" if estimate else ""


def count_text(scoring: Scoring, group: Group) -> str:
    counted = f"{group.count:,} {scoring.level}{'s' * (group.count != 1)}"
    return f"{counted}, {group.unanswered:,} with no answer" if group.unanswered else counted


def summary_lines(evaluation: Evaluation) -> list[str]:
    first = sum(each.is_grave for each in evaluation.confounds)
    warnings = [f"Warning: {text}" for text in evaluation.warnings]
    lines = [*warnings[:first], evaluation.protocol]
    for scoring in evaluation.distinct_scorings:
        overall = scoring.groups[0]
        lines.append(f"{scoring.title} ({count_text(scoring, overall)}), with 95% intervals:")
        lines += [
            f"  {MEASURES[name].title:<33}{value_text(each)}  {interval_text(each)}"
            for name in MAIN
            if (each := overall.figures.get(name))
        ]
        if scoring.variants:
            lines.append(f"  {'Compared':<33}Accuracy  AUROC")
        for variant in scoring.variants:
            accuracy, auroc = (value_text(variant.figures.get(name)) for name in ("accuracy", "auroc"))
            lines.append(f"  {variant.name:<33}{accuracy:<10}{auroc}")
    return lines + [confounds_text(evaluation.confounds)] * bool(evaluation.confounds) + warnings[first:]


def confounds_text(confounds: Sequence[Confound]) -> str:
    figures = ", ".join(f"{each.name} {each.auroc:.2f}" for each in confounds)
    return (
        f"AUROC without the model: {figures}. With it: {confounds[0].model_auroc:.2f}." if confounds else ""
    )


def _number(value: float, digits: int, signed: bool) -> str:
    sign = "+" if signed and round(value, digits) else ""
    return f"{value:{sign}z.{digits}f}".replace("-", "−")
