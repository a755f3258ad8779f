"""Going to one scene of a slide, and leaving it out."""

from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_emmil.study.marks import scene_mark
from napari_emmil.study.reviews import Note
from napari_emmil.viewer.session.reviewing import Reviewing
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import button, combo, fill


class Scenes(QWidget):
    """It shows only for a slide that has several."""

    def __init__(self, tab: Tab, reviewing: Reviewing) -> None:
        super().__init__()
        self._tab, self._reviewing = tab, reviewing
        self._marks: list[Note] = []
        self.chosen = combo("The scenes of this file count as one slide. Choose one to see it.", self._go)
        self.switch = button(
            "", "Control tissue, for one, should not count. This is kept as a mark.", self._switch
        )
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.chosen, 1)
        layout.addWidget(self.switch)
        tab.watch(self._on_slide, "slide")
        tab.listen(reviewing.entries_changed, self._refresh)

    def _on_slide(self) -> None:
        slide = self._tab.session.slide
        numbers = range(1, slide.reader.scenes + 1) if slide and slide.reader.scenes > 1 else ()
        self._marks = [
            scene_mark(slide.slide_id, slide.reader.scene_boxes, number) for number in numbers if slide
        ]
        fill(self.chosen, [])
        self._refresh()

    def _refresh(self) -> None:
        self.setVisible(bool(self._marks))
        current, count = max(0, self.chosen.currentIndex()), len(self._marks)
        states = [", left out" * bool(self._actions(mark)) for mark in self._marks]
        fill(self.chosen, [f"Scene {n} of {count}{state}" for n, state in enumerate(states, 1)], current)
        self.switch.setText("Count it again" if states and states[current] else "Leave it out")

    def _actions(self, mark: Note) -> list[int]:
        return [entry.action for entry in self._reviewing.entries if entry.note == mark]

    def _go(self, index: int) -> None:
        if slide := self._tab.session.slide:
            self._tab.panel.canvas.fly_to(slide.reader.scene_boxes[index], 1.1)
        self._refresh()

    def _switch(self) -> None:
        mark = self._marks[self.chosen.currentIndex()]
        with self._tab.session.reporting():
            if not (actions := self._actions(mark)):
                self._reviewing.save([mark])
            for action in actions:
                self._reviewing.undo(action)
