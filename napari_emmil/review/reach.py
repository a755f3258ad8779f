"""What retraining would learn from today's marks, and how far that reaches. No network, and no torch."""

import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.errors import StoreError
from napari_emmil.mil.look_alikes import likeness
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.model.run import Run, SlideRounds
from napari_emmil.prediction.kept_results import find_result
from napari_emmil.review.patch_lists import NO_PATCHES, PatchList, of_sample, taking_turns
from napari_emmil.review.training_tissue import Source, cohort_sample, training_slides
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import Note
from napari_emmil.study.study import Study
from napari_emmil.training.rules import (
    Effect,
    Learnt,
    MarkedSlide,
    Rule,
    learn_rules,
    pool_share,
    statements,
)

_VERBS = {
    Effect.RULES_OUT: "rules out",
    Effect.UNTEACHES: "stops training on",
    Effect.TEACHES: "pulls in",
    Effect.NAMES: "names",
}


class Tissue(NamedTuple):
    """Some of one slide's cells."""

    cells: Ints
    descriptors: Floats
    probabilities: Floats

    @classmethod
    def of(cls, result: SlideResult) -> Self:
        """With those that rules and artefact marks left out."""
        kept = (result.cells, result.descriptors, result.probabilities)
        if result.ruled_cells is None:
            return cls(*kept)
        left_out = (result.ruled_cells, result.ruled_descriptors, result.ruled_probabilities)
        return cls(
            *(np.concatenate([own, np.asarray(more)]) for own, more in zip(kept, left_out, strict=True))
        )


@dataclass(frozen=True)
class Reach:
    """Of one sort of mark, such as "not tumour". Printing it gives a sentence."""

    marks: str
    effect: Effect | None
    """None if they count only where they lie."""
    tissue: dict[str, float]
    """By class, the share of its training slides' tissue that looks like the marks."""
    evidence: dict[str, float]
    """By class, the share of the run's evidence for it that lies in that tissue."""
    remark: str = ""

    def __str__(self) -> str:
        if self.effect is None:
            return f"“{self.marks}” counts only where marked: {self.remark}."
        ranked = sorted(self.tissue.items(), key=lambda each: -each[1])
        shares = ", ".join(f"{share:.0%} on {name} slides" for name, share in ranked)
        shares = f": {shares.replace(' on ', ' of the tissue on ', 1)}" * bool(shares)
        lost = [f"{share:.0%} of the evidence for {name}" for name, share in self.evidence.items()]
        holds = f" That holds {' and '.join(lost)}." * bool(lost)
        return f"“{self.marks}” {_VERBS[self.effect]} its look-alikes{shares}.{holds} {self.remark}".strip()


class MarkedCohort:
    """A run's training slides with a study's marks. Threads may share it."""

    def __init__(self, run: Run, study: Study) -> None:
        self.run, self.study = run, study
        self._slides: dict[str, MarkedSlide] = {}
        self._stale: set[str] = set()
        self._lock = threading.Lock()

    def refresh(self, slide_id: str) -> None:
        """That slide's marks have changed."""
        self._stale.add(slide_id)

    def learn(self, source: Source | None = None, result: SlideResult | None = None) -> Learnt:
        """With the open slide's marks too, though only a training slide's would reach a retraining."""
        model, training = self.run.model, self.run.training
        if model.encoder_checksum is None or not self.study.reviews.marked_slides():
            return Learnt((), {})
        share = pool_share(len(training.slides) if training else 1)
        with self._lock:
            while self._stale:
                self._slides.pop(self._stale.pop(), None)
            marked = self.study.reviews.marked_slides()
            for each, rounds in training_slides(self.run, self._slides.keys()):
                marks = self.marks(each) if each.slide_id in marked else Marks()
                tissue = self._tissue(each, rounds, marks, result)
                self._slides[each.slide_id] = self.marked(each, tissue, marks).thinned(share)
            slides = [self._slides[each.slide_id] for each in training.slides] if training else []
        if source and result and source.slide_id in marked and not self.run.training_slide(source.slide_id):
            source = (
                source if source.label in model.classes else replace(source, label=result.answer.prediction)
            )
            slides.append(self.marked(source, Tissue.of(result), self.marks(source)).thinned(share))
        return learn_rules(slides, model.target)

    def is_as_trained(self, slide_id: str) -> bool:
        """Whether the run has used every mark that bears on that slide, and no other."""
        if (training := self.run.training) is None:
            return False
        marked = self.study.reviews.marked_slides()
        return not (slide_id in marked and self.run.training_slide(slide_id) is None) and all(
            training.as_trained(self.study.marks(each.slide_id), each).digest == each.marks
            for each in training.slides
            if each.marks or each.slide_id in marked
        )

    def marks(self, source: Source) -> Marks:
        marks, trained = self.study.marks(source.slide_id), self.run.training_slide(source.slide_id)
        return self.run.training.as_trained(marks, trained) if self.run.training and trained else marks

    def marked(self, source: Source, tissue: Tissue, marks: Marks) -> MarkedSlide:
        model = self.run.model
        said = statements(marks, source.grid, tissue.cells, model.patch_classes, model.target)
        label = int(model.target.bag_labels([source.label])[0]) if source.label in model.classes else -1
        return MarkedSlide(
            tissue.cells, tissue.descriptors, label, said, marks.batches(source.grid, tissue.cells)
        )

    def reach(self, learnt: Learnt) -> list[Reach]:
        local = [Reach(statement.wording, None, {}, {}, why) for statement, why in learnt.local.items()]
        return [*map(self._reach, learnt.rules), *local]

    def reached(self, learnt: Learnt, count: int, hidden: Collection[str] = ()) -> PatchList:
        """An even draw from the training patches that would be ruled out."""
        rules = [rule for rule in learnt.rules if rule.effect is Effect.RULES_OUT]
        if not (rules and self.run.training):
            return NO_PATCHES
        sample = cohort_sample(self.run)
        ruled = np.any([sample.pool.matches(rule.detectors) for rule in rules], axis=0)
        drawn = np.random.default_rng(0).permutation(np.flatnonzero(ruled & sample.visible(hidden)))
        return of_sample(self.run, drawn[:count])

    def look_alikes(
        self, marks: Sequence[Note], result: SlideResult | None, count: int, hidden: Collection[str] = ()
    ) -> PatchList:
        """The unmarked training patches most like those under the `marks`, with the slides taking turns."""
        if not self.run.training:
            return NO_PATCHES
        sample, examples = cohort_sample(self.run), []
        trained = {each.slide_id: (each, rounds) for each, rounds in training_slides(self.run)}
        for slide_id in dict.fromkeys(mark.slide_id for mark in marks):
            own = Marks(tuple(mark for mark in marks if mark.slide_id == slide_id))
            if result and result.summary.slide_id == slide_id:
                grid, tissue = result.grid, Tissue.of(result)
            elif slide_id in trained:
                grid, tissue = trained[slide_id][0].grid, self._tissue(*trained[slide_id], own, None)
            else:
                continue
            examples.append(tissue.descriptors[own.latest(grid, tissue.cells) >= 0])
        if not sum(map(len, examples)):
            return NO_PATCHES
        width = min(each.shape[1] for each in (*examples, sample.pool.rows))
        scores = likeness(sample.pool, np.concatenate([each[:, :width] for each in examples]))
        ranked = np.argsort(-scores, kind="stable")
        ranked = ranked[sample.visible(hidden)[ranked]][: 20 * count]
        ranked = np.delete(ranked, list(of_sample(self.run, ranked).marks(self.study)))
        about = self.run.model.patch_classes
        label = about.index(marks[0].text) if marks[0].text in about else None
        return of_sample(self.run, ranked[taking_turns(sample.pool.bags[ranked], count)], label)

    def _reach(self, rule: Rule) -> Reach:
        wording, model = rule.statement.wording, self.run.model
        if not self.run.training:
            return Reach(wording, rule.effect, {}, {}, rule.warning)
        sample = cohort_sample(self.run)
        matches, tissue, evidence = sample.pool.matches(rule.detectors), {}, {}
        for label, name in enumerate(model.classes):
            tissue[name] = float(matches[sample.pool.labels == label].mean())
            if name != model.background and rule.effect is not Effect.TEACHES:
                weights = sample.evidence(label)
                evidence[name] = float(weights[matches].sum() / max(float(weights.sum()), 1e-9))
        evidence = {name: share for name, share in evidence.items() if share >= 0.005}
        return Reach(wording, rule.effect, tissue, evidence, rule.warning)

    def _tissue(
        self, source: Source, rounds: SlideRounds, marks: Marks, result: SlideResult | None
    ) -> Tissue:
        """The whole of a marked slide if it has been analysed, since the marks may lie outside its sample."""
        if marks.marks and not (result and result.summary.slide_id == source.slide_id):
            known = self.run.training_slide(source.slide_id)
            path, result = (
                find_result(self.run, source, self.study, known.covariates if known else None)[1],
                None,
            )
            with suppress(StoreError):
                result = read_result(path) if path else None
        if marks.marks and result and result.grid == source.grid:
            return Tissue.of(result)
        return Tissue(rounds.cells, rounds.descriptors, rounds.probabilities)
