"""Clinical and molecular columns, as numbers for the slide regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.cohort.numbers import ambiguous_numbers, is_missing, parse_number
from napari_emmil.text import spellings, text_key

_MOST_NUMBERED_CATEGORIES = (
    5  # stages 1, 2, 2a, 3 are categories; ages with one ">89" are numbers with a fault
)


@dataclass(frozen=True)
class Covariate:
    """How a column becomes numbers. `levels` are its categories, or None if it is numeric."""

    name: str
    levels: tuple[str, ...] | None
    limits: tuple[float, float] | None = None
    """A number beyond these is so far from the training values that it counts as missing."""

    @classmethod
    def from_cells(cls, name: str, cells: Sequence[str]) -> Self:
        parsed = [parse_number(cell) for cell in set(cells)]
        numbers = {number for number in parsed if number is not None and not math.isnan(number)}
        words = parsed.count(None)
        if numbers and (not words or len(numbers) > max(words, _MOST_NUMBERED_CATEGORIES)):
            return cls(name, None, _limits([each for each in map(parse_number, cells) if each in numbers]))
        return cls(name, tuple(sorted(spellings(cell for cell in cells if not is_missing(cell)).values())))

    @property
    def terms(self) -> list[str]:
        """A name for each column of `encode`."""
        return [self.name] if self.levels is None else [f"{self.name} = {level}" for level in self.levels]

    def faults(self, cells: Sequence[str]) -> dict[int, str]:
        """By index, why a cell of a numeric column cannot be read."""
        if self.levels is not None:
            return {}
        ambiguous = ambiguous_numbers(cells)
        faults = {}
        for index, cell in enumerate(cells):
            if cell in ambiguous:
                faults[index] = (
                    f"In '{self.name}', '{cell}' could be thousands or a decimal. Write 1234 or 1.2340."
                )
            elif parse_number(cell) is None:
                faults[index] = f"In '{self.name}', '{cell}' is not a number. Correct it, or empty the cell."
        return faults

    def encode(self, cells: Sequence[str]) -> Floats:
        """(n, terms): the number, or one-hot. A row is NaN unless its value is like the training values."""
        if self.levels is None:
            numbers = np.array([parse_number(cell) for cell in cells], dtype=np.float64)
            numbers[list(self.faults(cells))] = np.nan
            low, high = self.limits or (-math.inf, math.inf)
            return np.where((low <= numbers) & (numbers <= high), numbers, np.nan).reshape(-1, 1)
        place = {text_key(level): index for index, level in enumerate(self.levels)}
        codes = np.array([place.get(text_key(cell), -1) for cell in cells]).reshape(-1, 1)
        return np.where(codes < 0, np.nan, codes == np.arange(len(self.levels)))


def _limits(numbers: Sequence[float]) -> tuple[float, float]:
    """Half the range again on each side. A stray training value, such as an age of 999, does not widen it."""
    values = np.array(numbers)
    low, high = np.percentile(values, 5, method="higher"), np.percentile(values, 95, method="lower")
    if high > low:
        values = values[(values >= low - 3 * (high - low)) & (values <= high + 3 * (high - low))]
    margin = np.ptp(values) / 2
    return float(values.min() - margin), float(values.max() + margin)
