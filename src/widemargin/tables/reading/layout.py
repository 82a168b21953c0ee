"""Where the table lies among the rows of a sheet or a text file, and its rows as frames of cells.

A frame of cells has a line number for each row, and a column for each position in the table. A
cell is text, or a number if that is plain, or missing if it is empty.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress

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


def _take_sample(rows: Iterable[Row], first_line: int) -> list[Row]:
    """The first rows that are not empty."""
    sample, size = [], 0
    for line, cells in rows:
        if line >= first_line and "".join(cells).strip():
            sample.append((line, cells))
            is_large = (size := size + len(cells)) > _SAMPLE_CELLS
            if len(sample) >= (_LEAST_SAMPLE_ROWS if is_large else _SAMPLE_ROWS):
                break
    if not sample:
        raise ValueError("the file has no rows" + f" from line {first_line} on" * (first_line > 1))
    return sample


def _label_rank(cells: Sequence[str], has_values: bool) -> int:
    """How much a column is like row names or classes, which people leave without a name."""
    if has_values and any(re.fullmatch(r"-?\d*\.\d+", cell) for cell in cells):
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
    last_above : the line on which the last row above the data begins, or 0
    first_rows : a sample of the data, with all of its fields
    gap_marks : what marks gaps among the sample's numbers
    notes : what was passed over
    """

    def __init__(
        self, rows: Iterable[Row], options: ReadOptions, expected: Collection[str] | int | None
    ) -> None:
        first = _take_sample(rows, options.header_row or 1)
        lines, cells = [line for line, _ in first], [row for _, row in first]
        self._sample = sample = RowSample(lines, cells)
        self.fields, self.notes = sample.fields, list[str]()
        self._ragged: dict[int, list[str]] = {}
        header = self._find_header(options, expected, lines[0])
        start = sample.find_data(header)
        self.last_above = lines[start - 1] if start else 0
        self._note(lines[: start if header is None else header], "above the table")
        self._note([] if header is None else lines[header + 1 : start], "below the header")
        self.header = None if header is None else [*map(tidy, cells[header])]
        self.first_rows = [[*map(str.strip, r)] for r in cells[start:] if len(r) == self.fields]
        columns = compress(zip(*self.first_rows, strict=True), sample.has_values)
        self.gap_marks = set(filter(has_no_value, set().union(*columns))) - {""}
        if self.header and len(self.header) == self.fields - 1 and self.first_rows:
            self._add_missing_name(self.header, lines[start], options.header_row is not None)
        self._find_margins(expected if isinstance(expected, int) else 0)

    def _note(self, lines: Sequence[int], where: str) -> None:
        if len(lines):
            span = f"lines {lines[0]} to {lines[-1]}" if len(lines) > 1 else f"line {lines[0]}"
            self.notes.append(f"Passed over {span}, {where}")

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

    def from_grid(self, grid: pd.DataFrame) -> pd.DataFrame | None:
        """The frame for rows of `fields` cells, or None if they need a closer look."""
        margins = [*range(self.left), *range(self._right, self.fields)]
        if self._right > self.fields or grid[margins].notna().any(axis=None):
            return None
        frame = grid.iloc[:, self.left : self._right].set_axis(range(self.width), axis=1)
        last = frame.iloc[:, -1]
        if self.header and last.dtype.kind == "O" and self.header[-1] in distinct(last)[1][:-1]:
            return None
        return None if find_empty(frame).any() else frame

    def from_rows(self, rows: Iterable[Row]) -> pd.DataFrame:
        """A ragged row stays as an empty one, until `finish` refuses it or it proves a remark."""
        left, right, header, kept = self.left, self._right, self.header or [], []
        for line, cells in rows:
            if not "".join(cells).strip():
                if len(cells) > 1 or self.width == 1:  # else it is a blank line
                    kept.append((line, [""] * self.width))
            elif len(cells) >= right and not "".join(cells[:left] + cells[right:]).strip():
                # Files that were joined end to end repeat their header.
                row = cells[left:right]
                if [tidy(row[-1])] != header[-1:] or [*map(tidy, row)] != header:
                    kept.append((line, row))
            elif not (len(cells) < right and cells[0].startswith("#")):
                self._ragged[line] = cells
                kept.append((line, [""] * self.width))
        return make_frame(kept, self.width)

    def _without_remarks(self, frame: pd.DataFrame) -> pd.DataFrame:
        lines = frame.index[~find_empty(frame) | frame.index.isin(self._ragged)][-_MOST_REMARKS:]
        kept = len(lines)
        while kept > 1:
            line, row = lines[kept - 1], frame.loc[lines[kept - 1]].to_numpy(object, na_value="")
            padded = [""] * self.left + [*map(tidy, row)] + [""] * (self.fields - self._right)
            is_apart = np.diff(lines[:kept][-4:]).max() > 1
            if not self._sample.is_remark(self._ragged.get(line, padded), is_apart):
                break
            kept -= 1
        self._note(lines[kept:], "below the table")
        return frame if kept == len(lines) else frame.loc[: lines[kept - 1]]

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
