"""Cells of text: tidying them, and telling which are missing and which mean the same."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_MISSING = {
    "",
    "?",
    ".",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "nat",
    "null",
    "<na>",
    "\\n",
    "#n/a",
    "#na",
} | {f"#{error}" for error in ("div/0!", "value!", "ref!", "name?", "num!", "null!")}
# These can name a category, but among numbers or dates they mean that there is no value.
_NO_VALUE = _MISSING | {"none", "nil", "unknown", "missing", "-", "--", "\u2013", "\u2014"}
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")


def tidy(value: Any) -> str:
    """The text as it looks on a screen."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", str(value))).split())


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING and text != "Na"  # which is sodium


def has_no_value(text: str) -> bool:
    return text.lower() in _NO_VALUE


def distinct(column: pd.Series | np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The column as `texts[codes]`, so that each spelling is examined once."""
    codes, values = pd.factorize(column)
    return codes, [*map(tidy, values.tolist()), ""]  # a missing value has the code -1


def fold(text: str) -> str:
    """What is left of a category when case, width, a final stop and needless zeros are gone."""
    if _PLAIN_NUMBER.fullmatch(text := unicodedata.normalize("NFKC", text)):
        text = re.sub(r"^\+?0*(?=\d)", "", text.rstrip("0") if "." in text else text)
    return text.casefold().translate(_STRAIGHT).removesuffix(".") or text


def fold_name(name: Any) -> str:
    """What is left of a column's name when letter case and the marks between words are gone."""
    return re.sub(
        r"[\s_.]|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", tidy(name)).casefold()
    )


def shown(value: Any) -> str:
    """A user's text, quoted for a message of one short line."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(values: Any, most: int = 8) -> str:
    values = list(values)
    return ", ".join(map(shown, values[:most])) + (
        f" and {len(values) - most:,} more" if len(values) > most else ""
    )


def place(column: pd.Series, row: int) -> str:
    return f"{column.index.name or 'row'} {column.index[row]}, column {shown(column.name)}"
