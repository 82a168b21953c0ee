"""Whether a column holds classes or quantities."""

import numpy as np
import pandas as pd

from widemargin.tables.categories import count_categories, encode_categories
from widemargin.tables.cells import place, shown, tidy

CLASSIFICATION, REGRESSION, OUTLIERS = "classification", "regression", "outliers"
_FEW = 20


def _names_classes(values: np.ndarray) -> bool:
    """A few whole numbers that recur do, and so do many that run on and are all common."""
    labels, counts = np.unique(values, return_counts=True)
    if len(labels) <= 2:
        return True
    if (labels != labels.round()).any() or len(values) < 2 * len(labels):
        return False
    is_run = labels[0] in (0, 1) and labels[-1] - labels[0] == len(labels) - 1
    return len(labels) <= _FEW or (is_run and counts.min() >= max(3, counts.mean() / 4))


def _classes(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "f":
        values = column.to_numpy()
        if (values == values.round()).all() and np.abs(values).max() <= 2**53:
            return values.astype(np.int64)
    categories = list(count_categories(column))
    y = np.array(categories, object)[encode_categories(column, categories)]
    if all(tidy(text).removeprefix("-").isdecimal() and len(text) < 16 for text in categories):
        return y.astype(np.int64)
    return y


def read_targets(column: pd.Series, task: str | None) -> tuple[str, np.ndarray]:
    """The task, if it is not given, and y. The column has been converted, and has no gaps."""
    name = shown(column.name)
    if not len(column):
        raise ValueError(f"no row has a value for {name}")
    if column.dtype.kind == "M":
        raise ValueError(f"{name} holds dates; a target must hold classes or numbers")
    if task is None:
        is_quantity = column.dtype.kind == "f" and not _names_classes(column.to_numpy())
        task = REGRESSION if is_quantity else CLASSIFICATION
    if task == REGRESSION:
        if column.min() == column.max():
            raise ValueError(f"{name} is {tidy(column.min())} in every row")
        return task, column.to_numpy()
    y = _classes(column)
    counts = pd.Series(y).value_counts()
    if len(counts) == 1:
        raise ValueError(f"there is only one class (every label is {y[0]}); two are needed")
    if len(counts) > max(_FEW, len(y) / 2):
        raise ValueError(
            f"{name} has {len(counts):,} different values in {len(y):,} rows, too many for classes, "
            f"such as {shown(column.iloc[0])} in {place(column, 0)}"
        )
    return task, y
