"""A table in any format, as data frames of cells."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from widemargin.io.files import StrPath
from widemargin.tables.cells import fold_name, listed, shown
from widemargin.tables.reading import binary, delimited
from widemargin.tables.reading.arff import Arff
from widemargin.tables.reading.layout import Row, TableLayout
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.values import ValueParser, infer_kinds

CHUNK_CELLS = 250_000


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


def numbered(width: int) -> list[str]:
    return [f"column {number}" for number in range(1, width + 1)]


def _unique(names: list[str]) -> list[str]:
    """A column without a name gets its number, as does one whose name is taken."""
    unique: dict[str, None] = {}
    for name, number in zip(names, numbered(len(names)), strict=True):
        name = name or number
        while name in unique:
            name = f"{name} ({number})"
        unique[name] = None
    return list(unique)


def find_column(names: Iterable[Any], wanted: str | int) -> Any:
    """The column with that name, however it is capitalised, or that position: from 1, or -1."""
    names, wanted = list(names), str(wanted)
    found = [name for name in names if str(name) == wanted]
    found = found or [name for name in names if fold_name(name) == fold_name(wanted)]
    if len(found) == 1:
        return found[0]
    position = {"first": "1", "last": "-1"}.get(wanted.lower(), wanted)
    if not found and position.removeprefix("-").isdecimal():
        if not 0 < abs(number := int(position)) <= len(names):
            raise ValueError(f"there is no column {number}; they run from 1 to {len(names)}")
        return names[number - (number > 0)]
    raise ValueError(f"there is no column {shown(wanted)}; the columns are {listed(names, 30)}")


class Table:
    """The cells of a file, to be read once. A frame's index holds the line numbers.

    `expected` is as for `TableLayout`, and `habits` as for `ValueParser`.
    """

    def __init__(
        self,
        source: DataFile,
        options: ReadOptions | None = None,
        expected: Collection[str] | None = None,
        habits: Mapping[str, Any] | None = None,
    ) -> None:
        options = options or ReadOptions()
        self.has_header = True
        self.notes: list[str] = []
        self._nominal: list[str] = []
        if source.format == "parquet":
            self._chunks = self._numbering(binary.read_parquet(source.path, CHUNK_CELLS))
        elif source.format == "arff":
            arff = Arff(source)
            names = _unique(arff.names)
            self._nominal = [names[j] for j in arff.nominal]
            self._chunks, options = (
                self._framing(arff.rows(), names),
                options._replace(separator=","),
            )
        else:
            if source.format == "workbook":
                rows = binary.read_sheet(source.path, options.sheet)
            else:
                separator = options.separator or delimited.find_separator(source)
                rows = delimited.read_rows(source, separator)
                options = options._replace(separator=separator)
            layout = TableLayout(rows, options.header, expected)
            self.has_header, self.notes = layout.header is not None, layout.notes
            names = _unique(layout.header or numbered(layout.width))
            self._chunks = self._framing(layout.rows(), names)
        self.parser = ValueParser(options, {**(habits or {}), "encoding": source.encoding})

    @staticmethod
    def _framing(rows: Iterator[Row], names: list[str]) -> Iterator[pd.DataFrame]:
        while chunk := list(islice(rows, max(100, CHUNK_CELLS // max(1, len(names))))):
            lines, cells = zip(*chunk, strict=True)
            yield pd.DataFrame(np.array(cells, object), pd.Index(lines, name="line"), names, object)

    @staticmethod
    def _numbering(chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        start = 1
        for chunk in chunks:
            yield chunk.set_axis(pd.RangeIndex(start, start := start + len(chunk), name="row"))

    def chunks(self) -> Iterator[pd.DataFrame]:
        first = next(self._chunks, None)
        if first is None:
            raise ValueError("the table has no rows of data")
        yield first
        yield from self._chunks

    def cells(self) -> pd.DataFrame:
        return pd.concat(self.chunks())

    def kinds(self, cells: pd.DataFrame) -> dict[Any, str]:
        return infer_kinds(cells) | {name: "text" for name in self._nominal if name in cells}


def read_table(path: StrPath, **options: Any) -> pd.DataFrame:
    """A file of CSV, TSV, ARFF or Parquet, or a workbook, as a data frame.

    Its columns have the types float64, datetime64 and category. Whatever the file leaves in
    doubt is refused with a ValueError; the fields of `ReadOptions`, as keywords, settle it.
    """
    given = ReadOptions(**options)
    with naming(path), DataFile(path, given.encoding) as source:
        table = Table(source, given)
        cells = table.cells()
        return table.parser.convert(cells, table.kinds(cells)).reset_index(drop=True)
