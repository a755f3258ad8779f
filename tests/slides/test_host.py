"""Reading slides leaves the program that hosts us as it was."""

import logging
import subprocess
import sys

import tifffile

from napari_emmil.slides.slide import open_slide
from tests.slide_files import texture, write_slide

_HOST = """
import gc, logging, os, sys, warnings
import cv2, PIL.Image, tifffile

def state():
    logger = logging.getLogger("tifffile")
    return (
        cv2.getNumThreads(), logger.disabled, logger.level, list(logger.filters), PIL.Image.MAX_IMAGE_PIXELS,
        gc.isenabled(), gc.get_threshold(), sys.getswitchinterval(), dict(os.environ),
    )

cv2.setNumThreads(3)
before = state()
from napari_emmil.slides.slide import open_slide
open_slide(sys.argv[1]).thumbnail(32)
assert state() == before
assert not {"openslide", "pydicom", "zarr", "czifile"} & set(sys.modules), "an SVS waits for none of these"
"""


def test_importing_and_reading_change_no_global_setting(tmp_path):
    path = write_slide(tmp_path / "a.svs", texture(200, 200), downsamples=(1, 2))
    subprocess.run([sys.executable, "-c", _HOST, path], check=True)


def test_only_our_own_reading_is_kept_out_of_the_log(tmp_path, caplog):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, texture(64, 64), metadata=None, extratags=[(274, "H", 1, 77, True)])
    with caplog.at_level(logging.WARNING):
        open_slide(path).close()
        assert not caplog.records
        tifffile.imread(path)
        assert caplog.records
