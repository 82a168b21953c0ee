"""A column that predicts the target almost alone, as one that was filled in afterwards would."""

from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.cells import shown
from widemargin.tables.preparing.targets import CLASSIFICATION
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.importance import sample_rows

_ROWS, _LEAST_ROWS, _MOST_COLUMNS = 5000, 40, 1000
_ROWS_IN_A_BIN = 10
_SUSPECT = 0.9  # of the way from a constant prediction to a perfect one


def _bins(column: pd.Series) -> np.ndarray:
    """Categories, or runs of neighbouring values, numbered from 1. Gaps, which can leak, are 0."""
    codes, values = pd.factorize(column, sort=True)
    if column.dtype == "category" or len(values) * _ROWS_IN_A_BIN <= column.count():
        return codes + 1
    before, known = np.append(0, np.bincount(codes + 1)[1:-1].cumsum()), column.count()
    return np.append(1 + before * (known // _ROWS_IN_A_BIN) // known, 0)[codes]


def _skill(bins: np.ndarray, y: np.ndarray, halves: np.ndarray) -> float:
    """How well each half of the rows is predicted from the other half's rows in the same bin.

    That is R squared for quantities, and for classes the same scaling of balanced accuracy.
    """
    size, classes = bins.max() + 1, y.max() + 1
    own, other = bins + size * halves, bins + size * (1 - halves)
    if y.dtype.kind == "f":
        means = np.bincount(own, y, 2 * size) / np.bincount(own, minlength=2 * size).clip(1)
        return float(1 - np.square(y - means[other]).sum() / np.square(y).sum())
    weights = 1 / np.bincount(y)[y]
    votes = np.bincount(own * classes + y, weights, 2 * size * classes).reshape(2 * size, classes)
    return float((weights @ (votes.argmax(axis=1)[other] == y) - 1) / (classes - 1))


def find_leak(data: TrainingData, model: Any, groups: np.ndarray) -> str:
    """A sentence about the column that does best alone, if that is nearly perfect."""
    plans = model.encoder_.used_plans
    names = [plan["name"] for plan in plans if plan["kind"] != "prose"]
    rows = sample_rows(data, np.arange(len(data.X)), _ROWS)
    X, y = (sample := data.take(rows)).X, pd.Series(sample.y)
    if data.task == CLASSIFICATION:  # a class of a few rows cannot be learned from half of them
        is_common = (y.map(y.value_counts()) >= _ROWS_IN_A_BIN).to_numpy()
        X, rows, target = X[is_common], rows[is_common], pd.factorize(y[is_common])[0]
    else:  # ranks, which a long tail cannot sway
        target = (y.rank() - (len(y) + 1) / 2).to_numpy()
    if not (1 < len(plans) <= _MOST_COLUMNS and names and len(X) >= _LEAST_ROWS and np.ptp(target)):
        return ""
    halves = np.random.default_rng(0).permutation(len(rows))[pd.factorize(groups[rows])[0]] % 2
    skills = {name: _skill(_bins(X[name]), target, halves) for name in names}
    best, *others = sorted(names, key=lambda name: -skills[name])
    if skills[best] < _SUSPECT:
        return ""
    more = sum(skills[name] >= _SUSPECT for name in others)
    return (
        f"{shown(best)} predicts the target almost alone{f' (as do {more} more)' * bool(more)}: it "
        f"removes {skills[best]:.0%} of the baseline's error. If it is not known before the target "
        "is, it is a leak; --ignore sets it aside"
    )
