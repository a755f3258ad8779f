"""What a slide file says about itself."""

from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.features.sources.choose import PIXELS
from napari_emmil.study.study import Study


def info(slide: PathLike, *, study: Study | PathLike | None = None) -> dict[str, Any]:
    """A slide's size in pixels, its µm/px (None if unknown), and its numbers of levels and focal planes."""
    found = Study.open(study).resolve(PIXELS.ref(Path(slide)))
    with found.open() as opened:
        spacing = opened.spacing
        return {
            "width": opened.width,
            "height": opened.height,
            "mpp": spacing and spacing.x,
            "mpp_y": spacing and spacing.y,
            "levels": len(opened.levels),
            "planes": opened.planes,
            "plane": found.plane,
            "scenes": opened.scenes,
            "scene_boxes": [[round(side) for side in box] for box in opened.scene_boxes],
            "other_images": opened.other_images,
            "scanner": opened.scanner,
        }
