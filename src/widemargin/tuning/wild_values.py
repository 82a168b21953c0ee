"""Which values stand for no measurement, as -9999 among prices does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.wild_targets import find_fill_values
from widemargin.kernels.layout import keep_columns

# Programs write these, or their negatives, where they have no value.
CODES = [10.0**digits - step for digits in range(2, 11) for step in (1, 0.1, 0.01)]
CODES += [2.0**bits - step for bits in (15, 16, 31) for step in (0, 1)]
_PRICES = [-99, -99.99, 99, 99.99, 999, 999.99]  # codes that are often real too
HUGE = 1e15  # anything larger is a code too, if it is wild: 1e20, or 9.97e36 in netCDF
_TIERS = 20  # different values; among fewer, a wide gap is no surprise
_FOLDS, _MOST_ROWS, _DEPTH = 3, 2000, 4  # of the quick test of whether features predict a value


def is_fill(values: np.ndarray) -> np.ndarray:
    return np.isin(np.abs(values), CODES) | (np.abs(values) >= HUGE)


def find_wild(values: np.ndarray) -> np.ndarray:
    """Whether each value is a code such as -9999 outside the others' range, or a far slip.

    Far values that recur and vary are data, and so is 99 among tiers or prices that end in 9.
    """
    levels, counts = np.unique(known := values[np.isfinite(values)], return_counts=True)
    if len(levels) < 3:
        return np.zeros(values.shape, bool)
    far, is_code = np.isin(levels, known[find_fill_values(known)]), np.isin(abs(levels), CODES)
    far &= is_fill(levels) | (np.count_nonzero(far & ~is_fill(levels) & (counts > 1)) < 2)
    if len(usual := levels[~far & ~is_code]) > 1:
        low, high, span = usual[0], usual[-1], usual[-1] - usual[0]
        far |= is_code & (levels < (0 if low >= 0 else low - span / 2))
        are_prices = np.mean([f"{level:.10g}".endswith("9") for level in usual[-_TIERS:]]) > 0.5
        if not (are_prices or len(usual) < min(_TIERS, span)):
            far |= is_code & (levels > high + 2 * span)
    return np.isin(values, levels[far])


def _is_predicted(rows: np.ndarray, X: Any) -> bool:
    """Whether a small tree can pick out these rows from their features, unseen."""
    from sklearn.model_selection import cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    order = np.random.default_rng(0).permutation(len(rows))
    sides = [order[rows[order] == side][:_MOST_ROWS] for side in (True, False)]
    if min(map(len, sides)) < _FOLDS:
        return False
    X, rows = sp.csr_array(X[chosen := np.concatenate(sides)]), rows[chosen]
    X = sp.csr_matrix(keep_columns(X, np.union1d(X.indices, [0])).arcsinh())  # to fit in float32
    tree = DecisionTreeClassifier(max_depth=_DEPTH, random_state=0)
    return bool(cross_val_score(tree, X, rows, cv=_FOLDS, scoring="f1").mean() > 0.5)


def find_wild_targets(y: np.ndarray, features: Callable[[], Any] | None) -> np.ndarray:
    """As `find_wild`. But a value that may be real is data, if the features predict it."""
    wild = find_wild(y)
    for value in np.unique(y[wild & (~is_fill(y) | np.isin(y, _PRICES))]):
        wild[y == value] = features is None or not _is_predicted(y == value, features())
    return wild
