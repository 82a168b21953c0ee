"""Where the table is among the rows of a sheet or a text file, and whether it has a header."""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from itertools import chain, islice, pairwise

from widemargin.tables.cells import fold, fold_name, has_no_value, tidy
from widemargin.tables.reading.spellings import is_value, read_number

Row = tuple[int, list[str]]  # a line number, and cells

_SAMPLE_CELLS, _SAMPLE_ROWS = 20_000, 300
_MOST_ABOVE, _MOST_BELOW = 30, 5
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|합계|合計|合计|总计|итого):?")
_STATISTIC = re.compile(r"(average|mean|median|min|max|count):?")  # each can be a category too


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _usual(counts: Iterator[int]) -> int:
    return max((often, count) for count, often in Counter(counts).items())[1]


class _Sample:
    """The first rows, and what the cells of each column are like."""

    def __init__(self, numbered: list[Row]) -> None:
        self.rows = rows = [[tidy(cell) for cell in cells] for _, cells in numbered]
        later = rows[len(rows) // 3 :] if len(rows) > 2 else rows[-1:]
        self.width, self.filled = _usual(map(len, later)), _usual(map(_filled, later))
        self._typed: list[bool] = []
        self._texts: list[Counter[str]] = []
        examined = later[-min(50, 5 + _SAMPLE_CELLS // self.width) :]
        for j in range(max(map(len, rows))):
            cells = [row[j] for row in examined if j < len(row) and not has_no_value(row[j])]
            self._typed.append(typed := 2 * sum(map(is_value, cells)) > len(cells))
            self._texts.append(Counter(fold(row[j]) for row in rows if not typed and j < len(row)))

    def _sort(self, row: list[str]) -> tuple[list[str], int, int, int]:
        """The values and the words among numbers, and the familiar and new words among words."""
        values, words, familiar, new = [], 0, 0, 0
        copies = self.rows.count(row)
        for cell, typed, texts in zip(row, self._typed, self._texts, strict=False):
            if has_no_value(cell):
                continue
            if typed and is_value(cell):
                values.append(cell)
            elif typed:
                words += 1
            elif texts[fold(cell)] > copies:
                familiar += 1
            else:
                new += 1
        return values, words, familiar, new

    def is_title(self, row: list[str]) -> bool:
        values, words, familiar, _ = self._sort(row)
        if len(row) < self.width - 1 or (len(row) != self.width and row[0].startswith("#")):
            return True
        is_data = familiar or (values and not words and _filled(row) > 2)
        return 2 * _filled(row) <= min(self.filled, 2 * self.width - 4 or 2) and not is_data

    def is_data(self, row: list[str]) -> bool:
        values, words, familiar, _ = self._sort(row)
        return len(row) == self.width and bool(values or familiar) and not words

    def has_words_for_values(self, row: list[str]) -> bool:
        values, words, _, _ = self._sort(row)
        return words > len(values)

    def is_units(self, row: list[str]) -> bool:
        values, words, familiar, new = self._sort(row)
        has_digits = any(re.search(r"\d{2}|^\d", cell) for cell in row)
        is_wordy = words > 0 and words >= new and not (values or familiar or has_digits)
        return is_wordy or set(row) == {"", "-"} or all(re.fullmatch("-+", cell) for cell in row)

    def is_header(self, row: list[str]) -> bool:
        values, words, familiar, new = self._sort(row)
        if not values:
            return words > 0 or new > familiar
        if familiar:
            return words > len(values)
        # Years, positions or wavelengths can be names, unless the rows below rise as they do.
        return words > 0 or (
            self._counts_up(values, new) and not self._rises(self._sort(self.rows[-1])[0])
        )

    @staticmethod
    def _rises(cells: list[str]) -> bool:
        return all(read_number(a).first < read_number(b).first for a, b in pairwise(cells))

    def _counts_up(self, cells: list[str], words: int) -> bool:
        numbers = [read_number(cell).first for cell in cells]
        steps = {b - a for a, b in pairwise(numbers)}
        is_run = steps == {1} and (numbers[0] == 0 or numbers[0] >= 1900) and len(cells) + words > 2
        return is_run or (len(cells) >= 10 and self._rises(cells))


class TableLayout:
    """`header` is a row of names or None, and `rows()` are the rows of data, `width` cells each.

    `expected` holds the names that the header should have, if they are known; it is empty if
    there should be no header. `notes` says what was passed over.
    """

    def __init__(
        self, rows: Iterator[Row], header: bool | None, expected: Collection[str] | None
    ) -> None:
        self.notes: list[str] = []
        rows = (row for row in rows if "".join(row[1]).strip())
        first = list(islice(rows, _MOST_ABOVE + 10))
        if not first:
            raise ValueError("the file has no rows")
        more = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(first[-1][1]))
        first += islice(rows, more)
        sample = _Sample(first)
        start, has_header = self._find_start(sample, header, expected)
        if start:
            self.notes.append(f"Passed over {start} row(s) above the table")
        self.header = sample.rows[start] if has_header else None
        self._repeat = first[start][1] if has_header else None
        start += has_header
        if has_header and start + 1 < len(first) and sample.is_units(sample.rows[start]):
            self.notes.append(f"Passed over line {first[start][0]}, which holds units")
            start += 1
        self._rows = chain(first[start:], rows)
        self._first_cells = {row[0].lower() for row in sample.rows[start:-_MOST_BELOW]}
        self._measure(sample.rows[start:], sample.width, trim=has_header or expected is None)

    @staticmethod
    def _find_start(
        sample: _Sample, header: bool | None, expected: Collection[str] | None
    ) -> tuple[int, bool]:
        rows = sample.rows[:_MOST_ABOVE]
        if expected and header is not False:
            names = set(map(fold_name, expected))
            found = [len(names.intersection(map(fold_name, row))) for row in rows]
            if 2 * max(found) > len(names):
                return found.index(max(found)), True
        start = next((i for i, row in enumerate(rows) if not sample.is_title(row)), 0)
        if header is None:
            unwanted = expected is not None and not expected
            header = (sample.has_words_for_values if unwanted else sample.is_header)(rows[start])
        while not header and start and sample.is_data(rows[start - 1]):
            start -= 1  # it only had many gaps
        # A row of group names can stand above the columns' own names.
        while header and start + 2 < len(rows):
            this, below = rows[start : start + 2]
            is_fuller = len(set(below) - {""}) > len(set(this) - {""})
            if not (is_fuller and sample.has_words_for_values(below)):
                break
            start += 1
        return start, header

    def _measure(self, rows: list[list[str]], fields: int, trim: bool) -> None:
        """Separators at the ends of the rows make no column, nor does a margin in a sheet."""
        is_longer = all(len(row) == fields for row in rows) and any(row[-1] for row in rows)
        has_keys = len({row[0] for row in rows}) == len(rows) and fields > 2
        if self.header and len(self.header) == fields - 1 and is_longer and has_keys:
            self.header = ["", *self.header]  # R leaves the row names without a name
        used = [
            j
            for row in ([self.header] if self.header else []) + rows
            if row is self.header or len(row) == fields
            for j, cell in enumerate(row)
            if cell and (not self.header or j < len(self.header))
        ]
        self._left = min(used, default=0) if self.header else 0
        self._right = max(used, default=0) + 1 if trim else fields
        self.width = self._right - self._left
        self.header = self.header and self.header[self._left : self._right]

    def _is_footer(self, words: list[str], fields: int, after_gap: bool, has_total: bool) -> bool:
        is_summary = _TOTAL.fullmatch(words[0]) or (has_total and _STATISTIC.fullmatch(words[0]))
        if is_summary and words[0] not in self._first_cells:
            return all(is_value(word) or has_no_value(word) for word in words[1:])
        is_alone = len(words) == 1 < self.width and not is_value(words[0])
        return is_alone and (fields == 1 or (after_gap and self.width > 2 and " " in words[0]))

    def _without_footer(self) -> Iterator[Row]:
        last = deque(islice(self._rows, _MOST_BELOW + 1))
        for row in self._rows:
            last.append(row)
            yield last.popleft()
        words = [[tidy(cell).lower() for cell in cells if cell.strip()] for _, cells in last]
        has_total = any(_TOTAL.fullmatch(row[0]) for row in words)
        while len(last) > 1:
            line, cells = last[-1]
            after_gap = line - last[0][0] >= len(last)
            if not self._is_footer(words.pop(), len(cells), after_gap, has_total):
                break
            self.notes.append(f"Passed over line {line}, a total or remark below the table")
            last.pop()
        yield from last

    def rows(self) -> Iterator[Row]:
        left, right = self._left, self._right
        for line, cells in self._without_footer():
            if cells == self._repeat:  # files joined end to end
                continue
            if len(cells) != right or left:
                if len(cells) < right and cells[0].startswith("#"):
                    continue
                if len(cells) < right or "".join(cells[:left] + cells[right:]).strip():
                    raise ValueError(
                        f"line {line} has {len(cells)} field(s), but the table has {self.width} "
                        "column(s); look for a missing or extra separator, or a stray quote"
                    )
                cells = cells[left:right]
            yield line, cells
