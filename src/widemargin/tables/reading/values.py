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
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import place, shown, tidy
from widemargin.tables.reading.ambiguity import ReadingChooser
from widemargin.tables.reading.kinds import (
    READERS,
    ParsedColumn,
    as_text,
    cell_arrays,
    plain_numbers,
)
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.spellings import DECIMAL_POINT, SHORT_YEAR, read_number
from widemargin.tables.reading.units import PERCENT, is_currency

_ISO_DATES = re.compile(r"(?:[12]\d{3}-\d\d-\d\d[^\n]*\n)*+")
_EPOCH, _DAY = np.datetime64(0, "s"), np.timedelta64(1, "D")
_CENTURY = 36525  # days
_FAR_FUTURE = (
    (2060 - 1970) * _CENTURY / 100
)  # a year of two digits after this is likelier a past one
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


class ValueParser:
    """Reads the values of one table, whole or a part at a time.

    Given the `habits` of training, it reads as training did. Given none, it learns them.
    """

    def __init__(
        self, options: ReadOptions | None = None, habits: Mapping[str, Any] | None = None
    ) -> None:
        options, self.habits = options or ReadOptions(), dict(habits or {})
        self.learns = "units" not in self.habits
        marks = options.missing or ()
        marks = [marks] if isinstance(marks, str | int | float) else marks
        self.missing = {*self.habits.get("missing", ()), *map(tidy, marks)}
        trained = {} if self.learns else self.habits
        self.choosers = {kind: ReadingChooser(kind, options, trained) for kind in READERS}
        if self.learns:
            self.habits |= {"missing": sorted(self.missing), "separator": options.separator}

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
            values = self._read_doubtful(frame[name], kinds[name], column)
            finish = self._apply_unit if kinds[name] == "number" else self._apply_century
            values, cause = finish(name, column, values)
            columns[name] = values[column.codes]
            if (wrong := np.isnan(values) & ~column.blank).any():
                faults.append(Fault(frame[name], wrong[column.codes], cause))
        for kind, chooser in self.choosers.items():
            if self.learns and len(chooser.common) == 1:
                [self.habits[kind]] = chooser.common

        names = [name for name, kind in kinds.items() if kind == "number"]
        numbers = np.empty((len(names), len(frame)))
        for j, name in enumerate(names):
            numbers[j] = columns.pop(name)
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
            chooser = self.choosers[kind := kinds[name]]
            if kind == "number" and name not in suffixed and (plain := plain_numbers(cells)):
                columns[name] = plain[0]
                chooser.narrow(name, {DECIMAL_POINT} if plain[1] else chooser.every)
            elif kind == "date" and not self.missing and (days := _iso_days(cells)) is not None:
                columns[name] = days
            else:
                parsed[name] = ParsedColumn(cells, kind, self.missing)
                chooser.narrow(name, parsed[name].possible)
        return columns, parsed

    def _read_doubtful(self, column: pd.Series, kind: str, parsed: ParsedColumn) -> np.ndarray:
        """The value of each different cell. One that has only another reading gets that."""
        readings = self.choosers[kind].choose(column, parsed)
        if self.learns:
            self.habits["readings"][column.name] = readings
        values: np.ndarray = np.fmax.reduce(parsed.readings[:, readings], axis=1)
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
