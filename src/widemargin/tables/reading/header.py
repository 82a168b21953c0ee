"""Which of a file's first rows is the header, and where the data begins.

The later rows of a sample show what each column holds: *values* (numbers or dates), or text. A
row is judged by how its cells compare with those.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from widemargin.tables.cells import has_no_value, tidy
from widemargin.tables.reading.names import fold_name
from widemargin.tables.reading.spellings import is_value, read_number

_MOST_COLUMNS, _MOST_ROWS = 100, 50  # that are examined; more would not change a verdict
_LAST_ROWS = 20  # of the sample, which show the table's width however long the preamble is
_RARELY_NEW = 0.1  # the share of cells seen just once, up to which a column holds categories
_SLIP = 15  # characters; a longer text among numbers is no slip of the keyboard
_APART = 3  # times the size of a row's numbers, from which evenly spaced ones above it are names
_RULE = re.compile(r"[-=:+ ]*")


class _Tally(NamedTuple):
    """The cells of a row, other than gaps."""

    values: list[str]  # in columns of values
    words: list[str]  # in columns of values
    familiar: int  # texts that other rows have in the same column
    new: int  # other texts, in columns of text
    strange: int  # those of the new texts that stand in a column of a few categories


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _usual(counts: Iterator[int], rows: list[list[str]]) -> int:
    """The count that most filled cells' rows have, so that remarks count for little."""
    votes: Counter[int] = Counter()
    for count, row in zip(counts, rows, strict=True):
        votes[count] += _filled(row)
    return max(votes, key=lambda count: (votes[count], count))


def _numbers(cells: Iterable[str]) -> np.ndarray:
    return np.array([read_number(cell).values[0] for cell in cells])


def _runs_one_way(numbers: np.ndarray) -> bool:
    return bool((np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all())


def _are_years(numbers: np.ndarray) -> bool:
    return bool(np.isin(numbers, range(1800, 2101)).all())


class RowSample:
    """The first rows that are not empty. Methods take a row's position among them."""

    def __init__(self, lines: list[int], rows: list[list[str]]) -> None:
        self._lines, self._whole = lines, rows
        self._rows = cut = [[*map(tidy, row[:_MOST_COLUMNS])] for row in rows]
        later = max(len(rows) // 3, min(1, len(rows) - 1), len(rows) - _LAST_ROWS)
        self.fields = _usual(map(len, rows[later:]), cut[later:])
        self._filled = _usual(map(_filled, cut[later:]), cut[later:])
        fitting = [i for i, row in enumerate(rows) if len(row) == self.fields]
        full = [cut[i] for i in fitting if 2 * _filled(cut[i]) > self._filled] or cut[-1:]
        examined = full[len(full) // 2 :][-_MOST_ROWS:]
        columns = [
            [c for c in cells if not has_no_value(c)] for cells in zip(*examined, strict=True)
        ]
        self._longest = [max(map(len, cells), default=0) for cells in columns]
        self.has_values = [2 * sum(map(is_value, cells)) > len(cells) for cells in columns]
        # Rows around the header must not make each other's cells familiar.
        first = next((i for i in fitting if self._values(cut[i])), 0)
        self._body = [cut[i] for i in fitting if i >= first]
        self._texts = [Counter(map(str.casefold, cells)) for cells in zip(*self._body, strict=True)]
        self._recurs = [
            len(examined) > 3 and np.mean([texts[c.casefold()] == 1 for c in cells]) <= _RARELY_NEW
            for texts, cells in zip(self._texts, zip(*examined, strict=True), strict=False)
        ]

    def _values(self, row: list[str]) -> list[str]:
        return [c for c, typed in zip(row, self.has_values, strict=False) if typed and is_value(c)]

    def _tally(self, row: list[str]) -> _Tally:
        words, familiar, new, strange, copies = [], 0, 0, 0, self._body.count(row)
        columns = zip(row, self.has_values, self._texts, self._recurs, strict=False)
        for cell, typed, texts, recurs in columns:
            if has_no_value(cell) or (typed and is_value(cell)):
                continue
            if texts[cell.casefold()] > copies:
                familiar += 1
            elif typed:
                words.append(cell)
            else:
                new, strange = new + 1, strange + bool(recurs and copies < 2)
        return _Tally(self._values(row), words, familiar, new, strange)

    def is_remark(self, cells: list[str], is_apart: bool) -> bool:
        """Whether a row below the data is prose. It `is_apart` if it follows a blank line."""
        row = [*map(tidy, cells[:_MOST_COLUMNS])]
        values, words, familiar, _, strange = self._tally(row)
        if values or familiar:
            return False
        if len(cells) != self.fields:
            return len(cells) == 1 or (len(cells) < self.fields and " " in row[0])
        is_prose = _filled(row) == 1 < self.fields and " " in "".join(row)
        return is_prose and bool(words or (self.fields > 2 and (strange or is_apart)))

    def _is_title(self, i: int) -> bool:
        """Whether a row is too short or too empty to be a header, and shows no sign of data."""
        row, length = self._rows[i], len(self._whole[i])
        if length < self.fields - 1 or (length != self.fields and row[0].startswith("#")):
            return True
        values, words, familiar, *_ = self._tally(row)
        is_data = familiar or (values and not words and _filled(row) > 2)
        return 2 * _filled(row) <= min(self._filled, 2 * self.fields - 4 or 2) and not is_data

    def _could_name(self, i: int) -> bool:
        values, words, familiar, new, strange = self._tally(self._rows[i])
        if not values:
            is_common = self._body.count(self._rows[i]) > max(1, len(self._body) / 5)
            return bool(words) or (new > familiar and not is_common)
        if familiar or words:
            return len(words) > (len(values) if familiar else 0)
        # Years, positions or wavelengths can be names, unless the rows below are like them.
        numbers, below = _numbers(values), _numbers(self._values(self._rows[-1]))
        if len(values) < 2 or len(values) + new < 3 or not _runs_one_way(numbers):
            return False
        if _are_years(numbers):
            return not _are_years(below)
        is_apart = len(below) > 0 and numbers.min() > _APART * abs(below).max()
        is_even = len(values) > 2 and np.ptp(np.diff(numbers)) < 1e-9 and (strange or is_apart)
        is_run = numbers.tolist() == list(range(len(values)))
        return bool(is_even) or ((is_run or len(values) >= 10) and not _runs_one_way(below))

    def _describes(self, i: int, is_likely: bool = True) -> bool:
        """Whether a row holds units, types, longer names or the columns' numbers.

        A real row can have rare categories. So unless it `is_likely` to describe, from where it
        stands, its texts must be questions, or far longer than those below, or all the same.
        """
        row = self._rows[i]
        values, words, familiar, new, strange = self._tally(row)
        if values or familiar:
            numbers = [cell.strip("()") for cell in row]  # as statistical yearbooks have
            return (
                strange > 0 and numbers == [str(j) for j in range(1, len(row) + 1)] and len(row) > 2
            )
        if _RULE.fullmatch("".join(row)):
            return "" in row or "--" in row[0]
        if count := sum(1 + (len(word) > _SLIP) for word in words if not word[0].isdigit()):
            return count + strange > min(1, new - strange)  # and 4O is a slip
        wordy = sum(
            cell[1:].endswith(("?", ":")) or len(cell) > max(_SLIP, 2 * longest)
            for cell, longest in zip(row, self._longest, strict=False)
        )
        return strange > 0 and (is_likely or 2 * wordy >= new or row.count(row[0]) == strange > 2)

    def _fitness(self, i: int) -> tuple[bool, int, bool, int]:
        """A header has a name for each field. Names of groups are fewer, or are repeated."""
        fits = not any(self._whole[i][self.fields :])
        names = sum(bool(cell) for cell, _ in groupby(self._rows[i]))
        return (
            fits,
            names,
            not self._rows[i][0].startswith(("#", "%")),
            -len(self._values(self._rows[i])),
        )

    def _follows_gap(self, i: int) -> bool:
        steps = np.diff(self._lines)
        return steps[i - 1] > steps.min()

    def _search(self, start: int) -> tuple[int | None, int]:
        """The fittest header above the first row that is plainly data, and that row."""
        best = None
        for i in (i for i in range(start, len(self._rows)) if not self._is_title(i)):
            values, words, familiar, _, strange = self._tally(self._rows[i])
            is_foreign = strange > 0 and not familiar
            if best is None:
                if self._could_name(i):
                    best = i
                elif not is_foreign:
                    return None, i
            elif not (self._could_name(i) and (is_foreign or len(words) > len(values))):
                return best, i
            elif self._fitness(i) > self._fitness(best):
                best = i
            elif self._fitness(i) == self._fitness(best) and self._describes(i):
                # Of equals, the first is the header, unless the second is set apart from it.
                is_apart = self._follows_gap(i) or (self._rows[i - 1][0] and self._is_title(i - 1))
                best = i if is_apart else best
        return best, len(self._rows)

    def find_header(self) -> int | None:
        """The header, if there is one. After a blank line it can follow rows that resemble data."""
        best, data = self._search(0)
        for i in range(data + 1, len(self._rows) // 2 + 1):
            values, words, familiar, *_ = self._tally(self._rows[i])
            if self._tally(self._rows[i - 1]).familiar:
                break
            is_new = words and not (values or familiar) and self._rows[i] not in self._rows[:i]
            is_full = _filled(self._rows[i]) >= self._filled
            if is_new and is_full and self._follows_gap(i) and (best is None or self._describes(i)):
                return self._search(i)[0]
        return best

    def find_names(self, names: Collection[str]) -> int | None:
        """The row that has most of these names, if it has over half of them."""
        folded = set(map(fold_name, names))
        found = [len(folded.intersection(map(fold_name, row))) for row in self._whole[:_MOST_ROWS]]
        return found.index(max(found)) if 2 * max(found) > len(folded) else None

    def has_words_for_values(self, i: int) -> bool:
        values, words, *_ = self._tally(self._rows[i])
        return len(words) > len(values)

    def below_titles(self) -> int:
        return next((i for i in range(len(self._rows)) if not self._is_title(i)), 0)

    def find_data(self, header: int | None) -> int:
        """The first row of data."""
        if header is not None:
            start = header + 1
            while start < len(self._rows) - 1 and self._describes(start, start > header + 1):
                start += 1
            return start
        start = self.below_titles()
        while start and len(self._whole[start - 1]) == self.fields:  # it may only have many gaps
            values, words, familiar, *_ = self._tally(self._rows[start - 1])
            if words or not (values or familiar):
                break
            start -= 1
        return start
