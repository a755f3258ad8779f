"""What a run says about its model (model.json) and about its training (training.json)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from napari_emmil.arrays import Floats
from napari_emmil.cohort.covariates import Covariate
from napari_emmil.mil.fusion.regression import Feature, Regression
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.answer import Answer
from napari_emmil.model.scale import NO_SKILL, Scale
from napari_emmil.model.target import Classification, Ordered, Target
from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.settings import Settings
from napari_emmil.slides.geometry import Grid, PatchGeometry
from napari_emmil.slides.ref import SlideRef
from napari_emmil.store.records import HexId, Record
from napari_emmil.study.marks import Marks
from napari_emmil.text import listing

EM_DECLINED = "Choosing patches (EM) gained nothing on held-out patients, so the model learns from all."
Origin = Literal["user", "data", "names"]
_ORIGINS = {
    "data": ", chosen from the data",
    "names": ", going by the classes' names, since the data could not tell",
}


def background_text(background: str | None, origin: Origin | None) -> str:
    return (background or "none") + _ORIGINS.get(origin or "", "")


class RoundSummary(Record):
    """One EM round, averaged over the fold models."""

    index: int
    loss: float
    kept_share: float
    validation_accuracy: float | None
    """Balanced, on held-out training patients, and so no test result. None if they are too few to tell."""


class Trial(Record):
    """One setting that the search for P1 and P2 tried. Both are 0 for no EM."""

    p1: float
    p2: float
    log_loss: float
    standard_error: float


class Confound(Record):
    """How well something other than the tissue's structure tells the label, on held-out patients."""

    name: Literal["tissue area", "mean colour", "scanner", "site"]
    auroc: float
    """Of that alone."""
    model_auroc: float
    explains: tuple[str, ...]
    """The classes for which it tells much, and the model no more."""

    @property
    def is_grave(self) -> bool:
        """Colour can be true evidence, as in an immunostain."""
        return bool(self.explains) and self.name != "mean colour"

    @property
    def warning(self) -> str:
        figures = f"AUROC {self.auroc:.2f}; the model {self.model_auroc:.2f}"
        if self.is_grave:
            return (
                f"The {self.name} alone gives away the label ({figures}), and the model was not shown to add "
                f"to it. Its answers of {listing(self.explains)} may say nothing about the disease. Add "
                f"slides of each class that are alike in {self.name}."
            )
        return (
            f"The {self.name} alone tells the label about as well as the model ({figures}). That is right "
            "for an immunostain; otherwise check that the classes were stained alike."
        ) * bool(self.explains)


class Model(Record):
    """All that prediction needs beside the weights. It names no slide, patient or path."""

    id: HexId
    settings: Settings
    classes: tuple[str, ...] = Field(min_length=2)
    patch_classes: tuple[str, ...]
    """`classes`, then those that exist only for patches."""
    background: str | None
    selection: Selection
    """The P1, P2 and σ that were used."""
    search: tuple[Trial, ...]
    history: tuple[RoundSummary, ...]
    encoder_checksum: str | None
    preprocessing: Preprocessing | None = None
    """The encoder's. Without it, the checksum tells which it was."""
    int8: bool = False
    """Whether a CPU may run its networks in int8."""
    members: int = Field(ge=1)
    """How many fold models the weights hold."""
    scale_weights: tuple[float, ...]
    """Each scale's share of a location's probabilities."""
    evidence: tuple[str, ...]
    covariates: tuple[Covariate, ...]
    features: tuple[Feature, ...]
    regression: Regression
    plausible_from: tuple[float, ...]
    """The conformal threshold of each class."""
    unfamiliar_from: float
    """The mean novelty above which a slide is unlike the training slides."""
    patients_by_class: tuple[int, ...]
    background_from: Origin | None = None
    """Who settled whether there is a background class."""
    prevalence: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    """The share of each class that the probabilities assume. None is equal shares."""
    tail_draws: tuple[Annotated[int, Field(ge=1)], ...] = ()
    """The tails are the strongest of so many locations. With none, they are top percentiles."""
    confounds: tuple[Confound, ...] = ()
    scale: Scale | None = None
    """Of an ordered target."""
    rules: tuple[str, ...] = ()
    """The wordings of the marks whose look-alikes are left out of every slide."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        classes, regression = len(self.classes), self.regression
        by_class = (regression.intercept, self.plausible_from, *regression.coefficients)
        if (
            self.patch_classes[:classes] != self.classes
            or self.background not in (None, *self.classes)
            or len(self.scale_weights) != len(self.settings.mpp)
            or not len(self.features) == len(regression.centre) == len(regression.coefficients)
            or any(len(values) != classes for values in by_class)
            or len(self.prevalence or self.classes) != classes
            or (self.scale and len(self.scale.cuts) != classes - 1)
            or not all(
                0 <= floor.feature < len(self.features)
                and {floor.label, *floor.rivals} <= set(range(classes))
                for floor in regression.floors
            )
        ):
            raise ValueError("its classes, scales and regression do not fit together")
        if re.match(r"[/\\~.]|[A-Za-z]:", self.settings.encoder):
            raise ValueError("its encoder is a path")
        return self

    @property
    def geometry(self) -> PatchGeometry:
        return PatchGeometry(self.settings.patch_size, self.settings.mpp)

    @property
    def declined_em(self) -> bool:
        """Whether the search chose no EM. `selection` then only says what the maps show."""
        return bool(self.search) and len(self.history) == 1

    def why_uncertain(self, answer: Answer) -> str:
        """Empty for an answer that is not."""
        reasons = list(answer.doubts)
        if len(answer.plausible) != 1:
            reasons.append(f"The model cannot rule out any of: {'; '.join(answer.plausible)}.")
            if not all(self.plausible_from):
                reasons.append("With so few training patients, some classes can never be ruled out.")
        return " ".join(reasons)

    @property
    def prior(self) -> Floats:
        """What the prevalence adds to each class's logit."""
        logs = np.log(self.prevalence or np.ones(len(self.classes)))
        return np.asarray(logs - logs.mean())

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before any answer, the gravest first."""
        ranked = sorted(self.confounds, key=lambda each: not each.is_grave)
        is_idle = bool(self.scale and not self.scale.has_skill)
        return [NO_SKILL] * is_idle + [each.warning for each in ranked if each.explains]

    @property
    def background_index(self) -> int | None:
        return None if self.background is None else self.classes.index(self.background)

    @property
    def target(self) -> Target:
        if self.scale is None:
            return Classification.of(self.classes, self.settings, self.background)
        stated = Ordered.stated(self.scale.kind, self.classes, self.settings)
        return replace(stated, background=self.background, scale=self.scale, prior=tuple(self.prior))

    def prediction(self, probabilities: Sequence[float]) -> str:
        """The class that goes with an answer's probabilities."""
        if self.scale is None:
            return self.classes[int(np.argmax(probabilities))]
        return self.classes[self.scale.place(np.log(np.maximum(probabilities, 1e-300)) - self.prior)]


class TrainingSlide(Record):
    name: str
    path: Path
    grid: Grid
    slide_id: HexId
    patient: str
    label: str
    mpp: float | None
    """The scale that the user gave, if any."""
    held_out_by: int | None
    """The fold model that did not train on this patient; None if every one did."""
    regression_fold: int | None
    """Which of `Training.fold_regressions` was fitted without this patient."""
    probabilities: tuple[float, ...] | None
    """Its out-of-fold answer on the sampled locations."""
    lent: bool = False
    """The fold model that holds it out learnt a class of patches from this patient's marks."""
    plane: int = 0
    covariates: dict[str, str] = Field(default_factory=dict)
    image: Path | None = None
    features_id: HexId | None = None
    """As in `Entry`."""
    marks: str = ""
    """A digest of its marks. The study keeps the marks themselves, with when each was made and undone."""
    stated_label: str = ""
    """As the table had it, before any merge."""

    @property
    def ref(self) -> SlideRef:
        """Where it was, and how it was read. `Study.locate` finds it after a move."""
        return SlideRef(
            name=self.name,
            path=self.path,
            slide_id=self.slide_id,
            mpp=self.mpp,
            plane=self.plane,
            image=self.image,
        )


class Training(Record):
    """Where a run came from. `emmil share` leaves this out."""

    labels: Path
    slides_folder: Path
    other_folders: tuple[Path, ...] = ()
    table_options: dict[str, Any]
    merge: dict[str, str] | None = None
    """The class that each label became, by name or by a rule. Older runs have only `table_options`."""
    request: str
    """A digest of cohort, settings and corrections, by which the same command finds its finished run."""
    created: str
    software: dict[str, str] = Field(default_factory=dict)
    """The version of each package that the result depends on."""
    device: str
    corrected_locations: int
    slides: tuple[TrainingSlide, ...]
    fold_regressions: tuple[Regression, ...]
    foreign_classes: tuple[str, ...] = ()
    """Those of the study's other targets, whose marks were left out."""

    @property
    def slide_folders(self) -> tuple[Path, ...]:
        return (self.slides_folder, *self.other_folders)

    def as_trained(self, marks: Marks, slide: TrainingSlide) -> Marks:
        """A slide's marks, under the names that this training gave the labels."""
        merge = self.table_options.get("merge", {}) if self.merge is None else self.merge
        return marks.merged(merge, slide.label, slide.stated_label).without_classes(self.foreign_classes)
