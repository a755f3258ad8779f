"""How foci are listed, alike in the window, the report and GeoJSON."""

from string import ascii_uppercase

from napari_emmil.export.areas import has_scale
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult

HEADINGS = ("Area", "Longest diameter", "By chance")
MEANING = (
    "Sizes are the model's, in whole patches. “By chance” is how often this much tissue without the class "
    "shows a focus as strong."
)


def focus_name(number: int) -> str:
    """Letters, since the report numbers its patches."""
    rest, last = divmod(number, len(ascii_uppercase))
    return (focus_name(rest - 1) if rest else "") + ascii_uppercase[last]


def focus_rows(model: Model, result: SlideResult) -> list[tuple[str, str, str]]:
    """The cells under `HEADINGS`, for each focus."""
    rows = []
    for focus in result.summary.foci:
        chance = (
            f"1 in {float(f'{1 / focus.chance:.1g}'):,.0f}" if focus.chance > 0.001 else "under 1 in 1,000"
        )
        if has_scale(model, result):
            rows.append((f"{_size(focus.area_mm2)} mm²", f"{_size(focus.diameter_mm)} mm", chance))
        else:
            rows.append((f"{focus.locations:,} patches", "no scale", chance))
    return rows


def _size(value: float) -> str:
    return f"{value:,.1f}" if value >= 1 else f"{value:.2g}"
