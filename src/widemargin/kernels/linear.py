"""The linear kernel, whose products go through w and so take time linear in the rows."""

from typing import Self

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import KernelFunction, Matrix, Precision, Terms
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.layout import Layout, keep_columns
from widemargin.runtime.team import Team

_DENSE_ENTRIES = 2**24


class LinearGram(FusedGram):
    """See `Gram`."""

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        super().__init__(function, X)
        self.fastest = np.float64

    def product_seconds(self, rows: int, columns: int) -> float:
        return (rows + columns) * self.design.seconds_per_row / 2 if rows and columns else 0.0

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        team: Team,
    ) -> np.ndarray:
        return self.design.times(rows, self.design.combine(columns, weights, team), team)


def normals(function: KernelFunction, vectors: Matrix, weights: Terms) -> Matrix:
    """w for each output, as columns. Far from the origin, only centred sums keep their digits."""
    return Layout(vectors, function.centred).shifted(vectors).T @ weights.matrix()


class LinearExpansion:
    """See `Expansion`. `normals` has a row for each feature, or for each of those `used`."""

    def __init__(self, normals: Matrix, used: np.ndarray | None = None) -> None:
        small = sp.issparse(normals) and np.prod(normals.shape) <= _DENSE_ENTRIES
        self._normals, self._used = normals.toarray() if small else normals, used

    @classmethod
    def of(cls, function: KernelFunction, vectors: Matrix, weights: Terms) -> Self:
        if sp.issparse(vectors) and vectors.shape[1] * weights.width > _DENSE_ENTRIES:
            used = np.unique(vectors.indices)
            return cls(normals(function, keep_columns(vectors, used), weights), used)
        return cls(normals(function, vectors, weights))

    def __call__(self, X: Matrix, team: Team, threshold: float | None = None) -> np.ndarray:
        X = X if self._used is None else keep_columns(sp.csr_array(X), self._used)
        with np.errstate(over="ignore", invalid="ignore"):
            decisions = X @ self._normals
        return decisions.toarray() if sp.issparse(decisions) else decisions
