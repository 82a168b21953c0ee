"""Parquet, through DuckDB."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from widemargin.tables.reading.names import make_unique

_VECTOR_ROWS = 2048  # DuckDB's unit of fetching
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_PLAIN_TYPE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE|DECIMAL.*\)|INTERVAL")
_DATE_TYPE = re.compile(r"DATE|TIMESTAMP[\w ]*")
_FILE = "read_parquet(?, hive_partitioning = false)"


def _expression(position: int, sql_type: str) -> str:
    """SQL for a column as a number, a date or text. An infinite date is a missing one."""
    if _DATE_TYPE.fullmatch(sql_type):
        return f"CASE WHEN isfinite(#{position}) THEN make_timestamp(epoch_us(#{position})) END"
    is_plain = _PLAIN_TYPE.fullmatch(sql_type) or sql_type == "BOOLEAN"
    return f"#{position}" if is_plain else f"#{position}::VARCHAR"


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = [glob.escape(str(path.resolve()))]
        with self._connect() as database:
            columns = database.execute(f"DESCRIBE FROM {_FILE}", self._path).fetchall()
        kept = [
            (name, _expression(position, sql_type))
            for position, (name, sql_type, *_) in enumerate(columns, 1)
            if not _PANDAS_INDEX.fullmatch(name)
        ]
        self.names = make_unique(name for name, _ in kept)
        self._query = f"SELECT {', '.join(sql for _, sql in kept)} FROM {_FILE}"

    @staticmethod
    @contextmanager
    def _connect() -> Iterator[Any]:
        import duckdb

        offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        try:
            with duckdb.connect(config=offline) as database:
                yield database
        except (duckdb.ConversionException, duckdb.NotImplementedException) as error:
            raise ValueError(f"the Parquet file has a value that cannot be read: {error}") from None
        except duckdb.Error as error:
            raise ValueError(f"the Parquet file is damaged ({error})") from None

    def frames(self, cells: int) -> Iterator[pd.DataFrame]:
        """Frames of about that many cells, in the file's order, with rows numbered from 1."""
        with self._connect() as database:
            result, start = database.execute(self._query, self._path), 1
            vectors = max(1, cells // (_VECTOR_ROWS * len(self.names)))
            while len(frame := result.fetch_df_chunk(vectors)):
                yield frame.set_axis(pd.RangeIndex(start, start := start + len(frame), name="row"))
