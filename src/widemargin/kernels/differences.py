"""The RBF kernel on data so spread out that distances from dot products keep too few digits.

The kernel is a product over the columns. Only those with far-out values need differences, which
cost far more; the others go through the usual sweep.
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.function import KernelFunction
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.gram import Matrix, tile_width
from widemargin.kernels.layout import Layout, frozen, keep_columns
from widemargin.kernels.panels import SparseRows
from widemargin.runtime.jit import compiled
from widemargin.runtime.scratch import aligned_zeros
from widemargin.runtime.threads import ThreadPool

_FAR = 1e3  # gamma (x - median)^2; even a thousand such columns leave nine digits


@compiled
def _sparse_distances(source: SparseRows, out: np.ndarray) -> None:
    """out[i, j] = |row i - row (len(out) + j)|^2"""
    values, features, starts = source
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            a, b, end, total = starts[i], starts[len(out) + j], starts[len(out) + j + 1], 0.0
            while a < starts[i + 1] or b < end:
                left = a < starts[i + 1] and (b == end or features[a] <= features[b])
                right = b < end and (a == starts[i + 1] or features[b] <= features[a])
                difference = (values[a] if left else 0.0) - (values[b] if right else 0.0)
                a, b, total = a + left, b + right, total + difference * difference
            out[i, j] = total


def _distances(X: Matrix, count: int) -> np.ndarray:
    """Squared, between the first `count` rows and the others."""
    if not sp.issparse(X):
        from scipy.spatial.distance import cdist

        return cdist(X[:count], X[count:], "sqeuclidean")
    out = np.empty((count, X.shape[0] - count))
    parts = frozen(X.data, np.float64), frozen(X.indices, np.uint32), frozen(X.indptr, np.int64)
    _sparse_distances(SparseRows(*parts), out)
    return out


def _split(gamma: float, X: Matrix) -> tuple[Matrix, Matrix]:
    """The columns that have no far-out value, and those that have."""
    centred, limit = Layout(X, centre=True).shifted(X), np.sqrt(_FAR / gamma)
    if not sp.issparse(X):
        far = (abs(centred) > limit).any(axis=0)
        return X.compress(~far, axis=1), X.compress(far, axis=1)
    far = np.unique(centred.indices[abs(centred.data) > limit])
    return keep_columns(X, np.setdiff1d(X.indices, far)), keep_columns(X, far)


def careful_rbf(gamma: float, A: Matrix, B: Matrix) -> np.ndarray:
    count, sparse = A.shape[0], sp.issparse(A) or sp.issparse(B)
    X = sp.vstack([sp.csr_array(A), sp.csr_array(B)], "csr") if sparse else np.vstack([A, B])
    with np.errstate(over="ignore"):
        near, far = _split(gamma, X)
        values = np.exp(-gamma * _distances(far, count))
    if near.shape[1]:
        width, rows = tile_width(B.shape[0], np.float64), np.arange(X.shape[0])
        others = aligned_zeros(count * width, np.float64).reshape(count, width)
        gram = FusedGram(KernelFunction("rbf", gamma), near)
        gram.rectangle(rows[count:], rows[:count], others, ThreadPool())
        values *= others[:, : B.shape[0]]
    return values
