"""The base of the widgets in the Plugins menu."""

from collections.abc import Callable

import napari
from psygnal import SignalInstance
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QFrame,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from napari_emmil.viewer.panel import Docked, panel_of
from napari_emmil.viewer.widgets.forms import Choice, choice_of, choose, on_choice
from napari_emmil.viewer.widgets.status import Status


class _WheelGuard(QObject):
    """Scrolling a tab must not change the setting that passes under the mouse."""

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Wheel:
            event.ignore()  # so that it goes on to the scroll area
            return True
        return False


class Tab(Docked):
    """A scrolling column, `body`, above the status. Once napari has docked it, it joins the panel's tabs."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.panel = panel_of(napari_viewer)
        self.session = self.panel.session
        self._watched: list[tuple[SignalInstance, Callable[..., object]]] = []
        content = QWidget()
        # napari's style leaves a list's empty tick boxes invisible.
        content.setStyleSheet("QAbstractItemView::indicator:unchecked { border: 1px solid gray; }")
        self.body = QVBoxLayout(content)
        self.body.setContentsMargins(8, 4, 8, 4)
        self.body.setSpacing(6)
        self.scroller = QScrollArea()
        self.scroller.setWidgetResizable(True)
        self.scroller.setFrameShape(QFrame.Shape.NoFrame)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.scroller.setWidget(content)
        self._wheel_guard = _WheelGuard(self)
        self.status = Status(self.session)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 6, 0, 4)  # napari's title bar reaches this far into its dock
        layout.addWidget(self.scroller, 1)
        self.foot = QVBoxLayout()
        self.foot.setContentsMargins(8, 0, 8, 0)
        layout.addWidget(self.status)  # above the foot, or Stop would appear where Start was clicked
        layout.addLayout(self.foot)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.listen(self.session.jobs.changed, self.status.refresh)
        self.watch(self.status.refresh, "error", "unsaved")
        self.panel.register(self)

    def add(self, *widgets: QWidget, stretch: int = 0) -> None:
        for widget in widgets:
            self.body.addWidget(widget, stretch)

    def watch(self, refresh: Callable[[], object], *fields: str) -> None:
        """Call `refresh` now, and whenever one of these fields of the session changes."""
        for field in fields:
            self.listen(self.session.events[field], refresh, max_args=0)
        refresh()

    def remember(self, name: str, control: Choice) -> Callable[[], None]:
        """Have the study keep a control's value. Call what this returns after refilling its items."""
        restoring = False
        key, default = f"{self.title}: {name}", choice_of(control)

        def keep() -> None:
            if not restoring:
                self.session.choices[key] = choice_of(control)

        def restore() -> None:
            nonlocal restoring
            restoring = True
            choose(control, self.session.choices.get(key, default))
            restoring = False

        on_choice(control, keep)
        self.watch(restore, "choices")
        return restore

    def listen(
        self, signal: SignalInstance, slot: Callable[..., object], max_args: int | None = None
    ) -> None:
        """Connect for as long as this tab lives."""
        signal.connect(slot, max_args=max_args)
        self._watched.append((signal, slot))

    def stand_alone(self, alone: bool) -> None:
        self.status.setVisible(not alone)  # the tab beside it says the same

    def release(self) -> None:
        while self._watched:
            signal, slot = self._watched.pop()
            signal.disconnect(slot)

    def event(self, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.ParentChange and self.parentWidget():
            QTimer.singleShot(0, self._join)  # napari has yet to add the dock to its window
        return bool(super().event(event))

    def _join(self) -> None:
        self.panel.join(self)
        for kind in (QComboBox, QAbstractSpinBox, QSlider):
            for control in self.findChildren(kind):
                control.installEventFilter(self._wheel_guard)
