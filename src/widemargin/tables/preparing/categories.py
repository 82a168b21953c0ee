"""Which spellings are the same category."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from widemargin.tables.cells import distinct, is_missing

MISSING, NEW = -1, -2
_ANSWERS = {"y", "n", "no", "m", "f", "t", "ok"}
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d*)(\.0*)?")


def fold(text: str, numbers: bool = True) -> str:
    """A category without case, width and a final stop; with `numbers`, without needless zeros."""
    text = unicodedata.normalize("NFKC", text)
    if numbers and _NUMBER.fullmatch(text):
        text = re.sub(r"^\+?0*(?=\d)", "", text.rstrip("0") if "." in text else text)
    return text.casefold().translate(_STRAIGHT).removesuffix(".") or text


def count_categories(column: pd.Series) -> dict[str, int]:
    """Rows by category, most first. Each category goes by its commonest spelling.

    Among whole numbers 1.0 is 1, but among codes 038 is not 38, nor is 1.10 1.1.
    """
    codes, texts = distinct(column)
    are_whole = all(map(_WHOLE.fullmatch, filter(None, texts)))
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(texts, np.bincount(codes + 1)[1:].tolist(), strict=False):
        if text:
            spellings[fold(text, are_whole)][text] += count
    if _case_matters(spellings):
        groups = [Counter({text: n}) for group in spellings.values() for text, n in group.items()]
    else:
        groups = list(spellings.values())
    counts = {min(group, key=lambda text: (-group[text], text)): group.total() for group in groups}
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


def _case_matters(spellings: dict[str, Counter[str]]) -> bool:
    """As it does for letters and genotypes, where both "Aa" and "aa" are common."""
    return any(
        len(key) <= 2
        and key.isalpha()
        and key not in _ANSWERS
        and len(group) > 1
        and 5 * max(group.values()) <= 4 * group.total()
        for key, group in spellings.items()
    )


class Categories:
    """Finds texts among some categories. An exact match comes first."""

    def __init__(self, categories: Sequence[str]) -> None:
        self.exact = {text: place for place, text in enumerate(categories)}

    @cached_property
    def loose(self) -> dict[str, int]:
        return {fold(text): place for text, place in reversed(self.exact.items())}

    def _find(self, text: str) -> int:
        if text in self.exact:
            return self.exact[text]
        return MISSING if is_missing(text) else self.loose.get(fold(text), NEW)

    def encode(self, codes: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        """For each of `texts[codes]`, its place among the categories, or MISSING or NEW."""
        return np.array([self._find(text) for text in texts])[codes]


def encode_categories(column: pd.Series, categories: Sequence[str]) -> np.ndarray:
    return Categories(categories).encode(*distinct(column))
