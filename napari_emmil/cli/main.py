"""The entry point: a user's mistake ends in one message, never a traceback."""

import sys
from collections.abc import Sequence

from napari_emmil.cli.parser import build_parser
from napari_emmil.errors import EmmilError

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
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
