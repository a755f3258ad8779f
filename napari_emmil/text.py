"""What people type in cells: when two texts are the same, and how text stays text in a spreadsheet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from itertools import islice

_LISTED = 8
_FORMULA = re.compile(r"(?!-[0-9]+\Z)'*[=+\-@\t\r]")  # the label -1 is only a number
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)[.,]00?")  # 7.000 may be seven thousand
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_AUTOCORRECTED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")


def tidy(text: str) -> str:
    """The text as it looks: composed accents, single spaces, and nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def folded(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing, Unicode form or autocorrected punctuation."""
    if text.isascii():  # the same answer, several times sooner
        return " ".join(text.lower().split())
    return tidy(unicodedata.normalize("NFKC", text)).casefold().translate(_AUTOCORRECTED)


def text_key(text: str) -> str:
    """Equal for one id or label: `folded`, and 7.0 is 7, as pandas writes it in a column with a gap."""
    key = folded(text)
    return whole[1] if key.endswith("0") and (whole := _WHOLE_NUMBER.fullmatch(key)) else key


def column_key(heading: str) -> str:
    """Equal for `Slide ID`, `slide_id` and `SlideID`."""
    return re.sub(r"[\s_.:*-]", "", folded(heading))


def spellings(texts: Iterable[str]) -> dict[str, str]:
    """For each `text_key`, its commonest spelling, and 7 before 7.0. Ties go by alphabet, not by row."""
    counts = Counter(map(tidy, texts))
    chosen: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (bool(_WHOLE_NUMBER.fullmatch(text)), -counts[text], text)):
        chosen.setdefault(text_key(text), text)
    return chosen


def guard_cell(text: str) -> str:
    """The text for a CSV cell, behind an apostrophe where a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard_cell(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def percent(share: float) -> str:
    """Rounding never turns a likely answer into a certain one."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if share > 0.99 else f"{share:.0%}"


def rounded(number: float, digits: int = 3) -> str:
    """To that many significant digits, with no exponent."""
    return f"{Decimal(f'{number:z.{digits}g}'):f}".replace("-", "−")


def listing[T](things: Collection[T], show: Callable[[T], object] = str, most: int = _LISTED) -> str:
    """The first few of them, for a message."""
    more = f" and {len(things) - most:,} more" if len(things) > most else ""
    return ", ".join(str(show(thing)) for thing in islice(things, most)) + more
