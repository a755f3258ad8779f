"""Clinical and molecular columns, as numbers for the slide regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.cohort.numbers import ambiguous_numbers, is_missing, parse_number
from napari_emmil.errors import CohortError
from napari_emmil.text import spellings, text_key

_MOST_NUMBERED_CATEGORIES = (
    5  # stages 1, 2, 2a, 3 are categories; ages with one ">89" are numbers with a fault
)


@dataclass(frozen=True)
class Covariate:
    """How a column becomes numbers. `levels` are its categories, or None if it is numeric."""

    name: str
    levels: tuple[str, ...] | None

    @classmethod
    def from_cells(cls, name: str, cells: Sequence[str]) -> Self:
        parsed = [parse_number(cell) for cell in set(cells)]
        numbers = {number for number in parsed if number is not None and not math.isnan(number)}
        words = parsed.count(None)
        if numbers and (not words or len(numbers) > max(words, _MOST_NUMBERED_CATEGORIES)):
            return cls(name, None)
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
        """(n, terms): the number, or one-hot. A row is NaN where the value is missing or a new category."""
        if faults := self.faults(cells):
            raise CohortError(faults[min(faults)])
        if self.levels is None:
            return np.array([parse_number(cell) for cell in cells], dtype=np.float64).reshape(-1, 1)
        place = {text_key(level): index for index, level in enumerate(self.levels)}
        codes = np.array([place.get(text_key(cell), -1) for cell in cells]).reshape(-1, 1)
        return np.where(codes < 0, np.nan, codes == np.arange(len(self.levels)))
