"""How a file is written, where it does not show that itself."""

from collections.abc import Sequence
from typing import NamedTuple


class ReadOptions(NamedTuple):
    """Whatever is None is found from the file."""

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    decimal_comma: bool | None = None
    day_first: bool | None = None
    year_first: bool | None = None  # for dates with a year of two digits
    header_row: int | None = None  # the line or row that names the columns, from 1
    missing: Sequence[str] | None = None  # what marks a missing value
    all_rows: bool | None = None  # whether to keep what looks like a total, or has a wild target
