"""What is done to rows for the kernels that need more than a shift and one scale."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import describe
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import Layout, frozen
from widemargin.kernels.panels import SparseRows
from widemargin.runtime.jit import reduction

_SHORTEST = 1e-145  # length of a row whose squares lose no digits to underflow


def check_domain(kind: object, X: Matrix) -> None:
    if not describe(kind).non_negative:
        return
    stored = X.data if sp.issparse(X) else X.reshape(-1)
    if stored.min(initial=0) < 0:
        first = int((stored < 0).argmax())
        column = X.indices[first] if sp.issparse(X) else first % X.shape[1]
        raise ValueError(
            f"Negative values in data: the {kind} kernel is for counts and histograms, but column "
            f"{column} of X holds {stored[first]:g}. Do not centre the features, or use "
            "kernel='laplacian'."
        )


def by_column(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """values[columns], with zero beyond their end: a file's rows may be wider than its model."""
    return np.where(columns < len(values), values.take(columns, mode="clip"), 0.0)


@reduction
def _sums_of_squares(values: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        row, total = values[starts[i] : starts[i + 1]], 0.0
        for k in range(len(row)):
            total += np.float64(row[k]) ** 2
        out[i] = total


def row_lengths(X: Any) -> np.ndarray:
    """Of a matrix or `SparseRows`. A row of zeros gets 1, so that it can be divided."""
    if isinstance(X, np.ndarray):
        values, starts = X.reshape(-1), np.arange(len(X) + 1) * X.shape[1]
    else:
        values, starts = (X.data, X.indptr) if sp.issparse(X) else (X.values, X.starts)
    lengths = np.empty(len(starts) - 1)
    _sums_of_squares(frozen(values), frozen(starts, np.int64), lengths)
    np.sqrt(lengths, out=lengths)
    for i in np.flatnonzero((lengths < _SHORTEST) | (lengths == np.inf)):
        lengths[i] = np.hypot.reduce(values[starts[i] : starts[i + 1]], dtype=float, initial=0) or 1
    return lengths


def unit_rows(source: Any) -> Any:
    """Of rows that have no shift."""
    if isinstance(source, SparseRows):
        values = source.values / row_lengths(source).repeat(np.diff(source.starts))
    else:
        values = source.values / row_lengths(source.values)[:, None]
    return source._replace(values=frozen(values))


def split_signs(source: Any) -> SparseRows:
    """Feature k becomes 2 k where it is positive, and 2 k + 1, negated, where it is negative.

    That changes no L1 distance. With no negative values, the minimum of a value and an absent
    one is zero, so a sum of minima needs the stored entries only.
    """
    features = 2 * source.features + (source.values < 0)
    return SparseRows(frozen(abs(source.values)), frozen(features, np.uint32), source.starts)


class Preparation:
    """Checks the domain, and applies a gamma by feature.

    It is chosen once from the training rows or the support vectors, then applied to any rows.
    """

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        self._function, self._centring = function, None
        if function.by_feature:  # centred first, or scaling would round away a timestamp's digits
            self._centring, self._scales = Layout(X, function.centred), function.column_scales()

    def __call__(self, X: Matrix) -> Matrix:
        check_domain(self._function.kind, X)
        if self._centring is None:
            return X
        with np.errstate(over="ignore", invalid="ignore"):
            moved = self._centring.shifted(X)
            if not sp.issparse(X):
                scales = by_column(self._scales, np.arange(X.shape[1]))
                return np.multiply(moved, scales, out=None if moved is X else moved)
            values = moved.data * by_column(self._scales, moved.indices)
        scaled = sp.csr_array((values, moved.indices.copy(), moved.indptr.copy()), X.shape)
        scaled.eliminate_zeros()
        return scaled
