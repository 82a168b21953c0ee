"""The Parquet files in a folder, and the columns that its partitions stand for."""

import re
from pathlib import Path
from urllib.parse import unquote

_SUFFIXES = ".parquet", ".parq", ".pq"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__", "NULL"


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in _SUFFIXES


def _natural(path: Path) -> list[int | str]:
    """A key by which part.2 comes before part.10."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [int(part) if j % 2 else part for j, part in enumerate(parts)]


def list_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The Parquet files at any depth, in order, and the others; both relative to the folder.

    Names that start with a dot or an underscore are their writers' own, such as _SUCCESS.
    """
    if (folder / "_delta_log").exists():
        raise ValueError(
            "this is a Delta table, whose files may hold deleted rows; export it first"
        )
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    found: dict[bool, list[Path]] = {True: [], False: []}
    for path in sorted(paths, key=_natural):
        if not any(part[0] in "._" and "=" not in part for part in path.parts):
            found[is_parquet(folder / path)].append(path)
    if not found[True]:
        raise ValueError("a folder is read as a table of Parquet files, but this one has none")
    return found[True], found[False]


def partition_of(path: Path) -> dict[str, str | None]:
    """The values that a file's folders give to its rows, as in year=2024/month=1/part.parquet."""
    pairs = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder)
    return {unquote(key): None if text in _NO_VALUE else unquote(text) for key, text in pairs}
