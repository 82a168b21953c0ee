"""Columns of cells become columns of numbers, dates or categories.

How a training table was written is kept as plain data, called its *habits*, so that later tables
are read in the same way:

    number, date    the reading that the whole table showed, as numbered in `spellings`
    readings        by column, the readings that its cells allowed or were given
    units           by column, its unit
    largest         by column with a suffix, its largest size: a bare number must not be far above
    latest          by column, the day after which a year of two digits is of the century before
    missing         the marks of a gap that were given
    encoding, separator
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import place, shown, tidy
from widemargin.tables.reading.kinds import ParsedColumn, as_text, cell_arrays, plain_numbers
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.spellings import (
    DAY_FIRST,
    DECIMAL_COMMA,
    DECIMAL_POINT,
    MONTH_FIRST,
    SHORT_YEAR,
    YEAR_FIRST,
    read_number,
)
from widemargin.tables.reading.units import PERCENT, is_currency

_OPTIONS = {
    "number": {DECIMAL_POINT: "--decimal-point", DECIMAL_COMMA: "--decimal-comma"},
    "date": {MONTH_FIRST: "--month-first", DAY_FIRST: "--day-first", YEAR_FIRST: "--year-first"},
}
_BY_SEPARATOR = {",": DECIMAL_POINT, ";": DECIMAL_COMMA}
_ISO_DATES = re.compile(r"(?:[12]\d{3}-\d\d-\d\d[^\n]*\n)*+")
_EPOCH, _DAY = np.datetime64(0, "s"), np.timedelta64(1, "D")
_YEAR, _CENTURY = 365.25, 36525  # in days
_FAR_FUTURE = (2060 - 1970) * _YEAR  # a year of two digits after this is likelier a past one
_LARGEST = 1e100  # in size, so that squares stay finite


class CellError(ValueError):
    """A cell is not of its column's kind."""


class Fault(NamedTuple):
    column: pd.Series
    rows: np.ndarray  # whether each has the fault
    cause: str

    def error(self) -> CellError:
        row = int(self.rows.argmax())
        cell = f"{place(self.column, row)}: {shown(self.column.iloc[row])}"
        return CellError(f"{cell} {self.cause}; correct it, or leave it empty")


def as_days(column: pd.Series) -> np.ndarray:
    """Days since 1970 began."""
    column = column.dt.tz_convert(None) if column.dt.tz else column
    return (column.to_numpy() - _EPOCH) / _DAY


def _iso_days(cells: np.ndarray) -> np.ndarray | None:
    """The days, if every cell is a date in ISO 8601. pandas reads those ten times as fast."""
    try:
        if not _ISO_DATES.fullmatch("\n".join([*cells[~pd.isna(cells)], ""])):
            return None
        return as_days(pd.Series(pd.to_datetime(cells, format="ISO8601", utc=True)))
    except (ValueError, TypeError):
        return None


def _by_spread(parsed: ParsedColumn) -> set[int]:
    """The likely readings of dates such as 23-02-27. Days range over a month, and years seldom."""
    both = parsed.readings[:, [YEAR_FIRST, DAY_FIRST]]
    both = both[np.abs(both[:, 0] - both[:, 1]) >= 0]
    if not len(both):
        return set()
    first, last = np.ptp(both, axis=0) / _YEAR  # the ranges of the first and last fields
    if last > max(25.5, 2.5 * first):
        return {YEAR_FIRST}
    room = 0 if "-" in str(parsed.cells[parsed.readable.argmax()])[:3] else 3  # ISO has dashes
    return {MONTH_FIRST, DAY_FIRST} if last < first + room else set()


def _by_convention(parsed: ParsedColumn, separator: str | None) -> set[int]:
    """Commas between fields rule out decimal commas. Elsewhere, 2.500 beside 300 is suspect."""
    texts = [str(cell).strip() for cell in parsed.cells]
    has_zeros = any(re.search(r"\.\d\d0$", text) for text in texts)
    is_suspect = any("," in text or (has_zeros and text.isdecimal()) for text in texts)
    return {DECIMAL_POINT} if separator == "," or not (separator == ";" or is_suspect) else set()


class ValueParser:
    """Reads the values of one table, whole or a part at a time.

    Given the `habits` of training, it reads as training did. Given none, it learns them.
    """

    def __init__(
        self, options: ReadOptions | None = None, habits: Mapping[str, Any] | None = None
    ) -> None:
        self._options, self.learns = options or ReadOptions(), "units" not in (habits or {})
        self.habits = dict(habits or {})
        marks = self._options.missing or ()
        marks = [marks] if isinstance(marks, str | int | float) else marks
        self.missing = {*self.habits.get("missing", ()), *map(tidy, marks)}
        if self.learns:
            self.habits |= {"missing": sorted(self.missing), "separator": self._options.separator}
        self._possible: dict[str, dict[Any, set[int]]] = {kind: {} for kind in _OPTIONS}
        self._chosen: dict[Any, tuple[set[int], str]] = {}  # by column: the readings, and where

    def narrow(self, kind: str, name: Any, readings: set[int]) -> None:
        """Note that some cells of a column allow only these readings."""
        self._possible[kind][name] = self._possible[kind].get(name, readings) & readings
        chosen, where = self._chosen.get(name, (None, ""))
        if chosen and not chosen & self._possible[kind][name]:
            raise self._doubt(kind, where, set(_OPTIONS[kind]))

    def convert(self, frame: pd.DataFrame, kinds: Mapping[Any, str]) -> pd.DataFrame:
        """The columns in `kinds`, with the types float64, datetime64 and category."""
        values, faults = self.parse(frame, kinds)
        if faults:
            raise faults[0].error()
        return values

    def parse(
        self, frame: pd.DataFrame, kinds: Mapping[Any, str]
    ) -> tuple[pd.DataFrame, list[Fault]]:
        """As `convert`, but a cell that cannot be read is left empty, and reported."""
        if self.learns:
            self.habits |= {"units": {}, "largest": {}, "readings": {}, "latest": {}}
        columns, parsed = self._read_plain(frame, kinds)
        faults = []
        for name, column in parsed.items():
            values = self._choose(frame[name], kinds[name], column)
            finish = self._apply_unit if kinds[name] == "number" else self._apply_century
            values, cause = finish(name, column, values)
            columns[name] = values[column.codes]
            if (wrong := np.isnan(values) & ~column.blank).any():
                faults.append(Fault(frame[name], wrong[column.codes], cause))
        for kind in _OPTIONS if self.learns else ():
            if len(common := self._common(kind)) == 1:
                self.habits[kind] = min(common)

        names = [name for name, kind in kinds.items() if kind == "number"]
        numbers = np.array([columns.pop(name) for name in names], float).reshape(
            len(names), len(frame)
        )
        for mark in self.missing:
            numbers[numbers == read_number(mark).values[DECIMAL_POINT]] = np.nan
        is_huge = (numbers > _LARGEST) | (numbers < -_LARGEST)
        for j in np.flatnonzero(is_huge.any(axis=1))[:1]:
            cause = f"is infinite, or above {_LARGEST:g} in size"
            raise Fault(frame[names[j]], is_huge[j], cause).error()
        for name in (name for name in columns if kinds[name] == "date"):
            columns[name] = (columns[name] * 86400).round().astype("timedelta64[s]") + _EPOCH
        parts = pd.DataFrame(numbers.T, columns=names, copy=False), pd.DataFrame(columns)
        return pd.concat(parts, axis=1)[list(kinds)].set_axis(frame.index), faults

    def _read_plain(
        self, frame: pd.DataFrame, kinds: Mapping[Any, str]
    ) -> tuple[dict[Any, Any], dict[Any, ParsedColumn]]:
        """The values of the columns that leave no doubt, and the readings of the others."""
        types = {name: dtype.kind for name, dtype in frame.dtypes.items()}
        ready = [name for name in kinds if kinds[name] == "number" and types[name] in "iuf"]
        columns = {name: c.to_numpy(float, na_value=np.nan) for name, c in frame[ready].items()}
        for name, kind in kinds.items():
            if kind == "text":
                columns[name] = as_text(frame[name], self.missing)
            elif (kind, types[name]) == ("date", "M"):
                columns[name] = as_days(frame[name])
            elif (kind, types[name]) == ("number", "m"):
                columns[name] = frame[name].dt.total_seconds().to_numpy()
        parsed, suffixed = {}, self.habits.get("largest", {})
        for name, cells in cell_arrays(frame, [name for name in kinds if name not in columns]):
            kind = kinds[name]
            if kind == "number" and name not in suffixed and (plain := plain_numbers(cells)):
                columns[name] = plain[0]
                self.narrow(kind, name, {DECIMAL_POINT} if plain[1] else set(_OPTIONS[kind]))
            elif kind == "date" and not self.missing and (days := _iso_days(cells)) is not None:
                columns[name] = days
            else:
                parsed[name] = ParsedColumn(cells, kind, self.missing)
                self.narrow(kind, name, parsed[name].possible)
        return columns, parsed

    def _common(self, kind: str) -> set[int]:
        return set(_OPTIONS[kind]).intersection(*self._possible[kind].values())

    def _trained(self, kind: str, name: Any) -> set[int]:
        """The readings of a column in training, or none if they are not known."""
        if self.learns:
            return set()
        own = set(self.habits.get("readings", {}).get(name, _OPTIONS[kind]))
        return own & {int(self.habits.get(kind, -1))} or (
            own if own != set(_OPTIONS[kind]) else set()
        )

    def _clues(self, kind: str, name: Any, parsed: ParsedColumn) -> Iterator[set[int]]:
        """Sets that should hold the right reading, the surest first. An empty set says nothing."""
        trained, separator = self._trained(kind, name), self._options.separator
        spread = _by_spread(parsed) if kind == "date" else set()
        is_rewritten = (spread == {YEAR_FIRST} and not spread & trained) or any(
            (before := self._trained(kind, other)) and not before & now
            for other, now in self._possible[kind].items()
        )
        # Under another separator, the decimal mark of training may or may not have changed too.
        implied = _BY_SEPARATOR.get(separator or "") if kind == "number" else None
        is_moved = separator != self.habits.get("separator", separator) and implied is not None
        yield set() if is_rewritten or (is_moved and implied not in trained) else trained
        yield spread
        yield self._common(kind)
        if kind == "number" and trained != {DECIMAL_COMMA}:
            yield _by_convention(parsed, separator)

    def _given(self, kind: str) -> Iterator[int]:
        if kind == "date" and self._options.year_first:
            yield YEAR_FIRST
        second = self._options.day_first if kind == "date" else self._options.decimal_comma
        if second is not None:
            yield int(second)

    @staticmethod
    def _doubt(kind: str, where: str, readings: set[int]) -> ValueError:
        options = " or ".join(_OPTIONS[kind][reading] for reading in sorted(readings))
        return ValueError(f"{where} can be read in two ways; choose with {options}")

    def _choose(self, column: pd.Series, kind: str, parsed: ParsedColumn) -> np.ndarray:
        """The value of each different cell."""

        def differ(readings: set[int]) -> np.ndarray:
            values = parsed.readings[:, sorted(readings)]
            return np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)

        name, every = column.name, set(_OPTIONS[kind])
        possible, doubtful = self._possible[kind][name], differ(every)
        given = [g for g in self._given(kind) if not np.isnan(parsed.readings[doubtful, g]).any()]
        readings = set(given[:1]) if doubtful.any() else set()
        if not readings:
            readings = self._chosen.get(name, (every,))[0] & (possible or every)
            if differ(readings).any():
                row = int(differ(readings)[parsed.codes].argmax())
                where = f"{place(column, row)}: {shown(column.iloc[row])}"
                for clue in self._clues(kind, name, parsed) if possible else ():
                    readings = readings & clue or readings
                if differ(readings).any():
                    raise self._doubt(kind, where, readings)
                self._chosen[name] = readings, where
        if self.learns:
            self.habits["readings"][name] = sorted(readings)
        values: np.ndarray = np.fmax.reduce(parsed.readings[:, sorted(readings)], axis=1)
        return np.where(np.isnan(values), np.fmax.reduce(parsed.readings, axis=1), values)

    def _apply_unit(
        self, name: Any, parsed: ParsedColumn, values: np.ndarray
    ) -> tuple[np.ndarray, str]:
        """The values in the column's unit, with NaN for any other; and that fault's cause."""
        units, largest = self.habits["units"], self.habits.get("largest", {})
        unit = parsed.usual_unit() if self.learns else units.get(name, "")
        if (
            "largest" not in self.habits
            and not unit
            and PERCENT in (suffix.strip() for _, suffix in parsed.affixes)
        ):
            unit = PERCENT  # the first release did not record it
        factors = parsed.factors(unit)
        values = np.where(
            factors > 1, np.round(values * factors, 4), values / np.round(1 / factors.clip(max=1))
        )
        if self.learns and unit:
            units[name], values[parsed.lacks_unit(unit)] = unit, np.nan
            if not is_currency(unit):
                largest[name] = float(np.fmax.reduce(np.abs(values[~parsed.bare]), initial=0))
        if name in largest:
            values[parsed.bare & (np.abs(values) > 2 * largest[name])] = np.nan
        of_unit = f" of {unit}" if unit else " without a unit" * any(map(any, parsed.affixes))
        return (
            values,
            f"is not a number{of_unit}{', as in training' * bool(of_unit and not self.learns)}",
        )

    def _apply_century(
        self, name: Any, parsed: ParsedColumn, days: np.ndarray
    ) -> tuple[np.ndarray, str]:
        """Years of two digits are put in the centuries that keep the column's dates together."""
        short = (parsed.affix_codes == parsed.affixes.get(("", SHORT_YEAR))) & ~np.isnan(days)
        if self.learns and (days[short] > _FAR_FUTURE).any():
            known = np.sort(np.append(days[short], days[short].max() - _CENTURY))
            widest = int(np.diff(known).argmax())
            self.habits["latest"][name] = float(known[widest : widest + 2].mean())
        latest = self.habits.get("latest", {}).get(name, np.inf)
        return np.where(short & (days > latest), days - _CENTURY, days), "is not a date"
