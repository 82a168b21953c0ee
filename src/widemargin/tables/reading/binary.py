"""Workbooks and Parquet."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.cells import listed, shown
from widemargin.tables.reading.layout import Row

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
            merges = b"opendocument" not in file.read(100)  # it has none that can be read
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        if wanted is not None:
            keys = {str(i): name for i, name in enumerate(names, 1)} | {n.lower(): n for n in names}
            if wanted.lower() not in keys:
                raise ValueError(f"there is no sheet {shown(wanted)}, only {listed(names)}")
            names = [keys[wanted.lower()]]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in names]
    except CalamineError as error:
        raise ValueError(f"the workbook is damaged or locked ({error})") from None
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1:
        found = listed(sheet.name for sheet in tables)
        raise ValueError(f"the sheets {found} all hold tables; choose one with --sheet")
    for sheet in tables or sorted(sheets, key=lambda sheet: sheet.height)[-1:]:
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else []:
            for row in rows[top + 1 : bottom + 1] if left == right else []:
                row[left : left + 1] = rows[top][left : left + 1]  # it holds for each of its rows
        for line, cells in enumerate(rows, 1):
            yield line, list(map(_cell_text, cells))


def read_parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    """Chunks of about that many cells, in the file's order."""
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config=offline) as database:
            query = "SELECT * FROM read_parquet(?, hive_partitioning = false)"
            result = database.execute(query, [glob.escape(str(path.resolve()))])
            vectors = max(1, cells // (_DUCKDB_VECTOR * len(result.description)))
            while len(chunk := result.fetch_df_chunk(vectors)):
                for name in chunk.columns[
                    chunk.dtypes == np.dtype(object)
                ]:  # lists, records, bytes
                    chunk[name] = chunk[name].map(str, na_action="ignore")
                yield chunk.loc[:, ~chunk.columns.str.fullmatch(r"__index_level_\d+__")]
    except duckdb.Error as error:
        raise ValueError(f"the Parquet file is damaged ({error})") from None
