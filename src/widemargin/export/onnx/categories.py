"""Finding each cell's category in a graph, however it is spelled, as `Categories` does.

Cells that are spelled as in training take one look-up. Only the others are tidied and folded. All
the columns share the tables, in which a key begins with the number of its column.
"""

from collections.abc import Collection
from itertools import product

import numpy as np

from widemargin.export.onnx import strings
from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.tables.cells import NO_VALUE, is_missing
from widemargin.tables.preparing.categories import (
    _NUMBER,
    MISSING,
    NEW,
    Categories,
    fold,
)
from widemargin.tables.preparing.columns import Plan

_UNKNOWN = -3
_NEEDED_DIGITS = r"(-\d+|[1-9]\d*|0\b)(\.(\d*[1-9])?)?"  # of a number: all but needless zeros
_CELL_ENTRIES = 256  # a cell's characters take about the room of so many doubles


def _gap_spellings() -> list[str]:
    cases = (product(*({letter, letter.upper()} for letter in word)) for word in NO_VALUE)
    return sorted(filter(is_missing, ("".join(letters) for each in cases for letters in each)))


def _fold_letter(letter: str) -> str:
    return fold(f"{letter}x", numbers=False)[:-1]  # as it would be inside a word


def _loose_keys(g: Graph, tidied: Tensor, alphabet: Collection[str]) -> Tensor:
    """As `fold`, but it ends in a stop, where `fold` takes one off."""
    folded = strings.fold(g, tidied, _fold_letter, alphabet)
    is_number = g.RegexFullMatch(folded, pattern=f" {_NUMBER.pattern}")
    digits = strings.find_all(g, g.Where(is_number, folded, ""), _NEEDED_DIGITS)[:, 0]
    folded = g.Where(is_number, g.StringConcat(" ", digits), folded)
    return g.StringConcat(folded, g.Where(g.RegexFullMatch(folded, pattern=r".*\."), "", "."))


def find_categories(g: Graph, cells: Tensor, plans: list[Plan], marks: Collection[str]) -> Tensor:
    """By row and column, a place among that plan's categories, or MISSING or NEW."""
    exact, loose = dict[str, int](), dict[str, int]()
    for j, plan in enumerate(plans):
        categories = Categories(plan["categories"])
        exact |= {f"{j}: {text}": place for text, place in categories.exact.items()}
        exact |= {f"{j}: {text}": MISSING for text in ("", *marks)}
        loose |= {f"{j}: {text}.": place for text, place in categories.loose.items()}
    gaps = {f" {text}".rstrip(): MISSING for text in _gap_spellings()}
    alphabet = set("".join([*exact, *loose, *gaps, "+0123456789"]))
    prefixes = g.Expand(np.array([f"{j}:" for j in range(len(plans))]), g.Shape(cells)).reshape(-1)
    texts = cells.reshape(-1)
    keys = g.StringConcat(g.StringConcat(prefixes, " "), texts)
    codes = strings.look_up(g, keys, exact, _UNKNOWN)
    others = g.NonZero(g.Equal(codes, _UNKNOWN))[0]

    def search(places: Tensor) -> list[Tensor]:
        tidied, own = strings.tidy(g, texts[places], alphabet), prefixes[places]
        found = strings.look_up(g, g.StringConcat(own, tidied), exact, _UNKNOWN)
        for later in (
            strings.look_up(g, tidied, gaps, _UNKNOWN),
            strings.look_up(g, g.StringConcat(own, _loose_keys(g, tidied, alphabet)), loose, NEW),
        ):
            found = g.Where(g.Equal(found, _UNKNOWN), later, found)
        return [found]

    def with_others() -> Tensor:
        _, firsts, copies = g.Unique(keys[others], sorted=False, outputs=3)
        different = others[firsts]
        [found] = g.in_pieces(firsts.length(), _CELL_ENTRIES, lambda some: search(different[some]))
        return g.ScatterElements(codes, others, found[copies])

    return g.Reshape(g.branch(others.length() > 0, with_others, codes), g.Shape(cells))
