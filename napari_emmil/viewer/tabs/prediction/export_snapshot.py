"""What is on screen at one moment, and the files that a thread can make of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from napari_emmil.arrays import Ints
from napari_emmil.errors import SlideError
from napari_emmil.export.drawing.cell_maps import CellMap, Tint, finest_map, with_tint
from napari_emmil.export.maps import Maps
from napari_emmil.export.pseudonyms import pseudonym
from napari_emmil.export.tables import write_patches
from napari_emmil.features.parts import Parts
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.detail import may_have_detail
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.model.run import Run
from napari_emmil.prediction.analyse import Request
from napari_emmil.prediction.detail import with_detail
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide, open_slide
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import SlideReview
from napari_emmil.text import text_key
from napari_emmil.viewer.session.maps import RESEMBLANCE
from napari_emmil.viewer.session.overlays.details import request_for
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.worklist.items import Item
from napari_emmil.viewer.session.worklist.loading import KeptResults


@dataclass(frozen=True)
class Snapshot:
    """The writers are imported when used, so that matplotlib does not delay the window."""

    run: Run
    result: SlideResult
    slide: Path
    box: Box
    shown: CellMap | None
    label: int
    selection: Selection
    case: list[Item]
    unlisted: int
    """More slides of that patient, which the label table has but the list has not."""
    kept: KeptResults
    key: str
    """For pseudonyms; empty for real names."""
    parts: Mapping[str, Parts] = field(default_factory=dict)
    """By slide id, for the writers that use detail. Never what the window happens to have."""

    @classmethod
    def of(cls, session: Session, box: Box, shown: CellMap | None, case: list[Item], key: str) -> Self:
        run, result, slide, selection = session.run, session.visible_result, session.slide, session.selection
        assert run and result and slide and selection and session.shown_class  # noqa: PT018
        label = run.model.patch_classes.index(session.shown_class)
        return cls(
            run,
            result,
            slide.path,
            box,
            shown,
            label,
            selection,
            case,
            session.worklist.catalogue.unlisted[text_key(case[0].patient)] if case else 0,
            KeptResults.of(session),
            key,
        )

    @property
    def file_stem(self) -> str:
        return self._named(self.case[0].patient if self.case else self.slide.name).replace("/", "-")

    def wanted_parts(self, device: str) -> list[tuple[Request, Ints]]:
        results = {self.slide.absolute(): self.result} | {
            item.path: self._result_of(item) for item in self.case
        }
        return [
            (request_for(self.run, path, result, device), result.cells)
            for path, result in results.items()
            if result and may_have_detail(self.run.model)
        ]

    def report(self, path: Path) -> None:
        from napari_emmil.export.html.report import Section, write_report

        with _opened(self.slide, self.result) as slide:
            section = Section.of(
                self._named(self.slide.name),
                self.run.model,
                self._detailed(self.result),
                slide,
                *self._reviews(self.result),
            )
        write_report(path, self.run.model, [section])

    def case_report(self, path: Path) -> None:
        from napari_emmil.export.html.report import CaseSection, Section, write_report

        model, sections, unanswered = self.run.model, [], []
        for item in self.case:
            if result := self._result_of(item):
                with _opened(item.path, result) as slide:
                    sections.append(
                        Section.of(
                            self._named(item.name),
                            model,
                            self._detailed(result),
                            slide,
                            *self._reviews(result),
                        )
                    )
            else:
                unanswered.append(self._named(item.name))
        case = model.target.case([section.summary for section in sections], len(unanswered) + self.unlisted)
        deciding = None if case.deciding is None else sections[case.deciding].name
        patient = self._named(self.case[0].patient)
        summary = CaseSection(patient, case, deciding, unanswered)
        write_report(path, model, sections, summary)

    def figure(self, path: Path) -> None:
        from napari_emmil.export.figure import write_figure

        model, result, shown = self.run.model, self._detailed(self.result), self.shown
        if shown and shown.name == RESEMBLANCE and isinstance(shown.legend, Tint):
            shown = with_tint(finest_map(shown.name, model, result, self.label), shown.legend)
        with _opened(self.slide, result) as slide:
            write_figure(path, model, result, slide, self.box, shown, self._reviews(result)[1])

    def regions(self, path: Path) -> None:
        from napari_emmil.export.geojson import write_geojson

        label = self.label if self.label < len(self.run.model.classes) else None  # only these have thresholds
        maps = Maps.of(self.run, self.result, label, self.selection)
        write_geojson(path, self.run, self._detailed(self.result), maps, self._reviews(self.result)[1])

    def heatmaps(self, path: Path) -> None:
        from napari_emmil.export.ometiff import write_ome_tiff

        write_ome_tiff(path, self.run, self.result)

    def detail(self, path: Path) -> None:
        from napari_emmil.export.ometiff import write_detail

        write_detail(path, self.run, self._detailed(self.result))

    def patches(self, path: Path) -> None:
        write_patches(path, self.run, self.result)

    def _detailed(self, result: SlideResult) -> SlideResult:
        return with_detail(result, self.parts.get(result.summary.slide_id))

    def _result_of(self, item: Item) -> SlideResult | None:
        if item.path == self.slide.absolute():
            return self.result
        try:
            kept = self.kept.result_path(item, slide_id(item.path))
        except SlideError:
            return None
        return read_result(kept) if kept else None

    def _reviews(self, result: SlideResult) -> tuple[SlideReview, Marks]:
        study, identity = self.kept.study, result.summary.slide_id
        return study.reviews.of_slide(identity), study.marks(identity)

    def _named(self, name: str) -> str:
        return pseudonym(self.key, name) if self.key else name


def _opened(path: Path, result: SlideResult) -> Slide:
    """A handle of our own, since the user may move on, and the viewer close its."""
    return open_slide(path, mpp=result.summary.inputs.mpp, plane=result.summary.inputs.plane)
