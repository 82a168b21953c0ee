"""CSV and its relatives.

pandas splits and types the text, a block of lines at a time. It pads short rows silently and
reports no line numbers, so the top of the file, and any block that is not a plain grid of one row
a line, go row by row through the `csv` module.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, pairwise

import pandas as pd

from widemargin.tables.cells import has_no_value
from widemargin.tables.reading import source
from widemargin.tables.reading.layout import Row, TableLayout
from widemargin.tables.reading.spellings import DECIMAL_COMMA, DECIMAL_POINT, is_value

# In order of preference: where both commas and semicolons would do, the commas are decimal.
_SEPARATORS = "\t;|,"
_BLANKS = " "  # as a separator, it stands for any run of spaces and tabs
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 300, 300_000
_LAST_ROWS = 30  # of the sample, which are below any preamble
_NEARLY_ALL = 0.8  # of those rows; the others may be remarks
_LONGEST_CELL = 1 << 24
_CHARACTERS_PER_COLUMN = 1000  # in a block at least, since pandas spends time on each column
_MARKS = {DECIMAL_POINT: ".", DECIMAL_COMMA: ","}
_PLAIN = {
    reading: re.compile(rf"-?(?!0\d)\d*(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?")
    for reading, mark in _MARKS.items()
}
_DECIMAL = {  # a number whose mark cannot stand between thousands
    reading: re.compile(rf"(?m)^-?(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)\d*[{mark}]\d")
    for reading, mark in _MARKS.items()
}


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    if separator == _BLANKS:
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _holds_several_values(cell: str) -> bool:
    parts = [] if is_value(cell.strip()) else cell.split()
    return any(is_value(a) and (is_value(b) or f"{a}  " in cell) for a, b in pairwise(parts))


def find_separator(lines: Iterable[str]) -> str:
    """The one that splits most of the first lines into equally many fields."""
    sample, size = [], 0
    for line in islice(filter(str.strip, lines), _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS and len(sample) > 5:
            break
    rows = {each: list(_split(sample, each)) for each in _SEPARATORS + _BLANKS}

    def agreement(separator: str, last: int) -> int:
        widths = Counter(len(row) for row in rows[separator][-last:] if len(row) > 1)
        return max(widths.values(), default=0)

    def fitness(separator: str) -> tuple[float, float]:
        """The share of agreeing rows: first below any preamble, and then with the header too."""
        count = max(1, len(rows[separator]))
        share = agreement(separator, _LAST_ROWS) / min(count, _LAST_ROWS)
        return min(share, _NEARLY_ALL), agreement(separator, count) / count

    best, every = max(_SEPARATORS, key=fitness), len(sample)
    # Blanks also divide words, so they count only where they divide numbers.
    body = min(_LAST_ROWS, (every + 1) // 2)
    by_blanks, by_best = agreement(_BLANKS, body), agreement(best, body)
    if 2 * by_blanks <= body or not any(is_value(c) for row in rows[_BLANKS][-5:] for c in row):
        return best
    is_irregular = 2 * by_best <= body or (best == "\t" and by_blanks > by_best)
    is_finer = agreement(_BLANKS, every) >= agreement(best, every) and any(
        _holds_several_values(cell) for row in rows[best][-5:] for cell in row
    )
    return _BLANKS if is_irregular or is_finer else best


class DelimitedText:
    """One pass over a file: by `rows`, or by `choose_types` and then `frames`."""

    def __init__(self, file: source.DataFile, separator: str, columns: int = 0) -> None:
        self._blocks = file.blocks(max(source.BLOCK_CHARACTERS, columns * _CHARACTERS_PER_COLUMN))
        self._separator, self._line = separator, 1
        self._pending: deque[str] = deque()  # the lines left of a block that goes row by row

    def _check_quotes(self, cells: list[str], lines: list[str]) -> list[str]:
        """A row of several lines has a line break in a cell, or a stray quote that swallows rows.

        Text between tabs is often written without quoting. There the quote is just a character,
        and all but the first of the `lines` are put back.
        """
        try:
            next(_split(lines, self._separator, strict=True))
        except csv.Error:
            if self._separator != "\t":
                raise
            self._pending.extendleft(filter(None, lines[:0:-1]))
            del lines[1:]
            return lines[0].removesuffix("\n").split("\t")
        return cells

    def rows(self) -> Iterator[Row]:
        taken: list[str] = []

        def lines() -> Iterator[str]:
            while True:
                if not self._pending:
                    self._pending.extend(io.StringIO(next(self._blocks, "")))
                taken.append(self._pending.popleft() if self._pending else "")
                if not taken[-1]:
                    return
                yield taken[-1]

        try:
            reader = _split(lines(), self._separator)
            while (cells := next(reader, None)) is not None:
                if len(taken) > 1:
                    cells = self._check_quotes(cells, taken)
                    reader = _split(lines(), self._separator)  # the last may have met the end
                line, self._line = self._line, self._line + len(taken)
                taken.clear()
                yield line, cells
        except csv.Error:
            raise ValueError(f"line {self._line} opens a quote that is not closed") from None

    def choose_types(self, layout: TableLayout, verbatim: Collection[int]) -> dict[int, int]:
        """Let pandas type the columns whose first cells are plain numbers, unless `verbatim`.

        Returns the decimal mark of each such column that shows one.
        """
        filled = {
            j: [cell for cell in set(cells) if not (has_no_value(cell) and cell)]
            for j, cells in enumerate(zip(*layout.first_rows, strict=True))
            if j - layout.left not in verbatim
        }
        plain = {
            reading: [j for j, cells in filled.items() if all(map(pattern.fullmatch, cells))]
            for reading, pattern in _PLAIN.items()
            if _MARKS[reading] != self._separator
        }
        self._reading = reading = max(plain, key=lambda reading: len(plain[reading]))
        self._typed = set(plain[reading])
        self._decimals = {j for j in self._typed if _DECIMAL[reading].search("\n".join(filled[j]))}
        return {j - layout.left: reading for j in self._decimals if j < layout.left + layout.width}

    def _read_grid(self, text: str, layout: TableLayout) -> pd.DataFrame | None:
        """The block's cells, or None unless each line is one row of the usual number of fields."""

        def read(**settings: object) -> pd.DataFrame:
            return pd.read_csv(
                io.BytesIO(text.encode()),
                sep=r"\s+" if self._separator == _BLANKS else self._separator,
                header=None,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                low_memory=False,
                **settings,
            )

        fields, gaps = range(layout.fields), ["", *layout.gap_marks]
        by_column = {j: gaps if j in self._typed else [""] for j in fields} if gaps[1:] else gaps
        try:
            frame = read(
                dtype={j: object for j in fields if j not in self._typed},
                na_values=by_column,
                decimal=_MARKS[self._reading],
            )
        except (ValueError, OverflowError):
            return None
        if frame.shape != (text.count("\n"), len(fields)):
            return None
        # In a column that seemed whole, 2.500 may mean 2500: that is for `ValueParser` to say.
        kinds = [dtype.kind for dtype in frame.dtypes]
        doubtful = [j for j in self._typed if kinds[j] not in "iO" + "f" * (j in self._decimals)]
        if doubtful:
            texts = read(usecols=doubtful, dtype=object, na_values="")
            frame = pd.concat([frame.drop(columns=doubtful), texts], axis=1)[fields]
        if self._separator == _BLANKS:
            return None if frame[fields[-1]].isna().any() else frame
        between = text.count(self._separator)
        if '"' in text:  # then some may stand within cells
            texts = frame.select_dtypes(exclude="number").to_numpy(object, na_value="")
            between -= "".join(map(str, texts.ravel().tolist())).count(self._separator)
        return frame if between == len(frame) * (len(fields) - 1) else None

    def frames(self, layout: TableLayout) -> Iterator[pd.DataFrame]:
        while self._line <= layout.last_above:
            next(self.rows())
        while text := "".join(self._pending) or next(self._blocks, ""):
            self._pending.clear()
            grid = self._read_grid(text, layout) if self._separator.isascii() else None
            if grid is not None and (frame := layout.from_grid(grid)) is not None:
                first, self._line = self._line, self._line + len(frame)
                yield frame.set_axis(pd.RangeIndex(first, self._line, name="line"))
                continue
            self._pending.extend(io.StringIO(text))
            rows = []
            for row in self.rows():
                rows.append(row)
                if not self._pending:
                    break
            yield layout.from_rows(rows)
