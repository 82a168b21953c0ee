"""Choosing among the readings of texts such as "2.500" and "01/02/03", or refusing to.

A column has one reading. It is the one that an option gives, or else the only one that suits all
of its cells, or else the one that the clues in `ReadingChooser._clues` leave.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.cells import place, shown
from widemargin.tables.reading.kinds import ParsedColumn
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.spellings import (
    DAY_FIRST,
    DECIMAL_COMMA,
    DECIMAL_POINT,
    MONTH_FIRST,
    YEAR_FIRST,
)

_OPTIONS = {
    "number": {DECIMAL_POINT: "--decimal-point", DECIMAL_COMMA: "--decimal-comma"},
    "date": {MONTH_FIRST: "--month-first", DAY_FIRST: "--day-first", YEAR_FIRST: "--year-first"},
}
_BY_SEPARATOR = {",": DECIMAL_POINT, ";": DECIMAL_COMMA}
_MONTH = 25.5  # the range that days of the month soon have, and years of two digits seldom


def _by_spread(parsed: ParsedColumn) -> set[int]:
    """The likely readings of dates such as 23-02-27, by the ranges of the first and last fields."""
    both = parsed.readings[:, [YEAR_FIRST, DAY_FIRST]]
    if not len(both := both[~np.isnan(both).any(axis=1)]):
        return set()
    first, last = np.ptp(both, axis=0) / 365.25
    if last > max(_MONTH, 2.5 * first):
        return {YEAR_FIRST}
    has_dashes = "-" in str(parsed.cells[parsed.readable.argmax()])[:3]  # as ISO 8601 has
    return {MONTH_FIRST, DAY_FIRST} if last < first + 3 * (not has_dashes) else set()


def _by_convention(parsed: ParsedColumn, separator: str | None) -> set[int]:
    """Commas between fields rule out decimal commas. Elsewhere, 2.500 beside 300 is suspect."""
    texts = [str(cell).strip() for cell in parsed.cells]
    has_zeros = any(re.search(r"\.\d\d0$", text) for text in texts)
    is_suspect = any("," in text or (has_zeros and text.isdecimal()) for text in texts)
    return {DECIMAL_POINT} if separator == "," or not (separator == ";" or is_suspect) else set()


def _differ(parsed: ParsedColumn, readings: set[int]) -> np.ndarray:
    values = parsed.readings[:, sorted(readings)]
    return np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)


class ReadingChooser:
    """For the numbers, or the dates, of one table. `habits` are those of training, or empty."""

    def __init__(self, kind: str, options: ReadOptions, habits: Mapping[str, Any]) -> None:
        self._kind, self._separator, self._habits = kind, options.separator, habits
        self.every = set(_OPTIONS[kind])
        self.common = self.every  # the readings that suit the whole table so far
        second = options.day_first if kind == "date" else options.decimal_comma
        self._given = [YEAR_FIRST] if kind == "date" and options.year_first else []
        self._given += [] if second is None else [int(second)]
        self._possible: dict[Any, set[int]] = {}
        self._chosen: dict[Any, tuple[set[int], str]] = {}  # by column: the readings, and where
        self._is_rewritten = False  # whether some column is not written as it was in training

    def _trained(self, name: Any) -> set[int]:
        """The readings of a column in training, or none if they are not known."""
        own = set(self._habits.get("readings", {}).get(name, self.every))
        return own & {int(self._habits.get(self._kind, -1))} or (
            set() if own >= self.every else own
        )

    def _doubt(self, where: str, readings: set[int]) -> ValueError:
        options = " or ".join(_OPTIONS[self._kind][reading] for reading in sorted(readings))
        return ValueError(f"{where} can be read in two ways; choose with {options}")

    def narrow(self, name: Any, readings: set[int]) -> None:
        """Note that some cells of a column allow only these readings."""
        self._possible[name] = possible = self._possible.get(name, readings) & readings
        self.common = self.common & readings
        self._is_rewritten |= bool((trained := self._trained(name)) and not trained & possible)
        if name in self._chosen and not self._chosen[name][0] & possible:
            raise self._doubt(self._chosen[name][1], self.every)

    def _clues(self, name: Any, parsed: ParsedColumn) -> Iterator[set[int]]:
        """Sets that should hold the right reading, the surest first. An empty one says nothing."""
        trained = set() if self._is_rewritten else self._trained(name)
        if self._kind == "date":
            is_old = self._habits and "readings" not in self._habits  # it knew no YEAR_FIRST
            spread = {MONTH_FIRST, DAY_FIRST} if is_old else _by_spread(parsed)
            yield from (spread,) if spread == {YEAR_FIRST} else (trained, spread, self.common)
            return
        # Under another separator, the decimal mark of training may or may not have changed too.
        is_moved = self._separator != self._habits.get("separator", ";")
        implied = _BY_SEPARATOR.get(self._separator or "") if is_moved else None
        yield trained if implied is None or implied in trained else set()
        yield self.common
        if self._trained(name) != {DECIMAL_COMMA}:
            yield _by_convention(parsed, self._separator)

    def choose(self, column: pd.Series, parsed: ParsedColumn) -> list[int]:
        """Readings that agree wherever they are possible, for a column that `narrow` has seen."""
        name, doubtful = column.name, parsed.readings[_differ(parsed, self.every)]
        for given in self._given:
            if len(doubtful) and not np.isnan(doubtful[:, given]).any():
                return [given]
        possible = self._possible[name]
        readings = self._chosen[name][0] & possible if name in self._chosen else possible
        if (differing := _differ(parsed, readings := readings or self.every)).any():
            row = int(differing[parsed.codes].argmax())
            where = f"{place(column, row)}: {shown(column.iloc[row])}"
            for clue in self._clues(name, parsed) if possible else ():
                readings = readings & clue or readings
            if _differ(parsed, readings).any():
                raise self._doubt(where, readings)
            self._chosen[name] = readings, where
        return sorted(readings)
