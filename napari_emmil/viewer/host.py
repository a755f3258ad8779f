"""All that reaches into napari's private parts, or changes the whole process. Importing it loads no Qt.

Where napari has dropped a private name, each function here does without it.
"""

import gc
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

_SWITCH_SECONDS = 0.001
"""Painting gives up Python's lock dozens of times, and each time waits this long for a busy thread."""
_WRITERS = (
    ("napari.components.layerlist", "LayerList", "save"),
    ("napari.layers.base.base", "Layer", "save"),
    ("napari._qt.qt_viewer", "", "imsave"),
    ("napari._qt.qt_main_window", "", "imsave"),
)
"""Module, class and function behind napari's Save Layers and Save Screenshot."""


def main_window(viewer: Any) -> Any:
    """The viewer's QMainWindow."""
    return getattr(viewer.window, "_qt_window", None) or viewer.window.main_menu.parentWidget()


def is_closed_by_program(viewer: Any) -> bool:
    """Whether `viewer.close()` is under way, which can no longer be stopped."""
    canvas = getattr(viewer.window, "_qt_viewer", None)
    return canvas is None or bool(canvas.isHidden())


def insert_unselected(layers: Any, index: int, layer: Any) -> None:
    """napari would select it, and swapping its controls in and out again takes a third of the time."""
    if hasattr(layers, "_activate_on_insert"):
        before, layers._activate_on_insert = layers._activate_on_insert, False
        try:
            layers.insert(index, layer)
        finally:
            layers._activate_on_insert = before
    else:
        selected = list(layers.selection)
        layers.insert(index, layer)
        layers.selection = selected


def simplify_thumbnail(vectors: Any) -> None:
    """napari draws a Vectors layer's thumbnail line by line, in Python."""
    vectors._max_vectors_thumbnail = 32


def canvas_widget(viewer: Any) -> Any:
    """The QWidget on which napari draws its layers."""
    canvas = getattr(getattr(viewer.window, "_qt_viewer", None), "canvas", None)
    return getattr(canvas, "native", None) or main_window(viewer).centralWidget()


def show_as_ours(viewer: Any) -> None:
    """Without napari's notice about PyQt5 or its status bar, and leaving it no size to remember."""
    window = main_window(viewer)
    window._save_current_window_settings = lambda: None
    # For good, as napari does once it has shown it: a window that was minimised is shown again.
    vars(sys.modules[type(window).__module__])["SHOW_QT_WARNING"] = False
    window.statusBar().hide()
    viewer.show()


def load_units() -> Callable[[], None]:
    """Parse the units, as napari's first layer would. The result, called on the main thread, adopts them."""
    from pint import application_registry
    from pint.registry import LazyRegistry, UnitRegistry

    shared: Any = application_registry
    units: Any = UnitRegistry()

    def adopt() -> None:
        if type(shared.get()) is LazyRegistry:  # or a layer came first, and units of two cannot mix
            shared.set(units)

    return adopt


def check_before_saving(check: Callable[[Path], None]) -> None:
    """Have napari call `check`, which may raise, before it writes a file. It offers no hook for this."""
    for module, class_name, name in _WRITERS:
        owner = getattr(sys.modules.get(module), class_name, None) if class_name else sys.modules.get(module)
        writer = getattr(owner, name, None)
        if writer and getattr(writer, "checked_by", None) is not check:
            setattr(owner, name, _checked(writer, check))


def _checked(writer: Callable[..., object], check: Callable[[Path], None]) -> Callable[..., object]:
    @wraps(writer)
    def write(*arguments: object, **options: object) -> object:
        given = inspect.signature(writer).bind(*arguments, **options).arguments
        if path := given.get("path") or given.get("filename"):
            check(Path(path))
        return writer(*arguments, **options)

    write.checked_by = check  # type: ignore[attr-defined]
    return write


@contextmanager
def preferring_reader(plugin: str, suffixes: Iterable[str]) -> Iterator[None]:
    """napari's own reader claims scanner files too, and would load them whole. The user's choices stand."""
    from napari.settings import get_settings

    settings = get_settings().plugins
    added = {f"*{suffix}": plugin for suffix in suffixes if f"*{suffix}" not in settings.extension2reader}
    settings.extension2reader = added | settings.extension2reader
    try:
        yield
    finally:
        settings.extension2reader = {
            pattern: reader
            for pattern, reader in settings.extension2reader.items()
            if added.get(pattern) != reader
        }


@contextmanager
def tuned_process() -> Iterator[None]:
    """Short waits for Python's lock, and short garbage collections: a full one stops the window for 0.1 s."""
    interval, modules = sys.getswitchinterval(), 0

    def freeze(phase: str, info: dict[str, int]) -> None:
        """Nearly all that is alive after an import lives for good, so later collections can skip it."""
        nonlocal modules
        if phase == "stop" and info["generation"] and len(sys.modules) != modules:
            modules = len(sys.modules)
            gc.freeze()

    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    freeze("stop", {"generation": 1})
    gc.callbacks.append(freeze)
    try:
        yield
    finally:
        gc.callbacks.remove(freeze)
        gc.unfreeze()
        sys.setswitchinterval(interval)
