"""The rows of CSV and its relatives."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from widemargin.tables.reading.layout import Row
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.spellings import is_value

# In order of preference: where both commas and semicolons would do, the commas are decimal.
_SEPARATORS = "\t;|,"
_LONGEST_CELL = 1 << 24


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_separator(source: DataFile) -> str:
    """The one that splits most of the first lines into equally many fields."""
    lines = [line for line in islice(source.lines(), 200) if line.strip()]

    def split(separator: str) -> list[list[str]]:
        return [row for row in _reader(lines, separator) if len(row) > 1]

    def agreement(separator: str) -> int:
        return max(Counter(map(len, split(separator))).values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    # Spaces also divide words, so they count only where numbers stand between them.
    if 2 * agreement(best) <= len(lines) < 2 * agreement(" ") and any(
        map(is_value, split(" ")[-1])
    ):
        return " "
    return best


def read_rows(source: DataFile, separator: str) -> Iterator[Row]:
    line, taken = 1, []

    def lines() -> Iterator[str]:
        for text in source.lines():
            taken.append(text)
            yield text
        taken.append("")

    try:
        for cells in _reader(lines(), separator):
            if len(taken) > 1:  # a line break in a cell, or a stray quote that swallows rows
                next(_reader(taken, separator, strict=True))
            yield line, cells
            line += len(taken)
            taken.clear()
    except csv.Error:
        raise ValueError(f"line {line} opens a quote that is not closed") from None
