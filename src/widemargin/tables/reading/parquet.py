"""Parquet, through DuckDB."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.cells import listed
from widemargin.tables.reading.folder import list_files, partition_of
from widemargin.tables.reading.names import make_unique

_VECTOR_ROWS = 2048  # DuckDB's unit of fetching
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_PLAIN_TYPE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE|DECIMAL.*\)|INTERVAL")
_DATE_TYPE = re.compile(r"DATE|TIMESTAMP[\w ]*")
_FILE = "read_parquet(?, hive_partitioning = false)"
_FILES = "read_parquet(?, hive_partitioning = false, union_by_name = true)"
_CELLS_AT_ONCE = 1 << 21


def _expression(position: int, sql_type: str) -> str:
    """SQL for a column as a number, a date or text. An infinite date is a missing one."""
    if _DATE_TYPE.fullmatch(sql_type):
        return f"CASE WHEN isfinite(#{position}) THEN make_timestamp(epoch_us(#{position})) END"
    is_plain = _PLAIN_TYPE.fullmatch(sql_type) or sql_type == "BOOLEAN"
    return f"#{position}" if is_plain else f"#{position}::VARCHAR"


def _describe(database: Any, source: str, paths: list[str]) -> list[tuple[int, str, str]]:
    """The position, name and type of each column."""
    columns = database.execute(f"DESCRIBE FROM {source}", [paths]).fetchall()
    return [
        (position, name, sql_type)
        for position, (name, sql_type, *_) in enumerate(columns, 1)
        if not _PANDAS_INDEX.fullmatch(name)
    ]


def _sharing_texts(column: pd.Series) -> pd.Series:
    """DuckDB makes a string for every cell, though most repeat."""
    if column.dtype.kind != "O":
        return column
    codes, texts = pd.factorize(column.array)
    return pd.Series(texts.take(codes, allow_fill=True), name=column.name)


class ParquetFile:
    """One file, or a folder of files with the same columns. Rows are numbered from 1."""

    def __init__(self, path: Path) -> None:
        files, self.others = list_files(path) if path.is_dir() else ([Path()], [])
        self._paths = [glob.escape(str((path / file).resolve())) for file in files]
        self._source = _FILES if len(files) > 1 else _FILE
        partitions = [*map(partition_of, files)]
        with self._connect() as database:
            names, sizes = [], []
            for own, partition in zip(self._paths, partitions, strict=True):
                names.append({name for _, name, _ in _describe(database, _FILE, [own])})
                names[-1].update(f"{key}=..." for key in partition)
                sizes += database.execute(f"SELECT count(*) FROM {_FILE}", [[own]]).fetchone()
                if odd := sorted(names[0] ^ names[-1]):
                    raise ValueError(
                        f"{files[0]} and {files[len(names) - 1]} are not parts of one table: only "
                        f"one of them has {listed(odd)}"
                    )
            columns = _describe(database, self._source, self._paths)
        self._ends = np.cumsum(sizes)
        self._expressions = [_expression(position, sql_type) for position, _, sql_type in columns]
        stored = [name for _, name, _ in columns]
        self._partitions = pd.DataFrame(partitions).drop(columns=stored, errors="ignore")
        self.names = make_unique([*stored, *self._partitions])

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

    def _select(self, database: Any, expressions: list[str]) -> Any:
        query = f"SELECT {', '.join(expressions)} FROM {self._source}"
        return database.execute(query, [self._paths])

    def _finish(self, frame: pd.DataFrame, start: int) -> pd.DataFrame:
        """Rows from `start` on, with their numbers and the values of their partitions."""
        index = pd.RangeIndex(start + 1, start + 1 + len(frame), name="row")
        if self._partitions.shape[1]:
            values = self._partitions.iloc[self._ends.searchsorted(index)]
            frame = pd.concat([frame, values.set_axis(frame.index)], axis=1)
        return frame.set_axis(index)

    def frames(self, cells: int) -> Iterator[pd.DataFrame]:
        """Frames of about that many cells, in order."""
        with self._connect() as database:
            result, start = self._select(database, self._expressions), 0
            vectors = max(1, cells // (_VECTOR_ROWS * len(self.names)))
            while len(frame := result.fetch_df_chunk(vectors)):
                yield self._finish(frame, start)
                start += len(frame)

    def whole(self) -> pd.DataFrame:
        """All the rows. They are read a few columns at a time, since DuckDB holds a copy too."""
        step, columns = 1 + _CELLS_AT_ONCE // (1 + int(self._ends[-1])), []
        with self._connect() as database:
            for first in range(0, len(self._expressions), step):
                frame = self._select(database, self._expressions[first : first + step]).df()
                columns += [_sharing_texts(column) for _, column in frame.items()]
        return self._finish(pd.concat(columns, axis=1), 0)
