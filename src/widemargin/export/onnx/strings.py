"""Tidying and folding text in a graph, as `tables.cells` does.

ONNX's own lower-casing depends on the machine's locale. So text is cut into characters, each is
looked up in a table that Python's functions filled, and the results are joined again.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.tables.cells import _INVISIBLE

_PLANES = 0x30000  # no later character has a case or a normal form
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))
_UNCHANGED = "\x7f"  # which no tidy text holds
_CLUSTER = "[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?|(?s:.)\\pM*"  # a syllable, or any marks


@cache
def _changes(function: Callable[[str], str]) -> dict[str, str]:
    """The characters that the function changes, and what they become."""
    characters = (letter for letter in map(chr, range(_PLANES)) if letter.isprintable())
    return {old: new for old in characters if (new := function(old)) != old}


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def look_up(g: Graph, keys: Tensor, table: Mapping[str, Any], default: Any) -> Tensor:
    """The table's value for each string: all strings, or all integers."""
    table = table or {"": default}
    if isinstance(default, str):
        values = {"values_strings": list(table.values()), "default_string": default}
    else:
        values = {"values_int64s": list(table.values()), "default_int64": default}
    return g.LabelEncoder(keys, keys_strings=list(table), **values)


def _tokenize(g: Graph, texts: Tensor, **how: Any) -> Tensor:
    """By text and part, padded with empty strings. There is at least one column."""
    parts = g.Tokenizer(texts, mark=0, mincharnum=1, pad_value="", **how)
    return g.Concat(parts, g.full("", texts.length(), 1), axis=1)


def re2(pattern: str) -> str:
    return re.sub(r"\\u([0-9a-f]{4})", r"\\x{\1}", pattern)


def find_all(g: Graph, texts: Tensor, pattern: str) -> Tensor:
    return _tokenize(g, texts, tokenexp=re2(pattern))


def split(g: Graph, texts: Tensor, separator: str = "") -> Tensor:
    """Into characters, if there is no separator."""
    return _tokenize(g, texts, separators=[re2(separator)])


def join(g: Graph, parts: Tensor, before: str = "", after: str = "") -> Tensor:
    """Each row's parts as one string. Neighbours are joined in rounds, which halve their number."""
    if before or after:
        wrapped = g.StringConcat(g.StringConcat(before, parts), after)
        parts = g.Where(g.Equal(parts, ""), "", wrapped)

    def halve(_: Tensor, parts: Tensor) -> list[Tensor]:
        padded = g.Concat(parts, g.full("", parts.length(), 1), axis=1)
        return [g.StringConcat(parts[:, ::2], padded[:, 1::2])]

    rounds = (parts.length(1) > 2 ** np.arange(62)).astype(np.int64).sum(0)
    return g.loop(rounds, halve, parts)[0][:, 0]


def _respell(g: Graph, parts: Tensor, table: Mapping[str, str]) -> Tensor:
    found = look_up(g, parts, table, _UNCHANGED)
    return join(g, g.Where(g.Equal(found, _UNCHANGED), parts, found))


def _bears_on(alphabet: Collection[str], *texts: str) -> bool:
    return any(letter in alphabet for text in texts for letter in text + text.casefold())


def tidy(g: Graph, texts: Tensor, alphabet: Collection[str]) -> Tensor:
    """As `cells.tidy`, but with a space in front, unless nothing is left.

    Only the letters that bear on the `alphabet` are composed with their accents.
    """
    composed: dict[str, str] = {}
    for character, parts in _changes(_decomposed).items():
        whole = unicodedata.normalize("NFC", character)
        if _bears_on(alphabet, whole, parts, character):
            composed |= {text: whole for text in (character, parts) if text != whole}
    visible = join(g, split(g, texts, _INVISIBLE.pattern))
    normal = _respell(g, find_all(g, visible, _CLUSTER), composed)
    return join(g, split(g, normal, f"[{_BLANKS}]"), before=" ")


def fold(
    g: Graph, texts: Tensor, function: Callable[[str], str], alphabet: Collection[str] | None = None
) -> Tensor:
    """`function` of each character; or of just those that bear on an `alphabet`."""
    table = {
        old: new
        for old, new in _changes(function).items()
        if alphabet is None or _bears_on(alphabet, old, new)
    }
    return _respell(g, split(g, texts), table)
