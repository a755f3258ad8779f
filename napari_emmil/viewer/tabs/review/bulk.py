"""Marking many patches at once: the look-alikes of a mark, or the examples of a kind of tissue."""

from collections.abc import Callable, Sequence

from qtpy.QtWidgets import QInputDialog, QSizePolicy

from napari_emmil.review.kinds import TissueKind
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.viewer.session.reviewing import Reviewing, known_spelling
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.review.kinds import KindsView
from napari_emmil.viewer.tabs.review.patch_browser import ALIKE, PatchBrowser
from napari_emmil.viewer.widgets.controls import button, row, tooltip


class BulkMarking:
    def __init__(
        self, tab: Tab, reviewing: Reviewing, browser: PatchBrowser, class_names: Callable[[], list[str]]
    ) -> None:
        self._tab, self._reviewing, self._browser, self._class_names = tab, reviewing, browser, class_names
        self.offer = button(
            "Look-alikes (L)", "List the training patches most like those that you marked last.", self._list
        )
        self.accept = button("", "Mark these as you marked the last.", self._accept)
        self.reject = button("", "Mark the selected ones the other way.", self._reject)
        for each in (self.accept, self.reject):
            each.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._bar = row(self.reject, self.accept)
        self.kinds = KindsView(tab.session, browser.visit, self._rule_out, self._ask_name)
        browser.add(self.kinds, stretch=1)
        browser.add(self._bar)
        tab.panel.keys.add("L", "List the look-alikes of your last mark", self._list)
        browser.kinds_found.connect(self._show_kinds)
        browser.listed.connect(self._refresh)
        browser.gallery.chosen.connect(self._refresh)
        tab.listen(reviewing.reported, self._refresh, max_args=0)
        tab.watch(self._refresh, "run", "study")
        self._show_kinds([])

    def _list(self) -> None:
        if self.offer.isEnabled():
            self._tab.panel.show_tab(self._tab.title)
            self._browser.show_list(ALIKE, self._reviewing.last_marks)

    def _unmarked(self) -> list[int]:
        gallery = self._browser.gallery
        return [place for place in range(len(gallery.patches)) if place not in gallery.marks]

    def _chosen(self) -> list[int]:
        return self._browser.gallery.selected(len(self._browser.gallery.patches))

    def _accept(self) -> None:
        self._mark(self._unmarked(), self._browser.examples[0])

    def _reject(self) -> None:
        self._mark(self._chosen(), self._browser.examples[0].opposite)

    def _mark(self, places: Sequence[int], like: Note) -> None:
        """The gallery is told at once, or a quick second click would overrule the first."""
        gallery = self._browser.gallery
        marks = {place: gallery.patches[place].note(like.kind, like.text) for place in places}
        if marks and self._save(list(marks.values())):
            gallery.show_marks(gallery.marks | marks)
            self._refresh()

    def _save(self, marks: Sequence[Note]) -> bool:
        with self._tab.session.reporting():
            self._reviewing.save(marks)
            return True
        return False

    def _rule_out(self, kind: TissueKind) -> None:
        self._save(kind.marks())

    def _ask_name(self, kind: TissueKind) -> None:
        def name(accepted: int) -> None:
            if accepted and (text := known_spelling(dialog.textValue(), self._class_names())):
                self._save(kind.marks(text))

        dialog = QInputDialog(self.kinds)
        dialog.setWindowTitle("Name this kind of tissue")
        dialog.setLabelText("It gets a map of its own, and may still count as evidence. Its name:")
        dialog.finished.connect(name)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _show_kinds(self, kinds: list[TissueKind]) -> None:
        if kinds or self.kinds.kinds:
            self.kinds.show_kinds(kinds)
        self.kinds.setVisible(bool(kinds))

    def _refresh(self) -> None:
        browser, run, last = self._browser, self._tab.session.run, self._reviewing.last_marks
        self.offer.setEnabled(bool(run and run.training and last and last[0].kind is not Kind.OUTLINE))
        listing = browser.lists.currentText() == ALIKE and bool(
            browser.examples and len(browser.gallery.patches)
        )
        self._bar.setVisible(listing)
        if listing:
            like, rest, chosen = browser.examples[0], len(self._unmarked()), len(self._chosen())
            self.accept.setText(f"Accept {rest}: {like.wording}".replace("&", "&&"))
            self.accept.setToolTip(tooltip(f"Mark all the unmarked patches of this list “{like.wording}”."))
            self.reject.setText(f"Reject {chosen}: {like.opposite.wording}".replace("&", "&&"))
            self.reject.setToolTip(tooltip(f"Mark the selected patches “{like.opposite.wording}”."))
            self.accept.setEnabled(bool(rest))
            self.reject.setEnabled(bool(chosen))
