"""How a file is written, where it does not show that itself."""

from typing import NamedTuple


class ReadOptions(NamedTuple):
    """Whatever is None is found from the file."""

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    decimal_comma: bool | None = None
    day_first: bool | None = None
