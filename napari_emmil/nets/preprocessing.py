"""What an encoder expects of its input."""

from typing import Annotated

from pydantic import Field

from napari_emmil.store.records import Record

Colour = tuple[float, ...]


class Preprocessing(Record):
    """How a patch becomes an encoder's input."""

    mean: Colour
    """Of red, green and blue, on a scale of 0 to 1, like `std`."""
    std: Colour
    side: Annotated[int, Field(gt=0)]
    """The patch is resized to this."""
