"""Columns that name things and measure nothing, and the groups of rows that they reveal.

If rows of one patient are both trained on and scored, the score measures memory. So an identifier
that recurs is no feature, and its rows stay in one fold.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from widemargin.fitting.folds import FOLDS, join_groups

FEW = 20  # different values, which are no sign of an identifier
_ID = re.compile(r"\b(id|ids|uuid|guid)$|^id\b")
_POSTAL = re.compile(r"\b(zip|zipcode|postcode|postal code)$")
_SERIAL = re.compile(r"(\b(no|nr|number|index|key|code|row|phone)|#)$|^(unnamed \d+|serial)$")
_MEASURE = re.compile(r"\b(year|month|week|day|hour|time|step|age|t|x)s?\b")
_INDIVIDUAL = re.compile(
    r"(patient|subject|subj|participant|person|individual|respondent|customer|client|user|student"
    r"|employee|speaker|donor|animal|mrn)? ?(id|no|nr|num|number|code|key|name|#)?"
)
# An id under one of these names stands for a kind of thing, which new rows will have too.
_CATEGORY = re.compile(r"\b(category|type|class|kind|status|level|country|state|region|city)\b")
_ALIKE = 0.5  # the share of a column's variance that lies between groups, if their rows are alike
_MOST_COMPARED = 30  # columns
_LARGEST_GROUP = 1 / 3  # of the rows; with a larger one, folds would be too uneven


def _words(name: Any) -> str:
    spaced = re.sub(r"(?<=[^\WA-Z_])(?=[A-Z])", " ", str(name))
    return re.sub(r"[\s_.:-]+", " ", spaced).strip().lower()


def is_code(name: Any) -> bool:
    """Whether whole numbers under this name are labels, and not amounts."""
    return bool(_ID.search(words := _words(name)) or _POSTAL.search(words))


def counts_rows(name: Any, rows: int, extent: float) -> bool:
    """Whether different whole numbers are serial. In a sorted file, those give the answers away."""
    words = _words(name)
    if _SERIAL.search(words) or (words == "column 1" and rows >= 5 * FEW):
        return True
    return rows >= FEW and extent < 1.5 * rows and not _MEASURE.search(words)


def _names_individuals(name: Any) -> bool:
    match = _INDIVIDUAL.fullmatch(_words(name))
    return bool(match and (match[1] or match[2] == "id"))


def could_be_code(name: Any) -> bool:
    return is_code(name) or _names_individuals(name)


def _recurring_labels(column: pd.Series) -> tuple[int, bool]:
    """How many labels there are, if some recur, or else 0; and whether they look like codes."""
    labels = column.dropna().unique()
    if len(labels) == column.count() or column.dtype.kind == "M":
        return 0, False
    if column.dtype.kind == "f":
        return len(labels) * bool((labels == labels.round()).all()), True
    return len(labels), all(re.search(r"\d", str(label)) for label in labels[:FEW])


def find_by_name(values: pd.DataFrame, names: Iterable[Any]) -> list[Any]:
    """The identifiers that recur, by their names: those of individuals first, then the finest."""
    found = {}
    for name in names:
        is_individual, words = _names_individuals(name), _words(name)
        if is_individual or (_ID.search(words) and not _CATEGORY.search(words)):
            count, are_codes = _recurring_labels(values[name])
            if count > FEW or (count >= FOLDS and is_individual and are_codes):
                found[name] = not is_individual, -count
    return sorted(found, key=found.__getitem__)


def _likeness(groups: np.ndarray, columns: Iterable[np.ndarray]) -> np.ndarray:
    """For each column, the share of its variance between groups, less what chance would give."""
    sizes, shares = np.bincount(groups), []
    for column in columns:
        column = np.nan_to_num(column - np.nanmean(column))
        total = column @ column
        within = total - (np.bincount(groups, column) ** 2 / sizes.clip(1)).sum()
        freedom = len(groups) - np.count_nonzero(sizes)
        shares.append(1 - (within / freedom) / (total / (len(groups) - 1)))
    return np.array(shares)


def find_by_likeness(values: pd.DataFrame, names: Iterable[Any], y: np.ndarray) -> list[Any]:
    """The finest column of codes whose rows agree in the target and in most other numbers.

    The rows of a measurement such as age agree too, but they also agree with those of the next age.
    """
    numbers = values.select_dtypes(float).iloc[:, : 4 * _MOST_COMPARED]
    numbers = numbers.loc[:, numbers.max() > numbers.min()]
    target = y if y.dtype.kind == "f" else 1.0 * (y == pd.Series(y).mode()[0])
    found = {}
    for name in list(names)[: 4 * _MOST_COMPARED]:
        count, are_codes = _recurring_labels(values[name])
        others = [numbers[other].to_numpy() for other in numbers if other != name][:_MOST_COMPARED]
        if not (are_codes and FEW <= count <= len(y) / 1.5 and len(others) > 2):
            continue
        codes = pd.factorize(values[name], sort=True, use_na_sentinel=False)[0]
        sizes = np.bincount(codes)  # a count has one common value, and many that are alone
        if np.median(sizes) < 2 or sizes.max() > len(y) / 10 or _POSTAL.search(_words(name)):
            continue
        if _likeness(codes, [target])[0] < _ALIKE:
            continue
        likeness = _likeness(codes, others)
        neighbours = _likeness(codes // 5, others) if name in numbers else 0
        if np.mean((likeness > _ALIKE) & (neighbours < likeness / 2)) > 0.5:
            found[name] = count
    return sorted(found, key=found.__getitem__)[-1:]


def number_groups(column: pd.Series) -> np.ndarray:
    """A number for each row's group. A row with no value stands alone."""
    codes = pd.factorize(column)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def join_if_even(groups: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """Both groupings at once, unless that would chain too many rows together."""
    joined = join_groups(groups, others)
    sizes = np.bincount(joined)
    most = max(_LARGEST_GROUP * len(groups), np.bincount(groups).max())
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
