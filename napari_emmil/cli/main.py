"""The entry point: a user's mistake ends in one message, never a traceback."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from napari_emmil.cli.parser import parse
from napari_emmil.errors import EmmilError

_INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 50_000


def run() -> NoReturn:
    """`main` as a program. Collecting garbage would add a second to its imports, and to its exit."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # its callers already keep every core busy
    # timm would import this compiler, which is never used, and which lists its "leaks" at such an exit.
    sys.modules["triton"] = None  # type: ignore[assignment]
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected on Windows, it has no σ, ≥ or Cyrillic
            stream.reconfigure(errors="backslashreplace")
    arguments = parse(argv)
    try:
        from napari_emmil.cli import commands  # only now, so that --help is quick

        return int(getattr(commands, arguments.pop("command"))(**arguments))
    except EmmilError as error:
        print(f"emmil: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        if error.filename is None:
            raise
        remedy = "Check the name, its permissions and its drive."
        print(f"emmil: {error.filename} cannot be used: {error.strerror}. {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("emmil: interrupted. Repeat the command to go on from here.", file=sys.stderr)
        return _INTERRUPTED
