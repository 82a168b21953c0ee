"""Cells of text: tidying them, telling which are missing, and quoting them in messages."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_ERRORS = ("n/a", "na", "div/0!", "value!", "ref!", "name?", "num!", "null!")
# Programs write these for a missing value, but each can also be a code: NA is North America.
GAP_WORDS = {"na", "n/a", "n.a.", "nan", "nat", "null"}
_MISSING = GAP_WORDS | {"", "?", ".", "<na>", "\\n", *(f"#{error}" for error in _ERRORS)}
# These can name a category, but among numbers or dates they mean that there is no value.
NO_VALUE = _MISSING | {"none", "nil", "unknown", "missing", "-", "--", "\u2013", "\u2014"}
_LONGEST_SHOWN = 60


def tidy(value: Any) -> str:
    """The text as it looks on a screen."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if not ((text := str(value)).isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def is_missing(text: str) -> bool:
    """Whether the text usually marks a gap in a column of categories."""
    return text.lower() in _MISSING and text != "Na"  # which is sodium


def has_no_value(text: str) -> bool:
    """Whether the text marks a gap in a column of numbers or dates."""
    return text.lower() in NO_VALUE


def distinct(column: pd.Series | np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The column as `texts[codes]`, so that each spelling is examined once."""
    codes, values = pd.factorize(column)
    return codes, [*map(tidy, values.tolist()), ""]  # a missing value has the code -1


def shown(value: Any) -> str:
    """A user's text, quoted for a message of one short line."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 3]}...")


def listed(values: Any, most: int = 8, show: Any = shown) -> str:
    values = list(values)
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(show, values[:most])) + more


def place(column: pd.Series, row: int) -> str:
    return f"{column.index.name or 'row'} {column.index[row]}, column {shown(column.name)}"
