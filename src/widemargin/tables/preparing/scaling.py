"""What must be known before numbers are scaled: where to clip them, and whether they need it."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.layout import keep_columns
from widemargin.tuning.wild_values import find_wild

_WIDE = 20  # times the range of a column's middle half; a narrower column hides no wild value
_UNIT_ERROR = 0.01  # of a row's length, from rounding its values


def has_unit_rows(X: Any) -> bool:
    """Whether the rows are sparse and of length 1, as tf-idf is. Scaling would undo its weights."""
    X = sp.csr_array(X)
    with np.errstate(over="ignore"):
        lengths = np.array([abs(X).sum(axis=1), np.sqrt(X.power(2).sum(axis=1))])
    lengths = lengths[:, lengths[0] > 0]
    is_sparse = 0 < 2 * np.count_nonzero(X.data) < X.shape[0] * X.shape[1]
    return bool(is_sparse and (np.abs(lengths - 1) < _UNIT_ERROR).mean(axis=1).max() > 0.9)


def tame_limits(ordinary: np.ndarray) -> tuple[float, float]:
    """Where to clip wild values: as far beyond the ordinary ones as those range."""
    low, high = float(np.nanmin(ordinary)), float(np.nanmax(ordinary))
    return 2 * low - high, 2 * high - low


def wild_columns(X: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The columns that most rows have and that hold wild values, and the `tame_limits` of each."""
    columns, counts = np.unique(X.indices, return_counts=True)
    columns = columns[2 * counts > X.shape[0]]
    values = keep_columns(X, columns).toarray()
    least, lower, upper, greatest = np.quantile(values, [0, 0.25, 0.75, 1], axis=0).reshape(4, -1)
    suspects = np.flatnonzero(greatest / 2 - least / 2 > _WIDE * (upper / 2 - lower / 2))
    found = {j: values[~wild, j] for j in suspects if (wild := find_wild(values[:, j])).any()}
    return columns[list(found)], np.reshape([*map(tame_limits, found.values())], (-1, 2))
