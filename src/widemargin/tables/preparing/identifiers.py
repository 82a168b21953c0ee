"""Columns that name things and measure nothing, and the groups of rows that they reveal.

If rows of one patient are both trained on and scored, the score measures memory. So an identifier
that recurs is no feature, and its rows stay in one fold.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from widemargin.fitting.folds import FOLDS, join_groups
from widemargin.tables.preparing.prose import tokens

FEW = 20  # different values, which are no sign of an identifier
_ID = re.compile(r"\b(id|ids|uuid|guid)$|^id\b")
_POSTAL = re.compile(r"\b(zip|zipcode|postcode|postal code)$")
_SERIAL = re.compile(
    r"(\b(no|nr|number|index|idx|key|code|row( ?(names?|num|id))?|phone)|#)$|^(unnamed \d+|serial)$"
)
_NEIGHBOURS = 24  # pairs; chance gives half as many ties, and none at all once in 100,000 times
_MEASURE = re.compile(r"\b(year|month|week|day|hour|time|step|age|t|x)s?\b")
_INDIVIDUAL = re.compile(
    r"(patient|subject|subj|participant|person|individual|respondent|customer|client|user|student"
    r"|employee|speaker|donor|animal|mrn)? ?(id|no|nr|num|number|code|key|name|#)?"
)
# A column with one of these names stands for a kind of thing, which new rows will have too.
_CATEGORY = re.compile(
    r"\b(category|type|class|kind|status|level|country|state|region|city|town|sku|product)\b"
)
_NAMES = re.compile(r"(name|author|owner|address|street|e ?mail|url|link|path|file)s?$")
_WRITING = re.compile(
    r"\b(text|title|headline|subject|description|desc|summary|comment|remark|note|message|review"
    r"|query|question|memo|product|item)s?\b"
)
_PHRASE, _SENTENCE = 1.5, 6  # words, on average; a full name with a title has about four
_FORMS = 3  # wordings; with so few, the texts differ in little but their numbers
_SAMPLE_TEXTS = 500
_DIGIT = re.compile(r"\d")
_FIRST_SPACELESS = "\u0e00"  # Thai; a later letter that is a token by itself needs no spaces either
# Shares of a column's variance that lie between groups, if their rows are related, alike, or equal.
_RELATED, _ALIKE, _FIXED = 0.3, 0.6, 0.95
_MOST_COMPARED = 60  # columns at each end of the table
_LARGEST_GROUP = 1 / 3  # of the rows; with a larger one, folds would be too uneven


@lru_cache(1 << 17, typed=True)  # each fold asks again, of every column
def _words(name: Any) -> str:
    spaced = re.sub(r"(?<=[^\WA-Z_])(?=[A-Z])", " ", str(name))
    return re.sub(r"[\s_.:-]+", " ", spaced).strip().lower()


def is_code(name: Any) -> bool:
    """Whether whole numbers under this name are labels, and not amounts."""
    return bool(_ID.search(words := _words(name)) or _POSTAL.search(words))


def counts_rows(name: Any, values: np.ndarray) -> bool:
    """Whether different whole numbers are serial. In a sorted file, those give the answers away.

    A counter has holes once its table is filtered or sampled. But it still starts low, and has so
    many neighbours, one apart, that a measurement would have had ties too.
    """
    words, ordered = _words(name), np.sort(values)
    rows, extent = len(ordered), ordered[-1] - ordered[0]
    if _SERIAL.search(words) or (words == "column 1" and rows >= 5 * FEW):
        return True
    is_full = rows >= FEW and extent < 1.5 * rows
    is_thinned = 0 <= ordered[0] < extent and (np.diff(ordered) == 1).sum() >= _NEIGHBOURS
    return bool(is_full or is_thinned) and not _MEASURE.search(words)


def _names_individuals(name: Any) -> bool:
    match = _INDIVIDUAL.fullmatch(_words(name))
    return bool(match and (match[1] or match[2] == "id"))


def could_be_code(name: Any) -> bool:
    return is_code(name) or _names_individuals(name)


def is_prose(name: Any, texts: Sequence[str]) -> bool:
    """Whether a column's different texts are free text, and not names, codes or a filled-in form.

    The pieces of serial numbers would give away the order of the rows, and names recognise people.
    """
    texts, title = texts[:: 1 + len(texts) // _SAMPLE_TEXTS], _words(name)
    wordings = [
        tuple(t for t in tokens(text) if t[0].isalpha() and not _DIGIT.search(t)) for text in texts
    ]
    parts = [*chain.from_iterable(wordings)]
    if len(set(wordings)) <= _FORMS or (could_be_code(name) and not _WRITING.search(title)):
        return False
    is_spaceless = 2 * sum(t >= _FIRST_SPACELESS and len(t) == 1 for t in parts) > len(parts)
    spaced = [word for text in texts for word in text.split() if any(map(str.isalpha, word))]
    length = len(parts if is_spaceless else spaced) / len(texts)
    if _WRITING.search(title) or length >= _SENTENCE:
        return length >= _PHRASE
    are_capitalised = np.mean([word[0].isupper() for word in spaced]) > 2 / 3
    return length >= _PHRASE and not (are_capitalised or is_spaceless or _NAMES.search(title))


def _count_labels(column: pd.Series) -> int:
    """How many different texts or whole numbers there are, if some recur, or else 0."""
    labels = column.dropna().unique()
    is_label = column.dtype.kind != "M" and not (column.dtype.kind == "f" and (labels % 1).any())
    return len(labels) if is_label and len(labels) < column.count() else 0


def holds_prose(column: pd.Series) -> bool:
    return column.dtype == "category" and is_prose(column.name, column.cat.categories.tolist())


def find_by_name(values: pd.DataFrame, names: Iterable[Any]) -> list[Any]:
    """The identifiers that recur, by their names: those of individuals first, then the finest."""
    found = {}
    for name in names:
        is_individual, words = _names_individuals(name), _words(name)
        if is_individual or (_ID.search(words) and not _CATEGORY.search(words)):
            if holds_prose(values[name]):  # such as the subject of an email
                continue
            count, labels = _count_labels(values[name]), values[name].dropna().unique()[:FEW]
            are_codes = all(re.search(r"\d", str(label)) for label in labels)
            if count > FEW or (count >= FOLDS and is_individual and are_codes):
                found[name] = not is_individual, -count
    return sorted(found, key=found.__getitem__)


def _likeness(groups: np.ndarray, columns: pd.DataFrame) -> np.ndarray:
    """For each column, the share of its variance between groups, less what chance would give."""
    grouped = columns.groupby(groups)
    freedom = columns.count() - (grouped.count() > 0).sum()
    within = np.square(columns - grouped.transform("mean")).sum() / freedom
    return np.asarray(1 - within / columns.var())


def _ranks(column: pd.Series) -> np.ndarray:
    """Ranks, which no outlier can sway, or whether a row has the commonest category."""
    ranks = column.rank() if column.dtype.kind in "fM" else column.isin(column.mode()[:1])
    return ranks.to_numpy(float)


def find_by_likeness(values: pd.DataFrame, names: Iterable[Any], y: np.ndarray) -> list[Any]:
    """Of the columns that name individuals, by many labels with a few rows each, the coarsest.

    A label's rows have one target; or related targets, and much else in common. The rows of a
    measurement such as age are alike too, but they are also like those of the next age.
    """
    ends = values.iloc[:, np.unique(np.r_[:_MOST_COMPARED, -_MOST_COMPARED:0] % values.shape[1])]
    found, ranked = {}, cache(lambda name: _ranks(ends[name]))
    target = cache(lambda: _ranks(pd.Series(y)))
    for name in (name for name in names if name in ends.columns):
        count, words = _count_labels(column := values[name]), _words(name)
        if count < FEW or _CATEGORY.search(words) or _POSTAL.search(words):
            continue
        codes = pd.factorize(column, sort=True)[0]
        sizes = np.bincount(codes + 1)[codes + 1] * (codes >= 0)
        rows = sizes > 1
        if rows.sum() < max(2 * FEW, len(y) / 4) or sizes[rows].mean() > 2 * count:
            continue
        if not _likeness(codes[rows], pd.DataFrame(target()[rows]))[0] > _RELATED:
            continue
        others = (ranked(other) for other in ends if other != name)
        columns = pd.DataFrame(np.column_stack([target(), *others])[rows])
        likeness = _likeness(codes[rows], columns)
        is_own = column.dtype != float or _likeness(codes[rows] // 5, columns) < likeness / 2
        # An ordinary category can decide the target too, but it has many rows for each label.
        is_fixed = (is_own & (likeness > _FIXED))[0] and sizes[rows].mean() < min(FEW, count / 3)
        if is_fixed or (is_own & (likeness > _ALIKE))[1:].sum() > 1:
            found[name] = count
    return sorted(found, key=found.__getitem__)[:1]


def number_groups(column: pd.Series) -> np.ndarray:
    """A number for each row's group. A row with no value stands alone."""
    codes = pd.factorize(column)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def join_if_even(groups: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """Both groupings at once, unless that would chain too many rows together."""
    joined = join_groups(groups, others)
    sizes = np.bincount(joined)
    most = max(_LARGEST_GROUP * len(groups), int(np.bincount(groups).max()))
    return joined if sizes.max() <= most else None


def join_columns(
    values: pd.DataFrame, names: list[Any], groups: np.ndarray | None = None
) -> tuple[np.ndarray | None, list[Any]]:
    """The groups that as many of the columns as possible give, with `groups`; and those columns."""
    used, alone = [], np.arange(len(values))
    for name in names:
        own = number_groups(values[name])
        if (sizes := np.bincount(own)).max() > _LARGEST_GROUP * len(own) and len(sizes) > FEW:
            own = np.where(own == sizes.argmax(), 2 * len(own) + alone, own)  # it means "unknown"
        if (joined := own if groups is None else join_if_even(groups, own)) is not None:
            groups = joined
            used.append(name)
    return groups, used
