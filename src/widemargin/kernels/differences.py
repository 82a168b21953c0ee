"""Kernels that decay, on data so spread out that the usual sums keep too few digits.

Two rows' separation is a sum over the columns. Only those with far-out values need differences,
which cost far more; the others go through the usual sweep.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import HARMONIC, MINIMUM
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.gram import Matrix, tile_width
from widemargin.kernels.layout import Layout, frozen, keep_columns
from widemargin.kernels.panels import SparseRows, next_pair
from widemargin.kernels.preparation import by_column, check_domain
from widemargin.runtime.jit import compiled, helper
from widemargin.runtime.scratch import aligned_zeros
from widemargin.runtime.threads import ThreadPool

_FAR = 1e3  # gamma |x - median| ** power; even a thousand such columns leave nine digits


@helper
def _separation(term: int, x: float, z: float) -> float:
    gap = abs(x - z)
    if term == HARMONIC:
        return gap * (gap / (x + z)) if gap else 0.0
    return gap if term == MINIMUM else gap * gap


@compiled
def _dense_separations(term: int, columns: np.ndarray, gammas: np.ndarray, out: np.ndarray) -> None:
    """Add to out[i, j] the separation of rows i and len(out) + j. The data is transposed."""
    for i in range(out.shape[0]):
        for k in range(len(gammas)):
            x, gamma, others, sums = columns[k, i], gammas[k], columns[k, len(out) :], out[i]
            for j in range(len(sums)):
                sums[j] += gamma * _separation(term, x, others[j])


@compiled
def _sparse_separations(term: int, source: SparseRows, gammas: np.ndarray, out: np.ndarray) -> None:
    """As `_dense_separations`."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            a, a_end = source.starts[i], source.starts[i + 1]
            b, b_end = source.starts[len(out) + j], source.starts[len(out) + j + 1]
            while a < a_end or b < b_end:
                feature, x, z, a, b = next_pair(source, a, a_end, source, b, b_end)
                out[i, j] += gammas[feature] * _separation(term, x, z)


def _separations(term: int, X: Matrix, gammas: np.ndarray, count: int) -> np.ndarray:
    """Between the first `count` rows and the others."""
    out = np.zeros((count, X.shape[0] - count))
    if sp.issparse(X):
        parts = frozen(X.data, np.float64), frozen(X.indices, np.uint32), frozen(X.indptr, np.int64)
        _sparse_separations(term, SparseRows(*parts), gammas, out)
    else:
        _dense_separations(term, frozen(X.T, np.float64), gammas, out)
    return out


def _gammas(function: KernelFunction, columns: np.ndarray) -> np.ndarray:
    if function.by_feature:
        return by_column(function.gamma, columns)
    return np.full(len(columns), float(function.gamma))


def _split(function: KernelFunction, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The columns that count but have no far-out value, and those that have one."""
    centred = Layout(X, function.centred).shifted(X)
    if sp.issparse(X):
        columns, sizes, used = centred.indices, abs(centred.data), np.unique(X.indices)
    else:
        columns = used = np.arange(X.shape[1])
        sizes = abs(centred).max(axis=0)
    far = np.unique(columns[_gammas(function, columns) * sizes**function.record.power > _FAR])
    return np.setdiff1d(used[_gammas(function, used) > 0], far), far


def _keep(X: Matrix, columns: np.ndarray) -> Matrix:
    return keep_columns(X, columns) if sp.issparse(X) else X.take(columns, axis=1)


def careful_values(function: KernelFunction, A: Matrix, B: Matrix) -> np.ndarray:
    """K(A, B)"""
    count, sparse = A.shape[0], sp.issparse(A) or sp.issparse(B)
    X = sp.vstack([sp.csr_array(A), sp.csr_array(B)], "csr") if sparse else np.vstack([A, B])
    check_domain(function.kind, X)
    with np.errstate(over="ignore", invalid="ignore"):
        near, far = _split(function, X)
        sums = _separations(function.formula.term, _keep(X, far), _gammas(function, far), count)
        if len(near):
            width, rows = tile_width(B.shape[0], np.float64), np.arange(X.shape[0])
            others = aligned_zeros(count * width, np.float64).reshape(count, width)
            gamma = _gammas(function, near) if function.by_feature else function.gamma
            gram = FusedGram(replace(function, gamma=gamma, bare=True), _keep(X, near))
            gram.rectangle(rows[count:], rows[:count], others, ThreadPool())
            sums += others[:, : B.shape[0]] / function.slope
        return function.profile(sums)
