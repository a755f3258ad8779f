"""What the benchmarks of single features share: a work folder, its inputs, and a measured command."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from reference import run, tools

PCAM_OPTIONS = {"patch_size": 96, "mpp": "0.97,3.88"}
EMMIL = ("-m", "napari_emmil")


def start(
    description: str, parts: Sequence[str] = (), long_parts: Sequence[str] = (), peers: Sequence[str] = ()
) -> argparse.Namespace:
    """Read the command line, and move into its work folder, which keeps the inputs for the next time."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    if parts:
        parser.add_argument("--parts", nargs="+", choices=[*parts, *long_parts], default=parts)
    for peer in peers:
        parser.add_argument(f"--{peer}", metavar="PATH", required=True, type=os.path.abspath)
    arguments = parser.parse_args()
    os.environ["EMMIL_SHARED"] = str(tools().parent.absolute())
    work = arguments.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        EMMIL_CACHE=f"{work}/cache", EMMIL_DATA=f"{work}/data", NAPARI_CONFIG=f"{work}/napari.yaml"
    )
    os.chdir(work)
    return arguments


def seconds(work: Callable[[], object]) -> float:
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


def flags(options: dict[str, object]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and peak resident GiB of a new Python process. Its peak is never less than this process's."""
    with tempfile.TemporaryFile("w+") as log:
        begun = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read()[-3000:]}")
    return time.perf_counter() - begun, gibibytes(usage.ru_maxrss)


def gibibytes(maxrss: int) -> float:
    return maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def big_slide(name: str, width: int = 100_000, height: int = 50_000, **options: object) -> Path:
    path = Path(f"{name}.svs").absolute()
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        run(tools() / "make_big_slide.py", path, *flags({"width": width, "height": height} | options))
    return path


def pcam() -> tuple[Path, Path]:
    """The table of its 60 training slides, and their folder."""
    if not Path("pcam/fold-0/train.csv").exists():
        run(tools() / "make_cohort.py", "pcam", "pcam")
    return Path("pcam/fold-0/train.csv").absolute(), Path("pcam/slides").absolute()


def pcam_run() -> Path:
    """A run on that cohort, made anew so that its embeddings are in the cache."""
    (table, slides), brief = pcam(), PCAM_OPTIONS | {"p1": 90, "p2": 90}
    measure(*EMMIL, "train", table, *flags({"slides": slides, "out": "pcam-run"} | brief), "--overwrite")
    return Path("pcam-run").absolute()


def full_size_run(name: str, environment: dict[str, str] | None = None, **options: object) -> Path:
    """A real run on 400 px patches. Its labels mean nothing, which changes neither speed nor memory."""
    if not Path(name, "run.json").exists():
        paths = [big_slide(f"training/{i}", 3840 * (2 + i), 7680) for i in range(4)]
        rows = (f"{path.name},{'ab'[i % 2]}\n" for i, path in enumerate(paths))
        Path("labels.csv").write_text("slide,label\n" + "".join(rows))
        brief = {"slides": "training", "out": name, "locations": 16, "rounds": 1, "epochs": 1}
        run(*EMMIL, "train", "labels.csv", *flags(brief | options), **environment or {})
    return Path(name).absolute()
