"""What every source of embeddings can do, so that nothing above asks which kind a file is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

from napari_emmil.cohort.probe import Probe
from napari_emmil.errors import SlideError
from napari_emmil.features.block_order import Focus
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.recipe import Recipe
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.progress import Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.study import Study

SAME_SCALE = 1e-3
"""The relative difference up to which two scales are one."""


class FeatureSource(ABC):
    has_pixels = False
    needs_scale = True
    """Whether every file must have a scale to be trained on."""

    def slide_path(self, path: Path) -> Path:
        """The path that the file goes by in tables and results."""
        return path

    def ref(self, path: Path, name: str = "", mpp: float | None = None) -> SlideRef:
        """Not yet resolved. `mpp` is a scale given for this very slide."""
        name = name or self.slide_path(path).name
        return SlideRef(name=name, path=path.absolute(), slide_id=self.slide_id(path), mpp=mpp)

    def slide_id(self, path: Path) -> str:
        return slide_id(path)

    @abstractmethod
    def probe(self, path: Path) -> Probe: ...

    @abstractmethod
    def resolve[Ref: SlideRef](
        self, slide: Ref, study: Study, *, recorded: float | None = None, fallback: float | None = None
    ) -> Ref:
        """`Study.resolve`, for a slide that is about to be read.

        `fallback` is a scale meant for a whole batch, which counts only where the file has none.
        """

    def bounds(self, slide: SlideRef) -> Box:
        """The scanned area, from whose corner QuPath counts."""
        raise SlideError(f"{slide.path} does not say where its slide was scanned. Give the slide.")

    def scenes(self, slide: SlideRef) -> Sequence[Box]:
        """None unless it has several."""
        raise SlideError(f"{slide.path} does not say which scenes its slide has. Give the slide too.")

    def choose_plane(self, slide: SlideRef, study: Study, plane: int) -> None:  # noqa: B027
        """Remember the plane of a z-stack. Other files have no choice."""

    def require_mappable(self, slide: SlideRef, *, to_scale: bool) -> None:  # noqa: B027
        """Refuse a slide whose maps cannot be given in its pixels or, if `to_scale`, in micrometres."""

    def recipe(self, slide: SlideRef, settings: Settings) -> Recipe | None:
        """How stored features were made. None for pixels."""
        return None

    def allows_int8(self, path: Path) -> bool:
        """Of stored features: whether a run that is trained on them may read pixels in int8."""
        return False

    def encoder_folder(self, path: Path) -> Path | None:
        """A copy of the encoder that made the file, if one came with it."""
        return None

    @abstractmethod
    def locations(self, slide: SlideRef, settings: Settings) -> int:
        """About how many the slide has, or at least as many as training takes."""

    def needs_network(self, task: SlideTask) -> bool:
        return False

    @abstractmethod
    def embeddings(
        self, task: SlideTask, report: Reporter, focus: Focus, on_block: Callable[[Block], None] | None
    ) -> Embeddings: ...
