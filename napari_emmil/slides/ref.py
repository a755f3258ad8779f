"""Which slide is meant, and how it is to be read."""

from dataclasses import dataclass
from pathlib import Path

from napari_emmil.slides.slide import Slide, open_slide


@dataclass(frozen=True, kw_only=True)
class SlideRef:
    """`Study.resolve` fills in the scale and the plane."""

    name: str
    """The file name, or the shortest relative path that tells it from the other slides."""
    path: Path
    """Of the slide, or of a file of its features."""
    slide_id: str
    mpp: float | None = None
    """The scale that someone gave. None means the file's own."""
    plane: int = 0
    image: Path | None = None
    """The slide itself, if `path` holds another program's features of it. `slide_id` is then the slide's."""

    @property
    def shown(self) -> Path:
        """The file to look at."""
        return self.image or self.path

    def open(self) -> Slide:
        return open_slide(self.shown, mpp=self.mpp, plane=self.plane)
