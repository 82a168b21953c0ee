"""A table in any format: its names, and then its cells and their values."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice, pairwise, tee
from typing import Any

import numpy as np
import pandas as pd

from widemargin.io.files import StrPath
from widemargin.tables.cells import GAP_WORDS, listed
from widemargin.tables.reading.arff import ArffFile
from widemargin.tables.reading.delimited import DelimitedText, find_separator
from widemargin.tables.reading.kinds import find_label_words, infer_kinds, without_gap_marks
from widemargin.tables.reading.layout import Row, TableLayout, find_empty, make_frame
from widemargin.tables.reading.names import make_unique
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.parquet import ParquetFile
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.totals import TotalFinder
from widemargin.tables.reading.values import ValueParser
from widemargin.tables.reading.workbook import read_sheet

PART_CELLS = 250_000
_NO_DATA = "the table has no rows of data"


@contextmanager
def naming(name: StrPath) -> Iterator[None]:
    """Put a file's name before the message of any fault found in it."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith(str(name)):
            joint = "," if str(error).startswith(("line ", "row ")) else ":"
            error.args = (f"{name}{joint} {error}",)
        raise


def _in_parts(rows: Iterator[Row], width: int) -> Iterator[list[Row]]:
    while part := list(islice(rows, max(100, PART_CELLS // max(1, width)))):
        yield part


def _without_padding(cells: pd.DataFrame, lines: pd.Index) -> pd.DataFrame:
    """Spreadsheets pad a table with empty rows. But a single one, after all `lines`, is data."""
    end = np.flatnonzero(~find_empty(cells)).max(initial=-1) + 1
    is_data = (
        cells.shape[1] > 1 and cells.index[end:].equals(lines[-1:]) and len(cells) == len(lines)
    )
    return cells if is_data else cells[:end]


class Table:
    """A file's table, to be read once: `whole` in training, or in `parts`.

    The index of a frame holds line numbers. `expected` is as for `TableLayout`, and `habits` as
    for `ValueParser`.
    """

    def __init__(
        self,
        file: DataFile,
        options: ReadOptions,
        expected: Collection[str] | int | None = None,
        habits: Mapping[str, Any] | None = None,
    ) -> None:
        self._file, self._layout, self._declared = file, None, {}
        self.has_header, self.notes, self._weights = True, list[str](), dict[int, float]()
        if file.format == "parquet":
            self._parquet = ParquetFile(file.path)
            self.names = self._parquet.names
            if others := self._parquet.others:
                self.notes.append(f"Passed over what is not Parquet: {listed(others, 3)}")
        elif file.format == "arff":
            arff, options = ArffFile(file), options._replace(separator=",")
            self.names, self._declared, self._weights = arff.names, arff.kinds, arff.weights
            self._rows = arff.rows()
        else:
            if file.format == "workbook":
                self._rows, rows = tee(read_sheet(file.path, options.sheet))
            else:
                lines = islice(file.lines(), (options.header_row or 1) - 1, None)
                self._separator = options.separator or find_separator(lines)
                options = options._replace(separator=self._separator)
                rows = DelimitedText(file, self._separator).rows()
            self._layout = layout = TableLayout(rows, options, expected)
            self.has_header, self.notes = layout.header is not None, layout.notes
            self.names = make_unique(layout.header or [""] * layout.width)
        self._finds_totals = self._layout is not None and not options.all_rows
        self._marks_are_given = options.missing is not None
        self.parser = ValueParser(options, {"encoding": file.encoding, **(habits or {})})

    def _read_text(self, layout: TableLayout, verbatim: Collection[Any]) -> Iterator[pd.DataFrame]:
        verbatim = {*verbatim, *self.parser.habits.get("largest", ())}
        text = DelimitedText(self._file, self._separator, layout.width)
        typed = text.choose_types(
            layout, {j for j, name in enumerate(self.names) if name in verbatim}
        )
        for j, mark in typed.items():
            self.parser.choosers["number"].narrow(self.names[j], {mark})
        return text.frames(layout)

    def _cells(self, verbatim: Collection[Any]) -> Iterator[pd.DataFrame]:
        """The cells of `verbatim` columns stay as written; others may come as numbers."""
        layout, width = self._layout, len(self.names)
        if self._file.format == "parquet":
            frames = self._parquet.frames(PART_CELLS)
        elif layout is None:
            frames = (make_frame(part, width) for part in _in_parts(self._rows, width))
        elif self._file.format == "workbook":
            rows = islice(self._rows, layout.last_above, None)
            frames = layout.finish(map(layout.from_rows, _in_parts(rows, width)))
        else:
            frames = layout.finish(self._read_text(layout, verbatim))
        return (frame.set_axis(self.names, axis=1) for frame in frames)

    def _drop(self, cells: pd.DataFrame, totals: pd.Index) -> pd.DataFrame:
        if len(totals):
            lines = listed(totals, 5, str)
            why = "which total or summarise other rows; --all-rows keeps them"
            self.notes.append(f"Passed over line(s) {lines}, {why}")
        return cells.drop(index=totals) if len(totals) else cells

    def parts(
        self,
        kinds: Mapping[Any, str],
        verbatim: Collection[Any] = (),
        known: Mapping[Any, Collection[str]] | None = None,
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """All the cells, and the values of the columns in `kinds`. Rows of gaps are kept.

        `known` has the categories of training, by column.
        """
        verbatim = {*verbatim, *(name for name, kind in kinds.items() if kind == "text")}
        finder, rows = TotalFinder(known or {}), 0
        for cells, following in pairwise(chain(self._cells(verbatim), [None])):
            if cells is None or not len(cells):
                continue
            values, faults = self.parser.parse(cells, kinds)
            if self._finds_totals:
                cells = self._drop(cells, finder.find(cells, values, following is None))
            if self._layout is not None and following is None:
                cells = _without_padding(cells, values.index)
            if faults or len(cells) < len(values):
                values = self.parser.convert(cells, kinds)
            self.parser.learns = False  # later parts must be written as this one is
            if len(cells):
                rows += len(cells)
                yield cells, values
        if not rows:
            raise ValueError(_NO_DATA)

    def whole(
        self, given: Mapping[Any, str], verbatim: Collection[Any] = (), codes: Collection[Any] = ()
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The cells and their values. Columns whose kinds are not `given` show their own.

        Those in `codes` are text unless float64 holds every one of their cells.
        """
        if self._file.format == "parquet":
            cells = self._parquet.whole().set_axis(self.names, axis=1)
        else:
            cells = pd.concat([*self._cells({*verbatim, *given})] or [pd.DataFrame()])
        if self._layout is not None and (empty := find_empty(cells)).any():
            cells = cells[~empty]
        if not len(cells):
            raise ValueError(_NO_DATA)

        def kinds() -> dict[Any, str]:
            known = self._declared | dict(given)
            found = infer_kinds(cells.drop(columns=list(known)), self.parser.missing) | known
            return {name: found[name] for name in self.names}

        values, faults = self.parser.parse(cells, kinds())
        texts = {fault.column.name for fault in faults}
        texts |= {
            name for name in codes if values[name].dtype == float and values[name].max() > 2**53
        }
        given = dict.fromkeys(texts.intersection(codes), "text") | dict(given)
        if self._finds_totals:
            cells = self._drop(cells, TotalFinder({}).find(cells, values, is_last=True))
        if texts or len(cells) < len(values):
            values = self.parser.convert(cells, kinds())
        for name in values.select_dtypes("category"):
            values[name] = self.without_gap_marks(values[name])
        return cells, values

    def weights(self, lines: pd.Index) -> np.ndarray | None:
        """Those of rows that have been read, if the file gives any."""
        return np.array([self._weights.get(line, 1.0) for line in lines]) if self._weights else None

    def declares(self, name: Any) -> bool:
        return name in self._declared

    def without_gap_marks(self, column: pd.Series, is_target: bool = False) -> pd.Series:
        """A column of categories. Marks of gaps are guessed, unless they are declared or given."""
        if self.declares(column.name):
            return column
        if self._marks_are_given:
            return without_gap_marks(
                column, [t for t in column.cat.categories if t.lower() in GAP_WORDS]
            )
        marks = () if self._layout is None else self._layout.gap_marks
        return without_gap_marks(column, find_label_words(column, marks) if is_target else ())


def read_table(path: StrPath, **options: Any) -> pd.DataFrame:
    """A file of CSV, TSV, ARFF or Parquet, or a workbook, as a data frame.

    Its columns have the types float64, datetime64 and category. Whatever the file leaves in
    doubt is refused with a `ValueError`, until an option settles it.

    Parameters
    ----------
    path : str or path
    **options
        `encoding`, `separator`, `header`, `header_row`, `sheet`, `missing`, `decimal_comma`,
        `day_first`, `year_first` and `all_rows`, as in `widemargin train --help`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from widemargin.tables import read_table
    >>> _ = Path("sales.csv").write_text("town;price\\nBonn;1.234,5\\nUlm;99,5\\n")
    >>> read_table("sales.csv")["price"].tolist()
    [1234.5, 99.5]
    """
    given = ReadOptions(**options)
    with naming(path), DataFile(path, given.encoding) as file:
        return Table(file, given).whole({})[1].reset_index(drop=True)
