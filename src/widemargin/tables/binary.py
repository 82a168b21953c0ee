"""Workbooks and Parquet."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from widemargin.tables.cells import listed, shown
from widemargin.tables.layout import Row

_DUCKDB_VECTOR = 2048


def _cell_text(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    return text + "0" if re.search(r"\.\d{3}$", text) else text  # 1.234 could mean 1234


def read_sheet(path: Path, wanted: str | None) -> Iterator[Row]:
    """The rows of the sheet with that name or position, or of the only sheet with a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        if wanted is not None:
            keys = {str(i): name for i, name in enumerate(names, 1)} | {n.lower(): n for n in names}
            if wanted.lower() not in keys:
                raise ValueError(f"there is no sheet {shown(wanted)}, only {listed(names)}")
            names = [keys[wanted.lower()]]
        sheets = list(map(book.get_sheet_by_name, names))
    except CalamineError as error:
        raise ValueError(f"the workbook is damaged or locked ({error})") from None
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1:
        found = listed(sheet.name for sheet in tables)
        raise ValueError(f"the sheets {found} all hold tables; choose one with --sheet")
    for sheet in tables or sorted(sheets, key=lambda sheet: sheet.height)[-1:]:
        for line, cells in enumerate(sheet.to_python(skip_empty_area=False), 1):
            yield line, list(map(_cell_text, cells))


def read_parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    """Chunks of about that many cells, in the file's order."""
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config=offline) as database:
            table: Any = database.read_parquet(
                glob.escape(str(path.resolve())), hive_partitioning=False
            )
            kinds = zip(table.columns, table.types, strict=True)
            if nested := [name for name, kind in kinds if kind.id in ("list", "struct", "map")]:
                raise ValueError(f"the column(s) {listed(nested)} hold lists or records")
            vectors = max(1, cells // (_DUCKDB_VECTOR * len(table.columns)))
            while len(chunk := table.fetch_df_chunk(vectors)):
                yield chunk.loc[:, ~chunk.columns.str.fullmatch(r"__index_level_\d+__")]
    except duckdb.Error as error:
        raise ValueError(f"the Parquet file is damaged ({error})") from None
