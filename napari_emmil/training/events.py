"""What training reports beside plain progress. The viewer reads it, so it imports no torch."""

from dataclasses import dataclass

from napari_emmil.model.record import RoundSummary
from napari_emmil.progress import Event


@dataclass(frozen=True)
class RoundFinished(Event):
    summary: RoundSummary
