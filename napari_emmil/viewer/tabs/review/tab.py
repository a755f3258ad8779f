"""The Review tab."""

from functools import partial

import napari
from qtpy.QtCore import QTimer

from napari_emmil.viewer.canvas.mark_layers import MarkLayer
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.overlays.previewing import Previewing
from napari_emmil.viewer.session.retraining import News, news_for
from napari_emmil.viewer.session.reviewing import Reviewing
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.review.changes import Changes
from napari_emmil.viewer.tabs.review.history import History
from napari_emmil.viewer.tabs.review.marking import Marking
from napari_emmil.viewer.tabs.review.patch_browser import PatchBrowser
from napari_emmil.viewer.tabs.review.reach import ReachView
from napari_emmil.viewer.tabs.review.scenes import Scenes
from napari_emmil.viewer.tabs.review.verdict import Verdict
from napari_emmil.viewer.widgets.controls import Section, button, label


class ReviewTab(Tab):
    title = "Review"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.reviewing = reviewing = Reviewing(self.session)
        self.watch(reviewing.reload, "slide")
        self.listen(self.session.reviews_changed, reviewing.reload, max_args=0)
        self.listen(self.session.study_changed, reviewing.start_afresh)
        self.previewing = previewing = Previewing(self.session)
        self.watch(previewing.on_run, "run", "study")
        self.watch(previewing.on_slide, "slide")
        self.watch(previewing.on_result, "result")
        self.listen(self.session.reviews_changed, previewing.on_marks)
        self.listen(self.session.study_changed, previewing.on_run)
        self.browser = PatchBrowser(self, previewing)
        self.marking = Marking(self, reviewing, self.browser)
        self.mark_layer = MarkLayer(self.panel.canvas, reviewing)
        self.listen(reviewing.entries_changed, self.mark_layer.draw)
        self.watch(self.mark_layer.prepare, "run")
        self.watch(self.mark_layer.start_afresh, "hidden", "reviewer")
        self.verdict, self.history, self.changes = (
            Verdict(self, reviewing),
            History(self, reviewing),
            Changes(self),
        )
        self.reach = ReachView(self, previewing, self.browser)
        self.report = label(style="hint")
        self.retrain = button(
            "Retrain",
            "Train a new run with this one's settings, today's label table and the marks on its slides. "
            "The present run stays.",
            self.session.retrain,
            primary=True,
        )
        self._counting, self._news = Latest(self.session.jobs), News()
        self.scenes = Scenes(self, reviewing)
        self.add(self.scenes)
        self.add(self.browser, stretch=1)
        self.add(self.status, self.reach)  # further down, they would push the buttons up from under the mouse
        self.add(self.marking, self.report, self.retrain, self.changes, self.verdict, self.history)
        self.body.setSpacing(4)
        for section in (self.changes, self.verdict, self.history):
            section.header.toggled.connect(partial(self._reveal, section))
        self.panel.keys.add(".", "Next patch in the gallery", partial(self._step, 1))
        self.panel.keys.add(",", "Previous patch in the gallery", partial(self._step, -1))
        self.listen(reviewing.reported, lambda text: self.report.setText(text))
        self.listen(self.session.reviews_changed, self._count, max_args=0)
        self.listen(self.session.study_changed, self._count)
        self.watch(self._count, "run", "cohort")
        self.watch(self._enable, "training")
        self.watch(lambda: self.report.setText(""), "run", "hidden", "study", "slide")

    def release(self) -> None:
        super().release()
        self.marking.lasso.clear()
        for lines in (self.marking.lasso.lines, self.mark_layer.lines):
            lines.release()
        self.browser.gallery.reader.close()
        self.marking.bulk.kinds.reader.close()

    def _step(self, by: int) -> None:
        self.panel.show_tab(self.title)
        self.browser.step(by)

    def _reveal(self, section: Section, opened: bool) -> None:
        if opened:  # once the layout has made room for it
            QTimer.singleShot(50, partial(self.scroller.ensureWidgetVisible, section, 0, 0))

    def _count(self) -> None:
        session = self.session
        self._counting.ask(partial(news_for, session.run, session.study, session.cohort), self._enable)

    def _enable(self, news: News | None = None) -> None:
        self._news = self._news if news is None else news
        self.retrain.setText(f"Retrain with {self._news.wording}" if any(self._news) else "Retrain")
        self.retrain.setEnabled(bool(self.session.run and not self.session.training and any(self._news)))
