"""The folder of real tiles, slides and reference tools, which is not part of this repository."""

import json
import os
import subprocess
import sys
from pathlib import Path


def tools() -> Path:
    folder = Path(os.environ.get("EMMIL_SHARED", "")) / "tools"
    if not (folder / "make_cohort.py").is_file():
        sys.exit("Skipped: set EMMIL_SHARED to the folder of real tiles and reference tools.")
    return folder


def run(*command: object, python: object = sys.executable, **environment: str) -> str:
    """Run a Python script, and return the last line that it prints."""
    done = subprocess.run(
        [str(part) for part in (python, *command)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    return (done.stdout.strip().splitlines() or [""])[-1]


def run_json(*command: object, python: object = sys.executable, **environment: str) -> dict:
    return json.loads(run(*command, python=python, **environment))


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
