"""The Review tab."""

from functools import partial

import napari
from qtpy.QtCore import QTimer

from napari_emmil.model.run import Run
from napari_emmil.study.reviews import Reviews
from napari_emmil.text import counted
from napari_emmil.viewer.canvas.mark_layers import MarkLayer
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.reviewing import Reviewing
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.review.changes import Changes
from napari_emmil.viewer.tabs.review.history import History
from napari_emmil.viewer.tabs.review.marking import Marking
from napari_emmil.viewer.tabs.review.patch_browser import PatchBrowser
from napari_emmil.viewer.tabs.review.verdict import Verdict
from napari_emmil.viewer.widgets.controls import Section, button, label


class ReviewTab(Tab):
    title = "Review"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.reviewing = reviewing = Reviewing(self.session)
        self.watch(reviewing.reload, "slide")
        self.listen(self.session.reviews_changed, reviewing.reload, max_args=0)
        self.browser = PatchBrowser(self)
        self.marking = Marking(self, reviewing, self.browser)
        self.mark_layer = MarkLayer(self.panel.canvas, reviewing)
        self.listen(reviewing.entries_changed, self.mark_layer.draw)
        self.watch(self.mark_layer.start_afresh, "hidden", "reviewer")
        self.verdict, self.history, self.changes = (
            Verdict(self, reviewing),
            History(self, reviewing),
            Changes(self),
        )
        self.report = label(style="hint")
        self.retrain = button(
            "Retrain",
            "Train a new run beside this one, with the same slides and settings and with the marks on the "
            "training slides. The present run stays.",
            self.session.retrain,
            primary=True,
        )
        self._counting, self._marks = Latest(self.session.jobs), 0
        self.add(self.browser, stretch=1)
        self.add(self.status)  # at the foot, it would push the buttons up from under the mouse
        self.add(self.marking, self.report, self.retrain, self.changes, self.verdict, self.history)
        self.body.setSpacing(4)
        for section in (self.changes, self.verdict, self.history):
            section.header.toggled.connect(partial(self._reveal, section))
        self.panel.keys.add(".", "Next patch in the gallery", partial(self._step, 1))
        self.panel.keys.add(",", "Previous patch in the gallery", partial(self._step, -1))
        self.listen(reviewing.reported, lambda text: self.report.setText(text))
        self.listen(self.session.reviews_changed, self._count, max_args=0)
        self.watch(self._count, "run")
        self.watch(self._enable, "training")
        self.watch(lambda: self.report.setText(""), "run", "hidden")

    def release(self) -> None:
        super().release()
        self.marking.lasso.clear()
        for lines in (self.marking.lasso.lines, self.mark_layer.lines):
            lines.release()
        self.browser.gallery.reader.close()

    def _step(self, by: int) -> None:
        self.panel.show_tab(self.title)
        self.browser.step(by)

    def _reveal(self, section: Section, opened: bool) -> None:
        if opened:  # once the layout has made room for it
            QTimer.singleShot(50, partial(self.scroller.ensureWidgetVisible, section, 0, 0))

    def _count(self) -> None:
        self._counting.ask(partial(_training_marks, self.session.run), self._enable)

    def _enable(self, marks: int | None = None) -> None:
        self._marks = self._marks if marks is None else marks
        run = self.session.run
        self.retrain.setText(f"Retrain with {counted(self._marks, 'mark')}" if self._marks else "Retrain")
        undone = bool(run and run.training and run.training.corrected_locations)
        self.retrain.setEnabled(bool(run and not self.session.training and (self._marks or undone)))


def _training_marks(run: Run | None) -> int:
    reviews = Reviews().overview().items() if run else ()
    return sum(review.marks for slide_id, review in reviews if run and run.training_slide(slide_id))
