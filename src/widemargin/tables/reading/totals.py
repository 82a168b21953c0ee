"""Rows that total other rows. They are known by their numbers, so their labels can be any.

A number that equals the sum of others is evidence, which is counted in decimal digits: a
coincidence of four digits happens to one row in ten thousand. Zero stands for an empty cell here.
"""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import tidy
from widemargin.tables.reading.layout import find_empty

_MOST_COLUMNS = 50  # more would add no certainty
_ROUNDING = 0.01  # the relative error of a sum of rounded numbers
_ENOUGH = 4.0  # digits, for the first or last row
_ENOUGH_BETWEEN = 7.0  # for subtotals, which any row might be
_ODD = 2.5  # digits, for a row whose other cells are unlike those of the data
_UNUSUAL = 0.4  # the share of rows that can be odd; one in three is, with subtotals of pairs
_DISSENT = 0.5  # digits, for each number that is no sum: it may be a rate
_WINDOWS = 100, 10_000  # rows in which to look for the next subtotal, the quick look first
_FOOTER_ROWS = 6
_SHARES = 16  # equal rows that stand for the rows of earlier parts
# With one of these labels, the sums may be out of date, or cover rows that are not there.
_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|합계|合計|合计|总计|итого):?")


class _Rows(NamedTuple):
    numbers: np.ndarray
    odd: np.ndarray  # see `_find_odd`
    positions: np.ndarray

    def part(self, rows: slice) -> "_Rows":
        return _Rows(*(array[rows] for array in self))

    def without(self, rows: Any) -> "_Rows":
        return _Rows(*(np.delete(array, rows, axis=0) for array in self)) if len(rows) else self


def _agree(rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return np.abs(rows - sums) < _ROUNDING * np.abs(rows)


def _mostly_agree(rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
    agreeing = _agree(rows, sums).sum(axis=-1)
    return (agreeing > 0) & (2 * agreeing >= np.count_nonzero(rows, axis=-1))


def _last_place(row: np.ndarray) -> np.ndarray:
    """The worth of each number's last digit that is not zero, among its first eight."""
    written = [f"{abs(number):.7e}".split("e") for number in row.tolist()]
    return np.array(
        [10.0 ** (int(power) + 2 - len(digits.rstrip("0"))) for digits, power in written]
    )


def _evidence(row: np.ndarray, terms: np.ndarray) -> float:
    """That `row` is the sum of `terms`. A number far above each of its terms counts for more."""
    sums = terms.sum(axis=0)
    agree = _agree(row, sums)
    dissent = _DISSENT * np.count_nonzero(row[~agree])
    row, sums, terms = row[agree], sums[agree], terms[:, agree]
    # Rows that resemble each other share their digits, so the largest term is no evidence.
    largest = terms[np.abs(terms).argmax(axis=0), np.arange(len(row))]
    rest, error = np.abs(row - largest), np.abs(row - sums)
    is_exact = error <= 1e-9 * np.abs(row)
    precision = np.where(is_exact, np.maximum(_last_place(row), 1e-8 * rest), error + rest / 1000)
    digits = np.log10((rest / precision).clip(1)) - np.where(is_exact, 0.5, 1)
    digits = digits.clip(0) + is_exact * (np.count_nonzero(terms, axis=0) - 2).clip(0, 2)
    return float((digits + 4 * np.log10(np.abs(row / largest)).clip(0)).sum()) - dissent


def _is_mean(row: np.ndarray, body: np.ndarray) -> bool:
    """Whether each number is its column's mean, rounded, to digits that chance would not give."""
    row, body = row[row != 0], body[:, row != 0]
    places, sums = _last_place(row), body.sum(axis=0)
    counts = np.array([np.full(len(row), len(body)), np.count_nonzero(body, axis=0).clip(1)])
    is_new = (body != row).all(axis=0)  # a mean that fills gaps recurs
    digits = np.log10((body.std(axis=0) / places).clip(1))[is_new].sum()
    return digits >= _ODD and bool((np.abs(sums / counts - row) <= 0.51 * places).any(axis=0).all())


def _find_subtotals(table: _Rows, start: int) -> list[int]:
    """Rows that each total those since the one before; or, just below one, several such groups."""
    rows, odd, _ = table
    found, closed, weight = [], [np.zeros(rows.shape[1])], 0.0

    def find_next() -> tuple[int, float] | None:
        for size in _WINDOWS:
            window = rows[start : start + size]
            matches = _mostly_agree(window[1:], window.cumsum(axis=0)[:-1])
            for at in (start + 1 + np.flatnonzero(matches)[:_FOOTER_ROWS]).tolist():
                evidence = _evidence(rows[at], rows[start:at])
                if odd[at] or evidence >= (1 if weight >= _ENOUGH_BETWEEN else _ENOUGH):
                    return at, evidence + _ODD * (odd[at] and evidence > 0.5)
        return None

    while following := find_next():
        closed.append(closed[-1] + rows[start : following[0]].sum(axis=0))
        found.append(following[0])
        start, weight = following[0] + 1, weight + following[1]
        earlier = closed[-1] - np.array([closed[0], *closed[-_WINDOWS[0] : -2]])
        while len(found) > 1 and start < len(rows) and _mostly_agree(rows[start], earlier).any():
            found.append(start)
            start += 1
    return found if weight >= _ENOUGH_BETWEEN and (len(found) > 1 or odd[found[0]]) else []


def _without_subtotals_elsewhere(table: _Rows) -> _Rows:
    """They can also stand above their terms, and have a grand total at the other end."""
    for step, start in ((1, 1), (-1, 0), (-1, 1)):
        turn = slice(None, None, step)
        if found := _find_subtotals(table.part(turn), start):
            return table.part(turn).without(found).part(turn)
    return table


def _is_total(row: np.ndarray, body: np.ndarray, is_odd: bool) -> bool:
    return _evidence(row, body) + _ODD * is_odd >= _ENOUGH


def _count_footer(table: _Rows, tail: pd.DataFrame) -> int:
    """How many of the last rows, whose cells are `tail`, are a total or other statistics."""
    rows, odd, _ = table
    labels = [" ".join(map(tidy, row.dropna()[:1])).lower() for _, row in tail.iterrows()]
    labelled = [bool(_LABEL.fullmatch(label)) and labels.count(label) == 1 for label in labels]
    for count in range(min(len(labelled), len(rows) - 1), 0, -1):
        body, row, is_odd = rows[:-count], rows[-count], odd[-count]
        is_labelled = labelled[-count] and (is_odd or (row > body.max(axis=0)).any())
        if is_labelled or _is_total(row, body, is_odd) or (is_odd and _is_mean(row, body)):
            statistics = np.array([f(body, axis=0) for f in (np.sum, np.mean, np.min, np.max)])
            if all(odd[-k] or _mostly_agree(rows[-k], statistics).any() for k in range(1, count)):
                return count
    return 0


def _find_odd(cells: pd.DataFrame) -> np.ndarray:
    """The rows with a gap in a column that is mostly full, or a category that no other row has."""
    gaps = cells.iloc[:, :_MOST_COLUMNS].isna().to_numpy()
    odd = gaps[:, gaps.mean(axis=0) < _UNUSUAL].any(axis=1)
    for _, column in cells.iloc[:, :_MOST_COLUMNS].select_dtypes("category").items():
        codes = column.cat.codes.to_numpy() + 1
        if (alone := (np.bincount(codes)[codes] == 1) & (codes > 0)).mean() < _UNUSUAL:
            odd |= alone
    return odd


class TotalFinder:
    """Finds the totals in a table that comes whole, or a part at a time."""

    def __init__(self) -> None:
        self._earlier: _Rows | None = None  # the sums up to the last subtotal, and since

    @np.errstate(all="ignore")
    def find(self, cells: pd.DataFrame, values: pd.DataFrame, is_last: bool) -> pd.Index:
        """Their lines. `values` has the columns of `cells` that were read, with slips as gaps."""
        numbers = values.select_dtypes(float).iloc[:, :_MOST_COLUMNS]
        others = cells.iloc[:, :_MOST_COLUMNS].drop(columns=values.columns, errors="ignore")
        table = _Rows(
            np.nan_to_num(numbers.to_numpy(float, copy=True), copy=False),
            _find_odd(values) | _find_odd(others),
            np.arange(len(cells)),
        ).without(np.flatnonzero(find_empty(cells)))
        filled, is_whole, start = table.positions, is_last and self._earlier is None, 0
        if self._earlier is not None:
            table = _Rows(*map(np.concatenate, zip(self._earlier, table, strict=True)))
            start = _SHARES

        found = _find_subtotals(table, start)
        table, since = table.without(found), max(found, default=start - 1) + 1 - len(found)
        if is_whole and not found:
            table = _without_subtotals_elsewhere(table)
        if is_last:
            tail = cells.iloc[table.positions[2 * start :][-_FOOTER_ROWS:], :_MOST_COLUMNS]
            table = table.part(slice(len(table.odd) - _count_footer(table, tail)))
            rows, odd, _ = table
            if is_whole and len(rows) > 1 and _is_total(rows[0], rows[1:], odd[0]):
                table = table.part(slice(1, None))
        else:
            sums = np.array([part.sum(axis=0) for part in np.split(table.numbers, [since])])
            shares = sums.repeat(_SHARES, axis=0) / _SHARES
            self._earlier = _Rows(shares, np.zeros(len(shares), bool), np.full(len(shares), -1))
        return cells.index[filled[~np.isin(filled, table.positions, kind="table")]]
