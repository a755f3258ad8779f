"""The case report: one page for each slide, in a single HTML file."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from napari_emmil.arrays import Floats, Ints, Pixels
from napari_emmil.export import foci
from napari_emmil.export.answers import headline, meaning
from napari_emmil.export.areas import analysed_mm2, class_mm2, left_out_mm2
from napari_emmil.export.drawing.cell_maps import CellMap, Tint, class_map, tinted_map
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.export.drawing.pictures import Picture, scale_bar, tissue_box
from napari_emmil.export.html.facts import model_facts
from napari_emmil.export.html.pages import data_uri, write_page
from napari_emmil.export.maps import class_of_interest
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult, Summary
from napari_emmil.model.target import Case
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import SlideReview

_OVERVIEW_PIXELS = 1100
_PATCH_PIXELS = 400
_TOP_PATCHES = 6


@dataclass(frozen=True)
class TopPatch:
    image: str
    probability: float
    place: tuple[float, float]
    """Its centre in the overview, as shares of the width and the height."""
    mark: str
    """What a reviewer marked it as, if anything."""


@dataclass(frozen=True)
class FocusRow:
    name: str
    cells: Sequence[str]
    place: tuple[float, float]


@dataclass(frozen=True)
class Section:
    """All that the report says about one slide. Images are data URIs, so the slide can be closed."""

    name: str
    summary: Summary
    note: str
    review: SlideReview
    shown: str
    """The class of the heatmap and the top patches."""
    overview: str
    heatmap: str
    caption: str
    class_map: str
    aspect: float
    scale_bar: tuple[float, str]
    patches: tuple[TopPatch, ...]
    foci: tuple[FocusRow, ...]
    analysed_mm2: float
    class_mm2: Sequence[float]
    left_out_mm2: Mapping[str, float]

    @classmethod
    def of(
        cls,
        name: str,
        model: Model,
        result: SlideResult,
        slide: Slide,
        review: SlideReview | None = None,
        marks: Marks | None = None,
    ) -> Self:
        box, label = tissue_box(result, slide), class_of_interest(model, result.answer)
        picture = Picture.read(slide, result.grid, box, _OVERVIEW_PIXELS)
        smoothed, tinted = result.smoothed(model.selection.sigma), tinted_map(model, result, label)

        def place(cell: Ints | tuple[int, int]) -> tuple[float, float]:
            x, y, width, height = result.grid.boxes_from_cells(np.array([cell]))[0].tolist()
            return (x + width / 2 - box.x) / box.width, (y + height / 2 - box.y) / box.height

        listed = enumerate(zip(result.summary.foci, foci.focus_rows(model, result), strict=True))

        def painted(shown: CellMap) -> str:
            return _jpeg(picture.paint(result, shown))

        marks = marks or Marks()
        latest = marks.latest(result.grid, result.cells)
        side, patches = min(model.settings.patch_size, _PATCH_PIXELS), []
        for index in _peaks(result.cells, smoothed[:, label] * result.probabilities[:, label]):
            cell = Box(*result.grid.boxes_from_cells(result.cells[[index]])[0].tolist())
            image = _jpeg(slide.read(cell, (side, side)))
            mark = marks.marks[latest[index]].wording if latest[index] >= 0 else ""
            patches.append(
                TopPatch(image, float(result.probabilities[index, label]), place(result.cells[index]), mark)
            )
        return cls(
            name=name,
            summary=result.summary,
            note=result.summary.full_note(model),
            review=review or SlideReview(),
            shown=model.classes[label],
            overview=_jpeg(picture.pixels),
            heatmap=painted(tinted),
            caption=tinted.caption,
            class_map=painted(class_map("", model, result, result.probabilities)),
            aspect=picture.pixels.shape[1] / picture.pixels.shape[0],
            scale_bar=scale_bar(picture.width_um),
            patches=tuple(sorted(patches, key=lambda patch: -patch.probability)),
            foci=tuple(
                FocusRow(foci.focus_name(n), cells, place(focus.cell)) for n, (focus, cells) in listed
            ),
            analysed_mm2=analysed_mm2(result),
            class_mm2=class_mm2(result),
            left_out_mm2={reason.title: area for reason, area in left_out_mm2(result).items() if area},
        )


@dataclass(frozen=True)
class CaseSection:
    """What the report says about a patient's slides together."""

    patient: str
    answer: Case
    deciding_slide: str | None
    """None where the slides were pooled."""
    unanswered: Sequence[str]
    """The patient's slides that have no result, and so did not count."""


def write_report(
    path: Path, model: Model, sections: Sequence[Section], case: CaseSection | None = None
) -> None:
    write_page(
        path,
        "report.html",
        title=f"Case report: {case.patient if case else sections[0].name}",
        model=model,
        facts=model_facts(model),
        colours=class_colours(model.patch_classes),
        tint=Tint.of(),
        sections=sections,
        case=case,
        headline=headline,
        meaning=meaning,
        focus_headings=foci.HEADINGS,
        focus_meaning=foci.MEANING,
    )


def _peaks(cells: Ints, scores: Floats) -> list[int]:
    """The best cells, no two of them touching, so that they show several places."""
    free, chosen = np.ones(len(cells), bool), list[int]()
    while free.any() and len(chosen) < _TOP_PATCHES:
        chosen.append(int(np.where(free, scores, -1).argmax()))
        free &= np.abs(cells - cells[chosen[-1]]).max(axis=1) > 1
    return chosen


def _jpeg(pixels: Pixels) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=88, subsampling=0)
    return data_uri(buffer.getvalue(), "jpeg")
