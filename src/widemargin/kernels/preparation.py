"""What is done to rows before they are laid out, for the kernels that need more than a shift."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import describe
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import Layout, frozen
from widemargin.kernels.panels import SparseRows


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


def _scale_columns(X: Matrix, scales: np.ndarray) -> Matrix:
    if not sp.issparse(X):
        return X * by_column(scales, np.arange(X.shape[1]))
    values = X.data * by_column(scales, X.indices)
    X = sp.csr_array((values, X.indices.copy(), X.indptr.copy()), X.shape)
    X.eliminate_zeros()
    return X


def _unit_rows(X: Matrix) -> Matrix:
    """Each row over its length; rows of zeros stay so. Its largest value goes first, for range."""
    if not sp.issparse(X):
        X = X / np.maximum(abs(X).max(axis=1, keepdims=True), 5e-324, dtype=np.float64)
        X /= np.sqrt(np.maximum(np.vecdot(X, X), 1))[:, None]
        return X
    rows, largest = np.arange(X.shape[0]).repeat(np.diff(X.indptr)), np.full(X.shape[0], 5e-324)
    np.maximum.at(largest, rows, abs(X.data).astype(np.float64))
    values = X.data / largest[rows]
    values /= np.sqrt(np.maximum(np.bincount(rows, values * values), 1))[rows]
    return sp.csr_array((values, X.indices, X.indptr), X.shape)


def split_signs(source: Any) -> SparseRows:
    """Feature k becomes 2 k where it is positive, and 2 k + 1, negated, where it is negative.

    That changes no L1 distance. With no negative values, the minimum of a value and an absent
    one is zero, so a sum of minima needs the stored entries only.
    """
    features = 2 * source.features + (source.values < 0)
    return SparseRows(frozen(abs(source.values)), frozen(features, np.uint32), source.starts)


class Preparation:
    """Chosen once from the training rows or the support vectors, then applied to any rows."""

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        self._function, self._centring = function, None
        if function.by_feature:  # centred first, or scaling would round away a timestamp's digits
            self._centring, self._scales = Layout(X, function.centred), function.column_scales()

    def __call__(self, X: Matrix) -> Matrix:
        check_domain(self._function.kind, X)
        if self._centring is None:
            return _unit_rows(X) if self._function.record.unit_rows else X
        with np.errstate(over="ignore", invalid="ignore"):
            return _scale_columns(self._centring.shifted(X), self._scales)
