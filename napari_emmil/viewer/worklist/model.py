"""The worklist as the user has sorted and filtered it, and the way through it."""

from functools import cached_property

from psygnal import Signal

from napari_emmil.viewer.session import Session
from napari_emmil.viewer.worklist.arrangement import FILTERS, ORDERS, Context, Line, Rank, arrange, mentions
from napari_emmil.viewer.worklist.catalogue import Catalogue, Listen
from napari_emmil.viewer.worklist.items import Item


class Worklist:
    """A slide that has been opened keeps its place until the user sorts or filters again.

    Otherwise a verdict would send it to the end of the list, and "next" with it.
    """

    changed = Signal()
    rearranged = Signal()
    """The order was made anew. Show it at once: the old one may tell what is now hidden."""

    def __init__(self, session: Session, listen: Listen) -> None:
        self._session = session
        self.order, self.filter, self.search = next(iter(ORDERS)), next(iter(FILTERS)), ""
        self._pinned: dict[Item, Rank] = {}
        self.catalogue = Catalogue(session, listen)
        self.catalogue.changed.connect(self._outdate)
        self.catalogue.reset.connect(self._rearrange)
        listen(session.events.slide, self._pin, 0)

    def choose(self, order: str, filter: str, search: str = "") -> None:
        self.order, self.filter, self.search = order, filter, search
        self._rearrange()

    @cached_property
    def lines(self) -> list[Line]:
        context, rank, passes = self._context, ORDERS[self.order], FILTERS[self.filter]
        words, pinned = self.search.casefold().split(), self._pinned
        ranks = {
            item: pinned[item] if item in pinned else rank(item, context)
            for item in self.catalogue.items.values()
            if item in pinned or (passes(item, context) and (not words or mentions(item, words)))
        }
        return arrange(ranks, self.catalogue.patient_of)

    @cached_property
    def slides(self) -> list[Item]:
        return [line for line in self.lines if isinstance(line, Item)]

    def neighbour(self, step: int, *, unlabelled: bool = False) -> Item | None:
        """The next (1) or previous (-1) slide, passing over files that cannot be read."""
        slides, current = self.slides[::step], self.catalogue.current
        start = slides.index(current) + 1 if current in slides else 0
        return next((item for item in slides[start:] if item.opens and not (unlabelled and item.label)), None)

    @property
    def _context(self) -> Context:
        return Context(self._session.reviewer, self._disagrees)

    def _disagrees(self, item: Item) -> bool:
        found = self.catalogue.case(self.catalogue.patient_of.get(item, ""))
        return bool(found and found.case.disagree)

    def _pin(self) -> None:
        item, context = self.catalogue.current, self._context
        if item and FILTERS[self.filter](item, context) and mentions(item, self.search.casefold().split()):
            self._pinned.setdefault(item, ORDERS[self.order](item, context))

    def _rearrange(self) -> None:
        self._pinned.clear()
        self._pin()
        self._outdate()
        self.rearranged.emit()

    def _outdate(self) -> None:
        for cached in ("lines", "slides"):
            vars(self).pop(cached, None)
        self.changed.emit()
