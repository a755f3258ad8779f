"""EM's state after a round, on disk, so that a killed training of the CNNs loses one round at most."""

from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from napari_emmil.arrays import Arrays
from napari_emmil.errors import StoreError
from napari_emmil.mil.em import Round
from napari_emmil.mil.ensemble import Stage
from napari_emmil.model.record import RoundSummary
from napari_emmil.store.files import arrays_to_bytes, prefixed, read_arrays, unprefixed, write_bytes
from napari_emmil.training.fit import History

_SUMMARIES = TypeAdapter(tuple[RoundSummary, ...])


def save_history(path: Path, history: History) -> None:
    """Of an ensemble of one member."""
    rounds = [stage.rounds[0] for stage in history.stages]
    arrays: Arrays = prefixed("state/", history.stages[-1].states[0]) | {
        "ends": np.cumsum([len(kept) for kept in rounds[0].kept]),
        "kept": np.stack([np.concatenate(each.kept) for each in rounds]),
        "probabilities": np.stack([np.concatenate(each.probabilities) for each in rounds]),
    }
    write_bytes(path, arrays_to_bytes(arrays, _SUMMARIES.dump_json(history.summaries).decode()))


def load_history(path: Path) -> History | None:
    try:
        arrays, header = read_arrays(path)
    except StoreError:
        return None
    summaries, cuts = _SUMMARIES.validate_json(header), arrays["ends"][:-1]
    stages = (
        Stage(
            summary.index,
            [Round(summary.index, summary.loss, np.split(kept, cuts), np.split(probabilities, cuts))],
            [unprefixed("state/", arrays)],
        )
        for summary, kept, probabilities in zip(
            summaries, arrays["kept"], arrays["probabilities"], strict=True
        )
    )
    return History(tuple(stages), summaries)
