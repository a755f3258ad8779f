"""Each fold member's rules, learnt from its own training patients, and the bags as it then sees them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from napari_emmil.arrays import Arrays, Ints, Mask
from napari_emmil.mil.bags import Bag, InstanceMark
from napari_emmil.mil.look_alikes import Pool
from napari_emmil.model.rules import clean_context, rule_key
from napari_emmil.model.target import Target
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.training.rules import Effect, Learnt, MarkedSlide, Rule, learn_rules, pool_share


@dataclass(frozen=True, eq=False)
class FoldRules:
    learnt: Mapping[int | None, Learnt] = field(default_factory=dict)
    """By member. Under None is what all the patients taught, which is for new slides."""

    @classmethod
    def learn(cls, slides: Sequence[MarkedSlide], folds: Ints, target: Target) -> Self:
        thinned = [slide.thinned(pool_share(len(slides))) for slide in slides]
        return cls(
            {
                member: learn_rules([thinned[row] for row in np.flatnonzero(folds != member)], target)
                for member in (None, *range(folds.max() + 1))
            }
        )

    def __bool__(self) -> bool:
        return any(each.rules for each in self.learnt.values())

    @property
    def wordings(self) -> tuple[str, ...]:
        """`Model.rules`."""
        return tuple(sorted({rule.statement.wording for _, rule in self._ruling_out()}))

    @property
    def weights(self) -> Arrays:
        return {
            rule_key(self.wordings.index(rule.statement.wording), member): rule.detectors
            for member, rule in self._ruling_out()
        }

    @property
    def notices(self) -> Iterator[str]:
        everyone = self.learnt.get(None, Learnt((), {}))
        for rule in everyone.rules:
            yield f"Tissue that looks like the marks '{rule.statement.wording}' is {rule.effect.value}."
            yield from filter(None, [rule.warning])
        for statement, why in everyone.local.items():
            yield f"Marks '{statement.wording}' count only where they lie: {why}."

    def applied(
        self, bag: Bag, slide: MarkedSlide, fold: int, classes: Sequence[str], geometry: PatchGeometry
    ) -> Bag:
        """As the member that holds it out sees it, and will analyse it; with the others' views."""
        pool = Pool.of([slide.cells], [slide.descriptors], [slide.label])

        def seen_by(member: int) -> Bag:
            ruled, marks = np.zeros(len(bag.coords), bool), bag.marks.copy()
            for rule in self.learnt[member].rules:
                matches = pool.matches(rule.detectors)
                if rule.effect is Effect.RULES_OUT:
                    ruled |= matches if member == fold else matches & ~slide.denies(rule.statement)
                elif member != fold:
                    free = matches & bag.typical & (marks == InstanceMark.FREE)
                    marks[free] = _mark(rule, bag.label, classes)
            marks[ruled] = bag.marks[ruled]
            return _without(replace(bag, given_marks=marks), ruled, geometry)

        others = {member: seen_by(member) for member in self.learnt if member not in (None, fold)}
        return replace(seen_by(fold), views=others)

    def _ruling_out(self) -> Iterator[tuple[int | None, Rule]]:
        for member, learnt in self.learnt.items():
            yield from ((member, rule) for rule in learnt.rules if rule.effect is Effect.RULES_OUT)


def _mark(rule: Rule, label: int, classes: Sequence[str]) -> int:
    about = classes.index(rule.statement.name)
    if rule.effect is Effect.NAMES:
        return about
    if about != label:
        return InstanceMark.FREE
    return InstanceMark.KEEP if rule.effect is Effect.TEACHES else InstanceMark.DROP


def _without(bag: Bag, ruled: Mask, geometry: PatchGeometry) -> Bag:
    kept = np.flatnonzero(bag.typical & ~ruled)
    if not (len(kept) and (ruled & bag.typical).any()):
        return bag
    unwanted = bag.coords[ruled | (bag.marks == InstanceMark.EXCLUDE)]
    context = np.arange(len(ruled))
    context[kept] = kept[clean_context(bag.coords[kept], unwanted, geometry)]
    return replace(bag, added=ruled if bag.added is None else bag.added | ruled, context=context)
