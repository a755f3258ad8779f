"""Starting one of our modules as a process that is spoken to through pipes."""

import subprocess
import sys
from typing import Any


def start_module(name: str, **options: Any) -> "subprocess.Popen[bytes]":
    # -P: a stray numpy.py in the user's folder must not be imported.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        **options,
    )
