"""Keeping full garbage collections short. They stop the window, for 0.1 s if they walk every library."""

import gc
import sys


class Freezer:
    """Exempts what is alive after an import from later collections: nearly all of it lives for good."""

    def __init__(self) -> None:
        self._modules = 0
        self._freeze("stop", {"generation": 1})
        gc.callbacks.append(self._freeze)

    def close(self) -> None:
        if self._freeze in gc.callbacks:
            gc.callbacks.remove(self._freeze)
            gc.unfreeze()

    def _freeze(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] and len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            gc.freeze()
