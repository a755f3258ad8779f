"""Train on whole-slide images from slide labels, and see why the model answers as it does.

The functions mirror the `emmil` commands. Each is imported on first use, because torch and Qt load slowly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
