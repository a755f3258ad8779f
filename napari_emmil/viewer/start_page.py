"""What `emmil view` shows in the slide's place until there is one."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_emmil.viewer import host
from napari_emmil.viewer.panel import PLUGIN, Panel
from napari_emmil.viewer.sample import open_demo
from napari_emmil.viewer.widgets.controls import button, column, label, row
from napari_emmil.viewer.widgets.dialogs import SLIDE_TIP, pick_slides

_STEPS = """\
1.  Slides: open a folder of scans, and look through them.
2.  Train: choose the spreadsheet of their diagnoses. You outline nothing.
3.  Prediction: read the model's answer, and see where it comes from.
4.  Review: correct it where it is wrong, and retrain.
5.  Evaluate: test it on patients that it has not seen."""


class StartPage(QWidget):
    def __init__(self, panel: Panel, on_help: Callable[[], object]) -> None:
        canvas = host.canvas_widget(panel.viewer)
        super().__init__(canvas)
        self._panel, session = panel, panel.session
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.advice = label(style="heading")
        self.demo = button(
            "Try the demo", "Train on synthetic slides, in about a minute.", partial(open_demo, panel)
        )
        self.help = button("Walk-through", "A whole study, in pictures (key F1).", on_help)
        opener = button("Open a slide…", SLIDE_TIP, partial(pick_slides, panel.window, session))
        card = column(
            label(PLUGIN, style="title"),
            label("From slides and their diagnoses to a model that shows its reasons.\n"),
            *map(label, _STEPS.splitlines()),
            label(),
            self.advice,
            row(opener, self.demo, self.help),
            label("\nFor research, not for diagnosis. Your slides stay on this computer.", style="hint"),
        )
        card.setFixedWidth(540)
        QVBoxLayout(self).addWidget(card, 0, Qt.AlignmentFlag.AlignCenter)
        cover = QVBoxLayout(canvas)
        cover.setContentsMargins(0, 0, 0, 0)
        cover.addWidget(self)
        for event in (panel.viewer.layers.events.inserted, panel.viewer.layers.events.removed):
            event.connect(self._refresh)
        for field in ("study", "run", "training", "paths", "cohort"):
            session.events[field].connect(self._refresh, max_args=0)
        self._refresh()

    def _refresh(self) -> None:
        session = self._panel.session
        self.setVisible(not self._panel.viewer.layers)
        listed = session.paths or session.cohort
        self.advice.setText(
            "Click a slide in the list under “Slides”."
            if listed
            else "Begin under “Slides”, or drop a slide here."
        )
        self.demo.setVisible(not (listed or session.study.folder or session.run or session.training))
