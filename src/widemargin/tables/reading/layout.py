"""Where the table lies among the rows of a sheet or a text file, and its rows as frames of cells.

A frame of cells has a line number for each row, and a column for each position in the table. A
cell is text, or a number if that is plain, or missing if it is empty.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.cells import distinct, has_no_value, tidy
from widemargin.tables.reading.header import RowSample
from widemargin.tables.reading.options import ReadOptions

Row = tuple[int, list[str]]  # a line number, and cells

_SAMPLE_ROWS, _SAMPLE_CELLS = 300, 100_000  # room for a long preamble, and a bound on the work
_LEAST_SAMPLE_ROWS = 12
_MOST_REMARKS = 30


def make_frame(rows: Sequence[Row], width: int) -> pd.DataFrame:
    cells = np.array([row for _, row in rows], object).reshape(len(rows), width)
    cells[cells == ""] = None
    return pd.DataFrame(cells, pd.Index([line for line, _ in rows], int, name="line"), dtype=object)


def find_empty(frame: pd.DataFrame) -> np.ndarray:
    """Whether each row is empty."""
    empty = frame.iloc[:, 0].isna().to_numpy(copy=True)
    if empty.any():
        empty[empty] = frame[empty].isna().to_numpy().all(axis=1)
    return empty


def _take_sample(rows: Iterable[Row], first_line: int) -> list[tuple[int, int, list[str]]]:
    """The first rows that are not empty, each with its count of rows up to itself."""
    sample, size = [], 0
    for count, (line, cells) in enumerate(rows, 1):
        if line >= first_line and "".join(cells).strip():
            sample.append((count, line, cells))
            is_large = (size := size + len(cells)) > _SAMPLE_CELLS
            if len(sample) >= (_LEAST_SAMPLE_ROWS if is_large else _SAMPLE_ROWS):
                break
    if not sample:
        raise ValueError("the file has no rows" + f" from line {first_line} on" * (first_line > 1))
    return sample


def _label_rank(cells: Sequence[str], has_values: bool) -> int:
    """How much a column is like row names or classes, which people leave without a name."""
    is_whole = all(cell.removeprefix("-").isdecimal() for cell in cells)
    if has_values and any(c.lstrip("-").replace(".", "", 1).isdecimal() for c in cells) > is_whole:
        return 0
    return 2 if not has_values or len(set(cells)) == len(cells) else 1


class TableLayout:
    """Found from the first of `rows`.

    `expected` holds the names that the header should have, or the number of columns if there
    should be no header, or None in training.

    Attributes
    ----------
    header : the names, or None
    fields, left, width : the fields in a row, the first that is in the table, and how many are
    rows_above : the number of rows before the data
    first_rows : a sample of the data, with all of its fields
    gap_marks : what marks gaps among the sample's numbers
    notes : what was passed over
    """

    def __init__(
        self, rows: Iterable[Row], options: ReadOptions, expected: Collection[str] | int | None
    ) -> None:
        counts, lines, cells = map(
            list, zip(*_take_sample(rows, options.header_row or 1), strict=True)
        )
        self._sample = sample = RowSample(lines, cells)
        header = self._find_header(options, expected, lines[0])
        start = sample.find_data(header, trusts_categories=expected is None)
        self.rows_above = counts[start - 1] if start else 0
        self.notes = [
            f"Passed over line {first}{f' to {last}' * (last > first)}, {where}"
            for part, where in (
                (lines[: start if header is None else header], "above the table"),
                ([] if header is None else lines[header + 1 : start], "between header and data"),
            )
            for first, last in zip(part[:1], part[-1:], strict=True)
        ]
        self.fields, self._ragged = sample.fields, dict[int, list[str]]()
        self.first_rows = [
            [*map(str.strip, row)] for row in cells[start:] if len(row) == self.fields
        ]
        self.header = None if header is None else [*map(tidy, cells[header])]
        columns = zip(zip(*self.first_rows, strict=True), sample.has_values, strict=False)
        numbers = {cell for column, has_values in columns if has_values for cell in column}
        self.gap_marks = {cell for cell in numbers if cell and has_no_value(cell)}
        if self.header and len(self.header) == self.fields - 1:
            self._add_missing_name(
                self.header,
                lines[-1 if start == len(lines) else start],
                options.header_row is not None,
            )
        self._find_margins(expected if isinstance(expected, int) else 0)

    def _find_header(
        self, options: ReadOptions, expected: Collection[str] | int | None, first_line: int
    ) -> int | None:
        sample = self._sample
        if options.header_row is not None:
            if options.header is False or first_line != options.header_row:
                raise ValueError(f"--header-row needs a header on line {options.header_row}")
            return 0
        if options.header is False:
            return None
        if isinstance(expected, Collection) and (found := sample.find_names(expected)) is not None:
            return found
        found = sample.find_header()
        if options.header:
            return sample.below_titles() if found is None else found
        is_unwanted = isinstance(expected, int) and not sample.has_words_for_values(found or 0)
        return None if is_unwanted else found

    def _add_missing_name(self, header: list[str], line: int, is_sure: bool) -> None:
        """The column without a name is the first, as R has it, unless another is as likely."""
        first, last = ([row[j] for row in self.first_rows] for j in (0, -1))
        if not any(last):  # each row ends in a separator
            return
        has_values = [*self._sample.has_values, True]
        ranks = _label_rank(first, has_values[0]), _label_rank(last, has_values[: self.fields][-1])
        has_points = any("." in cell for row in self.first_rows for cell in row)
        # Between whole numbers, the extra comma may be a decimal one.
        is_clear = self.fields > 2 and (ranks[0] == 2 or (ranks[0] > ranks[1] and has_points))
        if not (is_sure or is_clear):
            raise ValueError(
                f"line {line} has {self.fields} fields, but the header {len(header)} name(s); add "
                "a name, or if the first column is the one without, give --header-row"
            )
        header.insert(0, "")

    def _find_margins(self, least: int) -> None:
        """Separators at the ends of the rows make no column, nor does a margin in a sheet."""
        rows = [self.header, *self.first_rows] if self.header else self.first_rows
        limit = len(self.header) if self.header else self.fields
        used = {j for row in rows for j, cell in enumerate(row[:limit]) if cell}
        self.left = min(used, default=0) if self.header else 0
        self._right = max(max(used, default=0) + 1, 0 if self.header else min(least, limit))
        self.width = self._right - self.left
        self.header = self.header and self.header[self.left : self._right]

    def _is_header(self, cells: Sequence[Any]) -> bool:
        """Files that were joined end to end repeat their header."""
        names = self.header or []
        return [tidy(cells[-1])] == names[-1:] and [*map(tidy, cells)] == names

    def from_grid(self, grid: pd.DataFrame, first_line: int) -> pd.DataFrame | None:
        """The frame for rows of `fields` cells, one a line; or None if they need a closer look."""
        inside = range(self.left, self._right)
        if self._right > self.fields or grid.drop(columns=inside).notna().any(axis=None):
            return None
        lines = pd.RangeIndex(first_line, first_line + len(grid), name="line")
        frame = (
            grid.iloc[:, inside.start : inside.stop]
            .set_axis(lines)
            .set_axis(range(self.width), axis=1)
        )
        last = frame.iloc[:, -1]
        repeats = (
            self.header and last.dtype.kind == "O" and self.header[-1] in distinct(last)[1][:-1]
        )
        return None if repeats or find_empty(frame).any() else frame

    def from_rows(self, rows: Iterable[Row]) -> pd.DataFrame:
        """A ragged row stays as an empty one, until `finish` refuses it or it proves a remark."""
        left, right, kept = self.left, self._right, []
        for line, cells in rows:
            if not "".join(cells).strip():
                if len(cells) > 1 or self.width == 1:  # else it is a blank line
                    kept.append((line, [""] * self.width))
            elif len(cells) >= right and not "".join(cells[:left] + cells[right:]).strip():
                if not self._is_header(cells := cells[left:right]):
                    kept.append((line, cells))
            elif not (len(cells) < right and cells[0].startswith("#")):
                self._ragged[line] = cells
                kept.append((line, [""] * self.width))
        return make_frame(kept, self.width)

    def _without_remarks(self, frame: pd.DataFrame) -> pd.DataFrame:
        lines = frame.index[~find_empty(frame) | frame.index.isin(self._ragged)][-_MOST_REMARKS:]
        for count in range(len(lines) - 1, 0, -1):
            line, row = lines[count], frame.loc[lines[count]].to_numpy(object, na_value="")
            padded = [""] * self.left + [*map(tidy, row)] + [""] * (self.fields - self._right)
            is_apart = line - lines[max(0, count - 3)] > min(count, 3)
            if not self._sample.is_remark(self._ragged.get(line, padded), is_apart):
                break
            self.notes.append(f"Passed over line {line}, a remark below the table")
            frame = frame[frame.index < line]
        return frame

    def _checked(self, frame: pd.DataFrame) -> pd.DataFrame:
        for line in frame.index[frame.index.isin(self._ragged)][:1]:
            raise ValueError(
                f"line {line} has {len(self._ragged[line])} field(s), but the table has "
                f"{self.width} column(s); look for a missing or extra separator, or a stray quote"
            )
        return frame

    def finish(self, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """The frames, less the remarks at the end. The last one holds all that follows the data."""
        held = next(frames, make_frame([], self.width))
        for frame in frames:
            if np.count_nonzero(~find_empty(frame)) > _MOST_REMARKS:
                yield self._checked(held)
                held = frame
            else:
                held = pd.concat([held, frame])
        yield self._checked(self._without_remarks(held))
