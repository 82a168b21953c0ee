"""Columns of cells become columns of numbers, dates or categories."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import distinct, has_no_value, is_missing, place, shown
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.spellings import read_date, read_number

_READERS = {"number": read_number, "date": read_date}
_CHOICES = {"number": "--decimal-point or --decimal-comma", "date": "--month-first or --day-first"}
_BY_TYPE = {"i": "number", "u": "number", "f": "number", "m": "number", "M": "date"}
_EPOCH, _DAY = np.datetime64(0, "s"), np.timedelta64(1, "D")
_LARGEST = 1e100
_FEW = 20
_THOUSAND = re.compile(r"(?<!\d)[1-9]\d{0,2}\.\d{3}\s")


class CellError(ValueError):
    """A cell is not of its column's kind."""


class _Parsed(NamedTuple):
    """Row i has the text `texts[codes[i]]`. The other fields go by text."""

    codes: np.ndarray
    texts: list[str]
    readings: np.ndarray  # two for each text
    units: np.ndarray
    counts: np.ndarray
    blank: np.ndarray

    @property
    def readable(self) -> np.ndarray:
        return ~np.isnan(self.readings).all(axis=1)

    @property
    def evidence(self) -> set[bool]:
        """For the texts that have just one reading, whether it is the second."""
        possible = ~np.isnan(self.readings)
        return set(possible[possible.sum(axis=1) == 1, 1].tolist())

    def usual_unit(self) -> str:
        counts = pd.Series(self.counts).groupby(self.units).sum().drop("", errors="ignore")
        return counts.idxmax() if 2 * counts.sum() > self.counts[self.readable].sum() else ""

    def faults(self, unit: str) -> np.ndarray:
        return ~self.blank & ~(self.readable & np.isin(self.units, ["", unit]))


def _parse(column: np.ndarray, kind: str) -> _Parsed:
    codes, texts = distinct(column)
    first, second, units = zip(*map(_READERS[kind], texts), strict=True)
    counts = np.bincount(codes % len(texts), minlength=len(texts))
    blank = np.array(list(map(has_no_value, texts)))
    return _Parsed(codes, texts, np.c_[first, second], np.array(units), counts, blank)


def _cells(frame: pd.DataFrame, names: list[Any]) -> Iterator[tuple[Any, np.ndarray]]:
    """Columns as arrays. A table may have 50,000, and each Series costs more than its cells."""
    return zip(names, frame[names].to_numpy(object, na_value="").T, strict=True)


def _plain_numbers(cells: np.ndarray) -> np.ndarray | None:
    """The usual case, many times faster: Python reads every cell, and there can be no doubt."""
    try:
        values = np.where(cells == "", "nan", cells).astype(np.float64)
        text = "\n".join(cells) + "\n"
    except (ValueError, TypeError):
        return None
    return None if "_" in text or text.count(".") == len(_THOUSAND.findall(text)) > 0 else values


def _kind(cells: np.ndarray) -> str:
    sample = cells[cells != ""]
    sample = sample[:: max(1, len(sample) // 2000)]
    if _plain_numbers(sample) is not None:
        return "number"
    for kind in _READERS:
        parsed = _parse(sample, kind)
        faults, filled = parsed.faults(parsed.usual_unit()), ~parsed.blank
        if not filled.any():
            return "number" if all(map(is_missing, parsed.texts)) else "text"
        if faults.any() and filled.sum() <= _FEW and parsed.counts[faults].max() > 1:
            continue  # such as 1, 2, 3 and "4+"
        if min(faults[filled].mean(), np.average(faults, weights=parsed.counts * filled)) <= 0.1:
            return kind
        if faults.sum() == parsed.counts[faults].sum() == 1 and filled.sum() > 3:
            return kind  # one slip in a short table
    return "text"


def infer_kinds(frame: pd.DataFrame) -> dict[Any, str]:
    """For each column "number", "date" or "text": what nearly all of its cells are."""
    kinds = {
        name: "text" if dtype.name == "category" else _BY_TYPE.get(dtype.kind, "")
        for name, dtype in frame.dtypes.items()
    }
    untyped = [name for name, kind in kinds.items() if not kind]
    return kinds | {name: _kind(cells) for name, cells in _cells(frame, untyped)}


def as_days(column: pd.Series) -> np.ndarray:
    """Days since 1970 began."""
    column = column.dt.tz_convert(None) if column.dt.tz else column
    return (column.to_numpy() - _EPOCH) / _DAY


def _as_text(column: pd.Series) -> pd.Categorical:
    codes, texts = distinct(column)
    return pd.Categorical([None if is_missing(text) else text for text in texts])[codes]


class ValueParser:
    """Reads the values of one table, whole or a chunk at a time.

    A text with two readings gets the one in `options`, or else the one that the rest of its
    column shows, or else the rest of the table, or else the one in `habits`. With none of
    those, it is refused. Afterwards `habits` says how this table is written, as plain data.
    """

    def __init__(
        self, options: ReadOptions | None = None, habits: Mapping[str, Any] | None = None
    ) -> None:
        options = options or ReadOptions()
        self.habits = {**(habits or {})}
        self._given = {"number": options.decimal_comma, "date": options.day_first}
        self._separator = options.separator
        self._evidence: dict[str, dict[Any, set[bool]]] = {kind: {} for kind in _READERS}
        self._chosen: dict[Any, tuple[bool, str]] = {}  # by column: the reading, and where

    def convert(self, frame: pd.DataFrame, kinds: Mapping[Any, str]) -> pd.DataFrame:
        """The columns in `kinds`, with the types float64, datetime64 and category."""
        done, parsed = self._read(frame, kinds)
        if "units" not in self.habits:
            units = {name: column.usual_unit() for name, column in parsed.items()}
            self.habits["units"] = {name: unit for name, unit in units.items() if unit}
        for name, column in parsed.items():
            done[name] = self._choose(frame[name], kinds[name], column)
        for kind in _READERS:
            if (second := self._table_reading(kind)) is not None:
                self.habits[kind] = second

        names = [name for name, kind in kinds.items() if kind == "number"]
        numbers = np.array([done.pop(name) for name in names]).reshape(len(names), len(frame)).T
        for row, j in np.argwhere(np.abs(numbers) > _LARGEST)[:1]:
            raise CellError(
                f"{place(frame[names[j]], row)}: {shown(frame[names[j]].iloc[row])} is infinite, "
                f"or above {_LARGEST:g} in size; correct it, or leave it empty"
            )
        for name in done:
            if kinds[name] == "date":
                done[name] = (done[name] * 86400).round().astype("timedelta64[s]") + _EPOCH
        parts = pd.DataFrame(numbers, columns=names), pd.DataFrame(done)
        return pd.concat(parts, axis=1)[list(kinds)].set_axis(frame.index)

    def _read(
        self, frame: pd.DataFrame, kinds: Mapping[Any, str]
    ) -> tuple[dict[Any, Any], dict[Any, _Parsed]]:
        """The columns that leave no doubt, and the readings of the others."""
        types = {name: dtype.kind for name, dtype in frame.dtypes.items()}
        ready = [name for name in kinds if kinds[name] == "number" and types[name] in "iuf"]
        done = dict(zip(ready, frame[ready].to_numpy(float, na_value=np.nan).T, strict=True))
        for name, kind in kinds.items():
            if kind == "text":
                done[name] = _as_text(frame[name])
            elif (kind, types[name]) == ("date", "M"):
                done[name] = as_days(frame[name])
            elif (kind, types[name]) == ("number", "m"):
                done[name] = frame[name].dt.total_seconds().to_numpy()
        parsed = {}
        for name, cells in _cells(frame, [name for name in kinds if name not in done]):
            evidence = self._evidence[kinds[name]].setdefault(name, set())
            is_open = kinds[name] == "number" and name not in self._chosen
            if is_open and (values := _plain_numbers(cells)) is not None:
                done[name] = values
                evidence |= {False} if (values > np.floor(values)).any() else set()
            else:
                parsed[name] = _parse(cells, kinds[name])
                evidence |= parsed[name].evidence
        return done, parsed

    def _table_reading(self, kind: str) -> bool | None:
        if self._given[kind] is not None:
            return self._given[kind]
        seen = set().union(*self._evidence[kind].values())
        return seen.pop() if len(seen) == 1 else None

    def _reading(self, kind: str, name: Any, example: str) -> bool | None:
        own = self._evidence[kind][name]
        if own and self._given[kind] is None:
            return min(own) if len(own) == 1 else None
        if (second := self._table_reading(kind)) is not None:
            return second
        # Semicolons go with decimal commas, and commas seldom do.
        is_usual = self._separator == "," or (self._separator != ";" and "," not in example)
        return False if kind == "number" and is_usual else self.habits.get(kind)

    def _choose(self, column: pd.Series, kind: str, parsed: _Parsed) -> np.ndarray:
        def first_of(texts: np.ndarray) -> str:
            row = int(texts[parsed.codes].argmax())
            return f"{place(column, row)}: {shown(parsed.texts[parsed.codes[row]])}"

        name, (first, second) = column.name, parsed.readings.T
        unit = self.habits["units"].get(name, "")
        if (faults := parsed.faults(unit)).any():
            needs = f"a number of {unit}" if unit else f"a {kind}"
            raise CellError(f"{first_of(faults)} is not {needs}; correct it, or leave it empty")
        if (doubtful := np.abs(first - second) > 0).any() and name not in self._chosen:
            reading = self._reading(kind, name, parsed.texts[doubtful.argmax()])
            if reading is None:
                raise ValueError(
                    f"{first_of(doubtful)} can be read in two ways; choose with {_CHOICES[kind]}"
                )
            self._chosen[name] = reading, first_of(doubtful)
        reading, where = self._chosen.get(name, (False, ""))
        if where and self._given[kind] is None and (not reading) in self._evidence[kind][name]:
            raise ValueError(f"{where} can be read in two ways; choose with {_CHOICES[kind]}")
        wanted, other = (second, first) if reading else (first, second)
        return np.where(np.isnan(wanted), other, wanted)[parsed.codes]
