"""Rows that total other rows. They are known by their numbers, so their labels can be any.

Losing a real row is worse than keeping a total, and real rows can be sums too, as a payment is of
its orders. So a row with a category of its own, which rows of data have, is never a total.

For the others, a number that equals the sum of other rows is evidence, which is counted in decimal
digits: a coincidence of four digits happens to one row in ten thousand. Zero stands for a gap here.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.cells import NO_VALUE, tidy
from widemargin.tables.reading.layout import find_empty

_MOST_COLUMNS = 50  # more would add no certainty
_ROUNDING, _EXACT = 0.01, 1e-9  # the relative errors of sums of rounded numbers, and of others
_ENOUGH = 5.0  # digits, for the first or last row
_ENOUGH_BETWEEN = 7.0  # for subtotals, which any row might be
_ODD = 2.5  # digits, for a row whose other cells are unlike those of the data
_PER_HEIGHT = 5  # digits, for a row ten times as far above all others as a doubling would be
_UNUSUAL = 0.4  # the share of rows that can be odd; one in three is, with subtotals of pairs
_WINDOWS = 100, 10_000  # rows in which to look for the next subtotal, the quick look first
_FOOTER_ROWS = 9  # a total, and the eight statistics of pandas' `describe`
_SHARES = 16  # equal rows that stand for the rows of earlier parts
# With one of these labels, the sums may be out of date, or cover rows that are not there.
_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|합계|合計|合计|总计|итого):?")


class _Rows(NamedTuple):
    numbers: np.ndarray
    odd: np.ndarray  # it has a gap in a full column, or a category that no other row has
    usual: np.ndarray  # it has a date, or a category that recurs, in a column that varies
    own: np.ndarray  # it shares those with neither neighbour, and they are no mere label
    positions: np.ndarray

    def part(self, rows: slice) -> "_Rows":
        return _Rows(*(array[rows] for array in self))

    def without(self, rows: Any) -> "_Rows":
        return _Rows(*(np.delete(array, rows, axis=0) for array in self)) if len(rows) else self


def _describe(cells: pd.DataFrame, values: pd.DataFrame, known: Mapping[Any, Any]) -> _Rows:
    """A subtotal has one label. Two are a row's own, and so is a date or a known category."""
    numbers = values.select_dtypes(float).iloc[:, :_MOST_COLUMNS].to_numpy(float, copy=True)
    gaps = np.hstack([frame.iloc[:, :_MOST_COLUMNS].isna() for frame in (cells, values)])
    odd, usual, changes = gaps[:, gaps.mean(axis=0) < _UNUSUAL].any(axis=1), False, 0
    for name, column in values.select_dtypes(exclude=float).iloc[:, :_MOST_COLUMNS].items():
        codes = pd.factorize(column)[0] + 1
        if column.dtype == "category":
            codes[column.isin(NO_VALUE)] = 0
        is_sure = codes > 0 if column.dtype.kind == "M" else column.isin(known.get(name, ())).values
        alone = (np.bincount(codes)[codes] == 1) & (codes > 0) & ~is_sure
        odd |= alone & (alone.mean() < _UNUSUAL)
        recurs = (codes > 0) & ~alone & (codes.max() > 1)
        steps = np.diff(codes, prepend=-1, append=-1) != 0
        usual, changes = usual | recurs, changes + (recurs & steps[1:] & steps[:-1]) * (1 + is_sure)
    flags = np.broadcast_arrays(odd, usual, changes > 1, np.arange(len(cells)))
    table = _Rows(np.nan_to_num(numbers, copy=False), *flags)
    return table.without(np.flatnonzero(find_empty(cells)))


def _agree(rows: np.ndarray, sums: np.ndarray, error: float = _ROUNDING) -> np.ndarray:
    return np.abs(rows - sums) < error * np.abs(rows)


def _mostly(rows: np.ndarray, agree: np.ndarray) -> np.ndarray:
    return 2 * agree.sum(axis=-1) >= np.count_nonzero(rows, axis=-1).clip(1)


def _last_place(row: np.ndarray) -> np.ndarray:
    """The worth of each number's last digit that is not zero, among its first eight."""
    written = [f"{abs(number):.7e}".split("e") for number in row.tolist()]
    return np.array(
        [10.0 ** (int(power) + 2 - len(digits.rstrip("0"))) for digits, power in written]
    )


def _sum_evidence(row: np.ndarray, terms: np.ndarray) -> float:
    """That `row` is the sum of `terms`: the digits of an exact sum, and its height above them."""
    agree = _agree(row, terms.sum(axis=0))
    if not _mostly(row, agree):
        return -np.inf
    row, terms = row[agree], terms[:, agree]
    height = np.abs(row) / (2 * np.abs(terms).max(axis=0))
    # A copy of one term shows nothing, nor does a series that doubles.
    is_exact = _agree(row, terms.sum(axis=0), _EXACT) & (height != 1)
    digits = is_exact * np.log10((np.abs(row - terms).min(axis=0) / _last_place(row)).clip(1))
    return float((digits + _PER_HEIGHT * np.log10(height.clip(1))).sum())


def _statistic_evidence(row: np.ndarray, body: np.ndarray) -> float:
    """That each number is its column's count, mean, deviation, median or extreme, rounded."""
    row, body = row[row != 0], body[:, row != 0]
    if not len(row) or len(body) <= _FOOTER_ROWS:
        return -np.inf
    places = _last_place(row)
    statistics = [
        [f.count(), f.mean(), f.std(), f.std(ddof=0), f.median(), f.min(), f.max()]
        for f in map(pd.DataFrame, (body, np.where(body, body, np.nan)))  # zeros may be gaps
    ]
    if not (np.abs(np.array(statistics) - row) <= 0.51 * places).any(0).all(1).any():
        return -np.inf
    chance = np.maximum(places / body.std(axis=0), (body == row).mean(axis=0))
    return float(-np.log10(chance.clip(1e-8, 1)).sum())


def _find_subtotals(table: _Rows, start: int) -> list[int]:
    """Rows that each total those since the one before; or, just below one, several such groups."""
    rows, odd, _, own, _ = table
    found, closed, weight = [], [np.zeros(rows.shape[1])], 0.0

    def find_next() -> tuple[int, float] | None:
        for size in _WINDOWS:
            window, is_odd = rows[start + 1 : start + size], odd[start + 1 : start + size]
            agree = _agree(window, rows[start : start + len(window)].cumsum(axis=0))
            # In a row like the others, every number must be a sum, and one alone is too few.
            fits = agree.sum(axis=1) >= np.count_nonzero(window, axis=1).clip(2)
            fits |= is_odd & _mostly(window, agree)
            for at in (start + 1 + np.flatnonzero(fits)[:_FOOTER_ROWS]).tolist():
                evidence = _sum_evidence(rows[at], rows[start:at])
                is_plain = odd[at] and np.allclose(rows[at], rows[start:at].sum(axis=0), _EXACT, 0)
                if is_plain or evidence > (1 if odd[at] or weight >= _ENOUGH_BETWEEN else _ENOUGH):
                    return at, evidence + _ODD * (odd[at] and evidence > 1) - 1
        return None

    while following := find_next():
        closed.append(closed[-1] + rows[start : following[0]].sum(axis=0))
        found.append(following[0])
        start, weight = following[0] + 1, weight + following[1]
        earlier = closed[-1] - np.array([closed[0], *closed[-_WINDOWS[0] : -2]])
        while start < len(rows) and _mostly(rows[start], _agree(rows[start], earlier)).any():
            found.append(start)
            start += 1
    is_sure = weight >= _ENOUGH_BETWEEN and (len(found) > 1 or odd[found[0]])
    return found if is_sure and not own[found].any() else []


def _count_summaries(table: _Rows, labelled: Collection[int], most: int) -> int:
    """How many of the last rows are totals, or other statistics, of those above."""
    rows, odd, usual, own, positions = table
    for start in range(max(len(rows) - most, 1), len(rows)):
        body, weight = rows[:start], 0.0
        for at, row in enumerate(rows[start:], start):
            evidence = _sum_evidence(row, body)
            if positions[at] in labelled and not own[at] and (odd[at] or row.any()):
                is_low = (row <= 2 * body.max(axis=0)) & (row != 0)
                evidence = _ENOUGH if evidence >= 0 or not _mostly(row, is_low) else evidence
            elif usual[at]:
                break
            elif evidence < 0 and (odd[at] or weight >= _ENOUGH):
                evidence = _statistic_evidence(row, body)
            if evidence <= 1 and not (weight >= _ENOUGH and (odd[at] or evidence >= 0)):
                break
            weight += max(evidence, 0) + _ODD * (odd[at] and at == start)
        else:
            if weight >= _ENOUGH:
                return len(rows) - start
    return 0


class TotalFinder:
    """Finds the totals in a table that comes whole, or a part at a time.

    `known` has the categories of training, by column.
    """

    def __init__(self, known: Mapping[Any, Collection[str]]) -> None:
        self._known = known
        self._earlier: _Rows | None = None  # the sums up to the last subtotal, and since

    @np.errstate(all="ignore")
    def find(self, cells: pd.DataFrame, values: pd.DataFrame, is_last: bool) -> pd.Index:
        """Their lines. `values` has the columns of `cells` that were read, with slips as gaps."""
        table = _describe(cells, values, self._known)
        filled, is_whole, start = table.positions, is_last and self._earlier is None, 0
        if self._earlier is not None:
            table = _Rows(*map(np.concatenate, zip(self._earlier, table, strict=True)))
            start = _SHARES

        found = _find_subtotals(table, start)
        table, since = table.without(found), max(found, default=start - 1) + 1 - len(found)
        # They can also stand above their terms, and have a grand total at the other end.
        for step, first in ((1, 1), (-1, 0), (-1, 1)) if is_whole else ():
            turn = slice(None, None, step)
            if not found and (found := _find_subtotals(table.part(turn), first)):
                table = table.part(turn).without(found).part(turn)
        if is_last:
            tail = table.positions[2 * start :][-_FOOTER_ROWS:].tolist()
            labels = ["".join(map(tidy, cells.iloc[at].dropna()[:1])).lower() for at in tail]
            named = [a for a, x in zip(tail, labels, strict=True) if _LABEL.fullmatch(x)]
            end = len(table.odd) - _count_summaries(table, named, len(tail))
            table = table.part(slice(end))
            top = is_whole and _count_summaries(table.part(slice(None, None, -1)), (), 1)
            table = table.part(slice(top, None))
        else:
            sums = np.array([part.sum(axis=0) for part in np.split(table.numbers, [since])])
            shares, no = sums.repeat(_SHARES, axis=0) / _SHARES, np.zeros(2 * _SHARES, bool)
            self._earlier = _Rows(shares, no, no, no, np.full(len(no), -1))
        return cells.index[filled[~np.isin(filled, table.positions, kind="table")]]
