"""The Export menu of the Prediction tab."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.features.parts import Parts
from napari_emmil.viewer.session.maps import RESEMBLANCE
from napari_emmil.viewer.session.overlays.details import gather_parts
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.prediction.export_snapshot import Snapshot
from napari_emmil.viewer.widgets.dialogs import pick_target
from napari_emmil.viewer.widgets.exporting import Exporter

Writer = Callable[[Snapshot, Path], None]
_CASE = "Report on the patient's slides"
_KINDS: dict[str, tuple[Writer, str, str]] = {
    "Report on this slide": (
        Snapshot.report,
        ".html",
        "One page to print or send, with verdicts and comments.",
    ),
    _CASE: (Snapshot.case_report, "-case.html", "The case label, and a page for each analysed slide."),
    "Figure of this view": (
        Snapshot.figure,
        ".png",
        "The slide beside the map on show, at 300 dpi, with no identifier.",
    ),
    "Regions for QuPath": (Snapshot.regions, ".geojson", "GeoJSON. Drop it on the slide in QuPath."),
    "Heatmaps as an image": (Snapshot.heatmaps, ".ome.tif", "OME-TIFF with its scale, one pixel a patch."),
    "Detail as an image": (Snapshot.detail, "-detail.ome.tif", "OME-TIFF of each class's finest map."),
    "Table of patches": (Snapshot.patches, ".csv", "Each patch's place and probabilities, as CSV."),
}
_BY_PATCH = (Snapshot.heatmaps, Snapshot.patches)


class ExportButton(Exporter):
    def __init__(self, tab: Tab) -> None:
        super().__init__(tab.session, "Export", "Save a report, a figure, or the maps for another program.")
        self._tab = tab
        for kind, (_, _, tip) in _KINDS.items():
            self.offer(kind, tip, partial(self._ask_where, kind))
        self.menu.aboutToShow.connect(
            lambda: self.choices[_CASE].setVisible(bool(self._session.worklist.catalogue.open_case()))
        )
        tab.watch(self.show_pseudonyms, "pseudonyms")
        tab.watch(self._refresh, "result", "hidden")

    def _refresh(self) -> None:
        self.setVisible(bool(self._session.visible_result))
        self.outcome.hide()

    def _ask_where(self, kind: str) -> None:
        """The snapshot is taken first, so the file shows what was on screen when the user asked."""
        write, suffix, _ = _KINDS[kind]
        case = self._session.worklist.catalogue.open_case() if kind == _CASE else []
        panel = self._tab.panel
        snapshot = Snapshot.of(
            self._session,
            panel.canvas.visible_box(),
            panel.heatmaps.shown,
            case,
            self._session.pseudonyms.key,
        )
        stem = "figure" if write is Snapshot.figure else snapshot.file_stem  # a figure names nobody
        name = str(self.folder / (stem + suffix))
        pick_target(self, self._session, kind, name, kind, partial(self._export, write, snapshot))

    def _export(self, write: Writer, snapshot: Snapshot, path: Path) -> None:
        def start(parts: dict[str, Parts], note: str = "") -> None:
            jobs.in_thread(
                partial(write, replace(snapshot, parts=parts), path), partial(finish, note), self.fail
            )

        def do_without(error: EmmilError) -> None:
            """A computer that lacks the encoder can still export what a cluster found."""
            if isinstance(error, StoppedError):
                self.fail(error)
            else:
                start({}, f", but by patch and not in detail. {error}")

        def finish(note: str, _: None) -> None:
            self.finish(path.parent, f"Saved {path.name}{note}")

        self.begin(path.name)
        jobs, shown = self._session.jobs, snapshot.shown
        if write in _BY_PATCH or (write is Snapshot.figure and shown and shown.name != RESEMBLANCE):
            start({})
        else:
            gather_parts(jobs, partial(snapshot.wanted_parts, self._session.device), start, do_without)
