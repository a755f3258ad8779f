"""Whether a window can open here. Importing this loads neither Qt nor napari."""

import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

_LIBRARIES = (
    "libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon-x11-0 "
    "libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 "
    "libxcb-shape0 libxcb-xinerama0"
)
_PROBE = "from qtpy import QtGui; app = QtGui.QGuiApplication([]); assert QtGui.QOpenGLContext().create()"


@cache
def display_problem() -> str | None:
    """Why no window can open, with the remedy; None if one can."""
    if not any(map(find_spec, ("PyQt5", "PyQt6", "PySide6"))):
        return 'Qt is not installed. In the project\'s folder, run: pip install ".[pyqt5]"'
    if sys.platform != "linux":
        return None
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return (
            "There is no display. Use a desktop session, or start the command with xvfb-run "
            f"(Debian and Ubuntu: apt install xvfb xauth {_LIBRARIES})."
        )
    # In a process of its own, because Qt aborts when it lacks a library or cannot reach the display.
    if subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, check=False).returncode:
        return (
            "Qt cannot open an OpenGL window: the display cannot be reached, or a library is missing "
            f"(Debian and Ubuntu: apt install {_LIBRARIES})."
        )
    return None
