"""The command line that trains as the Train tab would."""

import shlex
from collections.abc import Iterator

from napari_emmil.study.setup import Setup
from napari_emmil.study.study import Study

_REPEATED = ("leave_out",)  # labels may hold commas
GEOMETRY = {"patch_size", "mpp"}  # never assumed for features that do not state it


def training_command(setup: Setup, study: Study, device: str = "auto") -> str:
    """Quoted for a POSIX shell, as a cluster has. Needless defaults are left out."""
    if study.folder:
        words, options = ["emmil", "train", "--study", str(study.folder)], []
    else:
        folders = [word for folder in setup.slides for word in ("--slides", str(folder))]
        words, options = (
            ["emmil", "train", str(setup.labels), *folders, "--out", "run"],
            [setup.settings, setup.table],
        )
    for model in options:
        given = model.model_dump(include=GEOMETRY, exclude_unset=True)
        for name, value in (given | model.model_dump(exclude_defaults=True)).items():
            words += _words(name, value)
    return shlex.join(words + ["--device", device] * (device != "auto"))


def _words(name: str, value: object) -> Iterator[str]:
    option = name.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{option}" if value else f"--no-{option}"
        return
    if isinstance(value, dict):
        texts = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, tuple):
        texts = list(value) if name in _REPEATED else [",".join(map(str, value))]
    else:
        texts = [str(value)]
    for text in texts:
        yield from [f"--{option}={text}"] if text.startswith("-") else [f"--{option}", text]
