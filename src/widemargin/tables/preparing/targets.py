"""Whether a column holds classes or quantities."""

import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from widemargin.tables.cells import distinct, shown, tidy
from widemargin.tables.preparing.categories import NEW, count_categories, encode_categories

CLASSIFICATION, REGRESSION, OUTLIERS = "classification", "regression", "outliers"
_FEW = 20
_POSITIVE = {"1", "yes", "y", "true", "t", "positive", "pos"}
_NUMBER = re.compile(
    r"[-+]?(0|[1-9][0-9]*)(\.0*|\.?[0-9]*[eE]\+[0-9]+)?"
)  # and not a code, as 007 is
_PADDED = re.compile(r"0[0-9]+")


def _names_classes(values: np.ndarray) -> bool:
    """A few whole numbers that recur do, and so do many that run on and are all common."""
    labels, counts = np.unique(values, return_counts=True)
    if len(labels) <= 2:
        return True
    if (labels != labels.round()).any() or len(values) < 2 * len(labels):
        return False
    is_run = labels[0] in (0, 1) and labels[-1] - labels[0] == len(labels) - 1
    return bool(len(labels) <= _FEW or (is_run and counts.min() >= max(3, counts.mean() / 4)))


def could_be_either(y: Any) -> bool:
    """Whether y holds whole numbers that might as well be grades or counts as codes."""
    return y.dtype.kind in "if" and (y == y.round()).all() and 2 < len(np.unique(y)) <= len(y) / 10


def _classes(column: pd.Series) -> np.ndarray:
    """Labels as they are written, except that plain whole numbers become integers."""
    categories = list(count_categories(column))
    numbers = [float(text) if _NUMBER.fullmatch(text) else 0.5 for text in categories]
    are_whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
    labels = np.array(numbers, np.int64) if are_whole else np.array(categories, object)
    return labels[encode_categories(column, categories)]


def read_targets(
    column: pd.Series, task: str | None, written: pd.Series | None = None
) -> tuple[str, np.ndarray]:
    """The task, if it is not given, and y, from a column's values and how they were `written`."""
    name = shown(column.name)
    if not len(column):
        raise ValueError(f"no row has a value for {name}")
    if column.dtype.kind == "M":
        raise ValueError(f"{name} holds dates; a target must hold classes or numbers")
    is_guess = task is None
    if task is None:
        is_quantity = column.dtype.kind == "f" and not _names_classes(column.to_numpy())
        if is_quantity and written is not None and (column == column.round()).all():
            texts = distinct(written)[1]
            is_quantity = not (any(map(_PADDED.fullmatch, texts)) and 5 * len(texts) < len(column))
        task = REGRESSION if is_quantity else CLASSIFICATION
    if task == REGRESSION:
        if column.min() == column.max():
            raise ValueError(f"{name} is {tidy(column.min())} in every row")
        return task, column.to_numpy()
    y = _classes(column if written is None else written)
    counts = pd.Series(y).value_counts()
    if len(counts) == 1:
        raise ValueError(f"there is only one class (every label is {y[0]}); two are needed")
    if is_guess and len(counts) > max(_FEW, len(y) / 2):
        raise ValueError(
            f"{name} has {len(counts):,} different values in {len(y):,} rows, which is too many "
            f"for classes; the first is {shown(column.iloc[0])}"
        )
    return task, y


def positive_class(y: np.ndarray) -> Any:
    """Of two classes, the one that says yes, or else the rarer."""
    labels = pd.Series(y).value_counts().sort_index().sort_values(kind="stable").index.tolist()
    is_coded = labels in ([1, 2], [2, 1])
    return next((x for x in labels if str(x).lower() in _POSITIVE and not is_coded), labels[0])


def task_of(model: Any) -> str:
    if is_regressor(model):
        return REGRESSION
    return CLASSIFICATION if hasattr(model, "classes_") else OUTLIERS


def match_classes(answers: pd.Series, classes: np.ndarray) -> np.ndarray:
    """Each answer as the model spells it, or as it stands if it is new, or None if missing."""
    codes = encode_categories(answers, [tidy(label) for label in classes.tolist()])
    y = np.full(len(codes), None)
    y[codes >= 0] = classes[codes[codes >= 0]]
    y[codes == NEW] = [tidy(answer) for answer in answers[codes == NEW]]
    return y
