"""Reading a few rows without making a data frame, whose overhead is many times their own cost.

This only ever gives the values that a frame would. At anything unusual, and at any fault, it gives
None, and the caller reads a frame.
"""

import math
from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.cells import has_no_value, tidy
from widemargin.tables.reading.values import ValueParser, Values

_FEW = 32  # rows; a frame's overhead is spread thinly enough over more
_NUMBERS = int, float, np.integer, np.floating


def is_record(X: Any) -> bool:
    """Whether X is one row, as a mapping from names to cells, and not one from names to columns."""
    return isinstance(X, Mapping) and all(map(pd.api.types.is_scalar, X.values()))


def _columns(X: Any, names: Mapping[Any, Any]) -> dict[Any, list[Any]] | None:
    """The cells by name, if X is a few rows that spell every name as it is given."""
    if isinstance(X, pd.DataFrame) and 0 < len(X) <= _FEW and X.columns.is_unique:
        found = dict(zip(X.columns.tolist(), X.to_numpy(object).T.tolist(), strict=True))
        return {name: found[name] for name in names} if names.keys() <= found.keys() else None
    rows = [X] if is_record(X) else X
    if not (isinstance(rows, list) and 0 < len(rows) <= _FEW):
        return None
    if not all(isinstance(row, Mapping) and names.keys() <= row.keys() for row in rows):
        return None
    return {name: [row[name] for row in rows] for name in names}


def _plain(cell: Any, kind: str) -> float | str:
    """NaN for a gap, a float for a number that is meant as one, and otherwise the cell's text."""
    if isinstance(cell, str):
        return math.nan if kind != "text" and has_no_value(cell) else cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return math.nan
    if isinstance(cell, _NUMBERS) and not isinstance(cell, bool | np.timedelta64):
        is_meant = kind == "number" or cell != cell
        return float(cell) if is_meant else tidy(cell)
    if isinstance(cell, bool | np.bool_ | date):
        return str(cell)
    raise ValueError(f"a {type(cell).__name__} needs a frame")


def read_records(X: Any, kinds: Mapping[Any, str], habits: Mapping[str, Any]) -> Values | None:
    """The columns in `kinds`, from a record, a short list of them, or a short frame."""
    if (columns := _columns(X, kinds)) is None:
        return None
    try:
        cells = {name: [_plain(cell, kinds[name]) for cell in columns[name]] for name in kinds}
        return ValueParser(habits=habits).read_cells(cells, kinds)
    except (ValueError, OverflowError):
        return None
