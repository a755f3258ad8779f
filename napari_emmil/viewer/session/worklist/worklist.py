"""The worklist as the user has sorted and filtered it, and the way through it."""

from collections.abc import Iterable

from psygnal import Signal

from napari_emmil.viewer.session.state import State
from napari_emmil.viewer.session.worklist.catalogue import Catalogue
from napari_emmil.viewer.session.worklist.items import Item
from napari_emmil.viewer.session.worklist.sorting import (
    FILTERS,
    ORDERS,
    Context,
    Line,
    Rank,
    arrange,
    mentions,
)


class Worklist:
    """A slide that has been opened keeps its place until the user sorts or filters again.

    Otherwise a verdict would send it to the end of the list, and "next" with it.
    """

    changed = Signal()
    rearranged = Signal()
    """The order was made anew. Show it at once: the old one may tell what is now hidden."""

    def __init__(self, session: State) -> None:
        self._session = session
        self.order, self.filter, self.search = next(iter(ORDERS)), next(iter(FILTERS)), ""
        self._pinned: dict[Item, Rank] = {}
        self._ranks: dict[Item, Rank | None] | None = None
        self._grouping: object = None
        self._lines: list[Line] = []
        self._slides: list[Item] = []
        self.catalogue = Catalogue(session)
        self.catalogue.changed.connect(lambda: self.changed.emit())
        self.catalogue.reset.connect(self._rearrange)
        session.events.slide.connect(self._pin, max_args=0)

    def choose(self, order: str, filter: str, search: str = "") -> None:
        self.order, self.filter, self.search = order, filter, search
        self._rearrange()

    @property
    def lines(self) -> list[Line]:
        self._catch_up()
        return self._lines

    @property
    def slides(self) -> list[Item]:
        self._catch_up()
        return self._slides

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
        return bool(found and found.disagree)

    def _pin(self) -> None:
        item, context = self.catalogue.current, self._context
        if item and FILTERS[self.filter](item, context) and mentions(item, self.search.casefold().split()):
            self._pinned.setdefault(item, ORDERS[self.order](item, context))
            self.catalogue.touched.add(item)

    def _rearrange(self) -> None:
        self._pinned.clear()
        self._pin()
        self._ranks = None
        self.changed.emit()
        self.rearranged.emit()

    def _catch_up(self) -> None:
        """Rank only what was touched, and sort only if a rank moved: thousands would slow every step."""
        catalogue, known = self.catalogue, self._ranks
        ranks = self._rank(
            catalogue.items.values() if known is None else filter(known.__contains__, catalogue.touched)
        )
        catalogue.touched.clear()
        if known is None or self._grouping is not catalogue.patient_of or not ranks.items() <= known.items():
            self._ranks, self._grouping = (known or {}) | ranks, catalogue.patient_of
            listed = {item: rank for item, rank in self._ranks.items() if rank is not None}
            self._lines = arrange(listed, catalogue.patient_of)
            self._slides = [line for line in self._lines if isinstance(line, Item)]

    def _rank(self, items: Iterable[Item]) -> dict[Item, Rank | None]:
        """None for a slide that is filtered out."""
        context, rank, passes = self._context, ORDERS[self.order], FILTERS[self.filter]
        words = self.search.casefold().split()
        ranks: dict[Item, Rank | None] = {}
        for item in items:
            if item in self._pinned:
                ranks[item] = self._pinned[item]
            elif passes(item, context) and (not words or mentions(item, words)):
                ranks[item] = rank(item, context)
            else:
                ranks[item] = None
        return ranks
