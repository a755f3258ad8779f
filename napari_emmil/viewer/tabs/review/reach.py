"""What the marks would teach, before retraining; and the switch between the preview and the model's map."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QPlainTextEdit, QVBoxLayout, QWidget

from napari_emmil.export.answers import headline
from napari_emmil.training.rules import Effect
from napari_emmil.viewer.session import maps
from napari_emmil.viewer.session.overlays.previewing import Previewing
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.review.patch_browser import RULED_OUT, PatchBrowser
from napari_emmil.viewer.widgets.controls import button, row, tooltip
from napari_emmil.viewer.widgets.timers import single_shot

_LINES = 5
_PATIENCE_MILLISECONDS = 300


class ReachView(QWidget):
    """Its height is fixed, or the gallery above it would change size with every mark."""

    def __init__(self, tab: Tab, previewing: Previewing, browser: PatchBrowser) -> None:
        super().__init__()
        self._session, self._previewing, self._browser = tab.session, previewing, browser
        self.text = QPlainTextEdit()
        self.text.setReadOnly(True)
        self.text.setToolTip(tooltip("What retraining would learn from your marks, and how far it reaches."))
        self.text.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.text.setFixedHeight(_LINES * self.fontMetrics().lineSpacing() + 8)
        self.text.setStyleSheet("QPlainTextEdit { padding: 0; }")
        self.preview = QCheckBox("Preview")
        self.preview.setToolTip(
            tooltip(
                "The map as your marks would change it. The model's own answer changes only by retraining."
            )
        )
        self.preview.clicked.connect(self._switch)
        self.check = button(
            "Check what is ruled out",
            "Show it on this slide, and list a fair draw of it from all training slides. If you find the "
            "disease there, answer Yes for it.",
            self._show_ruled_out,
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.text)
        layout.addWidget(row(self.preview, self.check))
        self._layers = tab.panel.heatmap_layers
        self.unveiling = single_shot(_PATIENCE_MILLISECONDS, self._show_preview, self)
        tab.listen(self._layers.added, self._on_layer_added)
        tab.listen(previewing.marked, self._on_marked)
        tab.listen(previewing.changed, self._refresh)
        tab.watch(self._refresh, "preview", "shown_map", "result", "hidden")

    def _refresh(self) -> None:
        session, taught = self._session, self._previewing.taught
        lines = [str(each) for each in taught.reach] if taught else []
        has_preview = bool(session.preview and not session.hidden)
        if has_preview and (result := session.result):
            answer = headline(result.answer)
            lines.append(f"The preview leaves the model's answer here as it is: {answer}.")
        if (text := "\n".join(lines)) != self.text.toPlainText():
            self.text.setPlainText(text)
        self.setVisible(bool(lines) or (not self.isHidden() and session.run is not None))
        self.preview.setEnabled(has_preview)
        self.preview.setChecked(has_preview and session.shown_map == maps.PREVIEW)
        self.check.setEnabled(
            any(each.effect is Effect.RULES_OUT for each in (taught.reach if taught else ()))
        )

    def _on_marked(self) -> None:
        """Adding its layer and drawing it at once would stall the window."""
        if maps.PREVIEW in self._layers.layers:
            self._show_preview()
        else:
            self.unveiling.start(_PATIENCE_MILLISECONDS)

    def _on_layer_added(self, name: str) -> None:
        if name == maps.PREVIEW and self.unveiling.isActive():
            self.unveiling.start(1)

    def _show_preview(self) -> None:
        if self._session.preview:
            self._session.shown_map = maps.PREVIEW

    def _switch(self, on: bool) -> None:
        self._session.show_map(maps.PREVIEW if on else maps.RESEMBLANCE)

    def _show_ruled_out(self) -> None:
        self._session.show_map(maps.RULED_OUT)
        self._browser.show_list(RULED_OUT)
