"""What a model predicts, and all that follows from it: labels for EM, strata, weights and the case rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy.special import softmax

from napari_emmil.arrays import Floats, Ints
from napari_emmil.cohort.cohort import Cohort, OrderedKind
from napari_emmil.cohort.numbers import parse_number
from napari_emmil.errors import CohortError
from napari_emmil.mil.fusion.conformal import CLOSE_ODDS
from napari_emmil.mil.weights import balanced_shares
from napari_emmil.model.answer import Answer, Score
from napari_emmil.model.scale import Scale
from napari_emmil.settings import Settings
from napari_emmil.text import listing, spellings, text_key

_USUAL_BACKGROUNDS = ("normal", "benign")
"""Not "negative": ER-negative tissue is as much a tumour as the rest."""


class AnsweredSlide(Protocol):
    @property
    def answer(self) -> Answer: ...

    @property
    def locations(self) -> int: ...


@dataclass(frozen=True)
class Case:
    """One answer for a patient's slides."""

    prediction: str
    probabilities: tuple[float, ...]
    deciding: int | None
    """Which slide decided, or None where all were pooled."""
    disagree: bool
    """Whether the slides' own predictions differ."""
    uncertain: bool
    unfamiliar: bool
    note: str
    """Why it is uncertain, where no slide's own flag says so."""
    score: Score | None = None

    @property
    def confidence(self) -> float:
        return self.score.confidence if self.score else max(self.probabilities)


@dataclass(frozen=True)
class Classification:
    """Each slide has one of `classes`."""

    classes: tuple[str, ...]
    background: str | None = None
    """The class that means "nothing there"."""
    decisive: tuple[str, ...] | None = None
    """The classes of which one slide decides for its patient: () if slides are averaged, None if unknown."""

    @classmethod
    def of(cls, classes: tuple[str, ...], settings: Settings, found: str | None = None) -> Self:
        """What the user said wins over the background that training `found`."""
        named, rule = None, settings.case_rule
        if names_background(classes, settings):
            named = found = _background_named(classes, settings.background_class)
        if text_key(rule) == "auto":
            return cls(classes, found, tuple(name for name in classes if name != named) if named else None)
        if text_key(rule) == "average":
            return cls(classes, found, ())
        if text_key(rule) == "highest":
            raise CohortError("Classes have no highest. Use --case-rule any:CLASS, or --target ordinal.")
        decisive = _class_named(classes, rule.partition(":")[2], "--case-rule")
        if decisive == named:
            raise CohortError(
                f"'{named}' cannot both mean 'nothing there' and decide a case. Name another class in "
                "--case-rule, or change --background-class."
            )
        return cls(classes, None if found == decisive else found, (decisive,))

    def with_background(self, settings: Settings, found: str | None) -> Self:
        return self.of(self.classes, settings, found)

    @property
    def has_values(self) -> bool:
        """Whether the classes are only the groups, low and high, of a number or a time."""
        return False

    @property
    def background_index(self) -> int | None:
        return None if self.background is None else self.classes.index(self.background)

    @property
    def lesions(self) -> tuple[int, ...]:
        """The classes for which one sure focus decides a slide."""
        names = set(self.classes) - {self.background} if self.background else self.decisive or ()
        return tuple(sorted(map(self.classes.index, names)))

    def rivals(self, label: int) -> tuple[int, ...]:
        """The classes whose slides hold no focus of this one."""
        if self.background_index is not None:
            return (self.background_index,)
        return tuple(other for other in range(len(self.classes)) if other != label)

    @property
    def searched(self) -> tuple[int, ...]:
        """The classes whose foci are looked for. Where none decides, a focus can still cast doubt."""
        return self.lesions or tuple(range(len(self.classes)))

    def prevalence(self, stated: Sequence[str], patients: Sequence[int]) -> tuple[float, ...]:
        """As `stated`, in the form CLASS=SHARE. The other classes share the rest as their `patients` do."""
        shares = np.full(len(self.classes), np.nan)
        for text in stated:
            name, _, number = text.rpartition("=")
            share = (parse_number(number.rstrip("% ")) or 0) / (100 if "%" in number else 1)
            if not (name and 0 < share < 1):
                raise CohortError(f"Write --prevalence as CLASS=0.1 or CLASS=10%, not '{text}'.")
            shares[self.classes.index(_class_named(self.classes, name, "--prevalence"))] = share
        rest, unsaid = 1 - np.nansum(shares), np.isnan(shares)
        if rest < 1e-9 if unsaid.any() else abs(rest) > 0.02:
            raise CohortError(
                "The shares in --prevalence must add up to 1, or leave some for the other classes."
            )
        counts = np.array(patients)[unsaid]
        shares[unsaid] = rest * counts / max(counts.sum(), 1)
        return tuple((shares / shares.sum()).tolist())

    def bag_labels(self, labels: Sequence[str]) -> Ints:
        """The class that EM learns from each slide."""
        return np.array([self.classes.index(label) for label in labels])

    def strata(self, labels: Sequence[str]) -> list[int]:
        """The groups that every fold must have its share of."""
        return [self.classes.index(label) for label in labels]

    def shares(self, labels: Sequence[str], patients: Sequence[str]) -> Floats:
        """Each slide's weight in training."""
        return balanced_shares(self.strata(labels), patients)

    def case_labels(self, labels: Iterable[str]) -> set[str]:
        """What a patient's slides make the patient: one tumour slide among five is a tumour case."""
        own = set(labels)
        return own.intersection(self.decisive or ()) or own - {self.background} or own

    def case(self, slides: Sequence[AnsweredSlide], missing: int = 0) -> Case:
        """From the answered slides of a patient, of whom `missing` more are absent or have no answer."""
        answers = [slide.answer for slide in slides]
        deciding = self._deciding(answers)
        if deciding is None:  # the regression is linear in means over locations, so this pools them
            probabilities = softmax(_pooled_logits(slides))
        else:
            probabilities = np.array(answers[deciding].probabilities)
        prediction = self.classes[probabilities.argmax()]
        agreeing = [answer for answer in answers if answer.prediction == prediction]
        disagree, unsure = len(agreeing) < len(answers), all(answer.uncertain for answer in agreeing)
        notes = []
        if self.decisive is None and disagree:
            notes.append("Its slides disagree, and nobody has said whether one slide decides.")
        if prediction in (self._suspects if self.decisive is None else self.decisive):
            basis = agreeing
            if others := {answer.prediction for answer in answers} & set(self.decisive or ()) - {prediction}:
                notes.append(f"Another of its slides is {listing(sorted(others))}.")
        else:
            basis = answers
            if missing:
                notes.append(f"{missing} of its slides had no answer, and could change this one.")
            if self.decisive == ():
                unsure |= bool(np.sort(probabilities)[-2] >= probabilities.max() / CLOSE_ODDS)
            else:
                unsure |= any(answer.uncertain for answer in answers)
        return Case(
            prediction,
            tuple(probabilities.tolist()),
            deciding,
            disagree,
            uncertain=bool(unsure or notes),
            unfamiliar=(all if basis is agreeing else any)(answer.unfamiliar for answer in basis),
            note=" ".join(notes),
        )

    @property
    def _suspects(self) -> tuple[str, ...]:
        return tuple(name for name in self.classes if name != self.background) if self.background else ()

    def _deciding(self, answers: Sequence[Answer]) -> int | None:
        """The most suspicious slide, or None where the slides are pooled."""
        if self.decisive == ():
            return None
        for names in filter(None, (self.decisive, self._suspects)):
            columns = [self.classes.index(name) for name in names]
            ranks = [
                (each.prediction in names, sum(each.probabilities[c] for c in columns)) for each in answers
            ]
            if max(ranks)[0] or len(names) == len(self.classes) - 1:
                return ranks.index(max(ranks))
        return None


@dataclass(frozen=True, kw_only=True)
class Ordered(Classification):
    """A grade, a number or a risk. EM, maps and marks work on its `classes`; the answer is a score."""

    kind: OrderedKind
    highest: bool
    """Whether a patient's highest slide decides. Otherwise the slides are averaged."""
    scale: Scale | None = None
    """None until it is trained."""
    prior: tuple[float, ...] = ()

    @classmethod
    def stated(cls, kind: OrderedKind, classes: tuple[str, ...], settings: Settings) -> Self:
        rule, option = text_key(settings.case_rule), f"--target {kind}"
        if rule.startswith("any:"):
            raise CohortError(f"With {option}, --case-rule is highest or average.")
        if settings.prevalence:
            raise CohortError(f"--prevalence is for classes. Leave it out with {option}.")
        if kind != "ordinal" and text_key(settings.background_class) not in ("auto", "none", ""):
            raise CohortError(f"There is no background class with {option}. Leave out --background-class.")
        highest = rule == "highest" or (rule == "auto" and kind == "ordinal")
        return cls(classes, decisive=(), kind=kind, highest=highest).with_background(settings, None)

    def with_background(self, settings: Settings, found: str | None) -> Self:
        if names_background(self.classes, settings):
            found = _background_named(self.classes, settings.background_class)
        return replace(self, background=found)

    @property
    def has_values(self) -> bool:
        return self.kind != "ordinal"

    def case_labels(self, labels: Iterable[str]) -> set[str]:
        return {max(labels, key=self.classes.index)}

    def case(self, slides: Sequence[AnsweredSlide], missing: int = 0) -> Case:
        assert self.scale
        answers, prior = [slide.answer for slide in slides], np.array(self.prior)
        values = [answer.score.value for answer in answers if answer.score]
        deciding = int(np.argmax(values)) if self.highest else None
        logits = _pooled_logits(slides if deciding is None else [slides[deciding]]) - prior
        prediction = self.classes[self.scale.place(logits)]
        disagree = len({answer.prediction for answer in answers}) > 1
        notes = [f"{missing} of its slides had no answer, and could change this one."] * bool(missing)
        if disagree and self.kind != "number" and not self.highest:
            notes.append("Its slides disagree, and were averaged.")
        return Case(
            prediction,
            tuple(softmax(logits + prior).tolist()),
            deciding,
            disagree,
            uncertain=bool(notes) or any(answer.uncertain for answer in answers),
            unfamiliar=any(answer.unfamiliar for answer in answers),
            note=" ".join(notes),
            score=self.scale.read(logits, prior),
        )


Target = Classification


def target_of(kind: OrderedKind | None, classes: tuple[str, ...], settings: Settings) -> Target:
    return Ordered.stated(kind, classes, settings) if kind else Classification.of(classes, settings)


def _pooled_logits(slides: Sequence[AnsweredSlide]) -> Floats:
    logits = [np.sum(each.answer.terms, axis=0) + each.answer.intercept for each in slides]
    return np.asarray(np.average(logits, axis=0, weights=[each.locations for each in slides]))


def stated_target(cohort: Cohort, settings: Settings) -> Target:
    """As far as the user has said. Settings that do not fit the table are refused."""
    target = target_of(cohort.outcome.kind if cohort.outcome else None, cohort.classes, settings)
    target.prevalence(settings.prevalence, [1] * len(cohort.classes))
    if settings.site_column:
        cohort.column(settings.site_column)
    return target


def names_background(classes: Sequence[str], settings: Settings) -> bool:
    """Whether the user said which class is the background, or that none is."""
    return settings.background_class in classes or text_key(settings.background_class) != "auto"


def usual_background(classes: Sequence[str]) -> str | None:
    """What the names suggest, for a training that cannot ask the data."""
    named = {text_key(name): name for name in classes}
    usual = (*_USUAL_BACKGROUNDS, *(text_key(f"no {name}") for name in classes))
    return next((named[key] for key in usual if key in named), None)


def _background_named(classes: Sequence[str], choice: str) -> str | None:
    if choice not in classes and text_key(choice) in ("none", ""):
        return None
    return _class_named(classes, choice, "--background-class")


def _class_named(classes: Sequence[str], name: str, option: str) -> str:
    for each in classes:
        if text_key(each) == text_key(name):
            return each
    raise CohortError(
        f"{option} names '{name}', which is not one of the table's classes ({listing(classes)}). "
        "Name one of them."
    )


def with_patch_classes(classes: tuple[str, ...], marked: Iterable[str]) -> tuple[str, ...]:
    """`classes`, then the names in reviewers' marks that are no slide's class."""
    known = set(map(text_key, classes))
    return classes + tuple(name for key, name in sorted(spellings(marked).items()) if key not in known)
