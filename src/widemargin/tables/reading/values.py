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
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import distinct, place, shown, tidy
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
DAY_SECONDS = 86400.0
_CENTURY = 36525  # days
_FAR_FUTURE = (
    (2060 - 1970) * _CENTURY / 100
)  # a year of two digits after this is likelier a past one
_FEW_DATES = 100  # Python reads fewer before pandas has begun
LARGEST = 1e100  # in size, so that squares stay finite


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


class Values(NamedTuple):
    """Columns that have been read, as plain arrays."""

    numbers: np.ndarray  # by row and column of numbers
    days: dict[Any, np.ndarray]
    texts: dict[Any, tuple[np.ndarray, list[str]]]  # as `cells.distinct` gives them

    @classmethod
    def of(cls, frame: pd.DataFrame, kinds: Mapping[Any, str]) -> "Values":
        """From the result of `ValueParser.convert`."""
        return cls(
            frame[_named(kinds, "number")].to_numpy(float),
            {name: as_days(frame[name]) for name in _named(kinds, "date")},
            {name: distinct(frame[name]) for name in _named(kinds, "text")},
        )


def _named(kinds: Mapping[Any, str], kind: str) -> list[Any]:
    return [name for name in kinds if kinds[name] == kind]


def _whole_seconds(days: np.ndarray) -> np.ndarray:
    return (days * DAY_SECONDS).round()


def _iso_day(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / DAY_SECONDS


def _iso_days(cells: np.ndarray) -> np.ndarray | None:
    """The days, if every cell is a date in ISO 8601. pandas reads those ten times as fast."""
    try:
        if not _ISO_DATES.fullmatch("\n".join([*cells[~pd.isna(cells)], ""])):
            return None
        if len(cells) < _FEW_DATES:
            with suppress(ValueError):  # pandas knows a few more spellings
                return np.array([_iso_day(c) if isinstance(c, str) else np.nan for c in cells])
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
        types = {name: dtype.kind for name, dtype in frame.dtypes.to_dict().items()}
        columns = self._read_typed(frame, kinds, types)
        typed = {name for name, kind in types.items() if kind in "iuf"}
        ready = {*columns, *typed.intersection(_named(kinds, "number"))}
        cells = cell_arrays(frame, [name for name in kinds if name not in ready])
        faults = self._read_written(cells, kinds, frame.__getitem__, columns)
        names = _named(kinds, "number")
        numbers = self._gather(frame, names, columns)
        self._screen(numbers, names, frame.__getitem__)
        for name in _named(kinds, "date"):
            columns[name] = _whole_seconds(columns[name]).astype("timedelta64[s]") + _EPOCH
        parts = pd.DataFrame(numbers.T, columns=names, copy=False), pd.DataFrame(columns)
        return pd.concat(parts, axis=1)[list(kinds)].set_axis(frame.index), faults

    def _gather(self, frame: pd.DataFrame, names: list[Any], read: dict[Any, Any]) -> np.ndarray:
        """Numbers by column and row: those that were `read`, and the frame's others.

        Floats that only pass through, on their way to being features, are not copied.
        """
        typed = frame[[name for name in names if name not in read]]
        are_floats = typed.shape[1] == len(names) and (typed.dtypes == np.float64).all()
        if are_floats:
            floats = typed.to_numpy().T
            return floats.copy() if self.learns or self.missing else floats
        numbers, given = np.empty((len(names), len(frame))), iter(typed.items())
        for row, name in zip(numbers, names, strict=True):
            row[:] = (
                read.pop(name) if name in read else next(given)[1].to_numpy(float, na_value=np.nan)
            )
        return numbers

    def read_cells(self, cells: Mapping[Any, list[Any]], kinds: Mapping[Any, str]) -> Values:
        """As `convert`, for short lists of floats and strings, with NaN for a gap."""
        texts, columns, written = {}, dict[Any, Any](), []
        rows = np.arange(len(next(iter(cells.values()))))
        for name, column in cells.items():
            if kinds[name] == "text":
                tidied = [tidy(cell) if isinstance(cell, str) else "" for cell in column]
                texts[name] = rows, ["" if text in self.missing else text for text in tidied]
            elif any(isinstance(cell, str) for cell in column):
                written.append((name, np.array(column, object)))
            else:
                columns[name] = column

        def column_of(name: Any) -> pd.Series:
            return pd.Series(cells[name], dtype=object, name=name)

        if faults := self._read_written(written, kinds, column_of, columns):
            raise faults[0].error()
        names = _named(kinds, "number")
        numbers = np.array([columns[name] for name in names]).reshape(len(names), len(rows))
        self._screen(numbers, names, column_of)
        dates = _named(kinds, "date")
        days = {name: _whole_seconds(np.array(columns[name])) / DAY_SECONDS for name in dates}
        return Values(numbers.T, days, texts)

    def _read_typed(
        self, frame: pd.DataFrame, kinds: Mapping[Any, str], types: Mapping[Any, str]
    ) -> dict[Any, Any]:
        """The categories, and the dates and durations whose types leave nothing to parse."""
        columns: dict[Any, Any] = {}
        for name, kind in kinds.items():
            if kind == "text":
                columns[name] = as_text(frame[name], self.missing)
            elif (kind, types[name]) == ("date", "M"):
                columns[name] = as_days(frame[name])
            elif (kind, types[name]) == ("number", "m"):
                columns[name] = frame[name].dt.total_seconds().to_numpy()
        return columns

    def _read_written(
        self,
        written: Iterable[tuple[Any, np.ndarray]],
        kinds: Mapping[Any, str],
        column_of: Callable[[Any], pd.Series],
        columns: dict[Any, Any],
    ) -> list[Fault]:
        """Add the values of these cells to `columns`. `column_of` a name is for messages."""
        parsed, faults, suffixed = {}, [], self.habits.get("largest", {})
        for name, cells in written:
            chooser = self.choosers[kind := kinds[name]]
            if kind == "number" and name not in suffixed and (plain := plain_numbers(cells)):
                columns[name] = plain[0]
                chooser.narrow(name, {DECIMAL_POINT} if plain[1] else chooser.every)
            elif kind == "date" and not self.missing and (days := _iso_days(cells)) is not None:
                columns[name] = days
            else:
                parsed[name] = ParsedColumn(cells, kind, self.missing)
                chooser.narrow(name, parsed[name].possible)
        for name, column in parsed.items():
            values = self._read_doubtful(column_of(name), kinds[name], column)
            finish = self._apply_unit if kinds[name] == "number" else self._apply_century
            values, cause = finish(name, column, values)
            columns[name] = values[column.codes]
            if (wrong := np.isnan(values) & ~column.blank).any():
                faults.append(Fault(column_of(name), wrong[column.codes], cause))
        for kind, chooser in self.choosers.items():
            if self.learns and len(chooser.common) == 1:
                [self.habits[kind]] = chooser.common
        return faults

    @property
    def missing_numbers(self) -> list[float]:
        """The numbers that were given as marks of a gap, and NaN for each other mark."""
        return [read_number(mark).values[DECIMAL_POINT] for mark in sorted(self.missing)]

    def _screen(
        self, numbers: np.ndarray, names: list[Any], column_of: Callable[[Any], pd.Series]
    ) -> None:
        """Make gaps of the marks, in an array by column and row, and refuse what is too large."""
        for mark in self.missing_numbers:
            numbers[numbers == mark] = np.nan
        least, greatest = (f.reduce(numbers, axis=1, initial=0) for f in (np.fmin, np.fmax))
        for j in np.flatnonzero((least < -LARGEST) | (greatest > LARGEST))[:1]:
            cause = f"is infinite, or above {LARGEST:g} in size"
            raise Fault(column_of(names[j]), np.abs(numbers[j]) > LARGEST, cause).error()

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
