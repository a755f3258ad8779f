"""What the viewer calls its maps and its magnifications, and how a tint may look."""

from typing import Literal

from pydantic import Field

from napari_emmil.export.drawing.cell_maps import CUTOFF, Tint
from napari_emmil.export.drawing.colours import TintName
from napari_emmil.slides.geometry import MPP_AT_1X
from napari_emmil.store.records import Record

RESEMBLANCE = "Resemblance"
PROBABILITY = "Probability"
LIKELIEST = "Most likely class"
SMOOTHED = "Score for training"
REGION = "Kept for training"
NOVELTY = "Unfamiliar tissue"
QUALITY = "Left out"
PREVIEW = "Preview of your marks"
RULED_OUT = "Ruled out"
REPLAY = "Training round"


Fill = Literal["Until high power", "Always", "Never"]


class Look(Record):
    """Of the tinted maps. Where they are not filled, they are outlined."""

    cutoff: float = Field(default=CUTOFF, gt=0, lt=1)
    colour: TintName = "Green"
    fill: Fill = "Until high power"

    def tint(self, high_power: bool) -> Tint:
        outlined = self.fill == "Never" or (high_power and self.fill != "Always")
        return Tint.of(self.cutoff, self.colour, outlined=outlined)


def power_name(mpp: float) -> str:
    return f"{MPP_AT_1X / mpp:.2g}X" if mpp > 0.1 else f"{MPP_AT_1X / mpp:.0f}X"
