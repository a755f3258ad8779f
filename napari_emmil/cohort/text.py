"""When two things that people typed are the same thing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_LISTED = 5


def text_key(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def column_key(heading: str) -> str:
    """Equal for `Slide ID`, `slide_id` and `SlideID`."""
    return re.sub(r"[\s_.:*-]", "", text_key(heading))


def spellings(texts: Iterable[str]) -> dict[str, str]:
    """For each `text_key`, its commonest spelling. Ties go by alphabet, so row order does not matter."""
    counts = Counter(" ".join(unicodedata.normalize("NFC", text).split()) for text in texts)
    chosen: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        chosen.setdefault(text_key(text), text)
    return chosen


def listing(things: Iterable[object]) -> str:
    """The first few of them, for a message."""
    names = [str(thing) for thing in things]
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
