"""The Slides tab."""

from functools import partial
from pathlib import Path
from typing import cast

import napari
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QBoxLayout, QLineEdit, QListWidget, QListWidgetItem, QPushButton, QWidget

from napari_emmil.errors import SlideError
from napari_emmil.features.sources.choose import source_of
from napari_emmil.text import counted
from napari_emmil.viewer.session.analysis_queue import AnalysisQueue
from napari_emmil.viewer.session.bookmark import recent_studies
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.studies import is_study
from napari_emmil.viewer.session.worklist.items import Item
from napari_emmil.viewer.session.worklist.sorting import FILTERS, ORDERS
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.slides.export_menu import ListExport
from napari_emmil.viewer.tabs.slides.labeller import Labeller
from napari_emmil.viewer.tabs.slides.table import SlideTable
from napari_emmil.viewer.widgets.controls import button, column, combo, label, row, tooltip
from napari_emmil.viewer.widgets.dialogs import RUN_TIP, pick_folder, pick_run
from napari_emmil.viewer.widgets.study_menu import NEW_TIP, OPEN_TIP
from napari_emmil.viewer.widgets.timers import single_shot

_REDRAW_MS = 250
_OPEN_ADVICE = "Open a folder of scanned slides to look through them, label them or analyse them."
_READING = "Reading the label table and its slides…"
_OPEN_TIP = "List every slide in a folder and its subfolders. Nothing is written there."
_ANALYSE_TIP = "Let the model analyse every slide in the background. Results are kept."


class SlidesTab(Tab):
    title = "Slides"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.worklist = self.session.worklist
        self.catalogue = self.worklist.catalogue
        self.queue = AnalysisQueue(self.session, self.listen)
        self._welcome, self._list = self._build_welcome(), self._build_list()
        self.add(self._build_study())
        self.add(self._welcome, self._list, stretch=1)
        self._locating = Latest(self.session.jobs)
        self._redraw = single_shot(_REDRAW_MS, self.refresh, self)
        self.listen(self.worklist.changed, self._redraw_soon)
        self.listen(self.worklist.rearranged, self.refresh)
        self.listen(self.catalogue.reset, self._reveal)
        self.listen(self.catalogue.changed, self.labeller.refresh)
        self.listen(self.session.reviews_changed, self.refresh, 0)
        self.watch(self._on_opened, "slide")
        self.watch(self._show_study, "study")
        self.listen(self.session.checked, self.refresh)
        self.remember("order", self.order)
        self.remember("filter", self.filter)
        self.panel.keys.add("N", "Next slide", partial(self.step, 1))
        self.panel.keys.add("P", "Previous slide", partial(self.step, -1))

    def open(self, item: Item) -> None:
        self.labeller.store()
        if item is self.catalogue.current:
            return
        try:
            self.session.open_slide(item.path)
        except SlideError as error:
            if source_of(item.path).has_pixels:
                item.opens, item.problem = False, str(error)
            self.session.report_error(error)
            self.refresh()

    def step(self, step: int, *, unlabelled: bool = False) -> None:
        if item := self.worklist.neighbour(step, unlabelled=unlabelled):
            self.open(item)

    def refresh(self) -> None:
        self._redraw.stop()
        items, slides, current = self.catalogue.items, self.worklist.slides, self.catalogue.current
        self._welcome.setVisible(not items)
        self._advice.setText(_READING if self.session.planner.busy else _OPEN_ADVICE)
        self._list.setVisible(bool(items))
        self.table.show_lines(self.worklist.lines)
        self.labeller.refresh()
        count = counted(len(slides), "slide") if slides else "None match"
        self.position.setText(
            f"{slides.index(current) + 1:,} of {len(slides):,}" if current in slides else count
        )
        self.previous.setEnabled(bool(self.worklist.neighbour(-1)))
        self.next.setEnabled(bool(self.worklist.neighbour(1)))
        self.back.setVisible(bool(self.session.cohort) and not self.catalogue.with_cohort)
        self._refresh_model()

    def _refresh_model(self) -> None:
        run, items = self.session.run, self.catalogue.items
        self._model.setText(
            f"\nThe model {run.folder.name} is loaded." if run else "\nDo you have a trained model?"
        )
        self.trained_on.setVisible(bool(run and run.training))
        self.analyse.setToolTip(tooltip(_ANALYSE_TIP if run else RUN_TIP))
        waiting = sum(item.awaits_analysis for item in items.values())
        if not run:
            text = "Load a model…"
        elif self.queue.analysing_all:
            text = f"Stop ({waiting:,} to go)"
        else:
            text = f"Analyse all ({waiting:,})" if waiting else "Analyse all"
        self.analyse.setText(text)
        self.analyse.setEnabled(not run or not all(item.kept for item in items.values()))

    def release(self) -> None:
        self.labeller.store()
        self._redraw.stop()
        super().release()

    def _build_study(self) -> QWidget:
        self.study_name = label(style="heading")
        self.study_button = QPushButton("Study")
        self.study_button.setToolTip(tooltip("Start a study, or open another."))
        self.study_button.setMenu(self.panel.study_menu)
        self.study_button.setFixedWidth(self.study_button.sizeHint().width() + 24)
        return row(self.study_name, self.study_button)

    def _show_study(self) -> None:
        folder = self.session.study.folder
        self.study_name.setText(folder.name if folder else "No study is open")
        self.study_name.setToolTip(tooltip(str(folder or NEW_TIP)))
        self._studies.setVisible(folder is None)
        self._recent = [] if folder else [each for each in recent_studies() if is_study(each)]
        self.recent.clear()
        for each in self._recent:
            QListWidgetItem(f"{each.name} ({each.parent.name})", self.recent).setToolTip(tooltip(str(each)))
        self.recent.setFixedHeight(len(self._recent) * max(self.recent.sizeHintForRow(0), 0) + 8)
        self.recent.setVisible(bool(self._recent))

    def _build_welcome(self) -> QWidget:
        menu = self.panel.study_menu
        self._advice, self.recent = label(), QListWidget()
        self.recent.setToolTip(tooltip("Your recent studies. Click one to open it."))
        self.recent.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.recent.clicked.connect(lambda index: menu.open(self._recent[index.row()]))
        self._studies = column(
            label("\nA study keeps your set-up, marks and models together."),
            row(button("New study…", NEW_TIP, menu.ask_new), button("Open study…", OPEN_TIP, menu.ask_open)),
            self.recent,
        )
        self._model = label()
        self.trained_on = button(
            "List its training slides", "Those that the model learnt from.", self._list_trained_on
        )
        welcome = column(
            label("Start here", style="title"),
            self._advice,
            button("Open a folder of slides…", _OPEN_TIP, self._ask_folder, primary=True),
            label("\nIs there a spreadsheet of their diagnoses?"),
            button("Train a model…", "Go to the Train tab.", partial(self.panel.show_tab, "Train")),
            self._model,
            self.trained_on,
            button("Load a model…", RUN_TIP, partial(pick_run, self, self.session)),
            self._studies,
        )
        cast(QBoxLayout, welcome.layout()).addStretch()
        return welcome

    def _build_list(self) -> QWidget:
        self.order = combo(
            "The order. “Worth my time” puts uncertain, unfamiliar and disputed slides first, and those "
            "that you have judged last. A patient's slides stay together.",
            lambda _: self._choose(),
            list(ORDERS),
        )
        self.filter = combo("Which slides to list.", lambda _: self._choose(), list(FILTERS))
        self.search = QLineEdit()
        self.search.setPlaceholderText("Search")
        self.search.setClearButtonEnabled(True)
        self.search.setToolTip(tooltip("Find slides by name, patient, label, prediction or verdict."))
        self.search.textChanged.connect(lambda: self._choose())
        self.analyse = button("", "", self._analyse)
        self.back = button(
            "Add the label table's slides",
            "List the slides of the Train tab's label table too.",
            partial(self.catalogue.include_cohort, True),
        )
        self.table = SlideTable(self.session, self.catalogue)
        self.table.picked.connect(self.open)
        self.table.stepped.connect(self.step)
        self.previous = button("← Previous", "Open the previous slide (key P).", partial(self.step, -1))
        self.next = button("Next →", "Open the next slide (key N).", partial(self.step, 1))
        self.position = label()
        self.position.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.labeller = Labeller(self, self.catalogue, partial(self.step, 1, unlabelled=True))
        self.export = ListExport(self)
        choices = row(self.order, self.filter)
        for index, share in enumerate((5, 4)):
            cast(QBoxLayout, choices.layout()).setStretch(index, share)
        return column(
            row(button("Open folder…", _OPEN_TIP, self._ask_folder), self.analyse, self.search),
            self.back,
            choices,
            self.table,
            row(self.previous, self.position, self.next),
            self.export,
            self.labeller,
        )

    def _list_trained_on(self) -> None:
        if (run := self.session.run) and run.training:
            slides, session = run.training.slides, self.session
            self._locating.ask(
                lambda: session.locate_all([each.ref for each in slides]), partial(setattr, session, "paths")
            )

    def _ask_folder(self) -> None:
        pick_folder(self, "Folder of slides", self._open_folder)

    def _open_folder(self, folder: Path) -> None:
        self._show_all()
        self.session.open_folder(folder)

    def _choose(self) -> None:
        self.worklist.choose(self.order.currentText(), self.filter.currentText(), self.search.text())
        self.table.scrollToTop()

    def _show_all(self) -> None:
        self.filter.setCurrentIndex(0)
        self.search.clear()

    def _analyse(self) -> None:
        if not self.session.run:
            pick_run(self, self.session)
        elif self.queue.analysing_all:
            self.queue.stop()
        else:
            self.queue.analyse_all()
        self.refresh()

    def _redraw_soon(self) -> None:
        if not self._redraw.isActive():
            self._redraw.start()

    def _reveal(self) -> None:
        self.table.reveal(self.catalogue.current)

    def _on_opened(self) -> None:
        self.refresh()
        self._reveal()
        if self.session.slide:  # later, so that the open slide's own analysis is first in line
            QTimer.singleShot(0, self.queue.read_ahead)
