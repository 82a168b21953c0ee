"""Which spellings are the same category."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from widemargin.tables.cells import distinct, fold, is_missing

MISSING, NEW = -1, -2
_ANSWERS = {"y", "n", "no", "m", "f", "t", "ok"}


def count_categories(column: pd.Series) -> dict[str, int]:
    """Rows by category, most first. Each category goes by its commonest spelling."""
    codes, texts = distinct(column)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(texts, np.bincount(codes + 1)[1:].tolist(), strict=False):
        if not is_missing(text):
            spellings[fold(text)][text] += count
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


def encode_categories(column: pd.Series, categories: Sequence[str]) -> np.ndarray:
    """For each row, its place among `categories`, or MISSING or NEW."""
    exact = {text: place for place, text in enumerate(categories)}
    loose = {fold(text): place for text, place in reversed(exact.items())}
    codes, texts = distinct(column)
    places = [MISSING if is_missing(t) else exact.get(t, loose.get(fold(t), NEW)) for t in texts]
    return np.array(places)[codes]
