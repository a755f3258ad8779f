"""How long work reports on itself. A reporter stops the work by raising `StoppedError`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

READING_PATCHES = "Reading patches"
"""The stage of one slide that takes nearly all of its time."""


@dataclass(frozen=True)
class Event:
    """Base of what a reporter receives. A reporter ignores the kinds that it does not know."""


@dataclass(frozen=True)
class Progress(Event):
    """`done` of `total` units of the named stage are finished."""

    stage: str
    done: float
    total: float


@dataclass(frozen=True)
class Notice(Event):
    """Something that the user should know, such as which device was chosen."""

    text: str


@dataclass(frozen=True)
class Writing(Event):
    """The folder that the output goes to, which a study may have chosen."""

    folder: Path


Reporter = Callable[[Event], None]


def silent(event: Event) -> None:
    """The reporter for callers that do not listen."""
