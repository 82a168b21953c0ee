"""The linear and cosine kernels, whose products go through w and take time linear in the rows."""

import math

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.function import KernelFunction
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.gram import Matrix, Precision, SparseWeights, slowdown
from widemargin.kernels.layout import Layout, keep_columns, place_columns
from widemargin.kernels.preparation import row_lengths
from widemargin.runtime.threads import ThreadPool

_DENSE_ENTRIES = 2**24
_VANISHES = 1e-9  # a sum of coefficients, over that of their sizes, that is only rounding


class LinearGram(FusedGram):
    """See `Gram`."""

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        super().__init__(function, X)
        self.start_precision = np.float64
        self.design = self._design if function.record.is_linear else None

    def storing_pays(self, seconds: float) -> bool:
        return False  # products need no kernel values

    def product_seconds(self, rows: int, columns: int, precision: Precision = np.float32) -> float:
        seconds = (rows + columns) * self._design.seconds_per_row / 2 * slowdown(precision)
        return seconds if rows and columns else 0.0

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        return self._design.times(rows, self._design.combine(columns, weights, pool), pool)


def primal_weights(vectors: Matrix, weights: SparseWeights) -> Matrix:
    """w for each output, as rows.

    Far from the origin only centred sums keep their digits. Centring leaves w as it is if each
    output's weights sum to zero.
    """
    B = weights.matrix().T
    sums, sizes = (np.bincount(weights.outputs, x) for x in (weights.values, abs(weights.values)))
    centre = bool((abs(sums) <= _VANISHES * sizes).all())
    if not sp.issparse(vectors):
        return B @ Layout(vectors, centre).shifted(vectors)
    used = np.unique(vectors.indices)  # SciPy's product takes memory for every column
    compact = keep_columns(vectors, used)
    product = (B @ Layout(compact, centre).shifted(compact)).tocsr()
    return place_columns(product.sorted_indices(), used, vectors.shape[1])


class LinearExpansion:
    """See `Expansion`. `coef` has a row for each output."""

    def __init__(self, coef: Matrix) -> None:
        self._used = None
        if sp.issparse(coef) and math.prod(coef.shape) > _DENSE_ENTRIES:
            self._used = np.unique(coef.indices)
            coef = keep_columns(coef, self._used)
        small = sp.issparse(coef) and math.prod(coef.shape) <= _DENSE_ENTRIES
        self._normals = coef.T.toarray(order="C") if small else coef.T

    def __call__(self, X: Matrix, pool: ThreadPool) -> np.ndarray:
        X = X if self._used is None else keep_columns(sp.csr_array(X), self._used)
        with np.errstate(over="ignore", invalid="ignore"):
            decisions = X @ self._normals
        return decisions.toarray() if sp.issparse(decisions) else decisions


class CosineExpansion(LinearExpansion):
    """See `Expansion`."""

    def __init__(self, vectors: Matrix, weights: SparseWeights) -> None:
        values = weights.values / row_lengths(vectors).repeat(np.diff(weights.starts))
        super().__init__(primal_weights(vectors, weights._replace(values=values)))

    def __call__(self, X: Matrix, pool: ThreadPool) -> np.ndarray:
        return super().__call__(X, pool) / row_lengths(X)[:, None]
