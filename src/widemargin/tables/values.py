"""Columns of cells become columns of numbers, dates or categories."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import distinct, has_no_value, is_missing, place, shown
from widemargin.tables.options import Options
from widemargin.tables.spellings import read_date, read_number

_READERS = {"number": read_number, "date": read_date}
_CHOICES = {"number": "--decimal-point or --decimal-comma", "date": "--month-first or --day-first"}
_EPOCH, _DAY = np.datetime64(0, "s"), np.timedelta64(1, "D")
_LARGEST = 1e100
_FEW = 20
_THOUSAND = re.compile(r"(?<!\d)[1-9]\d{0,2}\.\d{3}\s")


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


def _parse(column: pd.Series, kind: str) -> _Parsed:
    codes, texts = distinct(column)
    first, second, units = zip(*map(_READERS[kind], texts), strict=True)
    counts = np.bincount(codes % len(texts), minlength=len(texts))
    blank = np.array(list(map(has_no_value, texts)))
    return _Parsed(codes, texts, np.c_[first, second], np.array(units), counts, blank)


def _plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The usual case, many times faster: Python reads every cell, and there can be no doubt."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    cells = column.to_numpy(object, na_value="nan")
    try:
        values = np.where(cells == "", "nan", cells).astype(np.float64)
        text = "\n".join(cells) + "\n"
    except (ValueError, TypeError):
        return None
    return None if "_" in text or text.count(".") == len(_THOUSAND.findall(text)) > 0 else values


def _kind(column: pd.Series) -> str:
    if column.dtype.kind in "iufmM":
        return "date" if column.dtype.kind == "M" else "number"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "text"
    sample = column.dropna()
    sample = sample[sample != ""]
    sample = sample.iloc[:: max(1, len(sample) // 2000)]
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
    return {name: _kind(column) for name, column in frame.items()}


def as_days(column: pd.Series) -> np.ndarray:
    """Days since 1970 began."""
    column = column.dt.tz_convert(None) if column.dt.tz else column
    return (column.to_numpy() - _EPOCH) / _DAY


def _as_text(column: pd.Series) -> pd.Categorical:
    codes, texts = distinct(column)
    return pd.Categorical([None if is_missing(text) else text for text in texts])[codes]


class Interpreter:
    """Reads the values of one table, whole or a chunk at a time.

    A text with two readings gets the one in `options`, or else the one that the rest of its
    column shows, or else the rest of the table, or else the one in `habits`. With none of
    those, it is refused. Afterwards `habits` says how this table is written, as plain data.
    """

    def __init__(
        self, options: Options | None = None, habits: Mapping[str, Any] | None = None
    ) -> None:
        options = options or Options()
        self.habits = {**(habits or {})}
        self.habits["units"] = dict(self.habits.get("units", {}))
        self._given = {"number": options.decimal_comma, "date": options.day_first}
        self._separator = options.separator
        self._evidence: dict[str, dict[Any, set[bool]]] = {kind: {} for kind in _READERS}
        self._chosen: dict[Any, tuple[bool, str]] = {}  # by column: the reading, and where

    def convert(self, frame: pd.DataFrame, kinds: Mapping[Any, str]) -> pd.DataFrame:
        """The columns in `kinds`, with the types float64, datetime64 and category."""
        done: dict[Any, Any] = {}
        parsed: dict[Any, _Parsed] = {}
        for name, kind in kinds.items():
            column = frame[name]
            if kind == "text":
                done[name] = _as_text(column)
            elif kind == "date" and column.dtype.kind == "M":
                done[name] = as_days(column)
            elif kind == "number" and (values := self._quickly(column)) is not None:
                done[name] = values
            else:
                parsed[name] = _parse(column, kind)
                self._evidence[kind].setdefault(name, set()).update(parsed[name].evidence)
        for name, kind in kinds.items():
            if name in parsed:
                done[name] = self._choose(frame[name], kind, parsed[name])
            if kind == "number":
                _check_size(frame[name], done[name])
            elif kind == "date":
                done[name] = (done[name] * 86400).round().astype("timedelta64[s]") + _EPOCH
        for kind in _READERS:
            if (second := self._table_reading(kind)) is not None:
                self.habits[kind] = second
        return pd.DataFrame({name: done[name] for name in kinds}, frame.index, copy=False)

    def _quickly(self, column: pd.Series) -> np.ndarray | None:
        if column.dtype.kind not in "iufm" and column.name in self._chosen:
            return None  # an earlier choice has to be checked against these cells
        values = _plain_numbers(column)
        if values is not None:
            self.habits["units"].setdefault(column.name, "")
            if (
                column.dtype.kind not in "iufm"
                and (values != values.round())[values == values].any()
            ):
                self._evidence["number"].setdefault(column.name, set()).add(False)
        return values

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
        unit = self.habits["units"].setdefault(name, parsed.usual_unit())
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


class CellError(ValueError):
    """A cell is not of its column's kind."""


def _check_size(column: pd.Series, values: np.ndarray) -> None:
    for row in np.flatnonzero(np.abs(values) > _LARGEST)[:1]:
        raise CellError(
            f"{place(column, row)}: {shown(column.iloc[row])} is infinite, or above {_LARGEST:g} "
            "in size; correct it, or leave it empty"
        )
