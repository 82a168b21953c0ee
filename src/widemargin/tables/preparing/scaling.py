"""What must be known before numbers are scaled: which are wild, and whether they need it."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.layout import keep_columns

# Programs write these, or their negatives, where they have no value.
FILL_VALUES = {10.0**digits - step for digits in range(2, 11) for step in (1, 0.1, 0.01)}
HUGE = 1e15  # so is anything larger: 1e20, or 9.97e36 in netCDF
_JUMP = 20.0  # a wild value is this many times as far from the middle as the last ordinary one
_RARE = 0.01  # the share of rows that such a jump may cut off; more need a greater one
_UNIT_ERROR = 0.01  # of a row's length, from rounding its values


def is_fill(values: np.ndarray) -> np.ndarray:
    return np.isin(np.abs(values), list(FILL_VALUES)) | (np.abs(values) >= HUGE)


def _before_jump(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The different values, less any that lie beyond a wide empty stretch."""
    distances = np.abs(levels - levels[(len(levels) - 1) // 2])
    order = distances.argsort()
    distances, beyond = distances[order], counts.sum() - counts[order].cumsum()[:-1]
    needed = _JUMP * np.maximum(1, (beyond - 2) / (_RARE * counts.sum())) ** 2
    kept = np.arange(1, len(levels))
    needed[kept < 10] *= 100  # among so few, a gap is no surprise
    jumps = (distances[1:] > needed * distances[:-1]) & (kept >= max(3, len(levels) / 2))
    return levels[order[: kept[jumps][0]]] if jumps.any() else levels


def find_wild(values: np.ndarray) -> np.ndarray:
    """Whether each value is a fill value, such as -9999, or a slip far from all the others.

    A long tail is not wild, since it has no wide gap.
    """
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    nines = np.isin(np.abs(levels), list(FILL_VALUES))
    if np.count_nonzero(~nines) < 2:
        return np.zeros(values.shape, bool)
    usual = _before_jump(levels[~nines], counts[~nines])
    low, high = usual.min(), usual.max()
    least = 0 if low >= 0 else low - (high - low) / 2
    near = levels[nines & (levels >= least) & (levels <= high + 2 * (high - low))]
    return (values < near.min(initial=low)) | (values > near.max(initial=high))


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
    suspects = np.flatnonzero(greatest / 2 - least / 2 > _JUMP * (upper / 2 - lower / 2))
    found = {j: values[~wild, j] for j in suspects if (wild := find_wild(values[:, j])).any()}
    return columns[list(found)], np.reshape([*map(tame_limits, found.values())], (-1, 2))
