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
from widemargin.kernels.gram import Gram, Matrix, tile_width
from widemargin.kernels.layout import Layout, frozen, keep_columns
from widemargin.kernels.panels import SparseRows
from widemargin.kernels.preparation import by_column, check_domain
from widemargin.kernels.sparse_panels import next_pair
from widemargin.kernels.supplied import FunctionGram
from widemargin.runtime.jit import compiled, helper
from widemargin.runtime.scratch import aligned_zeros
from widemargin.runtime.threads import ThreadPool

_FAR = 1e3  # gamma |x - median| ** power; even a thousand such columns leave nine digits
_FEW_ROWS = 0.25  # a share; half of all pairs then have a far row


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


def _rectangle(gram: Gram, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    width = tile_width(len(right), np.float64)
    out = aligned_zeros(len(left) * width, np.float64).reshape(-1, width)
    gram.rectangle(right, left, out, ThreadPool())
    return out[:, : len(right)]


class _Pairs:
    """The kernel's values between two lists of X's rows, given by their numbers."""

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        check_domain(function.kind, X)
        with np.errstate(over="ignore", invalid="ignore"):
            near, far = _split(function, X)
        self._function, self._far, self._gammas = function, _keep(X, far), _gammas(function, far)
        self._near, self.magnitudes = None, np.ones(X.shape[0])
        if len(near):
            gamma = _gammas(function, near) if function.by_feature else function.gamma
            self._near = FusedGram(replace(function, gamma=gamma, bare=True), _keep(X, near))
            self.magnitudes += self._near.magnitudes

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        function, far = self._function, self._far[np.concatenate((left, right))]
        sums = _separations(function.formula.term, far, self._gammas, len(left))
        if self._near is not None:
            arguments = _rectangle(self._near, left, right)
            arguments *= 1 / function.slope
            sums += arguments
        return function.profile(sums)


def careful_gram(function: KernelFunction, X: Matrix, usual: Gram) -> FunctionGram:
    """Where few rows are far out, the `usual` Gram serves between the others."""
    pairs, far = _Pairs(function, X), ~(usual.magnitudes <= _FAR)
    if far.mean() > _FEW_ROWS:
        return FunctionGram(pairs, np.arange(len(far)), pairs.magnitudes)

    def values(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        out = _rectangle(usual, left, right)
        if far[left].any():
            out[far[left]] = pairs(left[far[left]], right)
        if far[right].any():
            out[:, far[right]] = pairs(left, right[far[right]])
        return out

    magnitudes = np.maximum(pairs.magnitudes, np.where(far, 0, usual.magnitudes))
    return FunctionGram(values, np.arange(len(far)), magnitudes)


def careful_values(function: KernelFunction, A: Matrix, B: Matrix) -> np.ndarray:
    """K(A, B)"""
    count, sparse = A.shape[0], sp.issparse(A) or sp.issparse(B)
    X = sp.vstack([sp.csr_array(A), sp.csr_array(B)], "csr") if sparse else np.vstack([A, B])
    return _Pairs(function, X)(np.arange(count), np.arange(count, X.shape[0]))
