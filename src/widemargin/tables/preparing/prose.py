"""Free text as tf-idf: of its words and pairs of words, and of the pieces of its words.

Pieces are runs of a few characters, which link misspelled and inflected words. A term that occurs
n times in a text has the value (1 + ln n) * idf. Words and pieces each get one length, and together
have length 1, so two unrelated texts are as far apart as two categories.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, pairwise, repeat
from typing import Any

import numpy as np
import scipy.sparse as sp

# A word, in a script that puts spaces between words; or any other character by itself, such as a
# mark, an emoji or a Chinese character. Unlike \w, the ranges mean the same to every regex engine.
TOKEN = re.compile("[0-9a-z_\xc0-\u0dff\u10a0-\u1fff\uac00-\ud7af]+|[^ ]")
PIECE_LENGTHS = range(1, 5)
_MOST_TERMS = 50_000  # of each sort; a linear model keeps a weight for each, in every class
_LEAST_TEXTS = 2  # a term of one text could only identify it
_LONG = 100  # tokens; in longer texts, pieces cost five times the words and add no accuracy
_SAMPLE_CHARACTERS = 5_000_000  # the terms come from this much text, which bounds the memory


def tokens(text: str) -> list[str]:
    """Of a text that `cells.tidy` has seen, so that its only blank is the space."""
    return TOKEN.findall(text.casefold())


def words(parts: list[str]) -> list[str]:
    """The tokens, and each pair of neighbours."""
    return [*parts, *map(" ".join, pairwise(parts))]


def pieces(token: str) -> list[str]:
    padded = f" {token} "
    return [padded[j : j + n] for n in PIECE_LENGTHS for j in range(len(padded) - n + 1)]


Places = Mapping[str, int]  # of the terms, among the columns


def _count(rows: Iterable[Iterable[str]], known: Places | None) -> tuple[Any, Places]:
    """A matrix of how often each row has each term, and the terms: those `known`, or else all."""
    found: list[int] = []
    starts = [0]
    places = defaultdict(count().__next__) if known is None else known
    for terms in rows:
        is_open = known is None
        found += map(places.__getitem__, terms) if is_open else map(places.get, terms, repeat(-1))
        starts.append(len(found))
    columns = np.array(found, np.int32)
    is_known = columns >= 0
    ends = np.append(0, is_known.cumsum())[starts].astype(np.int32)
    parts = np.ones(ends[-1], np.float32), columns[is_known], ends
    counts = sp.csr_array(parts, (len(starts) - 1, len(places)))
    counts.sum_duplicates()
    return counts, places


def _count_words(texts: Sequence[str], known: Places | None) -> tuple[Any, Places]:
    return _count(map(words, map(tokens, texts)), known)


def _count_pieces(texts: Sequence[str], known: Places | None) -> tuple[Any, Places]:
    """Among several texts, each different token is cut up only once."""
    if len(texts) == 1:
        return _count([chain.from_iterable(map(pieces, tokens(texts[0])))], known)
    by_text, different = _count(map(tokens, texts), None)
    by_token, terms = _count(map(pieces, different), known)
    return by_text @ by_token, terms


def _commonest(counts: sp.csr_array, places: Places) -> tuple[list[str], np.ndarray]:
    """The terms to keep, and the smoothed idf of each."""
    terms = list(places)
    texts = np.bincount(counts.indices, minlength=len(terms))
    kept = np.argsort(-texts, kind="stable")[:_MOST_TERMS]
    kept = kept[texts[kept] >= _LEAST_TEXTS]
    return [terms[j] for j in kept.tolist()], 1 + np.log((1 + counts.shape[0]) / (1 + texts[kept]))


def learn_terms(texts: Sequence[str]) -> dict[str, Any]:
    """The `words` and `pieces` that recur among different texts, with the weights of each."""
    texts = texts[:: 1 + sum(map(len, texts)) // _SAMPLE_CHARACTERS]
    is_long = np.mean([len(tokens(text)) for text in texts[:: 1 + len(texts) // 1000]]) > _LONG
    found = (
        *_commonest(*_count_words(texts, None)),
        *_commonest(*_count_pieces([] if is_long else texts, None)),
    )
    return dict(zip(("words", "word_weights", "pieces", "piece_weights"), found, strict=True))


def _weighted(counts: sp.csr_array, weights: np.ndarray, length: float) -> sp.csr_array:
    counts.sort_indices()
    values, sizes = 1 + np.log(counts.data, dtype=float), np.diff(counts.indptr)
    values *= weights[counts.indices]
    rows = np.arange(len(sizes)).repeat(sizes)
    values *= length / np.sqrt(np.bincount(rows, values * values))[rows]
    return sp.csr_array((values, counts.indices, counts.indptr), counts.shape)


class Vectoriser:
    """Gives the features of each text: first those of a plan's words, then those of its pieces."""

    def __init__(self, plan: Mapping[str, Any]) -> None:
        self._sorts = [
            (counter, dict(zip(plan[f"{sort}s"], count())), plan[f"{sort}_weights"])
            for sort, counter in (("word", _count_words), ("piece", _count_pieces))
            if plan[f"{sort}s"]
        ]

    def __call__(self, texts: Sequence[str]) -> sp.csr_array:
        blocks = [
            _weighted(counter(texts, places)[0], weights, len(self._sorts) ** -0.5)
            for counter, places, weights in self._sorts
        ]
        return sp.hstack(blocks, format="csr")
